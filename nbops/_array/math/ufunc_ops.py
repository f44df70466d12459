"""How one of NumPy's ufuncs becomes an op: the forward is NumPy's, and only the adjoint is ours."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import ELEMENTWISE, NUMPY_RULES, Array, Gradients, Numeric, Op, Wanted, scale
from nbops._core.op import Kink, Reads

Adjoint = Callable[..., Gradients]


def adjoint_of(*ufuncs: np.ufunc, reads: Reads, kink: Kink | None = None) -> Callable[[Adjoint], Adjoint]:
    def declare(adjoint: Adjoint) -> Adjoint:
        for ufunc in ufuncs:
            NUMPY_RULES[ufunc] = Op(
                ufunc.__name__, ufunc, adjoint, signature=ELEMENTWISE, reads=reads, kink=kink
            )
        return adjoint

    return declare


def declare_slope(ufunc: np.ufunc, slope: Callable[[Array], Numeric], reads: Reads) -> None:
    """Declare a ufunc of one argument by its derivative, as a function of the input or of the output."""
    from_output = reads == "output"

    @adjoint_of(ufunc, reads=reads)
    def adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
        return (scale(g, slope(out if from_output else x)),)


def no_gradient(g: Array, out: Array, wanted: Wanted, *inputs: Array, **params: Any) -> Gradients:
    """The adjoint of a step function. Its result stays traced, so that it can be written to."""
    return (None,) * len(inputs)


def same_gradient(g: Array, out: Array, wanted: Wanted, *inputs: Array, **params: Any) -> Gradients:
    """The adjoint of a sum, a broadcast or a cast. The tape itself sums over broadcast axes, and casts."""
    return (g,) * len(inputs)


def or_one(x: Array) -> Array:
    """`x` with 1 for 0: a divisor with which 0 / 0 is 0."""
    return np.where(x == 0, 1, x)
