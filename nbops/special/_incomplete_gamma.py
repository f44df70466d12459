"""The regularised incomplete gamma function: both tails, their logs, and their derivatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    ELEMENTWISE,
    SCIPY_RULES,
    Array,
    Gradients,
    Numeric,
    Wanted,
    as_array,
    portable,
    untraced,
)
from nbops._families.elementwise import apply_elementwise, elementwise
from nbops.autodiff import vjp
from nbops.autodiff.traced import Traced
from nbops.special._cpu.extended import LARGEST
from nbops.special._cpu.incomplete_gamma.loops import GRADIENT, HESSIAN, LOG, UPPER, VALUE
from nbops.special._cpu.incomplete_gamma.tail import CENTRAL_WIDTH
from nbops.special._gamma import gammaln
from nbops.special._incomplete_beta import contract
from nbops.special._monomial import monomial

# Beyond `CENTRAL_WIDTH`, the continued fraction is exact to rounding with so many levels.
_LEVELS = 20


@portable(ELEMENTWISE)
def gammainc(a: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """The regularised lower incomplete gamma function P(a, x): the cdf of the gamma distribution.

    Parameters
    ----------
    a
        The shape, from 0 to inf.
    x
        The upper limit of the integral, from 0 to inf.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN outside the domain, and where both arguments are 0 or both are inf. It is differentiable twice
        in both arguments, and any number of times in `x`.

    Examples
    --------
    >>> gammainc(2, [0, 1.5, float("inf")]).round(6)
    array([0.      , 0.442175, 1.      ])
    """
    return gamma_tail(a, x, upper=False, log=False, out=out)


@portable(ELEMENTWISE)
def gammaincc(a: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """Q(a, x) = 1 - P(a, x), accurate also where it is tiny.

    Parameters
    ----------
    a
        The shape, from 0 to inf.
    x
        The lower limit of the integral, from 0 to inf.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `gammainc` is.

    Examples
    --------
    >>> print(f"{gammaincc(1e-12, 3):.6e}")
    1.304838e-14
    """
    return gamma_tail(a, x, upper=True, log=False, out=out)


@portable(ELEMENTWISE)
def log_gammainc(a: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """log P(a, x), accurate also where P underflows or rounds to 1.

    Parameters
    ----------
    a
        The shape, from 0 to inf.
    x
        The upper limit of the integral, from 0 to inf.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `gammainc` is.

    Examples
    --------
    >>> print(f"{log_gammainc(300, 2):.6f}")
    -1208.955029
    """
    return gamma_tail(a, x, upper=False, log=True, out=out)


@portable(ELEMENTWISE)
def log_gammaincc(a: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """log Q(a, x), accurate also where Q underflows or rounds to 1.

    Parameters
    ----------
    a
        The shape, from 0 to inf.
    x
        The lower limit of the integral, from 0 to inf.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `gammainc` is.

    Examples
    --------
    >>> print(f"{log_gammaincc(2.5, 2000):.6f}")
    -1988.882579
    """
    return gamma_tail(a, x, upper=True, log=True, out=out)


def gamma_tail(a: ArrayLike, x: ArrayLike, *, upper: bool, log: bool, out: Any = None) -> Array:
    """Either tail, or its log."""
    form = UPPER * upper + LOG * log
    if out is None and Traced in (type(a), type(x)):
        # One pass gives the same value and the derivatives that the tape is going to ask for.
        return apply_elementwise(partials, a=a, x=x, form=form, unit=1)[0]
    return apply_elementwise(_value, a=a, x=x, form=form, out=out)


def _value_adjoint(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
    return _partials_adjoint((g, None, None), partials(*inputs, 1), wanted, *inputs, 1)[:3]


def _partials_adjoint(g: Gradients, out: tuple[Array, ...], wanted: Wanted, *inputs: Numeric) -> Gradients:
    rows: list[tuple[Array, ...]] = [(slope,) for slope in out[1:]]
    if any(cotangent is not None for cotangent in g[1:]):
        aa, ax, xx = _hessian(*inputs)
        rows = [(out[1], aa, ax), (out[2], ax, xx)]
    return (*(contract(g, row) if want else None for want, row in zip(wanted, rows)), None, None)


def _hessian_adjoint(
    g: Gradients, out: Any, wanted: Wanted, a: Array, x: Array, form: int, unit: Numeric
) -> Gradients:
    """The third derivatives with at most one a are those of the curvature in x."""
    g_aa, g_ax, g_xx = g
    # The rows of a Hessian that were not read come back as zeros, and ask for nothing.
    if any(x is not None and np.any(untraced(x) != 0) for x in ((g_aa, g_ax) if wanted[0] else (g_aa,))):
        raise NotImplementedError("nbops has no third derivative of gammainc that takes the shape twice")
    point = np.broadcast_arrays(*(as_array(operand, "operand").astype(np.float64) for operand in (a, x)))
    curvature, pullback = vjp(lambda a, x: _curvature(a, np.minimum(x, LARGEST), form, unit), *point)
    axx, xxx = pullback(np.ones_like(untraced(curvature)))
    by_a = contract((g_xx,), (axx,)) if wanted[0] else None
    return by_a, contract((g_ax, g_xx), (axx, xxx)) if wanted[1] else None, None, None


def _curvature(a: Array, variable: Array, form: int, unit: Numeric) -> Array:
    """The second derivative in x / unit, written so that its own derivatives keep their digits."""
    value, _, slope = partials(a, variable, form, unit)
    x, upper, log = variable * unit, form & UPPER, form & LOG
    # The slope is a multiple of the density, over the tail for a log.
    result = slope * (np.where(a < 2, (a - 1) - x, (a - x) - 1) / variable - (slope if log else 0))
    near_zero = (x < 1) & (a >= 1)
    if (upper or not log) and near_zero.any():
        # Term by term, since those of a whole shape drop out one by one.
        s, t = np.where(near_zero, a, 1.0), np.where(near_zero, variable, 0.5)
        terms = monomial(s - 1, t, s - 2) - monomial(unit + (slope if log else 0), t, s - 1)
        factor = np.exp(s * np.log(unit) - gammaln(s) - x - (value if log else 0))
        result = np.where(near_zero, (-factor if upper else factor) * terms, result)
    far = (x - a if upper else a - x) > CENTRAL_WIDTH * np.sqrt(untraced(x))
    if log and far.any():
        far_out = _far_curvature(np.where(far, a, 1.0), np.where(far, x, 100.0 if upper else 0.01), upper)
        result = np.where(far, far_out / variable / variable, result)
    return result


def _far_curvature(a: Array, x: Array, upper: int) -> Array:
    """x² times the curvature of log T far in the tail T, from two levels of its continued fraction."""
    head, step = ((x - a) + 1, 2) if upper else (a - x, 1)
    first: Any = 0.0
    second = first
    for n in range(_LEVELS, 0, -1):
        first, second = n * ((a - n if upper else x) / (head + n * step + first)), first
    return first * (2 + second - first) - (a - 1) if upper else first * (second - first) - a


# The form is a Python int. So is the unit of x, unless x is float64, so neither widens a result.
_value = elementwise("gammainc", VALUE, adjoint=_value_adjoint, cost_ns=10, only_double=True)
partials = elementwise(
    "gammainc_partials",
    GRADIENT,
    adjoint=_partials_adjoint,
    reads="both",
    cost_ns=20,
    results=3,
    only_double=True,
)
_hessian = elementwise(
    "gammainc_hessian", HESSIAN, adjoint=_hessian_adjoint, cost_ns=50, results=3, only_double=True
)

SCIPY_RULES.update(gammainc=gammainc, gammaincc=gammaincc)
