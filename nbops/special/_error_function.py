"""The error function, and the distribution function of the standard normal with its log and inverses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, Op, portable, scale
from nbops._families.elementwise import apply_elementwise, elementwise, per_precision
from nbops.special._cpu import error_function as double
from nbops.special._cpu import error_function_single as single
from nbops.special._forwarding import apply_or_forward

# The textbook form of log Φ's third derivative is off by x⁴ eps on the left. Beyond this x, a continued
# fraction of so many levels is exact to rounding.
_FAR_LEFT, _LEVELS = -5.0, 40
_ROOT_2 = 2**0.5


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
    return apply_or_forward(_erf, x=x, out=out)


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
    return apply_or_forward(_erfc, x=x, out=out)


@portable(ELEMENTWISE)
def erfcx(x: ArrayLike, out: Any = None) -> Array:
    """exp(x²) erfc(x), which falls only as 1 / (x √π).

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        inf below about -26.6.

    Examples
    --------
    >>> erfcx([0, 1e100])
    array([1.00000000e+000, 5.64189584e-101])
    """
    return apply_or_forward(_erfcx, x=x, out=out)


@portable(ELEMENTWISE)
def erfinv(y: ArrayLike, out: Any = None) -> Array:
    """The inverse of `erf`.

    Parameters
    ----------
    y
        Numbers from -1 to 1.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        ∓inf at ∓1, and NaN outside them.

    Examples
    --------
    >>> erfinv([0, 0.5, 1]).round(6)
    array([0.      , 0.476936,      inf])
    """
    return apply_elementwise(_erfinv, y=y, out=out)


@portable(ELEMENTWISE)
def erfcinv(y: ArrayLike, out: Any = None) -> Array:
    """The inverse of `erfc`, accurate also for a tiny `y`.

    Parameters
    ----------
    y
        Numbers from 0 to 2.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        inf at 0, -inf at 2, and NaN outside them.
    """
    return apply_elementwise(_erfcinv, y=y, out=out)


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
    return apply_or_forward(_ndtr, x=x, out=out)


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
    return apply_or_forward(_log_ndtr, x=x, out=out)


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


@portable(ELEMENTWISE)
def ndtri_exp(y: ArrayLike, out: Any = None) -> Array:
    """The inverse of `log_ndtr`: the standard normal's quantile, from the log of a probability.

    Parameters
    ----------
    y
        Numbers from -inf to 0.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        -inf at -inf, inf at 0, and NaN above.

    Examples
    --------
    >>> ndtri_exp([-1e6, -1e-20]).round(6)
    array([-1414.207783,     9.26234 ])
    """
    return apply_elementwise(_ndtri_exp, y=y, out=out)


def _log_ndtr_third_derivative(x: Array, curvature: Array) -> Array:
    far = x < _FAR_LEFT
    # From r' = -r (x + r).
    slope = _log_ndtr_slope(x)
    result = -scale(curvature, x + slope) - scale(1 + curvature, slope)
    return np.where(far, _third_cumulant(np.where(far, -x, -_FAR_LEFT)), result) if far.any() else result


def _third_cumulant(t: Array) -> Array:
    first, second, third = _moment_ratios(t)
    return first * (second * (third - 3 * first) + 2 * first * first)


def _moment_ratios(t: Array) -> tuple[Array, Array, Array]:
    """Those of the density exp(-t s - s² / 2) on s > 0, whose integral is Φ(-t) / φ(t).

    By parts, the ratios of its successive moments obey r[k] = k / (t + r[k + 1]).
    """
    first: Any = 0.0
    second = third = first
    for k in range(_LEVELS, 0, -1):
        first, second, third = k / (t + first), first, second
    return first, second, third


def _erfcx_third_derivative(x: Array, curvature: Array) -> Array:
    t, result = _ROOT_2 * x, 4 * _erfcx_slope(x) + 2 * scale(curvature, x)
    far = t > -_FAR_LEFT
    if not far.any():
        return result
    return np.where(far, -_ROOT_2 * curvature * _moment_ratios(np.where(far, t, -_FAR_LEFT))[2], result)


def _ndtri_exp_curvature(y: Array, slope: Array) -> Array:
    """On the left 1 + x · slope would cancel, and on the right the cube may overflow."""
    x = _ndtri_exp(y)
    left = np.where(x < 0, slope, 0)
    return np.where(x < 0, -_log_ndtr_curvature(x) * left * left * left, slope * (1 + x * slope))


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
_ndtri_exp_slope = elementwise(
    "ndtri_exp_slope", double.ndtri_exp_slope, _ndtri_exp_curvature, reads="both", cost_ns=5
)
_ndtri_exp: Op = elementwise("ndtri_exp", double.ndtri_exp, _ndtri_exp_slope, cost_ns=4)

_erfcinv_slope = elementwise(
    "erfcinv_slope",
    double.erfcinv_slope,
    lambda y, slope: 2 * _erfcinv(y) * slope * slope,
    reads="both",
    cost_ns=3,
)
_erfcinv: Op = elementwise("erfcinv", double.erfcinv, _erfcinv_slope, cost_ns=2)
_erfinv_slope = elementwise(
    "erfinv_slope",
    double.erfinv_slope,
    lambda y, slope: 2 * _erfinv(y) * slope * slope,
    reads="both",
    cost_ns=3,
)
_erfinv: Op = elementwise("erfinv", double.erfinv, _erfinv_slope, cost_ns=2)

_erfcx_curvature = elementwise(
    "erfcx_curvature", double.erfcx_curvature, _erfcx_third_derivative, reads="both", cost_ns=3
)
_erfcx_slope: Op = elementwise("erfcx_slope", double.erfcx_slope, _erfcx_curvature, cost_ns=3)
_erfcx = elementwise("erfcx", double.erfcx, _erfcx_slope, cost_ns=1.5)

SCIPY_RULES.update(erf=erf, erfc=erfc, erfcx=erfcx, erfinv=erfinv, erfcinv=erfcinv)
SCIPY_RULES.update(ndtr=ndtr, log_ndtr=log_ndtr, ndtri=ndtri, ndtri_exp=ndtri_exp)
