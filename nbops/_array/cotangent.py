"""From what an adjoint returns to an array of its input's shape and dtype."""

import math

import numpy as np

from nbops._core import ELEMENTWISE, Array, Op, Spec, as_array

_FLOAT64 = np.dtype(np.float64)
# Rows are joined up to this length, if at least so many fit, in an array of at least this size.
_LONG_ROW, _FEWEST_JOINED, _FEWEST_JOINED_ELEMENTS = 1024, 16, 4096


def fit_cotangent(g: Array, x: Array | Spec) -> Array:
    """Undo the broadcasting and the promotion that `x` went through."""
    if type(g) is np.ndarray and g.dtype is x.dtype is _FLOAT64:
        if not x.shape:
            return np.add.reduce(g, None)
        if g.ndim > len(x.shape) and g.shape[-len(x.shape) :] == x.shape and g.size and g.flags.c_contiguous:
            return _column_sums(g.reshape(-1, x.size)).reshape(x.shape)
    if not hasattr(g, "dtype"):
        g = as_array(g, "a gradient")
    if g.dtype.kind == "c" and x.dtype.kind != "c":
        g = g.real
    if g.shape != x.shape:
        extra = g.ndim - len(x.shape)
        axes = tuple(i for i, n in enumerate(g.shape) if n != 1 and (i < extra or x.shape[i - extra] == 1))
        if axes:
            # NumPy adds down a column one term at a time, which float32 cannot afford.
            g = np.sum(g, axes, np.promote_types(g.dtype, np.float64), keepdims=True)
        if extra > 0:
            g = g.reshape(g.shape[extra:])
        if g.shape != x.shape:
            g = np.broadcast_to(g, x.shape)
    return g if g.dtype == x.dtype else g.astype(x.dtype)


def _column_sums(rows: np.ndarray) -> np.ndarray:
    """NumPy starts a loop for each row. So many short ones are first added as one, which also rounds less."""
    (count, width), joined = rows.shape, min(math.isqrt(len(rows)), _LONG_ROW // rows.shape[1])
    if joined < _FEWEST_JOINED or width == 1:
        return np.add.reduce(rows)
    if rows.size < _FEWEST_JOINED_ELEMENTS:
        return np.einsum("ij->j", rows)  # whose loops start sooner
    rest = count % joined
    sums = np.add.reduce(rows[rest:].reshape(-1, joined, width))
    sums[:rest] += rows[:rest]
    return np.add.reduce(sums)


#: `with_value(formula, value)` is `value`, and has the derivatives of `formula`.
with_value = Op(
    "with_value", lambda _, value: value, lambda g, *_: (g, None), reads="neither", signature=ELEMENTWISE
)
