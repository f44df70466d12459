"""The gamma and beta functions, their logs, and the derivatives of those."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, as_operand, is_symbol, portable, untraced
from nbops._core.bridge import library_of
from nbops._families.elementwise import apply_elementwise, elementwise
from nbops.special._cpu import euler, log_beta, reflection
from nbops.special._cpu import polygamma as any_order
from nbops.special._forwarding import apply_or_forward

# Over a step of this share of the distance to a pole, a difference of polygammas loses 3 digits, and so does
# Gauss's rule with its two nodes.
_SHORT_STEP = 1e-3
_GAUSS_NODES = (0.5 - 12**-0.5, 0.5 + 12**-0.5)


@portable(ELEMENTWISE)
def gamma(x: ArrayLike, out: Any = None) -> Array:
    """Γ(x), which is (x - 1)! exactly for whole x up to 23.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        ±inf at ±0, NaN at the negative integers, and inf above about 171.6.

    Examples
    --------
    >>> gamma([5, 0.5, -0.5]).round(6)
    array([24.      ,  1.772454, -3.544908])
    """
    return apply_or_forward(_gamma, x=x, out=out)


@portable("a() -> ()")
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The log of the multivariate gamma function, which normalises Wishart's distribution.

    Parameters
    ----------
    a
        Numbers above (d - 1) / 2.
    d
        The dimension: one whole number, up to a million.

    Returns
    -------
    ndarray or scalar
        d (d - 1) / 4 · log π plus `gammaln(a - j / 2)` for each j from 0 to d - 1. NaN outside the domain.

    Raises
    ------
    ValueError
        If `d` is not such a number.

    Examples
    --------
    >>> multigammaln([3, 0.5], 2).round(6)
    array([1.550195,      nan])
    """
    if is_symbol(d):
        return apply_elementwise(_multigammaln, a=a, d=as_operand(d, "d").item())
    if np.ndim(d) or not (0 <= d <= euler.LARGEST_DIMENSION and d == int(d)):
        raise ValueError(f"d must be one whole number from 0 to {euler.LARGEST_DIMENSION}, not {d}")
    return apply_elementwise(_multigammaln, a=a, d=int(d))


@portable(ELEMENTWISE)
def gammaln(x: ArrayLike, out: Any = None) -> Array:
    """log abs(Γ(x)), accurate also near its roots at 1 and 2.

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
    return apply_elementwise(_gammaln, x=x, out=out)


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
    return apply_or_forward(_digamma, x=x, out=out)


def _is_scalar_order(n: Any) -> bool:
    return (isinstance(n, np.ndarray | np.generic) or is_symbol(n)) and not n.ndim and n.dtype.kind in "biuf"


def _polygamma_signature(arguments: Mapping[str, Any]) -> str:
    """A scalar order does not affect the dtype, so it gets no batch axes, with which it would widen `x`."""
    n: Any = arguments.get("n")
    if _is_scalar_order(n):
        return "x() -> ()"
    # That makes `vmap` loop. JAX's bridge narrows the result itself without x64, and for a weak `n`.
    may_widen = library_of(n) == "torch" or (library_of(n) == "jax" and _has_64_bits(n) and not n.weak_type)
    return (
        "n(...), x() -> ()"
        if may_widen and not n.ndim and not _has_64_bits(arguments.get("x"))
        else ELEMENTWISE.text
    )


def _has_64_bits(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.itemsize == 8


@portable(_polygamma_signature)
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
    order = as_operand(n, "n")
    if _is_scalar_order(order):
        order = order.item()
    if isinstance(order, int | float) and order in (0, 1):
        return apply_elementwise(_trigamma if order else _digamma, x=x, out=out)
    return apply_elementwise(_polygamma, n=order, x=x, out=out)


@portable(ELEMENTWISE)
def beta(a: ArrayLike, b: ArrayLike, out: Any = None) -> Array:
    """B(a, b) = Γ(a) Γ(b) / Γ(a + b), also where those overflow.

    Parameters
    ----------
    a, b
        Real numbers, which may be negative.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        inf at a pole.

    Examples
    --------
    >>> beta([2, 1e20], 3)
    array([8.33333333e-02, 2.00000000e-60])
    """
    return apply_elementwise(_beta, a=a, b=b, out=out)


@portable(ELEMENTWISE)
def betaln(a: ArrayLike, b: ArrayLike, out: Any = None) -> Array:
    """log abs(B(a, b)). Neither it nor its derivatives cancel for huge or lopsided arguments.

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
    return apply_elementwise(_betaln, a=a, b=b, out=out)


def _no_slope_in_order(n: Array, x: Array) -> Array:
    raise TypeError("polygamma has no derivative in its order n")


def _multigammaln_slope(a: Array, d: int) -> Array:
    outside = np.where(a > (d - 1) / 2, 0, np.nan).astype(a.dtype)
    return sum((_digamma(a - j / 2) for j in range(d)), outside) * (1 + outside)


def _tetragamma_difference(a: Array, b: Array) -> Array:
    """ψ₂(a + b) - ψ₂(a). Over a short step it is the integral of ψ₃, which does not cancel."""
    difference, plain = polygamma(2, a + b) - polygamma(2, a), untraced(a)
    short = abs(untraced(b)) < _SHORT_STEP * np.where(plain > 0, plain, abs(plain - np.rint(plain)))
    if not short.any():
        return difference
    mean_slope = sum(polygamma(3, a + node * b) for node in _GAUSS_NODES) / 2
    return np.where(short, b * mean_slope, difference)


_polygamma = elementwise(
    "polygamma",
    any_order.polygamma,
    _no_slope_in_order,
    lambda n, x: polygamma(n + 1.0, x),
    cost_ns=12,
    only_double=True,
)
_trigamma = elementwise("trigamma", reflection.trigamma, lambda x: polygamma(2, x), cost_ns=1.5)
_digamma = elementwise("digamma", reflection.digamma, _trigamma, cost_ns=2)
_gammaln = elementwise("gammaln", reflection.gammaln, _digamma, cost_ns=2)

_trigamma_difference = elementwise(
    "trigamma_difference",
    reflection.trigamma_difference,
    _tetragamma_difference,
    lambda a, b: polygamma(2, a + b),
    cost_ns=4,
    only_double=True,
)
#: ψ(a + b) - ψ(a), accurate however small b is beside a.
digamma_difference = elementwise(
    "digamma_difference",
    reflection.digamma_difference,
    _trigamma_difference,
    lambda a, b: _trigamma(a + b),
    cost_ns=5,
    only_double=True,
)
_betaln = elementwise(
    "betaln",
    log_beta.betaln,
    lambda a, b: -digamma_difference(a, b),
    lambda a, b: -digamma_difference(b, a),
    cost_ns=8,
    only_double=True,
)

_gamma = elementwise(
    "gamma", euler.gamma, lambda x, y: y * _digamma(x), reads="both", cost_ns=5, only_double=True
)
_beta = elementwise(
    "beta",
    euler.beta,
    lambda a, b, y: -y * digamma_difference(a, b),
    lambda a, b, y: -y * digamma_difference(b, a),
    reads="both",
    cost_ns=12,
    only_double=True,
)
_multigammaln = elementwise(
    "multigammaln", euler.multigammaln, _multigammaln_slope, cost_ns=10, only_double=True
)

SCIPY_RULES.update(gamma=gamma, beta=beta, gammaln=gammaln, digamma=digamma, psi=digamma, betaln=betaln)
