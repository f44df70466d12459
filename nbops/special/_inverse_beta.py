"""The inverses of the incomplete beta function's tails, differentiated implicitly."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import SCIPY_RULES, Array, Gradients, Wanted, apply_elementwise, elementwise, scale
from nbops._jit import Arrays
from nbops.special._cpu.beta.inverse import inverse_loop
from nbops.special._cpu.beta.loops import UPPER
from nbops.special._incomplete_beta import contract, nearer_end, operands, partials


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
    return apply_elementwise(_root, *operands(a, b, y, "y"), 0, out=out)


def betainccinv(a: ArrayLike, b: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """The x at which 1 - I_x(a, b) = y, accurate also for a tiny y. See `betaincinv`."""
    return apply_elementwise(_root, *operands(a, b, y, "y"), UPPER, out=out)


def beta_tail_inverse(a: Array, b: Array, p: Array, *, upper: bool) -> tuple[Array, Array]:
    """The x at which the tail is p, and 1 - x, each to its full relative accuracy."""
    y, x = _both_ends(a, b, p, UPPER * upper)
    return x, y


def _root_loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
    # x is stored last, over y.
    inverse_loop(start, stop, inputs, outputs * 2)


def _root_adjoint(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
    # An x that is close to 1 has lost the digits of 1 - x, on which its derivatives depend.
    return _both_ends_adjoint((None, g), _both_ends(*inputs), wanted, *inputs)


def _both_ends_adjoint(
    g: Gradients, out: tuple[Array, Array], wanted: Wanted, a: Array, b: Array, p: Array, form: int
) -> Gradients:
    """T(a, b, x) = p stays true, so dx = (dp - T_a da - T_b db) / T_x."""
    y, x = out
    _, by_a, by_b, by_nearer = partials(a, b, *nearer_end(x, y, form))
    by_p, g_x = np.where(y < x, -1 / by_nearer, 1 / by_nearer), contract(g, (-1, 1))
    # At p = 0 or 1 the root stays at its end whatever the shapes, although the density may vanish there.
    return (
        scale(g_x, scale(-by_a, by_p)) if wanted[0] else None,
        scale(g_x, scale(-by_b, by_p)) if wanted[1] else None,
        scale(g_x, by_p) if wanted[2] else None,
        None,
    )


_root = elementwise("betaincinv", _root_loop, _root_adjoint, cost_ns=100, only_double=True, reads="inputs")
_both_ends = elementwise(
    "betaincinv_both_ends", inverse_loop, _both_ends_adjoint, cost_ns=100, results=2, only_double=True
)

SCIPY_RULES.update(betaincinv=betaincinv, betainccinv=betainccinv)
