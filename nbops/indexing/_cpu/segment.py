"""The loops of the segment reductions.

A state has the shape (segments, planes, inner). Plane 0 holds the running result; plane 1, if there
is one, the rounding error of a sum. A segment takes its rows in order, whichever thread owns it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._array._cpu.summation import add_exactly, corrected
from nbops._jit import inline, kernel, simd
from nbops._jit.simd import Value
from nbops.indexing._cpu.lane_bits import lane_bits, next_lane

#: Ids are looked at in groups of this many, so a range of rows starts at a multiple of it.
GROUP = 16
# A load cannot take its value from a masked store in flight, so shorter rows go element by element.
_NARROWEST_VECTOR = 5


class Method(NamedTuple):
    """`accumulate` adds rows to a state, and `finish` merges states into the result."""

    planes: int
    accumulate: Callable[..., None]
    finish: Callable[..., None]


@kernel
def is_crowded(ids: np.ndarray, seen: np.ndarray, most: int) -> bool:
    """Whether an id occurs more than `most` times. `seen` has a zero byte for each segment."""
    for i in range(ids.size):
        segment = simd.load(ids, i, 0)
        if np.uint64(segment) < np.uint64(seen.size):
            count = simd.load(seen, segment, 0)
            if count == most:
                return True
            simd.store(seen, segment, count + 1)
    return False


def _method(planes: int, add: Any, fold: Any, final: Any, exponential: bool = False) -> Method:
    """`add(result, error, x)` takes in an element, `fold` reduces a vector, and `final` gives the result.

    With `exponential`, the elements are exp(x - shift), for a shift in the shape of the result.
    """

    @inline
    def update(state: Any, shift: Any, segment: int, column: int, x: Value, lanes: int) -> None:
        inner = state.shape[2]
        if exponential:
            x = simd.exp(x - simd.load(shift, segment * inner + column, x, lanes))
        at = segment * planes * inner + column
        error_at = at + (planes - 1) * inner
        result, error = add(simd.load(state, at, x, lanes), simd.load(state, error_at, x, lanes), x)
        simd.store(state, at, result, lanes)
        if planes == 2:
            simd.store(state, error_at, error, lanes)

    @kernel
    def accumulate(
        start: int, stop: int, x: Any, ids: Any, first: int, state: Any, tally: Any, shift: Any
    ) -> None:
        """Add the rows whose segment `state` holds, from `first` on. A `tally`, unless empty, counts them."""
        scalar, vector = state.dtype.type(0), simd.registers(state, 1)
        inner, width = state.shape[2], simd.width(vector)
        whole = inner - inner % width
        for group in range(start, stop, GROUP):
            like = simd.zeros(np.int64, GROUP)
            segments = simd.load(ids, group, like, stop - group) - first
            ours = (simd.convert(segments, np.uint64) < len(state)) & (simd.iota(like) < stop - group)
            pending, segment = lane_bits(ours), simd.lane(segments, 0)
            if inner == 1 and not exponential and simd.all_lanes(ours & (segments == segment)):
                # Sorted ids would make each addition wait for the one before it.
                update(state, shift, segment, 0, fold(simd.load(x, group, simd.zeros(state, GROUP))), 1)
                if tally.size:
                    tally[segment] += GROUP
                continue
            if inner == 1 and not tally.size:
                while pending:
                    lane, pending = next_lane(pending)
                    row = group + lane
                    update(state, shift, simd.load(ids, row, 0) - first, 0, simd.load(x, row, scalar), 1)
            while pending:
                lane, pending = next_lane(pending)
                row = group + lane
                segment, at = simd.load(ids, row, 0) - first, row * inner
                if tally.size:
                    simd.store(tally, segment, simd.load(tally, segment, 0) + 1)
                for c in range(0, whole, width):
                    update(state, shift, segment, c, simd.load(x, at + c, vector), width)
                if inner - whole >= _NARROWEST_VECTOR:
                    tail = simd.load(x, at + whole, vector, inner - whole)
                    update(state, shift, segment, whole, tail, inner - whole)
                else:
                    for c in range(whole, inner):
                        update(state, shift, segment, c, simd.load(x, at + c, scalar), 1)

    @inline
    def settle(states: Any, tally: Any, out: Any, segment: int, column: int, like: Value, lanes: int) -> None:
        parts, segments, _, inner = states.shape
        at, to = segment * planes * inner + column, segment * inner + column
        result = simd.load(states, at, like, lanes)
        error = simd.load(states, at + inner, like, lanes) if planes == 2 else like
        for _ in range(1, parts):
            at += segments * planes * inner
            if planes == 2:
                error += simd.load(states, at + inner, like, lanes)
            result, error = add(result, error, simd.load(states, at, like, lanes))
        count = simd.load(tally, segment, 0) if tally.size else 1
        shift = simd.load(out, to, like, lanes) if exponential else like
        simd.store(out, to, final(result, error, count, shift), lanes)

    @kernel
    def finish(states: np.ndarray, tally: np.ndarray, out: np.ndarray) -> None:
        """Merge along the first axis of `states`. With `exponential`, `out` holds the shift."""
        inner, vector = states.shape[3], simd.registers(states, 1)
        for segment in range(len(out)):
            if inner == 1:
                settle(states, tally, out, segment, 0, states.dtype.type(0), 1)
            else:
                for c in range(0, inner, simd.width(vector)):
                    settle(states, tally, out, segment, c, vector, inner - c)

    return Method(planes, accumulate, finish)


@inline
def _add(total: Value, error: Value, x: Value) -> tuple[Value, Value]:
    return simd.convert(total + x, total), error


@inline
def _fold_sum(x: Value) -> Any:
    return simd.sum_lanes(x)


@inline
def _as_it_is(result: Value, error: Value, count: int, shift: Value) -> Value:
    return result


@inline
def _mean(total: Value, error: Value, count: int, shift: Value) -> Value:
    """A sum is a mean over a count of 1."""
    return corrected(total, error) / count


@inline
def _shifted_log(total: Value, error: Value, count: int, shift: Value) -> Value:
    """The total is at least 1. Its error is all there is to a result that lies close to the shift."""
    return simd.where(abs(shift) < math.inf, shift + simd.log1p((total - 1.0) + error), shift)


def _extremum(pick: Any, pick_lane: Any) -> Method:
    @inline
    def add(result: Value, error: Value, x: Value) -> tuple[Value, Value]:
        return simd.where(x != x, x, pick(x, result)), error

    @inline
    def fold(x: Value) -> Any:
        return simd.lane(x, simd.first_lane(x != x)) if simd.any_lane(x != x) else pick_lane(x)

    return _method(1, add, fold, _as_it_is)


#: Additions in the state's dtype and no more: for integers, and for floats that have few terms.
EXACT_SUM = _method(1, _add, _fold_sum, _as_it_is)
#: For float32, whose float64 state needs no correction.
WIDE_MEAN = _method(1, _add, _fold_sum, _mean)
COMPENSATED_MEAN = _method(2, add_exactly, _fold_sum, _mean)
LOGSUMEXP = _method(2, add_exactly, _fold_sum, _shifted_log, exponential=True)
MIN = _extremum(simd.smaller, simd.min_lanes)
MAX = _extremum(simd.larger, simd.max_lanes)
