"""CUDA sources, installed as ``gpuens.kernels``."""
