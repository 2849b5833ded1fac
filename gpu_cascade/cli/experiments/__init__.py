"""The papers' experiments. Each returns a table."""
