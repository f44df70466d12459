"""NumPy's `axis` arguments, and the shapes that reducing over them leaves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._core.dispatch import Array, Shape, is_symbol
from nbops._core.inputs import as_integer

#: NumPy's `axis` argument, as a user gives it.
Axis = int | Sequence[int] | None
#: Distinct axes, counted from the front.
Axes = tuple[int, ...]


def as_axis(axis: Any, ndim: int) -> int:
    """One axis, counted from the front. NumPy's helper raises `OverflowError` for one beyond a C int."""
    value = axis if type(axis) is int else as_integer(axis, "axis")
    if type(value) is not int:
        return value  # a symbol
    if not -ndim <= value < ndim:
        raise np.exceptions.AxisError(value, ndim)
    return value % ndim


def as_axes(axis: Any, ndim: int) -> Axes:
    """One axis or several distinct ones, in their order."""
    axes = tuple([as_axis(one, ndim) for one in (axis if np.iterable(axis) else [axis])])
    if len(set(axes)) < len(axes):
        raise ValueError(f"repeated axis in {axis}")
    return axes


def reduction_axes(axis: Any, ndim: int) -> Axes:
    """NumPy's `axis` argument as sorted, non-negative axes."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if is_symbol(axis):
        return axis
    if ndim == 0 and not isinstance(axis, tuple) and axis in (0, -1):
        return ()  # as NumPy's reductions allow on a scalar
    try:
        return tuple(sorted(as_axes(axis, ndim)))
    except TypeError:
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis!r}") from None


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool = False) -> Shape:
    return tuple([1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes])


def with_axes(reduced: Array, shape: Shape, axes: Axes) -> Array:
    """The result of a reduction, or its cotangent, shaped to broadcast against the input."""
    return reduced.reshape(reduced_shape(shape, axes, keepdims=True))


def alternate_axes(shape: Shape, axes: Axes) -> Shape | None:
    """A C-ordered shape as (reduced, kept, reduced, kept), or None if its axes alternate more often.

    The third length is 1 only if nothing is reduced.
    """
    lengths, slot = [1, 1, 1, 1], 3
    for axis in reversed(range(len(shape))):
        if shape[axis] != 1:
            if (axis in axes) != (slot % 2 == 0):
                slot -= 1
            if slot < 0:
                return None
            lengths[slot] *= shape[axis]
    return tuple(lengths)
