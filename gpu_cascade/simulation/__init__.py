"""Numbered trials: simulating them, sharing them among ranks, and saving them."""
