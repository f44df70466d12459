"""Tridiagonal systems and determinants."""
