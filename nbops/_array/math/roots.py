"""The root of a sum of powers, as a norm or a standard deviation is."""

import functools
from collections.abc import Callable

import numpy as np

from nbops._array.cotangent import with_value
from nbops._array.math.arithmetic import SQUARES
from nbops._array.math.ufunc_ops import or_one
from nbops._core import ELEMENTWISE, Array, Axis, Gradients, Op, Wanted, scale, untraced


def _adjoint(g: Array, out: Array, wanted: Wanted, x: Array, power: float = 2) -> Gradients:
    return (scale(g, out / (power * or_one(x)), either=True),)


# At 0, the tip of a cone, the gradient is 0, as that of abs is.
_root = Op("root", lambda x, power: x ** (1 / power), _adjoint, signature=ELEMENTWISE, kink="cone")
_square_root = Op("square_root", np.sqrt, _adjoint, signature=ELEMENTWISE, kink="cone")
SQUARES[_square_root] = np.positive


def root_of(
    total_of: Callable[..., Array], arrays: list[Array], axis: Axis, keepdims: bool, power: float = 2
) -> Array:
    """The root of `total_of(*arrays)`, which is homogeneous of degree `power` in each slice along `axis`.

    The value overflows or underflows with the total, as NumPy's does. The gradient does not depend on the
    scale of a slice, and is then taken at a scale of 1.
    """
    root = _square_root if power == 2 else lambda total: _root(total, power=power)
    total = total_of(*arrays)
    size, in_range = root(total), is_in_range(total)
    if in_range is np.True_ or in_range.all() or not may_leave_range(arrays[0], total, power):
        return size
    unit, kept = (unit_of(arrays[0], axis, keep, power) for keep in (keepdims, True))
    rescaled = total_of(*(x / kept for x in arrays))
    return with_value(unit * root(rescaled), untraced(size))


def is_in_range(total: Array) -> Array:
    """Whether a sum has neither overflowed, nor lost digits to terms that underflowed."""
    total = untraced(total)
    return (total >= _least_total(total.dtype)) & (total < np.inf)


@functools.cache
def _least_total(dtype: np.dtype) -> np.floating:
    return np.finfo(dtype).tiny / np.finfo(dtype).eps


def may_leave_range(x: Array, total: Array, power: float = 2) -> bool:
    """False if the totals that are not in range are just 0 or NaN, as is usual."""
    sizes, eps = abs(untraced(x)), float(np.finfo(total.dtype).eps)
    # A deviation from a mean may be eps times the size of an element.
    least = float(_least_total(total.dtype)) ** (1 / power) / eps if power > 0 else np.inf
    return bool((untraced(total) == np.inf).any() or ((sizes > 0) & (sizes < least)).any())


def unit_of(x: Array, axis: Axis, keepdims: bool, power: float = 2) -> Array:
    """The size of each slice's dominant element. For squares it is rounded to a power of two, by which a
    deviation from a mean can be divided exactly."""
    sizes = abs(untraced(x))
    sizes = np.where(np.isfinite(sizes), sizes, 0 if power > 0 else np.inf)
    dominant = (np.max if power > 0 else np.min)(sizes, axis, keepdims=keepdims)
    dominant = np.where((dominant > 0) & (dominant < np.inf), dominant, 1)
    return np.ldexp(np.ones_like(dominant), np.frexp(dominant)[1] - 1) if power == 2 else dominant
