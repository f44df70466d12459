"""Tests of the CUDA kernels, for a GPU or for NUMBA_ENABLE_CUDASIM=1. See docs/gpu.md for the commands."""
