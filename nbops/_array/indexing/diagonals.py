"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import Index, added_at
from nbops._core import Array, Gradients, Op, Wanted, as_array, implements


def _diagonal_index(length: int, offset: int) -> Index:
    steps = np.arange(length)
    return ..., steps + max(-offset, 0), steps + max(offset, 0)


def _diagonal_adjoint(
    g: Array, out: Array, wanted: Wanted, a: Array, *, offset: int, axis1: int, axis2: int
) -> Gradients:
    shape = (*g.shape[:-1], a.shape[axis1], a.shape[axis2])
    matrices = added_at(g, index=_diagonal_index(g.shape[-1], offset), shape=shape)
    return (np.moveaxis(matrices, (-2, -1), (axis1, axis2)),)


_diagonal = Op("diagonal", np.diagonal, _diagonal_adjoint, reads="neither")


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _diagonal(as_array(a, "a"), offset=offset, axis1=axis1, axis2=axis2)


@implements(np.trace)
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.linalg.diagonal)
def matrix_diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def matrix_trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Array:
    v = as_array(v, "v")
    if v.ndim not in (1, 2):
        raise ValueError(f"diag takes an array of 1 or 2 axes, not of shape {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    return added_at(v, index=_diagonal_index(len(v), k), shape=(len(v) + abs(k),) * 2)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    values = as_array(val, "val").ravel()
    sources = np.full(a.shape, -1)
    np.fill_diagonal(sources, np.arange(values.size), wrap)
    a[sources >= 0] = values[sources[sources >= 0]]


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Array:
    m = as_array(m, "m")
    return np.where(np.tril(np.ones(m.shape[-2:], bool), k), m, np.zeros((), m.dtype))


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Array:
    m = as_array(m, "m")
    return np.where(np.triu(np.ones(m.shape[-2:], bool), k), m, np.zeros((), m.dtype))
