"""The error function, and the distribution function of the standard normal with its log and inverse."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, Op, portable, scale
from nbops._families.elementwise import apply_elementwise, elementwise, per_precision
from nbops.special._cpu import error_function as double
from nbops.special._cpu import error_function_single as single

# The textbook form of log Φ's third derivative is off by x⁴ eps on the left. Beyond this x, a continued
# fraction of so many levels is exact to rounding.
_FAR_LEFT, _LEVELS = -5.0, 40


@portable(ELEMENTWISE)
def erf(x: ArrayLike, out: Any = None) -> Array:
    """The error function: 2 / √π times the integral of exp(-t²) from 0 to `x`.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From -1 to 1.
    """
    return apply_elementwise(_erf, x=x, out=out)


@portable(ELEMENTWISE)
def erfc(x: ArrayLike, out: Any = None) -> Array:
    """1 - erf(x), accurate until it underflows.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From 0 to 2.

    Examples
    --------
    >>> erfc([0, 20])
    array([1.00000000e+000, 5.39586561e-176])
    """
    return apply_elementwise(_erfc, x=x, out=out)


@portable(ELEMENTWISE)
def ndtr(x: ArrayLike, out: Any = None) -> Array:
    """Φ(x): the probability that a standard normal variable is at most `x`.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From 0 to 1. For the upper tail, take `ndtr(-x)`.
    """
    return apply_elementwise(_ndtr, x=x, out=out)


@portable(ELEMENTWISE)
def log_ndtr(x: ArrayLike, out: Any = None) -> Array:
    """log Φ(x), accurate also where Φ underflows or rounds to 1, as are its derivatives.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From -inf to 0.

    Examples
    --------
    >>> log_ndtr([-100, 10])
    array([-5.00552421e+03, -7.61985302e-24])
    """
    return apply_elementwise(_log_ndtr, x=x, out=out)


@portable(ELEMENTWISE)
def ndtri(p: ArrayLike, out: Any = None) -> Array:
    """The inverse of `ndtr`: the standard normal's quantile.

    Parameters
    ----------
    p
        Probabilities.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        -inf at 0, inf at 1, and NaN outside them.

    Examples
    --------
    >>> ndtri([0, 0.5, 0.975]).round(6)
    array([    -inf, 0.      , 1.959964])
    """
    return apply_elementwise(_ndtri, p=p, out=out)


def _log_ndtr_third_derivative(x: Array, curvature: Array) -> Array:
    far = x < _FAR_LEFT
    # From r' = -r (x + r).
    slope = _log_ndtr_slope(x)
    result = -scale(curvature, x + slope) - scale(1 + curvature, slope)
    return np.where(far, _third_cumulant(np.where(far, -x, -_FAR_LEFT)), result) if far.any() else result


def _third_cumulant(t: Array) -> Array:
    """That of the density exp(-t s - s² / 2) on s > 0, whose integral is Φ(-t) / φ(t).

    By parts, the ratios of its successive moments obey r[k] = k / (t + r[k + 1]).
    """
    first: Any = 0.0
    second = third = first
    for k in range(_LEVELS, 0, -1):
        first, second, third = k / (t + first), first, second
    return first * (second * (third - 3 * first) + 2 * first * first)


# In `scale`, a density of 0 wins against an infinite x.
_erf_slope = elementwise("erf_slope", double.erf_slope, lambda x, y: -2 * scale(y, x), reads="both")
_density = elementwise("normal_density", double.normal_density, lambda x, y: -scale(y, x), reads="both")
_erf = elementwise("erf", per_precision(double.erf, single.erf), _erf_slope, cost_ns=1.2)
_erfc = elementwise("erfc", per_precision(double.erfc, single.erfc), lambda x: -_erf_slope(x), cost_ns=1.5)
_ndtr = elementwise("ndtr", per_precision(double.ndtr, single.ndtr), _density, cost_ns=1.5)

_log_ndtr_curvature = elementwise(
    "log_ndtr_curvature", double.log_ndtr_curvature, _log_ndtr_third_derivative, reads="both", cost_ns=2
)
_log_ndtr_slope = elementwise("log_ndtr_slope", double.log_ndtr_slope, _log_ndtr_curvature, cost_ns=2)
_log_ndtr = elementwise("log_ndtr", double.log_ndtr, _log_ndtr_slope, cost_ns=3)

_ndtri_slope = elementwise(
    "ndtri_slope", double.ndtri_slope, lambda p, y: _ndtri(p) * y * y, reads="both", cost_ns=3
)
_ndtri: Op = elementwise("ndtri", double.ndtri, _ndtri_slope, cost_ns=2)

SCIPY_RULES.update(erf=erf, erfc=erfc, ndtr=ndtr, log_ndtr=log_ndtr, ndtri=ndtri)
