"""Linear algebra on batches of matrices, whose batch axes broadcast."""

from numpy.linalg import LinAlgError

from nbops._array.linalg.matmul import matmul
from nbops.linalg._bands import band_part, eye, set_diag
from nbops.linalg._broadcast import broadcast_batch
from nbops.linalg._dense.cholesky import cho_factor, cho_solve, cholesky
from nbops.linalg._dense.determinant import det, slogdet
from nbops.linalg._dense.lu import lu, lu_factor, lu_packed
from nbops.linalg._dense.solve import inv, lu_solve, solve, solvevec
from nbops.linalg._dense.triangular import solve_triangular
from nbops.linalg._spectral import eig as _eig  # noqa: F401 (it has NumPy's rules)
from nbops.linalg._spectral.eigh import eigh, eigvalsh
from nbops.linalg._spectral.expm import expm
from nbops.linalg._spectral.least_squares import lstsq, pinv
from nbops.linalg._spectral.power import matrix_power
from nbops.linalg._spectral.qr import qr
from nbops.linalg._spectral.svd import svd, svdvals
from nbops.linalg._toeplitz.matrices import circulant, toeplitz
from nbops.linalg._toeplitz.product import matmul_toeplitz
from nbops.linalg._toeplitz.solve import solve_toeplitz
from nbops.linalg._tridiagonal.solve import solve_tridiagonal

__all__ = [
    "LinAlgError",
    "band_part",
    "broadcast_batch",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "circulant",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "eye",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_packed",
    "lu_solve",
    "matmul",
    "matmul_toeplitz",
    "matrix_power",
    "pinv",
    "qr",
    "set_diag",
    "slogdet",
    "solve",
    "solve_toeplitz",
    "solve_triangular",
    "solve_tridiagonal",
    "solvevec",
    "svd",
    "svdvals",
    "toeplitz",
]
