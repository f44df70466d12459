"""Quantiles and percentiles. NumPy says where each lies among the sorted values, in any of its methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._array.math.reductions import as_rows
from nbops._array.protocols import Out, deliver
from nbops._core import (
    NUMPY_RULES,
    Array,
    Axes,
    Axis,
    Shape,
    all_members,
    as_array,
    as_axes,
    as_operand,
    is_wrapper,
    reduced_shape,
    shape_of,
    untraced,
)

#: Hyndman and Fan's α and β (The American Statistician 50(4), 1996), for the methods that are continuous in
#: q. Of n sorted values, counted from 0, the quantile lies at q (n + 1 - α - β) + α - 1.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "linear": (1, 1),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _weights_as_rows(weights: ArrayLike, shape: Shape, axis: Axis, axes: Axes) -> Array:
    weights = untraced(as_array(weights, "weights"))
    if weights.shape == shape:
        return as_rows(weights, axes)
    if axis is None or weights.shape != tuple(shape[i] for i in axes):
        error = TypeError if axis is None else ValueError
        raise error(f"weights of shape {weights.shape} do not fit a of shape {shape} along axis={axis}")
    return weights.ravel()


def _moving_with(q: Array, position: Array, count: int, alpha: float, beta: float) -> Array:
    """`position`, with its slope in q. That is 0 where it is held at an end."""
    free = q * (count + 1 - alpha - beta) + (alpha - 1)
    return with_value(np.where((free < 0) | (free > count - 1), 0, free).astype(position.dtype), position)


def _with_extrema(
    found: Array, rows: Array, is_least: Array, is_greatest: Array, counts: Any = True
) -> Array:
    """At either end a quantile is an extremum of the values that count, and ties share its gradient."""
    for extremum, is_end, identity in (np.min, is_least, np.inf), (np.max, is_greatest, -np.inf):
        if is_wrapper(rows) and rows.dtype.kind == "f" and all_members(is_end).any():
            found = np.where(is_end, extremum(np.where(counts, rows, identity), -1, keepdims=True), found)
    return found


def _interpolated(rows: Array, order: Array, position: Array) -> Array:
    # As in `interp`, a knot takes the slope on its right, and the last one that on its left.
    last = rows.shape[-1] - 1
    below = np.minimum(untraced(position).astype(np.intp), max(last - 1, 0))
    low, high = (np.take_along_axis(rows, order[..., i], -1) for i in (below, np.minimum(below + 1, last)))
    # Measured from the nearer value, so that each is met exactly.
    fraction = position - below
    from_high = fraction >= 0.5
    nearer = _with_extrema(np.where(from_high, high, low), rows, position == 0, position == last)
    return nearer + (high - low) * (fraction - from_high)


def _rule(function: Callable[..., Array], whole: int) -> Callable[..., Array]:
    def rule(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axis = None,
        out: Out = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        a, q = as_array(a, "a"), as_operand(q, "q")
        options: dict[str, Any] = {"axis": -1, "method": method}
        dtype = function(np.zeros(1, a.dtype), untraced(q), **options).dtype
        axes = tuple(range(a.ndim)) if axis is None else as_axes(axis, a.ndim)
        rows, levels = as_rows(a, axes), as_array(q, "q").ravel()
        plain, count = untraced(rows), rows.shape[-1]
        order = np.argsort(plain, -1, "stable")
        if weights is None:
            position = function(np.arange(count, dtype=float), untraced(levels), **options)
            if is_wrapper(q) and method in _PLOTTING_POSITIONS:
                position = _moving_with(levels / whole, position, count, *_PLOTTING_POSITIONS[method])
            with np.errstate(all="ignore"):
                found = _interpolated(rows.astype(dtype, copy=False), order, position)
        else:
            options["weights"] = _weights_as_rows(weights, a.shape, axis, axes)
            ranks = np.moveaxis(function(np.argsort(order), untraced(levels), **options), 0, -1)
            found = np.take_along_axis(rows, np.take_along_axis(order, ranks, -1), -1)
            found = _with_extrema(found, rows, levels == 0, levels == whole, options["weights"] > 0)
        found = np.moveaxis(found, -1, 0).astype(dtype, copy=False)
        if not np.isfinite(plain).all():
            # Beside an infinity, NumPy's way to interpolate decides between a number and NaN.
            value = function(plain, untraced(levels), **options).astype(dtype)
            found = np.where(np.isnan(value), value, with_value(found, value))
        return deliver(found.reshape(shape_of(q) + reduced_shape(a.shape, axes, keepdims))[()], out)

    return rule


NUMPY_RULES.update({np.quantile: _rule(np.quantile, 1), np.percentile: _rule(np.percentile, 100)})
