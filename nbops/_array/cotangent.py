"""From what an adjoint returns to an array of its input's shape and dtype."""

import numpy as np

from nbops._core import ELEMENTWISE, Array, Op, Spec, as_array


def fit_cotangent(g: Array, x: Array | Spec) -> Array:
    """Undo the broadcasting and the promotion that `x` went through."""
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


#: `with_value(formula, value)` is `value`, and has the derivatives of `formula`.
with_value = Op(
    "with_value", lambda _, value: value, lambda g, *_: (g, None), reads="neither", signature=ELEMENTWISE
)
