"""The modified Bessel functions of the first kind of orders 0 and 1, plain and scaled."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, implements, no_further_derivative, portable
from nbops._families.elementwise import apply_elementwise, elementwise
from nbops.special._cpu import bessel


@portable(ELEMENTWISE)
def i0(x: ArrayLike, out: Any = None) -> Array:
    """I₀(x), the modified Bessel function of the first kind of order 0.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From 1 up; inf beyond about ±714.

    Examples
    --------
    >>> i0([0, 1, -2]).round(6)
    array([1.      , 1.266066, 2.279585])
    """
    return apply_elementwise(_i0, x=x, out=out)


@portable(ELEMENTWISE)
def i0e(x: ArrayLike, out: Any = None) -> Array:
    """exp(-abs(x)) I₀(x), which does not overflow.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From 0 to 1. At its kink at 0, the slope is 0 and the second derivative is NaN.

    Examples
    --------
    >>> i0e([0, 1e6]).round(6)
    array([1.00e+00, 3.99e-04])
    """
    return apply_elementwise(_i0e, x=x, out=out)


@portable(ELEMENTWISE)
def i1(x: ArrayLike, out: Any = None) -> Array:
    """I₁(x), the modified Bessel function of the first kind of order 1: the derivative of `i0`.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        With the sign of `x`; ±inf beyond about ±714.
    """
    return apply_elementwise(_i1, x=x, out=out)


@portable(ELEMENTWISE)
def i1e(x: ArrayLike, out: Any = None) -> Array:
    """exp(-abs(x)) I₁(x), which does not overflow.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        With the sign of `x`. At 0 the second derivative jumps, and is NaN.
    """
    return apply_elementwise(_i1e, x=x, out=out)


@implements(np.i0)
def _numpy_i0(x: ArrayLike) -> Array:
    return i0(x)


_NO_THIRD = no_further_derivative("third derivative of i1, i0e or i1e")

_i1_curvature = elementwise(
    "i1_curvature", bessel.i1_curvature, adjoint=_NO_THIRD, reads="neither", cost_ns=4, only_double=True
)
_i1_slope = elementwise("i1_slope", bessel.i1_slope, _i1_curvature, cost_ns=4, only_double=True)
_i1 = elementwise("i1", bessel.i1, _i1_slope, cost_ns=2)
_i0 = elementwise("i0", bessel.i0, _i1, cost_ns=2)

_curvatures = elementwise(
    "scaled_bessel_curvatures",
    bessel.scaled_curvatures,
    adjoint=_NO_THIRD,
    reads="neither",
    cost_ns=10,
    results=2,
    only_double=True,
)
_i0e_slope = elementwise("i0e_slope", bessel.i0e_slope, lambda x: _curvatures(x)[0], cost_ns=5)
_i1e_slope = elementwise("i1e_slope", bessel.i1e_slope, lambda x: _curvatures(x)[1], cost_ns=8)
_i0e = elementwise("i0e", bessel.i0e, _i0e_slope, cost_ns=3)
_i1e = elementwise("i1e", bessel.i1e, _i1e_slope, cost_ns=3)

SCIPY_RULES.update(i0=i0, i0e=i0e, i1=i1, i1e=i1e)
