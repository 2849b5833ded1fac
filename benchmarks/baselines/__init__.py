"""The best plain PyTorch that we know how to write for the same work.

Every way listed is timed on the job at hand, at every chunk size, and the fastest is kept. Kernels,
their spectra and coordinates are made before the clock starts. No input is checked.
"""
