"""The mean and the weighted mean, accurate along every axis."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array._cpu.statistics import MEAN, WEIGHTED_MEAN
from nbops._array.raw import UNSET, is_foreign
from nbops._core import (
    Array,
    Axes,
    Gradients,
    Op,
    Spec,
    Wanted,
    as_array,
    as_axes,
    implements,
    on_device_of,
    on_first_use,
    portable,
    reduced_shape,
    scale,
    shape_of,
    with_axes,
)
from nbops._families.reduction.cpu import Pass, accumulate, numpy_keeps_up

# As many terms as NumPy's pairwise summation adds one after another.
_PAIRWISE_BLOCK = 16
_WEIGHTED = (Pass(WEIGHTED_MEAN),)
NO_WEIGHT = "Weights sum to zero, can't be normalized"


@implements(np.average)
@portable("a(axes), weights(axes) -> ()")
def average(
    a: ArrayLike,
    axis: Any = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: Any = UNSET,
) -> Array:
    """The weighted mean Σ a·weights / Σ weights, as `numpy.average`; differentiable in both.

    Parameters
    ----------
    a
        Numbers.
    axis
        The axes to average over; all by default.
    weights
        Of the shape of `a`, or of the lengths of `a` along `axis`.
    returned
        Whether to give the sum of the weights too.
    keepdims
        Keep the averaged axes, with length 1.

    Returns
    -------
    mean : ndarray or scalar
    sum_of_weights : ndarray or scalar
        Only with `returned`.

    Raises
    ------
    ZeroDivisionError
        If the weights of a slice add up to 0.

    Examples
    --------
    >>> average([[1, 2], [3, 4]], axis=1, weights=[3, 1], returned=True)
    (array([1.25, 3.25]), array([4., 4.]))
    """
    if is_foreign(a, weights) or is_foreign(weights, a):
        return np.average(a, axis, weights, returned, keepdims=keepdims)  # type: ignore[call-overload]
    x, keepdims = as_array(a, "a"), keepdims is not UNSET and bool(keepdims)
    listed = None if axis is None else as_axes(axis, x.ndim)
    axes = tuple(range(x.ndim) if listed is None else sorted(listed))
    if weights is not None:
        pair = _weighted_average(
            x, _aligned(as_array(weights, "weights"), x, listed), axes=axes, keepdims=keepdims
        )
        return pair if returned else pair[0]
    mean = _average(x, axes=axes, keepdims=keepdims)
    if not returned:
        return mean
    return mean, on_device_of(
        np.full(shape_of(mean), _count(x, axes), getattr(mean, "dtype", object))[()], mean
    )


def _aligned(weights: Array, x: Array, axes: Axes | None) -> Array:
    """The weights, shaped to broadcast against `x`."""
    if weights.shape == x.shape:
        return weights
    if axes is None:
        raise TypeError(f"axis must be given, since a has shape {x.shape} and weights {weights.shape}")
    if weights.shape != tuple(x.shape[axis] for axis in axes):
        raise ValueError(
            f"weights has shape {weights.shape}, which is not that of a, {x.shape}, along {axes}"
        )
    if len(axes) > 1:
        weights = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return weights.reshape([length if axis in axes else 1 for axis, length in enumerate(x.shape)])


def _count(x: Array, axes: Axes) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _shaped(out: np.ndarray, axes: Axes, keepdims: bool) -> Any:
    return (out if keepdims else out.squeeze(axes))[()]


def _average_cpu(x: np.ndarray, axes: Axes, keepdims: bool) -> Any:
    if x.dtype.char not in "fd" or x.size == 0:
        return x.mean(axes, keepdims=keepdims)
    count = _count(x, axes)
    # NumPy adds float32 in float32, and pairwise only along the axis that is contiguous.
    is_pairwise = x.dtype.char == "d" and (count <= _PAIRWISE_BLOCK or _is_innermost(x, axes))
    if is_pairwise and numpy_keeps_up(x, axes):
        return np.add.reduce(x, axes, keepdims=keepdims) / count  # type: ignore[call-overload]
    out, _, _ = accumulate((Pass(MEAN, False, float(count)),), x, axes, np.dtype(x.dtype.char))
    return _shaped(out, axes, keepdims)


def _is_innermost(x: np.ndarray, axes: Axes) -> bool:
    first = x.ndim - len(axes) if x.flags.c_contiguous else 0
    return (x.ndim == 1 or x.flags.forc) and axes == tuple(range(first, first + len(axes)))


def _weighted_dtype(x: Array, weights: Array) -> np.dtype:
    return np.result_type(x.dtype, weights.dtype, *["f8"] * (x.dtype.kind in "biu"))


def _weighted_cpu(x: np.ndarray, weights: np.ndarray, axes: Axes, keepdims: bool) -> Any:
    dtype = _weighted_dtype(x, weights)
    if dtype.char not in "fd" or x.size == 0:
        # With the axes kept, since NumPy cannot return the sum of the weights beside a Python object.
        mean, total = np.average(x, axes, np.broadcast_to(weights, x.shape), returned=True, keepdims=True)
        return _shaped(mean, axes, keepdims), _shaped(total, axes, keepdims)
    mean, total, has_zero = accumulate(_WEIGHTED, x.astype(dtype, copy=False), axes, dtype, weights)
    if has_zero:
        raise ZeroDivisionError(NO_WEIGHT)
    return _shaped(mean, axes, keepdims), _shaped(total, axes, keepdims)


def _average_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, axes: Axes, keepdims: bool) -> Gradients:
    share = with_axes(g, x.shape, axes) / np.float64(max(_count(x, axes), 1))  # float16 cannot count far
    return (np.broadcast_to(share.astype(g.dtype), x.shape),)


def _weighted_adjoint(
    g: Any, out: Any, wanted: Wanted, x: Array, weights: Array, axes: Axes, keepdims: bool
) -> Gradients:
    mean, total = (with_axes(y, x.shape, axes) for y in out)
    by_mean, by_total = (y if y is None else with_axes(y, x.shape, axes) for y in g)
    if by_mean is None:
        return None, np.broadcast_to(with_axes(g[1], x.shape, axes), x.shape)
    rate = scale(by_mean, 1 / total)
    for_weights = None
    if wanted[1]:
        for_weights = scale(rate, x - mean) if by_total is None else scale(rate, x - mean) + by_total
    return scale(rate, weights) if wanted[0] else None, for_weights


def _average_result(x: Array, axes: Axes, keepdims: bool) -> Spec:
    return Spec(reduced_shape(x.shape, axes, keepdims), _weighted_dtype(x, x))


def _weighted_result(x: Array, weights: Array, axes: Axes, keepdims: bool) -> tuple[Spec, Spec]:
    spec = Spec(reduced_shape(x.shape, axes, keepdims), _weighted_dtype(x, weights))
    return spec, spec


_average = Op(
    "average",
    _average_cpu,
    _average_adjoint,
    _average_result,
    "reduction",
    "neither",
    on_first_use("nbops._array._cuda.sums:average"),
)
_weighted_average = Op(
    "weighted_average",
    _weighted_cpu,
    _weighted_adjoint,
    _weighted_result,
    "reduction",
    cuda=on_first_use("nbops._array._cuda.sums:weighted_average"),
)
