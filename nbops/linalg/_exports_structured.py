from nbops.linalg._bands import band_part, eye, set_diag
from nbops.linalg._toeplitz import circulant, toeplitz
from nbops.linalg._toeplitz_product import matmul_toeplitz
from nbops.linalg._toeplitz_solve import solve_toeplitz
from nbops.linalg._tridiagonal import solve_tridiagonal

__all__ = [
    "band_part",
    "circulant",
    "eye",
    "matmul_toeplitz",
    "set_diag",
    "solve_toeplitz",
    "solve_tridiagonal",
    "toeplitz",
]
