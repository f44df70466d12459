"""Vector and matrix norms."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbops._array.math.arithmetic import squared_magnitude
from nbops._array.math.roots import root_of
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Wanted,
    as_array,
    implements,
    no_further_derivative,
    reduced_shape,
)


def _with_singular_values(a: np.ndarray, values: np.ndarray) -> np.ndarray:
    # A matrix that has no cotangent gets 0, whatever it holds.
    a = np.where(np.expand_dims(values.any(-1), (-2, -1)), a, 0)
    left, _, right = np.linalg.svd(a, full_matrices=False)
    return np.conj((left * values[..., None, :]) @ right)


def _singular_values_adjoint(g: Array, out: Array, wanted: Wanted, a: Array) -> Gradients:
    return (_singular_values_gradient(a, g),)


_singular_values = Op(
    "svdvals",
    np.linalg.svdvals,
    _singular_values_adjoint,
    reads="inputs",
    signature=Signature("a(m,n) -> (m&n)"),
)
_singular_values_gradient = Op(
    "svdvals_gradient",
    _with_singular_values,
    no_further_derivative("second derivative of the matrix norms of order 2, -2 and 'nuc'"),
    signature=Signature("a(m,n), values(k) -> (m,n)"),
)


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


def _extremum(sizes: Array, order: float) -> Array:
    if order < 0:
        return sizes.min(-1)
    return sizes.max(-1) if sizes.shape[-1] else sizes.max(-1, initial=0)
