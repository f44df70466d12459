"""The inverses of the incomplete gamma function's tails, differentiated implicitly."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    ELEMENTWISE,
    SCIPY_RULES,
    Array,
    Gradients,
    Wanted,
    as_array,
    portable,
    scale,
    untraced,
)
from nbops._families.elementwise import apply_elementwise, elementwise
from nbops.autodiff import vjp
from nbops.special._cpu.incomplete_gamma.inverse import ROOT
from nbops.special._cpu.incomplete_gamma.loops import LOG, UPPER
from nbops.special._gamma import gammaln
from nbops.special._incomplete_gamma import partials
from nbops.special._monomial import monomial

# The derivatives are taken at the rounded root. Above this shape, the peak is a few floats wide.
_UNRESOLVED_SHAPE = 1e30
# Under this shape a root that is 0 has no slope of any order in use, even where P has rounded to 1.
_FLAT_SHAPE = 0.01


@portable(ELEMENTWISE)
def gammaincinv(a: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """The x at which P(a, x) = y: the quantile of the gamma distribution.

    Parameters
    ----------
    a
        The shape, positive and finite.
    y
        A probability.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN outside the domain, and 0 where x underflows. It is differentiable twice in both arguments.

    Examples
    --------
    >>> gammaincinv(2, [0, 0.5, 1]).round(6)
    array([0.      , 1.678347,      inf])
    """
    return apply_elementwise(_root, a=a, y=y, form=0, out=out)


@portable(ELEMENTWISE)
def gammainccinv(a: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """The x at which Q(a, x) = y, accurate also for a tiny y.

    Parameters
    ----------
    a
        The shape, positive and finite.
    y
        The probability of the upper tail.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN outside the domain, and 0 where x underflows.
    """
    return apply_elementwise(_root, a=a, y=y, form=UPPER, out=out)


def _root_adjoint(g: Array, x: Array, wanted: Wanted, a: Array, y: Array, form: int) -> Gradients:
    """F(a, x) = y stays true, so dx = (dy - F_a da) / F_x. For the slope in a, F is the log of the tail.

    Where F is steep at 0 it is taken as a function of x / unit, which is 1, so that the derivatives of these
    quotients stay in range however small x is.
    """
    if x.dtype != np.float64:
        # Rounding a root to float32 may move it by much of the peak's width.
        a, y = (as_array(operand, "operand").astype(np.float64) for operand in (a, y))
        x = _root(a, y, form)
    at_end = (x == 0) | (x == np.inf)
    has_ends = at_end.any()
    inner = np.where(at_end, a + 1, x) if has_ends else x
    unit = np.minimum(np.maximum(untraced(inner), np.finfo(float).smallest_normal), 1.0)
    resolved = np.where(untraced(a) > _UNRESOLVED_SHAPE, np.nan, 1.0)
    slopes: list[Array | None] = [None, None]
    if wanted[0]:
        _, by_a, by_x = partials(a, inner / unit, form | LOG, unit)
        slopes[0] = by_a / by_x * (-unit * resolved)
    if wanted[1]:
        unit = np.where(untraced(a) < 1, unit, 1.0)
        slopes[1] = unit * resolved / partials(a, inner / unit, form, unit)[2]
    if has_ends:
        limits = _slopes_at_ends(np.where(at_end, a, 1.0), np.where(at_end, y, 0.5), x, form)
        slopes = [
            None if slope is None else np.where(at_end, limit, slope) for slope, limit in zip(slopes, limits)
        ]
    return *(None if slope is None else scale(g, slope) for slope in slopes), None


def _slopes_at_ends(a: Array, y: Array, x: Array, form: int) -> tuple[Array, ...]:
    """Where the root is 0 or inf, implicit derivatives are 0 / 0. Those of its series take their place."""
    at_zero = x == 0

    def root(a: Array, y: Array) -> Array:
        p, q = (1 - y, y) if form == UPPER else (y, 1 - y)
        left, right = _small_root(a, np.where(at_zero, p, 0.5)), -np.log(np.where(at_zero, 0.5, q))
        return np.where(at_zero, left, right)

    series, pullback = vjp(root, a, y)
    return pullback(np.ones_like(untraced(series)))


def _small_root(a: Array, p: Array) -> Array:
    """The x at which P(a, x) = p: two terms of its series in (p Γ(a + 1))^(1 / a).

    A derivative that would need the third term is NaN.
    """
    flat = a < _FLAT_SHAPE
    a, p = np.where(flat, _FLAT_SHAPE, a), np.where(flat, 0.0, p)
    factor, unknown = np.exp(gammaln(a + 1) / a), np.where(a <= 1, np.nan, 0.0)
    return (
        monomial(factor, p, 1 / a)
        + monomial(factor * factor / (a + 1), p, 2 / a)
        + monomial(unknown, p, untraced(3 / a))
    )


_root = elementwise("gammaincinv", ROOT, adjoint=_root_adjoint, reads="both", cost_ns=50, only_double=True)

SCIPY_RULES.update(gammaincinv=gammaincinv, gammainccinv=gammainccinv)
