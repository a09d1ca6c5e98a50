"""The CPU backend: one module per family, in NumPy and Numba."""
