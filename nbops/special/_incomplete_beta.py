"""The regularised incomplete beta function: both tails, their logs, and their derivatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._core import (
    ELEMENTWISE,
    SCIPY_RULES,
    Array,
    Gradients,
    Numeric,
    Wanted,
    portable,
    scale,
    shape_of,
    untraced,
)
from nbops._families.elementwise import apply_elementwise, elementwise
from nbops.autodiff.traced import Traced
from nbops.special._beta_third import curvature_in_x, third_derivatives
from nbops.special._cpu.beta.forms import DOUBLED, LOG, MIRRORED, UPPER
from nbops.special._cpu.beta.loops import GRADIENT, HESSIAN, VALUE

# A second derivative in a shape that is this small, beside 1 and the other shape, has lost 6 digits. Over
# such a step it is straight to 12.
_TINY_SHAPE = 1e-6


@portable(ELEMENTWISE)
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """The regularised incomplete beta function I_x(a, b): the cdf of the beta distribution.

    Parameters
    ----------
    a, b
        The shapes, from 0 to inf.
    x
        The upper limit of the integral, from 0 to 1.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN outside the domain, and where both shapes are 0 or both are inf. It is differentiable twice
        in all three arguments, and a third time if two of the three derivatives are in `x`.

    Examples
    --------
    >>> betainc(2, 3, [0, 0.5, 1])
    array([0.    , 0.6875, 1.    ])
    """
    return _tail(a, b, x, 0, out=out)


@portable(ELEMENTWISE)
def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """1 - I_x(a, b), accurate also where it is tiny.

    Parameters
    ----------
    a, b
        The shapes, from 0 to inf.
    x
        The upper limit of the integral, from 0 to 1.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `betainc` is.

    Examples
    --------
    >>> print(f"{betaincc(1, 100, 0.9):.6g}")
    1e-100
    """
    return _tail(a, b, x, UPPER, out=out)


@portable(ELEMENTWISE)
def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """log I_x(a, b), accurate also where I underflows or rounds to 1.

    Parameters
    ----------
    a, b
        The shapes, from 0 to inf.
    x
        The upper limit of the integral, from 0 to 1.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `betainc` is.

    Examples
    --------
    >>> print(f"{log_betainc(2000, 1, 0.5):.6f}")
    -1386.294361
    """
    return _tail(a, b, x, LOG, out=out)


@portable(ELEMENTWISE)
def log_betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, out: Any = None) -> Array:
    """log(1 - I_x(a, b)), accurate also where 1 - I underflows or rounds to 1.

    Parameters
    ----------
    a, b
        The shapes, from 0 to inf.
    x
        The upper limit of the integral, from 0 to 1.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        NaN where `betainc` is.
    """
    return _tail(a, b, x, UPPER | LOG, out=out)


@portable(ELEMENTWISE)
def betainc_partials(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """I_x(a, b) and its derivatives in a, b and x, element by element and in one pass.

    Parameters
    ----------
    a, b
        The shapes, from 0 to inf.
    x
        The upper limit of the integral, from 0 to 1.

    Returns
    -------
    value, d_da, d_db, d_dx : ndarray or scalar
        `betainc(a, b, x)` and its derivatives, which can be differentiated once more.

    Examples
    --------
    >>> value, d_da, d_db, d_dx = betainc_partials(2, 3, 0.5)
    >>> print(f"{value:.4f} {d_da:.4f} {d_db:.4f} {d_dx:.4f}")
    0.6875 -0.1953 0.1541 1.5000
    """
    return apply_elementwise(partials, a=a, b=b, x=x, form=0)


def beta_tail(a: Numeric, b: Numeric, x: Array, y: Numeric, *, upper: bool, log: bool) -> Array:
    """Either tail or its log, for a caller who has y = 1 - x more accurately than by subtraction.

    The smaller of x and y is taken as exact, and gets the whole gradient.
    """
    return _tail(a, b, *nearer_end(x, y, UPPER * upper + LOG * log))


def nearer_end(x: Array, y: Numeric, form: Numeric) -> tuple[Numeric, Numeric]:
    """The smaller of x and y, and the form under which the ops take it."""
    mirrored = untraced(y) < untraced(x)
    if not shape_of(mirrored):
        return (y, form + MIRRORED) if mirrored else (x, form)
    nearer: Array = np.where(mirrored, y, x)
    return nearer, np.where(mirrored, nearer.dtype.type(form + MIRRORED), nearer.dtype.type(form))


def contract(cotangents: Gradients, slopes: tuple[Numeric, ...]) -> Array | None:
    """The sum of each cotangent that there is, times its slope."""
    terms = [scale(g, slope) for g, slope in zip(cotangents, slopes) if g is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _tail(a: ArrayLike, b: ArrayLike, x: ArrayLike, form: Numeric, out: Any = None) -> Array:
    if out is None and Traced in (type(a), type(b), type(x)):
        # One pass gives the same value and the derivatives that the tape is going to ask for.
        return apply_elementwise(partials, a=a, b=b, x=x, form=form)[0]
    return apply_elementwise(_value, a=a, b=b, x=x, form=form, out=out)


def _value_adjoint(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
    return _partials_adjoint((g, None, None, None), partials(*inputs), wanted, *inputs)


def _partials_adjoint(g: Gradients, out: tuple[Array, ...], wanted: Wanted, *inputs: Array) -> Gradients:
    rows: list[tuple[Array, ...]] = [(slope,) for slope in out[1:]]
    if any(cotangent is not None for cotangent in g[1:]):
        aa, ab, bb, ax, bx, xx = _hessian(*inputs)
        aa, bb = _curvature(aa, out[1], 0, *inputs), _curvature(bb, out[2], 1, *inputs)
        xx = curvature_in_x(xx, *inputs) if wanted[2] and g[3] is not None else xx
        rows = [row + more for row, more in zip(rows, [(aa, ab, ax), (ab, bb, bx), (ax, bx, xx)])]
    return (*(contract(g, row) if want else None for want, row in zip(wanted, rows)), None)


def _curvature(curvature: Array, slope: Array, which: int, *inputs: Array) -> Array:
    """The second derivative in shape `which`, extrapolated from larger shapes where that one is tiny."""
    plain = [untraced(x) for x in inputs]
    shape, step = plain[which], _TINY_SHAPE * np.minimum(plain[1 - which], np.float64(1))
    # The log of a tail that vanishes with the shape has a slope of 1 / shape, and loses nothing.
    tiny = (shape < step) & (abs(untraced(slope)) * step < 0.5)
    if not tiny.any():
        return curvature

    def moved(steps: int) -> Array:
        return _hessian(*plain[:which], shape + steps * step, *plain[which + 1 :])[2 * which]

    extrapolated = (2 * moved(1) - moved(2)).astype(curvature.dtype)
    return with_value(
        curvature, np.where(tiny & np.isfinite(extrapolated), extrapolated, untraced(curvature))
    )


def _hessian_adjoint(g: Gradients, out: tuple[Array, ...], wanted: Wanted, *inputs: Array) -> Gradients:
    *in_shapes, g_ax, g_bx, g_xx = g
    # A Hessian's rows that were not read come back as zeros, and ask for nothing.
    unknown = in_shapes + [g_ax, g_bx] * (wanted[0] or wanted[1])
    if any(x is not None and np.any(untraced(x) != 0) for x in unknown) or np.any(inputs[3] >= DOUBLED):
        raise NotImplementedError(
            "nbops has no third derivative of the incomplete beta function with two in its shapes, "
            "and none of its inverses"
        )
    axx, bxx, xxx = third_derivatives(partials(*map(untraced, inputs))[3], out[3:], *inputs)
    rows = ((g_xx,), (axx,)), ((g_xx,), (bxx,)), ((g_ax, g_bx, g_xx), (axx, bxx, xxx))
    return *(contract(*row) if want else None for want, row in zip(wanted, rows)), None


# Each takes a, b, x and a form. The form is a Python int or has the dtype of x, so it widens no result.
_value = elementwise("betainc", VALUE, adjoint=_value_adjoint, cost_ns=15)
partials = elementwise(
    "betainc_partials", GRADIENT, adjoint=_partials_adjoint, reads="both", cost_ns=50, results=4
)
_hessian = elementwise(
    "betainc_hessian",
    HESSIAN,
    adjoint=_hessian_adjoint,
    reads="both",
    cost_ns=150,
    results=6,
    only_double=True,
)

SCIPY_RULES.update(betainc=betainc, betaincc=betaincc)
