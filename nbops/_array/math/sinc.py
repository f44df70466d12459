"""sin(πx) / (πx), with derivatives that keep their digits at 0."""

import math

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, Array, Gradients, Op, Wanted, as_array, implements, scale

# For |πx| under this the recurrence cancels, and so many terms of the series reach 1e-17.
_SERIES_LIMIT, _SERIES_TERMS = 2, 13


def _derivative(x: Array, order: int) -> Array:
    """With f(y) = sin(y) / y, Leibniz's rule for y f = sin y gives y f⁽ᵏ⁾ = sin⁽ᵏ⁾ y - k f⁽ᵏ⁻¹⁾."""
    if not order:
        return np.sinc(x)
    y = math.pi * x
    is_small = abs(y) < _SERIES_LIMIT
    near, far = np.where(is_small, y, 0), np.where(is_small, 1, y)
    sine, cosine = np.sin(far), np.cos(far)
    recurred = sine / far
    for k in range(1, order + 1):
        recurred = ((sine, cosine, -sine, -cosine)[k % 4] - k * recurred) / far
    # f⁽ᵏ⁾ = Σ (-1)^((p + k) / 2) y^p / (p! (p + k + 1)), over the p that have the parity of k.
    series, square = np.zeros_like(near), near * near
    for p in range(order % 2, 2 * _SERIES_TERMS, 2)[::-1]:
        series = series * square + (-1) ** ((p + order) // 2) / (math.factorial(p) * (p + order + 1))
    return math.pi**order * np.where(is_small, series * near if order % 2 else series, recurred)


def _adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, order: int) -> Gradients:
    return (scale(g, _sinc(x, order=order + 1)),)


_sinc = Op("sinc", _derivative, _adjoint, signature=ELEMENTWISE, reads="inputs")


@implements(np.sinc)
def sinc(x: ArrayLike) -> Array:
    return _sinc(as_array(x, "x"), order=0)
