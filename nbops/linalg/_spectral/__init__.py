"""Eigenvalues, singular values, QR, least squares and functions of dense matrices."""
