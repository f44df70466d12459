"""Matrices that reorder rows."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops import operators
from nbops._backend import run_chunks
from nbops._core import Array, as_array, batch_shape, kernel_input, lies_on_gpu, takes
from nbops._families.batched import ResultRule
from nbops.indexing import invert_permutation
from nbops.linalg._dense.adjoints import take_rows
from nbops.linalg._dense.checks import working_dtype
from nbops.linalg._parity import permutation_signs
from nbops.operators._base import LinearOperator, private_copy

_ELEMENT_NS = 5


class Permutation(LinearOperator):
    """The matrices P with `(P @ x)[i] = x[perm[i]]`. The operator keeps a copy of `perm`.

    Parameters
    ----------
    perm : array_like of integers, shape (..., n)
        Each of 0 to n - 1, once.
    dtype : data-type
        That of the matrix, which takes part in the promotion of results.

    Raises
    ------
    ValueError
        If a row of `perm` is not a permutation.

    Examples
    --------
    >>> Permutation([2, 0, 1]) @ [10, 20, 30]
    array([30., 10., 20.])
    """

    @takes("perm(n)")
    def __init__(self, perm: ArrayLike, dtype: DTypeLike = float) -> None:
        inverse = invert_permutation(perm)
        perm, dtype = private_copy(as_array(perm, "perm").astype(inverse.dtype, copy=False)), np.dtype(dtype)
        super().__init__((perm, inverse), 1, perm.shape[-1:] * 2, working_dtype("Permutation", dtype))

    @property
    def T(self) -> Self:
        return self._with_parameters(*self._parameters[::-1])

    def to_dense(self) -> Array:
        if lies_on_gpu(perm := self._parameters[0]):
            return (perm[..., None] == np.arange(self.shape[-1])).astype(self.dtype)
        out = np.zeros(self.shape, self.dtype)
        np.put_along_axis(out, perm[..., None], 1, axis=-1)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._parameters[0], self.dtype)

    def _scaled(self, c: Array) -> LinearOperator:
        return operators.Kronecker(np.copy(c)[..., None, None], self)

    def _bits(self) -> Array:
        return np.zeros(())

    def _matmul(self, x: Array) -> Array:
        return _reordered(x, self._parameters[0])

    def _solve(self, b: Array) -> Array:
        return _reordered(b, self._parameters[1])

    def _slogdet(self) -> tuple[Array, Array]:
        logarithms = np.zeros(self.batch_shape, np.finfo(self.dtype).dtype)
        return _sign(self._parameters[0]).astype(self.dtype), logarithms[()]

    def _diagonal(self) -> np.ndarray:
        return (self._parameters[0] == np.arange(self.shape[-1])).astype(self.dtype)


def _signs(perm: np.ndarray) -> Any:
    count, n = math.prod(perm.shape[:-1]), perm.shape[-1]
    signs = np.empty(count, np.int8)
    run_chunks(
        permutation_signs, count, _ELEMENT_NS * n, kernel_input(perm, np.int64).reshape(count, n), signs
    )
    return signs.reshape(perm.shape[:-1])[()]


_sign = ResultRule("Permutation.slogdet", "perm(n) -> ()", lambda function, perm: np.dtype(np.int8)).op(
    _signs, None, examples=lambda dtype: [((np.arange(2),), {})]
)


def _reordered(x: Array, perm: Array) -> Array:
    if perm.ndim == 1:
        return np.take(x, perm, axis=-2)
    batch = batch_shape("matmul", (perm.shape, x.shape), (1, 2))
    return take_rows(np.broadcast_to(x, batch + x.shape[-2:]), perm)
