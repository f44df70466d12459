"""An adaptive algorithm as one step of a function under `jit`.

Traced step by step, each of its choices would be a guard, which the next call would miss.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Wanted
from nbops.autodiff import vjp

#: A differentiable function from arrays to a tuple of them. It closes over none.
Function = Callable[..., tuple[Array, ...]]


def as_one_step(function: Function, *operands: Array) -> tuple[Array, ...]:
    """`function(*operands)`. A derivative makes the call again, and in return no tape keeps its steps."""
    return _call(*operands, function=function)


def _compute(*inputs: Array, function: Function) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        return tuple(function(*inputs))


def _adjoint(g: Gradients, out: Any, wanted: Wanted, *inputs: Array, function: Function) -> Gradients:
    """Another such step, which makes the call again on a tape of its own."""
    chosen, used = [i for i, want in enumerate(wanted) if want], [i for i, x in enumerate(g) if x is not None]

    def pulled_back(*arrays: Array) -> tuple[Array, ...]:
        point, cotangents = dict(enumerate(arrays[: len(wanted)])), arrays[len(wanted) :]

        def restricted(*some: Array) -> tuple[Array, ...]:
            results = function(*(point | dict(zip(chosen, some))).values())
            return tuple(results[i] for i in used)

        return vjp(restricted, *map(point.get, chosen))[1](cotangents)

    slopes = dict(zip(chosen, _call(*inputs, *(g[i] for i in used), function=pulled_back)))
    return tuple(map(slopes.get, range(len(inputs))))


_call = Op("adaptive_step", _compute, _adjoint, reads="inputs", cuda=_compute)
