"""CUDA kernels over the classes of categorical distributions."""
