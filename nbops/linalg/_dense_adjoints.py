"""Pieces that the adjoints of the dense functions share.

A singular or NaN member whose cotangent is 0 must add 0. Masking all that has a zero cotangent would
break second derivatives, so only what is also not finite is cleared: it has no derivative to lose.
"""

import math

import numpy as np

from nbops._array.matmul import matmul
from nbops._core import Array, Shape, has_zero, untraced


def unused(g: Array, axis: int | tuple[int, ...]) -> Array | None:
    """Where the cotangent is 0 all along `axis`, which is kept; None if it is 0 nowhere."""
    g = untraced(g)
    return np.all(g == 0, axis=axis, keepdims=True) if has_zero(g) else None


def cleared(x: Array, idle: Array | None, fill: Array = 0) -> Array:
    """`x`, with `fill` for each inf and NaN where `idle`."""
    if idle is None:
        return x
    spoiled = idle & ~np.isfinite(untraced(x))
    return np.where(spoiled, fill, x) if spoiled.any() else x


def harmless(factors: Array, idle: Array | None) -> Array:
    """Triangular factors, with the identity for each `idle` member that is singular or not finite."""
    if idle is None:
        return factors
    values = untraced(factors)
    sound = np.isfinite(values).all(axis=(-2, -1)) & np.diagonal(values, 0, -2, -1).all(axis=-1)
    spoiled = idle & ~sound[..., None, None]
    return (
        np.where(spoiled, np.eye(*values.shape[-2:], dtype=values.dtype), factors)
        if spoiled.any()
        else factors
    )


def summed_outer(u: Array, v: Array, batch: Shape) -> Array:
    """`u @ v.mT`, summed over the batch axes that `batch` lacks, as one product with no large temporary."""
    full = u.shape[:-2]
    own = (1,) * (len(full) - len(batch)) + batch
    shared = [axis for axis, extent in enumerate(full) if own[axis] != extent]
    if shared:
        order = (*(axis for axis in range(len(full) + 1) if axis not in shared), *shared, len(full) + 1)
        shape = (*batch, u.shape[-2], math.prod(full[axis] for axis in shared) * u.shape[-1])
        u, v = (np.transpose(x, order).reshape(shape) for x in (u, v))
    return matmul(u, v.mT)


def triangle(x: Array, lower: bool, strict: bool = False) -> Array:
    return np.tril(x, -strict) if lower else np.triu(x, +strict)


def hermitian(x: Array) -> Array:
    return conjugate(x).mT


def conjugate(x: Array) -> Array:
    return np.conj(x) if x.dtype.kind == "c" else x


def take_rows(x: Array, order: Array) -> Array:
    """`x[order]` for each member; `order` broadcasts to the batch of `x`."""
    order = order.reshape((1,) * (x.ndim - 1 - order.ndim) + order.shape + (1,))
    return np.take_along_axis(x, order, axis=-2)
