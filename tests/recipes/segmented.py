"""A whole segment op: its four functions, its adjoint, its public function and its case."""

import numpy as np

from nbops._backend import inline, simd
from nbops._core import portable, scale
from nbops._families.reduction.record import Reduction
from nbops._families.segmented import apply_segmented, segmented
from nbops._families.segmented.dtypes import mean_dtype
from nbops.indexing import segment_sum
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


def adjoint(g, out, wanted, x, ids, segments):
    count, is_kept = segment_sum(np.ones_like(x), ids, segments), (ids >= 0).reshape(-1, *[1] * (x.ndim - 1))
    return np.where(is_kept, scale(g[ids], x / (count * out)[ids]), 0), None


op = segmented("segment_rms", "biuf", mean_dtype, Reduction(start, add, merge, finish), adjoint, reads="both")


@portable(op)
def segment_rms(data, segment_ids, num_segments=None):
    """The root of the mean of the squares of the rows that have each id."""
    return apply_segmented(op, data, segment_ids, num_segments)


CASES = [
    Case(
        "segment_rms",
        segment_rms,
        lambda x, ids, count: np.sqrt([np.mean(x[ids == i] ** 2, 0) for i in range(count)]),
        lambda rng, n: (rng.normal(size=(n + 4, 2)), rng.permutation(np.arange(n + 4) % 4 - 1), 3),
        wrt=(0,),
        gpu=True,
    )
]
