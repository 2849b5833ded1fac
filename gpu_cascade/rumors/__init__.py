"""The source of a rumor, from one snapshot of who has heard it."""
