"""Tridiagonal matrices."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import with_items
from nbops._core import Array, as_array, takes
from nbops._families.batched import ResultRule
from nbops.linalg._dense.checks import as_matrix, promoted
from nbops.linalg._tridiagonal.solve import BANDS, tridiagonal_product, tridiagonal_slogdet, tridiagonal_solve
from nbops.operators._base import LinearOperator

_matrices = ResultRule("Tridiagonal", f"{BANDS} -> (n,n)", promoted(0, 1, 2))


class Tridiagonal(LinearOperator):
    """The matrices with these three diagonals, which are not copied. Every method takes O(n) time.

    Parameters
    ----------
    lower, upper : array_like, shape (..., n - 1)
    diag : array_like, shape (..., n)

    Examples
    --------
    >>> Tridiagonal([1, 2], [3, 4, 5], [6, 7]).to_dense()
    array([[3., 6., 0.],
           [1., 4., 7.],
           [0., 2., 5.]])
    """

    @takes("diag(n), lower(n-1), upper(n-1)")
    def __init__(self, lower: ArrayLike, diag: ArrayLike, upper: ArrayLike) -> None:
        bands = as_array(lower, "lower"), as_array(diag, "diag"), as_array(upper, "upper")
        shape, dtype = _matrices(*bands)
        super().__init__(tuple(x.astype(dtype, copy=False) for x in bands), 1, shape[-2:], dtype)

    @classmethod
    @takes("d(3,n)")
    def from_compact(cls, d: ArrayLike) -> Self:
        """The operator whose three diagonals are the rows of one array.

        Parameters
        ----------
        d : array_like, shape (..., 3, n)
            The upper, main and lower diagonals, each element under its row's number. So `d[..., 0, -1]` and
            `d[..., 2, 0]` are not used.

        Returns
        -------
        Tridiagonal

        Raises
        ------
        ValueError
            If `d` has another shape.
        """
        d = as_array(d, "d")
        if d.shape[-2:-1] != (3,):
            raise ValueError(f"Tridiagonal.from_compact needs d of shape (..., 3, n), not {d.shape}")
        return cls(d[..., 2, 1:], d[..., 1, :], d[..., 0, :-1])

    @classmethod
    @takes("a(n,n)")
    def from_dense(cls, a: ArrayLike) -> Self:
        """The operator with the three middle diagonals of `a`.

        Parameters
        ----------
        a : array_like, shape (..., n, n)
            The rest of it is not read.

        Returns
        -------
        Tridiagonal
        """
        a = as_matrix("Tridiagonal.from_dense", a, "a")
        return cls(*(np.diagonal(a, offset, -2, -1).copy() for offset in (-1, 0, 1)))

    @property
    def T(self) -> Self:
        return self._with_parameters(*self._parameters[::-1])

    def to_dense(self) -> Array:
        values = np.concatenate(self.broadcast_to(self.batch_shape)._parameters, axis=-1)
        i = np.arange(self.shape[-1])
        rows, columns = np.concatenate((i[1:], i, i[:-1])), np.concatenate((i[:-1], i, i[1:]))
        return with_items(np.zeros(self.shape, self.dtype), values, index=(..., rows, columns))

    @classmethod
    def _sum(cls, a: LinearOperator, b: LinearOperator) -> LinearOperator:
        if type(a) is type(b):
            return super()._sum(a, b)
        lower, _, upper = (a if isinstance(a, cls) else b)._parameters
        return cls(lower.copy(), a._diagonal() + b._diagonal(), upper.copy())

    def _matmul(self, x: Array) -> Array:
        return tridiagonal_product(x, *self._parameters)

    def _solve(self, b: Array) -> Array:
        return tridiagonal_solve(b, *self._parameters)

    def _slogdet(self) -> tuple[Array, Array]:
        return tridiagonal_slogdet(*self._parameters)

    def _diagonal(self) -> Array:
        return self._parameters[1]
