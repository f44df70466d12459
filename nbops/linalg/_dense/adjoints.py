"""Pieces that the adjoints of the dense functions share.

A singular or NaN member whose cotangent is 0 must add 0. Masking all that has a zero cotangent would
break second derivatives, so only what is also not finite is cleared: it has no derivative to lose.
"""

import numpy as np

from nbops._array.linalg.matmul import summed_product
from nbops._core import Array, Shape, has_zero, is_staged, scale, untraced


def unused(g: Array, axis: int | tuple[int, ...]) -> Array | None:
    """Where the cotangent is 0 all along `axis`, which is kept; None if it is plainly 0 nowhere."""
    g = untraced(g)
    # Under `jit` the question would be a guard, which the last step of a scan answers otherwise.
    return np.all(g == 0, axis=axis, keepdims=True) if is_staged(g) or has_zero(g) else None


def cleared(gb: Array, g: Array, x: Array) -> Array:
    """A right side's gradient, with 0 for each unused column in which it or `x` is not finite."""
    idle = unused(g, -2)
    if idle is None:
        return gb
    spoiled = idle & ~np.all(np.isfinite(untraced(gb)) & np.isfinite(untraced(x)), axis=-2, keepdims=True)
    return np.where(spoiled, 0, gb) if spoiled.any() else gb


def harmless(factors: Array, idle: Array | None) -> Array:
    """Triangular factors, with the identity for each `idle` member that is singular or not finite."""
    if idle is None:
        return factors
    values = untraced(factors)
    sound = np.isfinite(values).all(axis=(-2, -1)) & np.diagonal(values, 0, -2, -1).all(axis=-1)
    spoiled = idle & ~sound[..., None, None]
    if not spoiled.any():
        return factors
    return np.where(spoiled, np.eye(*values.shape[-2:], dtype=values.dtype), factors)


def outer_gradient(gb: Array, x: Array, shape: Shape, transposed: bool) -> Array:
    """-b̄ xᵀ, or its transpose, summed to `shape`: what the matrix of a solve gets."""
    if transposed:
        return summed_product(x, -gb.mT, shape, (False, True))
    return summed_product(-gb, x.mT, shape, (True, False))


def log_det_cotangent(g_sign: Array | None, g_log: Array | None, sign: Array) -> Array | None:
    """That of log det = logabsdet + iθ, where the sign is exp(iθ); None if there is none."""
    if g_sign is None or sign.dtype.kind != "c":
        return g_log
    # With the 1j first, a float64 scalar would give a Python number.
    turning = np.imag(scale(g_sign, sign)) * 1j
    return turning if g_log is None else g_log + turning


def triangle(x: Array, lower: bool, strict: bool = False) -> Array:
    return np.tril(x, -strict) if lower else np.triu(x, +strict)


def lower_half(x: Array) -> Array:
    """Φ: the lower triangle, with half of the diagonal."""
    return np.tril(x) * (1 - np.eye(x.shape[-1], dtype=np.finfo(x.dtype).dtype) / 2)


def hermitian(x: Array) -> Array:
    return conjugate(x).mT


def conjugate(x: Array) -> Array:
    return np.conj(x) if x.dtype.kind == "c" else x


def take_rows(x: Array, order: Array) -> Array:
    """`x[order]` for each member; `order` broadcasts to the batch of `x`."""
    order = order.reshape((1,) * (x.ndim - 1 - order.ndim) + order.shape + (1,))
    return np.take_along_axis(x, order, axis=-2)
