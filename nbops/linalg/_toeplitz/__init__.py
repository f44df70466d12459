"""Toeplitz matrices: written out, multiplied by and solved with."""
