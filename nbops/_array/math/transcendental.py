"""The adjoints of NumPy's exponential, logarithmic, trigonometric and hyperbolic ufuncs.

Each slope is written so that it keeps its relative accuracy in the tails and near the poles.
"""

import math
from collections.abc import Callable

import numpy as np

from nbops._array.math.ufunc_ops import adjoint_of, declare_slope
from nbops._core import Array, Gradients, Wanted, quotient, scale

_LN2, _LN10 = math.log(2), math.log(10)


def _arcsin_slope(x: Array) -> Array:
    return 1 / np.sqrt((1 - x) * (1 + x))


def _arcsinh_slope(x: Array) -> Array:
    return 1 / (np.sqrt(1 + np.square(x)) if x.dtype.kind == "c" else np.hypot(1, x))


_SLOPES_FROM_INPUT: dict[np.ufunc, Callable[[Array], Array]] = {
    np.expm1: np.exp,
    np.log2: lambda x: (1 / _LN2) / x,
    np.log10: lambda x: (1 / _LN10) / x,
    np.log1p: lambda x: 1 / (1 + x),
    np.sin: np.cos,
    np.cos: lambda x: -np.sin(x),
    np.tan: lambda x: np.square(np.reciprocal(np.cos(x))),
    np.arcsin: _arcsin_slope,
    np.arccos: lambda x: -_arcsin_slope(x),
    np.arctan: lambda x: 1 / (1 + np.square(x)),
    np.sinh: np.cosh,
    np.cosh: np.sinh,
    np.tanh: lambda x: np.square(np.reciprocal(np.cosh(x))),
    np.arcsinh: _arcsinh_slope,
    np.arccosh: lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    np.arctanh: lambda x: 1 / ((1 - x) * (1 + x)),
}
for _ufunc, _slope in _SLOPES_FROM_INPUT.items():
    declare_slope(_ufunc, _slope, "inputs")
declare_slope(np.exp, lambda y: y, "output")
declare_slope(np.exp2, lambda y: _LN2 * y, "output")


@adjoint_of(np.log, reads="inputs")
def _log_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (quotient(g, x),)


@adjoint_of(np.arctan2, reads="inputs")
def _arctan2_adjoint(g: Array, out: Array, wanted: Wanted, y: Array, x: Array) -> Gradients:
    radius = np.hypot(x, y)
    return (
        scale(g, x / radius / radius) if wanted[0] else None,
        scale(-g, y / radius / radius) if wanted[1] else None,
    )


def _declare_log_of_sum(log_of_sum: np.ufunc, power: np.ufunc) -> None:
    @adjoint_of(log_of_sum, reads="inputs")
    def adjoint(g: Array, out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
        # The shares come from the difference: exp(x - out) is 1, not 1/2, once `out` has rounded to x.
        lead = np.where((x == y) & np.isinf(x), 0, x - y)
        return (
            scale(g, power(-log_of_sum(0, -lead)), either=True) if wanted[0] else None,
            scale(g, power(-log_of_sum(0, lead)), either=True) if wanted[1] else None,
        )


_declare_log_of_sum(np.logaddexp, np.exp)
_declare_log_of_sum(np.logaddexp2, np.exp2)
