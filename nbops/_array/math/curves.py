"""Polynomials and piecewise linear functions, evaluated and integrated."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._array.manipulation.shapes import along
from nbops._array.math.ufunc_ops import or_one
from nbops._core import Array, Numeric, as_array, as_operand, implements, untraced


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    x = as_array(x, "x")
    total = np.zeros_like(untraced(x))
    for coefficient in as_array(p, "p"):
        total = total * x + coefficient
    return total


@implements(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Array:
    x, xp, fp = as_array(x, "x"), as_array(xp, "xp"), as_array(fp, "fp")
    ends = [None if value is None else as_operand(value, "left or right") for value in (left, right)]
    value = np.interp(*map(untraced, (x, xp, fp, *ends, period)))
    if not xp.size:
        return value
    # The formula carries the gradient. Beside an infinite knot its value is NaN, where NumPy's is not.
    with np.errstate(all="ignore"):
        return with_value(_interpolated(x, xp, fp, ends[0], ends[1], period), value)


def _interpolated(
    x: Array, xp: Array, fp: Array, left: Numeric | None, right: Numeric | None, period: float | None
) -> Array:
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(complex if fp.dtype.kind == "c" else float)
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, xp[order] % period, fp[order]
        xp, fp = np.hstack([xp[-1] - period, xp, xp[0] + period]), np.hstack([fp[-1], fp, fp[0]])
    below, above = x < xp[0], x > xp[-1]
    # A knot takes the slope on its right, and the last one that on its left.
    end = np.minimum(np.searchsorted(xp, x, "right"), len(xp) - 1)
    start = np.maximum(end - 1, 0)
    width = xp[end] - xp[start]
    fraction = (np.where(below | above, xp[start], x) - xp[start]) / or_one(width)
    # Measured from the nearer knot, so that the knots' values are exact.
    from_end = (fraction > 0.5) | (width == 0)
    offset = fraction - (from_end & (width != 0))
    between = fp[np.where(from_end, end, start)] + offset * (fp[end] - fp[start])
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.where(below, left, np.where(above, right, between))


@implements(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    y = as_array(y, "y")
    # As in NumPy, `axis` is counted anew in `x` and in the product, which may have more axes than `y`.
    in_y = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_array(x, "x")
        dx = np.diff(x).reshape(-1, *[1] * (y.ndim - 1 - in_y)) if x.ndim == 1 else np.diff(x, axis=axis)
    heights = y[along(in_y, slice(1, None))] + y[along(in_y, slice(-1))]
    return np.sum(as_operand(dx, "dx") * heights / 2, axis)
