"""The kernels, each written once for a matrix in every lane and for one matrix at a time."""
