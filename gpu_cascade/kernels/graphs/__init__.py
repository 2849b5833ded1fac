"""Walks over graphs, in Numba. Each step waits on the one before, so these have no GPU form."""
