"""Vector and matrix norms."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbops._array.math.arithmetic import squared_magnitude
from nbops._array.math.roots import root_of
from nbops._core import NUMPY_RULES, Array, as_array, implements, reduced_shape


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_array(x, "x")
    x = x if x.dtype.kind in "fc" else x.astype(float)
    np.linalg.norm(np.ones((1,) * x.ndim), ord, axis)  # only to raise as NumPy does
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord in (None, "fro", "f") or (ord == 2 and len(axes) == 1):
        return root_of(lambda x: np.sum(squared_magnitude(x), axes, keepdims=keepdims), [x], axes, keepdims)
    if len(axes) == 1:
        size = _vector_norm(np.moveaxis(abs(x), axes, -1), ord)
    else:
        size = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    return size.reshape(reduced_shape(x.shape, axes, keepdims=True)) if keepdims else size


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    x = as_array(x, "x")
    np.linalg.cond(np.ones([min(n, 1) for n in x.shape]), p)  # only to raise as NumPy does
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            values = np.linalg.svdvals(x)
            ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        else:
            inverse = NUMPY_RULES[np.linalg.inv](x, on_singular="nan")
            ratio = norm(x, p, (-2, -1)) * norm(inverse, p, (-2, -1))
    return np.where(np.isnan(ratio) & ~np.isnan(x).any(axis=(-2, -1)), np.inf, ratio)[()]


def _vector_norm(magnitudes: Array, order: float) -> Array:
    if math.isinf(order):
        return _extremum(magnitudes, order)
    if order == 0:
        return np.sum(magnitudes != 0, -1, magnitudes.dtype)
    if order == 1:
        return np.sum(magnitudes, -1)
    return root_of(lambda x: np.sum(x ** float(order), -1), [magnitudes], -1, False, float(order))


def _matrix_norm(matrices: Array, order: Any) -> Array:
    if order == "nuc":
        return np.sum(_singular_values(matrices), -1)
    if abs(order) == 2:
        return _extremum(_singular_values(matrices), order)
    return _extremum(np.sum(abs(matrices), -2 if abs(order) == 1 else -1), order)


def _singular_values(matrices: Array) -> Array:
    """One that is 0 is a kink of the norm, where the slope is taken as 0."""
    values = np.linalg.svdvals(matrices)
    return np.where(values == 0, 0, values)


def _extremum(sizes: Array, order: float) -> Array:
    if order < 0:
        return sizes.min(-1)
    return sizes.max(-1) if sizes.shape[-1] else sizes.max(-1, initial=0)
