"""The inverses of the incomplete beta function's tails, differentiated implicitly."""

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
    scale,
    untraced,
)
from nbops._families.elementwise import apply_elementwise, elementwise
from nbops.autodiff import vjp
from nbops.special._cpu.beta.forms import DOUBLED, LOG, UPPER
from nbops.special._cpu.beta.inverse import BOTH_ENDS, ROOT
from nbops.special._gamma import betaln
from nbops.special._incomplete_beta import contract, nearer_end, partials
from nbops.special._monomial import monomial

# The derivatives are taken at the rounded root. With both shapes above this, the peak is a few floats wide.
_UNRESOLVED_SHAPE = 1e30
# Beside an end the root is like p^(1 / shape). Under this shape, two derivatives of that vanish with it.
_FLAT_SHAPE = 0.1


@portable(ELEMENTWISE)
def betaincinv(a: ArrayLike, b: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """The x at which I_x(a, b) = y: the quantile of the beta distribution.

    Parameters
    ----------
    a, b
        The shapes, positive and finite.
    y
        A probability.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN outside the domain, and 0 where x underflows. It is differentiable twice in all three arguments.

    Examples
    --------
    >>> betaincinv(2, 3, [0, 0.6875, 1])
    array([0. , 0.5, 1. ])
    """
    return apply_elementwise(_root, a=a, b=b, y=y, form=0, out=out)


@portable(ELEMENTWISE)
def betainccinv(a: ArrayLike, b: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """The x at which 1 - I_x(a, b) = y, accurate also for a tiny y.

    Parameters
    ----------
    a, b
        The shapes, positive and finite.
    y
        The probability of the upper tail.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN outside the domain, and 0 where x underflows.
    """
    return apply_elementwise(_root, a=a, b=b, y=y, form=UPPER, out=out)


def beta_tail_inverse(a: Array, b: Numeric, p: Array, *, upper: bool) -> tuple[Array, Array]:
    """The x at which the tail is p, and 1 - x, each to its full relative accuracy."""
    y, x = _both_ends(a, b, p, UPPER * upper)
    return x, y


def _root_adjoint(g: Array, out: Array, wanted: Wanted, a: Array, b: Array, p: Array, form: int) -> Gradients:
    # An x that is close to 1 has lost the digits of 1 - x, on which its derivatives depend.
    return _both_ends_adjoint((None, g), None, wanted, a, b, p, form)


def _both_ends_adjoint(
    g: Gradients, out: tuple[Array, Array] | None, wanted: Wanted, a: Array, b: Array, p: Array, form: int
) -> Gradients:
    """log T(a, b, x) = log p stays true, so dx = (dp / p - L_a da - L_b db) / L_x, where L = log T.

    L is taken as a function of x's mantissa, so that the second derivative of this quotient stays in
    range however small p and x are. At p = 0, T stands in for L.
    """
    if out is None or out[0].dtype != np.float64:
        # Rounding a root to float32 may move it by much of the peak's width.
        a, b, p = (as_array(operand, "operand").astype(np.float64) for operand in (a, b, p))
        out = _both_ends(a, b, p, form)
    y, x = out
    nearer, mirrored_form = nearer_end(x, y, form)
    inner, at_end = untraced(p) > 0, untraced(nearer) == 0
    twos = np.clip(-np.frexp(untraced(nearer))[1], 1, -np.finfo(float).minexp)
    unit = np.ldexp(1.0, -twos)
    _, by_a, by_b, by_mantissa = partials(a, b, nearer / unit, mirrored_form + LOG * inner + DOUBLED * twos)
    unresolved = (untraced(a) > _UNRESOLVED_SHAPE) & (untraced(b) > _UNRESOLVED_SHAPE) & ~at_end
    by_log = np.where(unresolved, np.nan, np.where(y < x, -unit, unit)) / by_mantissa
    # A root at an end stays there whatever the shapes, although the density may vanish there.
    per_shape, g_x = np.where(at_end, 0, -by_log), contract(g, (-1, 1))
    slopes = [
        scale(per_shape, by_a) if wanted[0] else None,
        scale(per_shape, by_b) if wanted[1] else None,
        by_log / np.where(inner, p, 1) if wanted[2] else None,
    ]
    if np.count_nonzero(at_end):
        slopes = _with_slopes_at_ends(slopes, at_end, y < x, a, b, p, form)
    return *(None if slope is None else scale(g_x, slope) for slope in slopes), None


def _with_slopes_at_ends(
    slopes: list[Array | None], at_end: Array, at_one: Array, a: Array, b: Array, p: Array, form: int
) -> list[Array | None]:
    """Where the root is 0 or 1, implicit derivatives are 0 / 0. Those of its series take their place."""
    at_end = (
        at_end & (np.where(at_one, untraced(b), untraced(a)) >= _FLAT_SHAPE) & (a < np.inf) & (b < np.inf)
    )

    def root(a: Array, b: Array, p: Array) -> Array:
        mass = np.where(at_one == (form == UPPER), p, 1 - p)
        return np.where(at_one, -1, 1) * _small_root(np.where(at_one, b, a), np.where(at_one, a, b), mass)

    series, pullback = vjp(root, *(np.where(at_end, x, np.float64(0.5)) for x in (a, b, p)))
    pairs = zip(slopes, pullback(np.ones_like(untraced(series))))
    return [None if slope is None else np.where(at_end, limit, slope) for slope, limit in pairs]


def _small_root(a: Array, b: Array, p: Array) -> Array:
    """The x at which I_x(a, b) = p: two terms of its series in (p a B(a, b))^(1 / a)."""
    log_factor = (np.log(a) + betaln(a, b)) / a
    second = (b - 1) / (a + 1) * np.exp(2 * log_factor)
    return monomial(np.exp(log_factor), p, 1 / a) + monomial(second, p, 2 / a)


_root = elementwise("betaincinv", ROOT, adjoint=_root_adjoint, cost_ns=100, only_double=True)
_both_ends = elementwise(
    "betaincinv_both_ends",
    BOTH_ENDS,
    adjoint=_both_ends_adjoint,
    reads="both",
    cost_ns=100,
    results=2,
    only_double=True,
)

SCIPY_RULES.update(betaincinv=betaincinv, betainccinv=betainccinv)
