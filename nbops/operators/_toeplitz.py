"""Square matrices whose diagonals are constant."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, takes
from nbops.linalg._dense.adjoints import conjugate
from nbops.linalg._dense.solve import solve
from nbops.linalg._toeplitz.matrices import join_diagonals, spread_diagonals
from nbops.linalg._toeplitz.product import toeplitz_product
from nbops.linalg._toeplitz.solve import (
    is_for_dense_lu,
    refuse_gpu,
    toeplitz_factors,
    toeplitz_slogdet,
    toeplitz_solve,
)
from nbops.operators._base import LinearOperator, as_parameter


class Toeplitz(LinearOperator):
    """The matrices with this first column and first row, of which the operator keeps a copy.

    A product takes O(n log n) time. The first solve or determinant takes O(n²); later ones, and their
    gradients, reuse that work and take O(n log n) unless the matrix needs pivoting. Memory is O(n).

    Parameters
    ----------
    col : array_like, shape (..., n)
        The diagonal is `col[..., 0]`.
    row : array_like, shape (..., n), optional
        `row[..., 0]` is ignored. The default is `conj(col)`. Batch axes broadcast.

    Raises
    ------
    ValueError
        If `col` and `row` differ in length.

    Examples
    --------
    >>> Toeplitz([1, 2, 3], [0, 4, 5]).to_dense()
    array([[1., 4., 5.],
           [2., 1., 4.],
           [3., 2., 1.]])
    """

    @takes("col(m), row(n)")
    def __init__(self, col: ArrayLike, row: ArrayLike | None = None) -> None:
        col = as_parameter("Toeplitz", col, "col")
        row = conjugate(col) if row is None else as_parameter("Toeplitz", row, "row")
        if col.shape[-1] != row.shape[-1]:
            raise ValueError(
                f"Toeplitz needs col and row of one length, not of shapes {col.shape} and {row.shape}; "
                "linalg.toeplitz and linalg.matmul_toeplitz take rectangular matrices"
            )
        diagonals = join_diagonals("Toeplitz", col, row)
        super().__init__((diagonals,), 1, col.shape[-1:] * 2, diagonals.dtype)

    @property
    def T(self) -> Self:
        return self._with_parameters(self._diagonals[..., ::-1])

    def to_dense(self) -> Array:
        return spread_diagonals(self._diagonals, rows=self._shape[-2], columns=self._shape[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        n = self.shape[-1]
        return type(self), (np.flip(self._diagonals[..., :n], -1), self._diagonals[..., n - 1 :])

    @property
    def _diagonals(self) -> Array:
        return self._parameters[0]

    def _factors(self) -> Array:
        return self._cached("factors", lambda: toeplitz_factors(self._diagonals))

    def _shifted(self, shift: Array) -> Self:
        is_main = np.arange(self._diagonals.shape[-1]) == self.shape[-1] - 1
        return self._with_parameters(self._diagonals + np.where(is_main, shift[..., None], 0))

    def _matmul(self, x: Array) -> Array:
        return toeplitz_product(self._diagonals, x, self.shape[-2])

    def _solve(self, b: Array) -> Array:
        refuse_gpu("Toeplitz.solve", self._diagonals, b)
        if len(self._shape) == 2 and self._cached("is dense", lambda: is_for_dense_lu(self._diagonals)):
            return solve(self.to_dense(), b)
        return toeplitz_solve(b, self._diagonals, self._factors())

    def _slogdet(self) -> tuple[Array, Array]:
        refuse_gpu("Toeplitz.slogdet", self._diagonals)
        return toeplitz_slogdet(self._diagonals, self._factors())

    def _diagonal(self) -> Array:
        n = self.shape[-1]
        return self._diagonals[..., n - 1 : n]
