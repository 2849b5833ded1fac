"""Rumors on the infinite regular tree. `gpu_cascade.tree` holds the public names."""
