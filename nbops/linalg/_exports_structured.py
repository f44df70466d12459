from nbops.linalg._toeplitz import circulant, toeplitz

__all__ = ["circulant", "toeplitz"]
