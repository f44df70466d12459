"""Polynomials and piecewise linear functions, evaluated and integrated."""

from typing import Any

import numpy as np

from nbops._array.ufunc_ops import or_one
from nbops._core import Array, as_array, as_operand, implements, untraced


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    x = as_array(x, "x")
    total = np.zeros(x.shape, x.dtype)
    for coefficient in as_array(p, "p"):
        total = total * x + coefficient
    return total


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    x, xp, fp = as_array(x, "x"), as_array(xp, "xp"), as_array(fp, "fp")
    np.interp(untraced(x).flat[:1], untraced(xp), untraced(fp))  # only to raise as NumPy does
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(complex if fp.dtype.kind == "c" else float)
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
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
    between = fp[np.where(from_end, end, start)] + (fraction - (from_end & (width != 0))) * (
        fp[end] - fp[start]
    )
    left, right = (
        fp[i] if value is None else as_operand(value, "left or right")
        for i, value in ((0, left), (-1, right))
    )
    return np.where(below, left, np.where(above, right, between))[()]


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = np.moveaxis(as_array(y, "y"), axis, -1)
    if x is not None:
        x = as_array(x, "x")
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2, -1)
