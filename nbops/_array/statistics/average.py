"""The mean and the weighted mean, accurate along every axis."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.raw import UNSET, overrides_numpy
from nbops._array.statistics.composites import averaged
from nbops._array.statistics.nan_ops import EMPTY_MEAN, warn
from nbops._core import (
    Array,
    Axes,
    Gradients,
    Wanted,
    as_array,
    as_axes,
    implements,
    is_symbol,
    on_device_of,
    on_first_use,
    portable,
    scale,
    shape_of,
    with_axes,
)
from nbops._families.reduction import DASK, cpu, is_deferred, reduction, shaped
from nbops._families.reduction.common.sums import COUNTED_MEAN, MEAN, WEIGHTED_MEAN
from nbops._families.reduction.task import Target, Task, work_dtype

# As many terms as NumPy's pairwise summation adds one after another.
_PAIRWISE_BLOCK = 16
NO_WEIGHT = "Weights sum to zero, can't be normalized"


@implements(np.average)
@portable("a(axes), weights(axes) -> ()", DASK)
def average(
    a: ArrayLike,
    axis: Any = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: Any = UNSET,
) -> Array | tuple[Array, Array]:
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
    if overrides_numpy(a, weights) or overrides_numpy(weights, a):
        return np.average(a, axis, weights, returned, keepdims=keepdims)  # type: ignore[call-overload]
    x, keepdims = as_array(a, "a"), keepdims is not UNSET and bool(keepdims)
    if is_symbol(x) or is_symbol(axis):  # compiled code aligns the weights
        axes = tuple(range(x.ndim)) if axis is None else axis
    else:
        listed = None if axis is None else as_axes(axis, x.ndim)
        axes = tuple(range(x.ndim) if listed is None else sorted(listed))
        weights = None if weights is None else _aligned(as_array(weights, "weights"), x, listed)
    if weights is not None:
        pair = _weighted_average(x, weights, axes=axes, keepdims=keepdims)
        return pair if returned else pair[0]
    if returned and is_deferred(x):
        return _average(x, axes=axes, keepdims=keepdims, counted=True)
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


def _refuse_no_weight() -> None:
    raise ZeroDivisionError(NO_WEIGHT)


@lru_cache(maxsize=64)
def _task(counted: bool, dtype: np.dtype, *of_weights: np.dtype) -> Task:
    dtype = np.result_type(dtype, *of_weights, *["f8"] * (dtype.kind in "biu"))
    if of_weights:
        return Task("average", WEIGHTED_MEAN, work_dtype(dtype), dtype, (), _refuse_no_weight)
    return Task(
        "average", COUNTED_MEAN if counted else MEAN, work_dtype(dtype), dtype, (), partial(warn, EMPTY_MEAN)
    )


def _dtype(name: str, *inputs: Array) -> np.dtype:
    return _task(False, *[x.dtype for x in inputs]).dtype


def _run(target: Target, *inputs: Array, axes: Axes, keepdims: bool, counted: bool = False) -> Any:
    """If `counted`, a plain mean comes with its number of terms, which its shape may not tell."""
    task = _task(counted, *[x.dtype for x in inputs])
    if task.dtype.char in "efd":
        return shaped(target.reduce(task, inputs, axes), axes, keepdims)
    return shaped(averaged(target, task, *inputs, axes=axes), axes, keepdims)


def _average_cpu(x: np.ndarray, axes: Axes, keepdims: bool) -> Any:
    if x.dtype.char not in "fd" or x.size == 0:
        return x.mean(axes, keepdims=keepdims)
    count = _count(x, axes)
    # NumPy adds float32 in float32, and pairwise only along the axis that is contiguous.
    is_pairwise = x.dtype.char == "d" and (count <= _PAIRWISE_BLOCK or _is_innermost(x, axes))
    if is_pairwise and cpu.numpy_keeps_up(x, axes):
        return np.add.reduce(x, axes, keepdims=keepdims) / count  # type: ignore[call-overload]
    return _run(cpu.TARGET, x, axes=axes, keepdims=keepdims)


def _is_innermost(x: np.ndarray, axes: Axes) -> bool:
    first = x.ndim - len(axes) if x.flags.c_contiguous else 0
    return (x.ndim == 1 or x.flags.forc) and axes == tuple(range(first, first + len(axes)))


def _weighted_cpu(x: np.ndarray, weights: np.ndarray, axes: Axes, keepdims: bool) -> Any:
    if x.size and (task := _task(False, x.dtype, weights.dtype)).dtype.char in "fd":
        return shaped(cpu.reduce(task, (x, weights), axes), axes, keepdims)
    # With the axes kept, since NumPy cannot return the sum of the weights beside a Python object.
    pair = np.average(x, axes, np.broadcast_to(weights, x.shape), returned=True, keepdims=True)
    return shaped(list(map(np.asarray, pair)), axes, keepdims)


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


_COMMON: dict[str, Any] = {"dtype": _dtype, "run": _run, "njit": on_first_use(f"{__package__}._njit:average")}
_average = reduction(
    "average", "a(axes) -> ()", MEAN, _average_adjoint, cpu=_average_cpu, reads="neither", **_COMMON
)
_weighted_average = reduction(
    "weighted_average",
    "a(axes), weights(axes) -> (), ()",
    WEIGHTED_MEAN,
    _weighted_adjoint,
    cpu=_weighted_cpu,
    **_COMMON,
)
