"""Accurate sums of any numbers on a GPU, along axes and over runs of rows; and the averages."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array._cpu.statistics import MEAN, WEIGHTED_MEAN
from nbops._array._cuda.repeat import checked_splits, equal_count
from nbops._array.statistics.average import NO_WEIGHT
from nbops._core import OPS, Axes
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.cpu import Pass
from nbops._families.reduction.cuda import accumulate
from nbops._families.segmented.rows import Runs, reduce_rows
from nbops._gpu import DeviceArray, dense, full, on_device


def real_parts(x: Any) -> DeviceArray:
    """A complex array as a real one, with a last axis of two."""
    return dense(x).reshape(-1).view(np.finfo(x.dtype).dtype).reshape(*x.shape, 2)


def from_parts(parts: Any) -> DeviceArray:
    return dense(parts).reshape(-1).view(np.promote_types(parts.dtype, "F")).reshape(parts.shape[:-1])


def partwise(linear: Callable[[Any], Any], x: Any) -> Any:
    """A linear function of real arrays, which leaves later axes alone, for complex ones too."""
    return from_parts(linear(real_parts(x))) if x.dtype.kind == "c" else linear(x)


def add_up(x: Any, axes: Axes, divisor: float = 1) -> Any:
    """The sum of a non-empty array over `divisor`, in single precision or more. Its axes are kept."""
    passes = (Pass(MEAN, False, float(divisor)),)
    return partwise(lambda x: accumulate(passes, x, axes, np.dtype("f" if x.dtype == "f" else "d"))[0], x)


def sum_runs(x: Any, counts: Any, axis: int, length: int) -> DeviceArray:
    x, count = on_device(x), equal_count(counts, length)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if x.size == 0:
        return full((*before, length, *after), 0, x.dtype)
    if count is None:
        runs = Runs(checked_splits(counts)[0], x.shape[axis], x.shape[axis])
        sums = reduce_rows(SUM, (x.swapaxes(0, axis),), runs, x.dtype)[0].swapaxes(0, axis)
    else:
        sums = add_up(x.reshape(*before, length, count, *after), (axis + 1,)).squeeze(axis + 1)
    return sums.astype(x.dtype, copy=False)


def without_elements(name: str, *inputs: Any, **params: Any) -> Any:
    """A reduction of nothing needs no data, so the host says what it gives, warns of or raises."""
    result = OPS[name].cpu(*(np.broadcast_to(np.ones((), x.dtype), x.shape) for x in inputs), **params)
    return tuple(map(on_device, result)) if type(result) is tuple else on_device(result)


def average(x: DeviceArray, axes: Axes, keepdims: bool) -> Any:
    if x.size == 0:
        return without_elements("average", x, axes=axes, keepdims=keepdims)
    shape, dtype = OPS["average"].result(x, axes, keepdims)  # type: ignore[misc]
    return add_up(x, axes, x.size // math.prod(shape)).reshape(shape).astype(dtype, copy=False)


def weighted_average(x: Any, weights: Any, axes: Axes, keepdims: bool) -> Any:
    if x.size == 0:
        return without_elements("weighted_average", x, weights, axes=axes, keepdims=keepdims)
    (shape, dtype), _ = OPS["weighted_average"].result(x, weights, axes, keepdims)  # type: ignore[misc]
    x = on_device(x).astype(dtype, copy=False)
    if dtype.kind == "c":
        total = add_up(np.broadcast_to(on_device(weights).astype(dtype, copy=False), x.shape), axes)
        mean, has_zero = add_up(x * weights, axes) / total, (total == 0).any()
    else:
        mean, total, has_zero = accumulate((Pass(WEIGHTED_MEAN),), x, axes, dtype, weights)
    if has_zero:
        raise ZeroDivisionError(NO_WEIGHT)
    return tuple(y.reshape(shape).astype(dtype, copy=False) for y in (mean, total))
