"""Tables of sites and readings, from files or pandas frames."""
