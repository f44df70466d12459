"""The kernels, for a GPU."""
