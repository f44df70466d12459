"""Accurate sums of any numbers on a GPU, along axes and over runs of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array._cuda.repeat import checked_splits, equal_count
from nbops._core import Axes
from nbops._families.reduction import cuda
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.task import Task, work_dtype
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


def add_up(x: Any, axes: Axes) -> Any:
    """The sum of a non-empty array, in single precision or more. Its axes are kept."""
    work = work_dtype(x.real.dtype)
    return partwise(lambda x: cuda.TARGET.reduce(Task("sum", SUM, work, work), [x], axes)[0], x)


def sum_runs(x: Any, counts: Any, axis: int, length: int) -> Any:
    x, count = on_device(x), equal_count(counts, length)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if x.size == 0:
        return full((*before, length, *after), 0, x.dtype)
    if count is None:
        splits: Any = checked_splits(counts)[0]
        runs = Runs(splits, x.shape[axis], x.shape[axis])
        sums = reduce_rows(SUM, (x.swapaxes(0, axis),), runs, x.dtype)[0].swapaxes(0, axis)
    else:
        sums = add_up(x.reshape(*before, length, count, *after), (axis + 1,)).squeeze(axis + 1)
    return sums.astype(x.dtype, copy=False)
