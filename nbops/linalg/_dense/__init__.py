"""Factors, solves and determinants of dense matrices."""
