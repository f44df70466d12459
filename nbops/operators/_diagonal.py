"""Diagonal matrices."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Op, Spec, on_device_of, takes
from nbops.linalg import set_diag
from nbops.linalg._structured import row_products, slogdet_of_pivots, slogdet_op, solve_op
from nbops.operators._base import LinearOperator, as_parameter


class Diagonal(LinearOperator):
    """The matrices with this diagonal, and zeros elsewhere.

    Parameters
    ----------
    d : array_like, shape (..., n)
        It is not copied.

    Examples
    --------
    >>> Diagonal([1, 2, 4]).solve([1, 1, 1])
    array([1.  , 0.5 , 0.25])
    """

    @takes("d(n)")
    def __init__(self, d: ArrayLike) -> None:
        d = as_parameter("Diagonal", d, "d")
        super().__init__((d,), 1, d.shape[-1:] * 2, d.dtype)

    @property
    def T(self) -> Self:
        return self

    def to_dense(self) -> Array:
        return set_diag(
            np.broadcast_to(on_device_of(np.zeros((), self.dtype), *self._parameters), self.shape),
            self._diagonal(),
        )

    def _matmul(self, x: Array) -> Array:
        return self._diagonal()[..., None] * x

    def _solve(self, b: Array) -> Array:
        return diagonal_solve(b, self._diagonal())

    def _slogdet(self) -> tuple[Array, Array]:
        return diagonal_slogdet(self._diagonal())

    def _diagonal(self) -> Array:
        return self._parameters[0]


def _divide(b: Array, d: Array, spec: Spec) -> tuple[Array, Any]:
    with np.errstate(all="ignore"):
        return np.divide(b, d[..., None], dtype=spec.dtype), ~d.all(axis=-1)


#: `diagonal_solve(b, d)`
diagonal_solve: Op = solve_op(
    "diagonal_solve",
    "d(n)",
    _divide,
    lambda g, d: diagonal_solve(g, d, lenient=True),
    lambda y, x, wanted: (row_products(y, x),),
    _divide,
)
diagonal_slogdet = slogdet_op("diagonal_slogdet", "d(n)", slogdet_of_pivots, lambda d: (1 / d,), on_gpu=True)
