"""The log of a sum of exponentials."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    PYTHON_SCALARS,
    Array,
    Axes,
    Gradients,
    Op,
    Wanted,
    as_array,
    as_operand,
    broadcast_shape,
    portable,
    reduction_axes,
    scale,
    untraced,
    with_axes,
)
from nbops._families.reduction import DASK, is_deferred, reduction
from nbops._families.reduction.common.exponentials import LOGSUMEXP, WEIGHTED_LOGSUMEXP
from nbops.special._forwarding import in_scipy, is_for_scipy
from nbops.special._softmax import logsumexp_slope


@portable("a(axes), b(axes) -> ()", DASK)
def logsumexp(
    a: ArrayLike,
    axis: int | tuple[int, ...] | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """log Σ b · exp(a), without overflow or underflow.

    Parameters
    ----------
    a
        Real numbers. An element of -inf is masked: it adds nothing and its gradient is 0.
    axis
        The axes to sum over; all by default.
    b
        Weights of any sign, which broadcast against `a`. One of 0 masks its element, even inf or NaN.
    keepdims
        Keep the summed axes, with length 1.
    return_sign
        Return the log of the sum's magnitude, and its sign. Otherwise a negative sum gives NaN.

    Returns
    -------
    result : ndarray or scalar
        -inf for a slice that is empty or all masked.
    sign : ndarray or scalar
        1, -1 or 0; only with `return_sign`.

    Examples
    --------
    >>> logsumexp([[1000, 1000], [0, -np.inf]], axis=1).round(6)
    array([1000.693147,    0.      ])
    >>> logsumexp([0, 0], b=[1, -2], return_sign=True)
    (np.float64(0.0), np.float64(-1.0))
    """
    if b is None and return_sign and is_deferred(a):
        b = 1.0
    operands = [as_array(a, "a")] if b is None else [as_operand(a, "a"), as_operand(b, "b")]
    if is_for_scipy(*operands):
        return in_scipy("logsumexp")(
            operands[0], axis, None if b is None else operands[1], keepdims, return_sign
        )
    ndim = max([getattr(x, "ndim", 0) for x in operands])
    if not ndim:  # SciPy takes a scalar for a vector
        weak = [x.__class__ in PYTHON_SCALARS for x in operands]
        operands = [
            np.ravel(x) if all(weak) else x if is_weak else x.ravel() for x, is_weak in zip(operands, weak)
        ]
    axes = reduction_axes(axis, ndim or 1)
    if b is None:
        size = _logsumexp(*operands, axes=axes, keepdims=bool(keepdims))
        return (size, _sign_of_positive_sum(untraced(size))) if return_sign else size
    size, sign = _weighted_logsumexp(*operands, axes=axes, keepdims=bool(keepdims), signed=bool(return_sign))
    return (size, untraced(sign)) if return_sign else size


def _sign_of_positive_sum(size: Array) -> Array:
    return np.where(np.isnan(size), size, size > -np.inf)[()]


def _adjoint(g: Array, out: Array, wanted: Wanted, a: Array, axes: Axes, keepdims: bool) -> Gradients:
    return (scale(with_axes(g, a.shape, axes), logsumexp_slope(a, axes=axes), either=True),)


def _weighted_adjoint(
    g: Array, out: Array, wanted: Wanted, a: Array, b: Array, axes: Axes, keepdims: bool, signed: bool = False
) -> Gradients:
    if g[0] is None:
        return None, None
    shape = broadcast_shape("logsumexp", (a, b))
    size, sign = (with_axes(untraced(result), shape, axes) for result in out)
    # exp(a - size) would magnify the rounding of a large size, so what that lost is found again.
    shifted = a - np.where(np.isfinite(size), size, 0)
    if (size == np.inf).any():
        # As without weights, elements of inf share the whole.
        infinite = (untraced(shifted) == np.inf) & (untraced(b) != 0)
        limit = np.where(infinite, size.dtype.type(0), -np.inf)
        shifted = np.where(infinite.any(axes, keepdims=True), limit, shifted)
    excess = _weighted_logsumexp(shifted, b, axes=axes, keepdims=True, signed=True)[0]
    by_b = np.where(shifted == -np.inf, 0, np.copysign(1, sign) * np.exp(shifted - excess))
    by_a = scale(b, by_b, either=True)
    if untraced(by_a) is not by_a:
        by_a, by_b = _with_dominant_as_complement(by_a, by_b, b, axes)
    cotangent = with_axes(g[0], shape, axes)
    if not signed and (sign < 0).any():
        cotangent = scale(cotangent, np.where(sign < 0, np.nan, np.ones_like(sign)))
    return (
        scale(cotangent, by_a, either=True) if wanted[0] else None,
        scale(cotangent, by_b, either=True) if wanted[1] else None,
    )


def _with_dominant_as_complement(shares: Array, by_b: Array, b: Array, axes: Axes) -> tuple[Array, Array]:
    """The same slopes, with a share near 1 written as 1 less the others, so that its derivative, p - p²,
    does not cancel."""
    plain = untraced(shares)
    # Shares may be negative. These bounds admit one in a slice, beside others that are small.
    dominant = (plain > 0.75) & (abs(plain).sum(axes, keepdims=True) < 1.5)
    complement = 1 - np.sum(np.where(dominant, 0, shares), axes, keepdims=True)
    weight = np.where(dominant, b, np.ones_like(plain))
    return np.where(dominant, complement, shares), np.where(dominant, complement / weight, by_b)


_logsumexp = reduction("logsumexp", "a(axes) -> ()", LOGSUMEXP, _adjoint, reads="inputs")
_weighted_logsumexp: Op = reduction(
    "weighted_logsumexp", "a(axes), b(axes) -> (), ()", WEIGHTED_LOGSUMEXP, _weighted_adjoint
)
