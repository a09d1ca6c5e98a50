"""The CUDA backend: one launcher per family. Only `device` uses CuPy."""
