"""Tests of the CUDA kernels, for a GPU or for the emulator. See docs/gpu.md for the commands."""
