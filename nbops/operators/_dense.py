"""A matrix with no structure, behind the same interface."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, takes
from nbops.linalg import matmul, slogdet, solve
from nbops.operators._base import LinearOperator, as_parameter


class Dense(LinearOperator):
    """Matrices with no structure, behind the interface of the other operators.

    Parameters
    ----------
    a : array_like, shape (..., m, n)
        It is not copied.

    Examples
    --------
    >>> Dense([[1, 3], [2, 4]]).solve([7, 10])
    array([1., 2.])
    """

    @takes("a(m,n)")
    def __init__(self, a: ArrayLike) -> None:
        a = as_parameter("Dense", a, "a", 2)
        super().__init__((a,), 2, a.shape[-2:], a.dtype)

    @property
    def T(self) -> Self:
        return type(self)(self._parameters[0].mT)

    def to_dense(self) -> Array:
        return self._parameters[0].copy()

    @classmethod
    def _sum(cls, a: LinearOperator, b: LinearOperator) -> Self:
        return cls(a.to_dense() + b.to_dense())

    def _matmul(self, x: Array) -> Array:
        return matmul(*self._parameters, x)

    def _solve(self, b: Array) -> Array:
        return solve(self._parameters[0], b)

    def _slogdet(self) -> tuple[Array, Array]:
        return slogdet(*self._parameters)

    def _diagonal(self) -> Array:
        return np.diagonal(self._parameters[0], 0, -2, -1)
