"""What the drivers derive from a reduction: its empty state, and the two halves of a reduction in parts."""

import functools

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import Value
from nbops._families.reduction.common.extrema import MAXIMUM, MINIMUM
from nbops._families.reduction.common.products import PLAIN_PRODUCT
from nbops._families.reduction.common.sums import PLAIN_SUM, first_plane
from nbops._families.reduction.record import Reduction, State
from nbops._families.segmented.dtypes import widest

#: A sum with no correction: for a float32 result, and for a driver that merges in a tree.
WIDE_SUM = PLAIN_SUM._replace(wide=True)
# These take a state as they take an element, so one compiled loop does for both.
_OWN_MERGERS = (PLAIN_SUM, WIDE_SUM, PLAIN_PRODUCT, MINIMUM, MAXIMUM)


def is_its_state(reduction: Reduction) -> bool:
    """Whether there is nothing to finish."""
    return reduction.finish is first_plane and reduction.planes == 1


@functools.cache
def empty_state(reduction: Reduction, dtype: np.dtype) -> State:
    """The state of no elements of a real `dtype`, in 64 bits. A minimum's is that dtype's own limit."""
    if reduction.wide or dtype.kind == "f":
        with np.errstate(all="ignore"):
            return tuple(map(np.float64, reduction.start(np.float64(0))))
    return tuple(
        map(widest(dtype).type, reduction.start(np.uint8(0) if dtype.kind == "b" else dtype.type(0)))
    )


def unfinished(reduction: Reduction) -> Reduction:
    """The reduction whose results are the planes of this one's state."""
    return reduction if is_its_state(reduction) else reduction.unfinished


@functools.cache
def of_states(reduction: Reduction) -> Reduction:
    """The reduction that takes those planes as its inputs, merges them, and gives this one's results."""
    if reduction in _OWN_MERGERS:
        return reduction
    first, start, align, merge = reduction.first, reduction.start, reduction.align, reduction.merge

    @inline
    def merge_aligned(a: State, b: State) -> State:
        return merge(*align(a, b))

    merge_any = merge_aligned if first else merge

    @inline
    def add(state: State, *planes: Value) -> State:
        return merge_any(state, planes)

    def start_without_centre(like: Value) -> State:
        with np.errstate(all="ignore"):
            return start(first.finish(first.start(like)) if first else like)

    return Reduction(
        start_without_centre, add, merge_any, reduction.finish, reduction.results, wide=reduction.wide
    )
