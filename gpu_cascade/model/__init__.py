"""What is assumed: where the sites are, how a cascade spreads, and what its sites read."""
