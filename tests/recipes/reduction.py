"""A whole reduction: its four functions, its adjoint, its public function and its case."""

import numpy as np

from nbops._backend import inline, simd
from nbops._core import as_array, portable, reduction_axes, scale, with_axes
from nbops._families.reduction import Reduction, reduction
from tests.cases import Case


@inline
def start(zero):
    return zero, zero  # the sum of the squares, and their number


@inline
def add(state, x):
    return state[0] + x * x, state[1] + 1


@inline
def merge(a, b):
    return a[0] + b[0], a[1] + b[1]


@inline
def finish(state):
    return simd.sqrt(state[0] / state[1])


def adjoint(g, out, wanted, x, axes, keepdims):
    count = np.sum(np.ones_like(x), axes, keepdims=True)
    return (scale(with_axes(g, x.shape, axes), x / (count * with_axes(out, x.shape, axes))),)


op = reduction("rms", "x(axes) -> ()", Reduction(start, add, merge, finish), adjoint)


@portable(op)
def rms(x, axis=None, keepdims=False):
    """The root of the mean of the squares."""
    x = as_array(x, "x")
    return op(x, axes=reduction_axes(axis, x.ndim), keepdims=keepdims)


CASES = [
    Case(
        "rms",
        rms,
        lambda x, axis: np.sqrt(np.mean(x * x, axis)),
        lambda rng, n: [rng.normal(size=(n, 5)), 1],
        wrt=(0,),
        gpu=True,
    )
]
