"""The statistics on a GPU and across Dask's chunks, with the options and dtypes that no kernel takes.

On the CPU those are NumPy's to compute. Here they are brought to the kernels, or to sums by a ufunc.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._core import Array, Axes, on_host, shape_of
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.task import FLOAT64, Target, Task, work_dtype

#: How each reduction that takes an initial value combines two.
UFUNCS: dict[str, Any] = {"nansum": np.add, "nanprod": np.multiply, "nanmin": np.fmin, "nanmax": np.fmax}
_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)


def _fits_kernel(dtype: np.dtype, result: np.dtype) -> bool:
    return (dtype.kind in "biu" or dtype.char in "efd") and result.char in "efd"


def skipping_nan(target: Target, task: Task, x: Array, *second: Any, axes: Axes, where: Any = None) -> Array:
    """`second` is an initial value or a mean."""
    name, masks = task.name, () if where is None else (where,)
    if masks and where.dtype != bool:
        raise TypeError(f"where must hold booleans, not {where.dtype}")
    for key, y in zip(("where", "mean"), (where, *(() if name in UFUNCS else second))):
        lengths = zip(shape_of(y)[::-1], x.shape[::-1])
        if len(shape_of(y)) > x.ndim or not all(np.array_equal(m, n, True) or m == 1 for m, n in lengths):
            raise ValueError(f"{key} has shape {y.shape}, which does not broadcast to that of a, {x.shape}")
    if name in UFUNCS:
        return _combining(target, task, x, masks, axes, *second)
    if _fits_kernel(x.dtype, task.dtype) and not second:
        return _by_kernel(target, task, x, masks, axes)
    if name == "nanmean":
        return _mean(target, task, x, masks, axes)
    if task.dtype.kind in "biu":
        raise NotImplementedError(f"on a GPU or a Dask array, {name} cannot work in the dtype {task.dtype}")
    if x.dtype.char in "FD" and not second:
        parts = [target.apply(partial(_part, part), FLOAT64, x) for part in (np.real, np.imag)]
        tasks = task._replace(dtype=FLOAT64), task._replace(dtype=FLOAT64, on_flag=None)
        spreads = [_by_kernel(target, *pair, masks, axes) for pair in zip(tasks, parts)]
        return target.apply(np.add if name == "nanvar" else np.hypot, task.dtype, *spreads)
    wide = _widened(x.dtype)
    mean = second[0] if second else _mean(target, task._replace(dtype=wide, on_flag=None), x, masks, axes)
    squares = target.apply(partial(_square, wide), abs(np.zeros(1, wide)).dtype, x, mean, *masks)
    ratio = partial(_ratio, task.on_flag, task.parameters[0], name == "nanstd")
    return target.apply(ratio, task.dtype, _total(target, squares, axes), _count(target, x, masks, axes))


def _combining(target: Target, task: Task, x: Array, masks: Any, axes: Axes, *initial: Any) -> Array:
    ufunc, dtype = UFUNCS[task.name], task.dtype
    if initial and shape_of(initial[0]):
        raise ValueError(f"initial must be a scalar, not of shape {initial[0].shape}")
    if masks and not initial and ufunc.identity is None:
        raise ValueError(f"{task.name} has no identity, so with a where mask it needs initial")
    first = np.asarray(on_host(initial[0])).astype(dtype)[()] if initial else None
    if initial:
        lenient = task.reduction._replace(needs_elements=False)
        task = task._replace(reduction=lenient, on_flag=task.on_flag if first != first else None)
    if _fits_kernel(x.dtype, dtype):
        out = _by_kernel(target, task, x, masks, axes)
    elif ufunc.identity is None:
        x = target.apply(partial(_filled, first), dtype, x, *masks) if masks else x
        out = target.fold(ufunc, x, axes, dtype, first)
        out = out if dtype.kind in "biu" else target.apply(partial(_checked, task.on_flag), dtype, out)
    else:
        if masks or x.dtype.kind in "fcO":
            x = target.apply(partial(_filled, x.dtype.type(ufunc.identity)), x.dtype, x, *masks)
        out = target.fold(ufunc, x, axes, _widened(dtype) if dtype.kind in "fc" else dtype)
    return target.apply(ufunc, dtype, out, first) if initial else out.astype(dtype, copy=False)


def averaged(target: Target, task: Task, x: Array, weights: Any = 1, *, axes: Axes) -> list[Array]:
    """The mean and the sum of the weights."""
    dtype = _widened(task.dtype)
    products = target.apply(partial(_product, dtype), dtype, x, weights)
    weights = target.apply(_weight, _INT64 if dtype.kind == "m" else dtype, x, weights)
    total, weight = (_total(target, y, axes) for y in (products, weights))
    mean = target.apply(partial(_quotient, task.on_flag), task.dtype, total, weight)
    return [mean, weight.astype(task.dtype, copy=False)][: task.reduction.results]


def _by_kernel(target: Target, task: Task, x: Array, masks: Any, axes: Axes) -> Array:
    x = target.apply(partial(_masked, task.work), task.work, x, *masks) if masks else x
    return target.reduce(task, [x], axes)[0]


def _mean(target: Target, task: Task, x: Array, masks: Any, axes: Axes) -> Array:
    total = _total(target, target.apply(partial(_filled, np.zeros((), x.dtype)), x.dtype, x, *masks), axes)
    return target.apply(partial(_quotient, task.on_flag), task.dtype, total, _count(target, x, masks, axes))


def _total(target: Target, x: Array, axes: Axes) -> Array:
    if x.dtype.char in "efd":
        return target.reduce(Task("sum", SUM, work_dtype(x.dtype), FLOAT64), [x], axes)[0]
    return target.fold(np.add, x, axes, _widened(x.dtype))


def _count(target: Target, x: Array, masks: Any, axes: Axes) -> Array:
    return target.fold(np.add, target.apply(_kept, _BOOL, x, *masks), axes, _INT64)


def _widened(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, FLOAT64) if dtype.kind in "biufc" else dtype


# The elementwise steps, which see plain arrays.


def _kept(x: Array, where: Any = True) -> Array:
    """NumPy skips no NaT."""
    return ((x == x) | (x.dtype.kind in "mM")) & where


def _filled(filler: Any, x: Array, where: Any = True) -> Array:
    return np.where(_kept(x, where), x, filler)


def _masked(dtype: np.dtype, x: Array, where: Array) -> Array:
    return np.where(where, x, dtype.type(np.nan))


def _part(part: Callable[[Array], Array], x: Array) -> Array:
    return np.where(x == x, part(x), np.nan)


def _square(dtype: np.dtype, x: Array, mean: Any, where: Any = True) -> Array:
    return np.where(_kept(x, where), abs(x.astype(dtype) - mean) ** 2, 0)


def _product(dtype: np.dtype, x: Array, weights: Any) -> Array:
    return x.astype(dtype) * weights


def _weight(x: Array, weights: Any) -> Array:
    return np.ones_like(x, bool) * weights


def _checked(on_flag: Any, result: Array, flags: Any = None) -> Array:
    if on_flag and np.any(result != result if flags is None else flags):
        on_flag()
    return result


def _quotient(on_flag: Any, total: Array, weight: Array) -> Array:
    return _checked(on_flag, total, weight == 0) / weight


def _ratio(on_flag: Any, ddof: float, root: bool, squares: Array, count: Array) -> Array:
    variance = _checked(on_flag, np.where(count > ddof, squares / (count - ddof), np.nan), count <= ddof)
    return np.sqrt(variance) if root else variance
