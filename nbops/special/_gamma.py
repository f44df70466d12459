"""The log of the gamma function, its derivatives, and the log of the beta function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    ELEMENTWISE,
    SCIPY_RULES,
    Array,
    Gradients,
    Op,
    Wanted,
    as_operand,
    is_symbol,
    portable,
    untraced,
)
from nbops._families.elementwise import apply_elementwise, chain_rule, elementwise
from nbops.special._cpu import log_beta, reflection
from nbops.special._cpu import polygamma as any_order
from nbops.special._lanewise import loop_of, unary

# Over a step of this share of the distance to a pole, a difference of polygammas loses 3 digits, and so does
# Gauss's rule with its two nodes.
_SHORT_STEP = 1e-3
_GAUSS_NODES = (0.5 - 12**-0.5, 0.5 + 12**-0.5)


@portable(ELEMENTWISE)
def gammaln(x: ArrayLike, out: Any = None) -> Array:
    """log |Γ(x)|, accurate also near its roots at 1 and 2.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        inf at 0 and the negative integers.

    Examples
    --------
    >>> gammaln([1, 5, -0.5]).round(6)
    array([0.      , 3.178054, 1.265512])
    """
    return apply_elementwise(_gammaln, as_operand(x, "x"), out=out)


@portable(ELEMENTWISE)
def digamma(x: ArrayLike, out: Any = None) -> Array:
    """ψ(x), the derivative of `gammaln`.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        ∓inf at ±0, and NaN at the negative integers.

    Examples
    --------
    >>> digamma([1, 1.4616321449683622])
    array([-5.77215665e-01, -9.24126552e-17])
    """
    return apply_elementwise(_digamma, as_operand(x, "x"), out=out)


def _is_lone_order(n: Any) -> bool:
    """Such an order does not affect the dtype, so it is a setting and has no batch axes."""
    return (isinstance(n, np.ndarray | np.generic) or is_symbol(n)) and not n.ndim and n.dtype.kind in "biuf"


@portable(lambda arguments: "x() -> ()" if _is_lone_order(arguments.get("n")) else ELEMENTWISE.text)
def polygamma(n: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """The `n`-th derivative of `digamma` at `x`.

    Parameters
    ----------
    n
        Whole numbers from 0 up, which broadcast against `x`. A scalar does not affect the dtype of the
        result. There is no derivative in `n`.
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `n` is negative or not whole.

    Examples
    --------
    >>> polygamma([0, 1, 2], 1.0).round(6)
    array([-0.577216,  1.644934, -2.404114])
    """
    order, x = as_operand(n, "n"), as_operand(x, "x")
    if _is_lone_order(order):
        order = order.item()
    if isinstance(order, int | float) and order in (0, 1):
        return apply_elementwise(_trigamma if order else _digamma, x, out=out)
    return apply_elementwise(_polygamma, order, x, out=out)


@portable(ELEMENTWISE)
def betaln(a: ArrayLike, b: ArrayLike, out: Any = None) -> Array:
    """log |B(a, b)|. Neither it nor its derivatives cancel for huge or lopsided arguments.

    Parameters
    ----------
    a, b
        Real numbers, which may be negative.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        `gammaln(a) + gammaln(b) - gammaln(a + b)`.

    Examples
    --------
    >>> betaln([2, 1e20], 3).round(6)
    array([  -2.484907, -137.461958])
    """
    return apply_elementwise(_betaln, as_operand(a, "a"), as_operand(b, "b"), out=out)


def _polygamma_partials(out: Array, wanted: Wanted, n: Array, x: Array) -> Gradients:
    if wanted[0]:
        raise TypeError("polygamma has no derivative in its order n")
    return None, polygamma(n + 1.0, x)


def _betaln_partials(out: Array, wanted: Wanted, a: Array, b: Array) -> Gradients:
    return (
        -digamma_difference(a, b) if wanted[0] else None,
        -digamma_difference(b, a) if wanted[1] else None,
    )


def _digamma_difference_partials(out: Array, wanted: Wanted, a: Array, b: Array) -> Gradients:
    return _trigamma_difference(a, b) if wanted[0] else None, _trigamma(a + b) if wanted[1] else None


def _trigamma_difference_partials(out: Array, wanted: Wanted, a: Array, b: Array) -> Gradients:
    at_sum = polygamma(2, a + b)
    if not wanted[0]:
        return None, at_sum
    difference, plain = at_sum - polygamma(2, a), untraced(a)
    short = abs(untraced(b)) < _SHORT_STEP * np.where(plain > 0, plain, abs(plain - np.rint(plain)))
    if short.any():
        mean_slope = sum(polygamma(3, a + node * b) for node in _GAUSS_NODES) / 2
        difference = np.where(short, b * mean_slope, difference)
    return difference, at_sum


def _large(name: str, function: Any, partials: Any, cost_ns: float) -> Op:
    """An op of two inputs whose loop is long enough to be compiled for float64 alone."""
    loop = loop_of(function, registers=2)
    return elementwise(name, loop, chain_rule(partials), cost_ns=cost_ns, only_double=True, reads="inputs")


_gammaln: Op = unary("gammaln", loop_of(reflection.gammaln), lambda x, _: _digamma(x), 2, "inputs")
_digamma: Op = unary("digamma", loop_of(reflection.digamma), lambda x, _: _trigamma(x), 2, "inputs")
_trigamma: Op = unary("trigamma", loop_of(reflection.trigamma), lambda x, _: polygamma(2, x), 1.5, "inputs")
_polygamma = _large("polygamma", any_order.polygamma, _polygamma_partials, 12)
_betaln = _large("betaln", log_beta.betaln, _betaln_partials, 8)
#: ψ(a + b) - ψ(a), accurate however small b is beside a.
digamma_difference = _large(
    "digamma_difference", reflection.digamma_difference, _digamma_difference_partials, 5
)
_trigamma_difference = _large(
    "trigamma_difference", reflection.trigamma_difference, _trigamma_difference_partials, 4
)

SCIPY_RULES.update(gammaln=gammaln, digamma=digamma, psi=digamma, betaln=betaln)
