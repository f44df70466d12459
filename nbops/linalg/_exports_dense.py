from numpy.linalg import LinAlgError

from nbops._array.matmul import matmul
from nbops.linalg._broadcast import broadcast_batch
from nbops.linalg._cholesky import cho_solve, cholesky
from nbops.linalg._determinant import det, slogdet
from nbops.linalg._lu import lu, lu_factor, lu_packed
from nbops.linalg._solve import inv, lu_solve, solve, solvevec
from nbops.linalg._triangular import solve_triangular

__all__ = [
    "LinAlgError",
    "broadcast_batch",
    "cho_solve",
    "cholesky",
    "det",
    "inv",
    "lu",
    "lu_factor",
    "lu_packed",
    "lu_solve",
    "matmul",
    "slogdet",
    "solve",
    "solve_triangular",
    "solvevec",
]
