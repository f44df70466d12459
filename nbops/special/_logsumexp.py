"""The log of a sum of exponentials."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    Array,
    Axes,
    Gradients,
    Op,
    Spec,
    Wanted,
    as_array,
    as_operand,
    broadcast_shape,
    on_first_use,
    portable,
    real_result_type,
    reduced_shape,
    reduction_axes,
    scale,
    untraced,
    with_axes,
)
from nbops.special._cpu import softmax as forward
from nbops.special._slicewise import Slicewise
from nbops.special._softmax import logsumexp_slope

_PLAIN = Slicewise(forward.logsumexp, forward.merge_peaks, 0.8, results=1)
_WEIGHTED = Slicewise(forward.weighted_logsumexp, forward.merge_peaks, 1.2, results=2)
_on_gpu = on_first_use("nbops.special._cuda.softmax:logsumexp")


@portable("a(axes), b(axes) -> ()")
def logsumexp(
    a: ArrayLike,
    axis: int | tuple[int, ...] | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Array:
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
    operands = [as_array(a, "a")] if b is None else [as_operand(a, "a"), as_operand(b, "b")]
    shape = operands[0].shape if b is None else broadcast_shape("logsumexp", operands)
    if not shape:  # SciPy takes a scalar for a vector
        dtype = real_result_type("logsumexp", *operands)
        operands, shape = [as_array(x, "a").astype(dtype).reshape(1) for x in operands], (1,)
    axes = reduction_axes(axis, len(shape))
    if b is None:
        size = _logsumexp(*operands, axes=axes, keepdims=bool(keepdims))
        return (size, _sign_of_positive_sum(untraced(size))) if return_sign else size
    size, sign = _weighted_logsumexp(*operands, axes=axes, keepdims=bool(keepdims))
    sign = untraced(sign)
    if return_sign:
        return size, sign
    return size * np.where(sign < 0, np.nan, np.ones_like(sign)) if (sign < 0).any() else size


def _sign_of_positive_sum(size: Array) -> Array:
    return np.where(np.isnan(size), size, size > -np.inf)[()]


def _result(*operands: Array, axes: Axes, keepdims: bool) -> Spec:
    shape = reduced_shape(broadcast_shape("logsumexp", operands), axes, keepdims)
    return Spec(shape, real_result_type("logsumexp", *operands))


def _reduce(function: Slicewise, operands: tuple[Array, ...], axes: Axes, keepdims: bool) -> np.ndarray:
    """The logs of the sums' sizes and, if there are weights, their signs: stacked."""
    shape, dtype = broadcast_shape("logsumexp", operands), real_result_type("logsumexp", *operands)
    if 0 in shape:
        return np.stack(
            [np.full(reduced_shape(shape, axes, keepdims), empty, dtype) for empty in (-np.inf, 0)]
        )
    results = function(operands, shape, dtype, axes)
    return results.reshape(-1, *reduced_shape(shape, axes, keepdims)) if keepdims else results


def _adjoint(g: Array, out: Array, wanted: Wanted, a: Array, axes: Axes, keepdims: bool) -> Gradients:
    return (scale(with_axes(g, a.shape, axes), logsumexp_slope(a, axes=axes), either=True),)


def _weighted_adjoint(
    g: Array, out: Array, wanted: Wanted, a: Array, b: Array, axes: Axes, keepdims: bool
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
    excess = _weighted_logsumexp(shifted, b, axes=axes, keepdims=True)[0]
    by_b = np.where(shifted == -np.inf, 0, np.copysign(1, sign) * np.exp(shifted - excess))
    by_a = scale(b, by_b, either=True)
    if untraced(by_a) is not by_a:
        by_a, by_b = _with_dominant_as_complement(by_a, by_b, b, axes)
    cotangent = with_axes(g[0], shape, axes)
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


_logsumexp = Op(
    "logsumexp",
    lambda a, axes, keepdims: _reduce(_PLAIN, (a,), axes, keepdims)[0],
    _adjoint,
    _result,
    "reduction",
    "inputs",
    _on_gpu,
)
_weighted_logsumexp: Op = Op(
    "weighted_logsumexp",
    lambda a, b, axes, keepdims: tuple(_reduce(_WEIGHTED, (a, b), axes, keepdims)),
    _weighted_adjoint,
    lambda a, b, axes, keepdims: (_result(a, b, axes=axes, keepdims=keepdims),) * 2,
    "reduction",
    cuda=_on_gpu,
)
