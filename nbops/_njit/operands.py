"""Shapes, broadcasting, allocation and copies, for arrays whose rank is known only at run time."""

import sys
from typing import Any

import numpy as np

from nbops._backend import helper, inline
from nbops._backend.simd.rolled import rolled
from nbops._njit.errors import BadValue
from nbops._njit.expressions import entry
from nbops._njit.intrinsics import Operand, copy_element, view

#: A shape and its strides. What takes these, and not an `Operand`, is compiled once for all dtypes.
Axes = tuple[np.ndarray, np.ndarray]

#: Numba would compile a kernel once more for a literal 0, whose type is not that of other integers.
ZERO: Any = np.intp(0)
_MOST_BYTES = float(sys.maxsize)


@inline
def size_of(shape: np.ndarray) -> int:
    size = 1
    for axis in rolled(0, len(shape)):
        size *= shape[axis]
    return size


@inline
def extent(shape: np.ndarray, back: int) -> int:
    """The length of the axis that is `back` before the last, as broadcasting sees it."""
    return shape[len(shape) - 1 - back] if back < len(shape) else 1


@inline
def _stride(axes: Axes, back: int) -> int:
    shape, strides = axes
    return strides[len(shape) - 1 - back] if extent(shape, back) > 1 else 0


@helper
def joined(first: np.ndarray, second: Any) -> np.ndarray:
    """A new shape, from a shape and a shape or tuple."""
    shape = np.empty(len(first) + len(second), np.intp)
    for axis in rolled(0, len(shape)):
        shape[axis] = first[axis] if axis < len(first) else second[axis - len(first)]
    return shape


@inline
def kept(shape: np.ndarray) -> np.ndarray:
    """A copy, which outlives the caller's stack."""
    return joined(shape, shape[:0])


@helper
def are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    equal = len(first) == len(second)
    for axis in rolled(0, len(first) if equal else 0):
        equal &= first[axis] == second[axis]
    return equal


@helper
def broadcast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shape = kept(first if len(first) > len(second) else second)
    for back in rolled(0, len(shape)):
        m, n = extent(first, back), extent(second, back)
        if m != n and m != 1 and n != 1:
            raise BadValue("cannot broadcast the axes {} and {} together", kept(first), kept(second))
        shape[len(shape) - 1 - back] = n if m == 1 else m
    return shape


@inline
def normalized(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis + ndim if axis < 0 else axis


@helper
def _strides_of(shape: np.ndarray, itemsize: int) -> tuple[np.ndarray, int]:
    """The strides of C order, and the number of elements."""
    strides, size, rough_bytes = kept(shape), 1, float(itemsize)
    for back in rolled(0, len(shape)):
        axis = len(shape) - 1 - back
        strides[axis] = size * itemsize
        size, rough_bytes = size * shape[axis], rough_bytes * max(shape[axis], 1)
    if rough_bytes >= _MOST_BYTES:
        raise BadValue("an array of shape {} is too large", kept(shape))
    return strides, size


@inline
def allocate(shape: np.ndarray, dtype: Any) -> Operand:
    strides, size = _strides_of(shape, view(shape, dtype, (0,)).itemsize)
    return Operand(np.empty(size, dtype), shape, strides)


@inline
def fill(values: np.ndarray, value: Any) -> None:
    for i in range(values.size):
        values[i] = value


@inline
def _starts(target: Axes, source: Axes, row: int) -> tuple[int, int]:
    to = at = 0
    for back in rolled(1, len(target[0])):
        row, position = divmod(row, extent(target[0], back))
        to, at = to + position * _stride(target, back), at + position * _stride(source, back)
    return to, at


@helper
def copy(target: Operand, source: Operand) -> None:
    """Any strides and dtypes. The source must broadcast to the target's shape."""
    length, size = extent(target.shape, 0), size_of(target.shape)
    written, read = target[1:], source[1:]
    to_step, at_step = _stride(written, 0), _stride(read, 0)
    for row in rolled(0, size // length if size else 0):
        to, at = _starts(written, read, row)
        for i in rolled(0, length):
            copy_element(target.values, to + i * to_step, source.values, at + i * at_step)


@helper
def _stored(axes: Axes, itemsize: int, repeatable: int) -> tuple[np.ndarray, bool]:
    """The shape without its repeats, and whether that lies in C order."""
    shape, strides, is_in_order = kept(axes[0]), axes[1], True
    for back in rolled(0, len(shape)):
        axis = len(shape) - 1 - back
        if axis < repeatable and strides[axis] == 0:
            shape[axis] = min(shape[axis], 1)
        is_in_order &= shape[axis] <= 1 or strides[axis] == itemsize
        itemsize *= shape[axis]
    return shape, is_in_order


@entry
def compact(x: Operand, dtype: Any, may_share: bool, repeatable: int) -> Operand:
    """`x` in `dtype`; a copy unless it `may_share` and is in C order. So many axes may stay repeated."""
    stored, is_in_order = _stored(x[1:], x.values.itemsize, repeatable)
    if is_in_order and may_share:
        return Operand(view(x.values, dtype, (size_of(stored),)), x.shape, x.strides)
    out = allocate(stored, dtype)
    copy(out, x)
    for axis in rolled(0, len(stored)):
        out.strides[axis] *= stored[axis] > 1
    return Operand(out.values, x.shape, out.strides)


@entry
def assign(out: Operand, result: Operand) -> None:
    if not are_equal(out.shape, result.shape):
        raise BadValue("out has shape {}, but the result has shape {}", kept(out.shape), kept(result.shape))
    copy(out, result)


@helper
def members(axes: Axes, core_ndim: int, batch: np.ndarray) -> tuple[int, np.ndarray]:
    """How many distinct members a compact operand has, and the steps by which `locate` finds them."""
    steps, runs, count = np.empty(2 * len(batch) + 2, np.int64), 0, 1
    steps[0], steps[1] = 1, 0
    for back in rolled(0, len(batch)):
        length, step = extent(batch, back), count if _stride(axes, core_ndim + back) else 0
        if length != 1:
            if runs and (steps[2 * runs - 1] == 0) == (step == 0):
                steps[2 * runs - 2] *= length
            else:
                steps[2 * runs], steps[2 * runs + 1], runs = length, step, runs + 1
            count *= length if step else 1
    return count, view(steps, steps, (max(runs, 1), 2))
