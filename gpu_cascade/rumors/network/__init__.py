"""Rumors on any graph. `gpu_cascade.network` holds the public names."""
