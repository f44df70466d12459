"""The loops of the segment reductions.

A state has the shape (segments, planes, inner). Plane 0 holds the running result; plane 1, if there
is one, the rounding error of a sum. A segment takes its rows in order, whichever thread owns it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import Value
from nbops._backend.simd.summation import add_exactly, corrected
from nbops.indexing._cpu.lane_bits import lane_bits, next_lane

#: Ids are looked at in groups of this many, so a range of rows starts at a multiple of it.
GROUP = 16
# A load cannot take its value from a masked store in flight, so shorter rows go element by element.
_NARROWEST_VECTOR = 5


class Method(NamedTuple):
    """The loops of one reduction.

    `add_rows`, or `add_scalars` for one column, adds to a state the rows whose segments it holds, from
    segment `first` on, and returns the greatest id. A `tally`, unless it is empty, counts those rows.
    """

    planes: int
    add_scalars: Callable[..., int]
    add_rows: Callable[..., int]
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


@inline
def _group_of(ids: np.ndarray, at: int, stop: int) -> Value:
    like = simd.zeros(np.int64, GROUP)
    if at + GROUP <= stop:
        return simd.load(ids, at, like)
    return simd.where(simd.iota(like) < stop - at, simd.load(ids, at, like, stop - at), -1)


@inline
def _count(tally: np.ndarray, segment: int, rows: int) -> None:
    if tally.size:
        simd.store(tally, segment, simd.load(tally, segment, 0) + rows)


@inline
def _plane(states: np.ndarray, at: int, like: Value, lanes: int) -> Value:
    """Neighbouring columns of a plane or, with one column, neighbouring segments."""
    planes, inner = states.shape[2:]
    if inner > 1 or planes == 1:
        return simd.load(states, at, like, lanes)
    numbers = simd.convert(simd.iota(like), np.int64)
    return simd.gather(states, at + planes * numbers, like, numbers < lanes)


def _method(planes: int, add: Any, fold: Any, final: Any, exponential: bool = False) -> Method:
    """`add(result, error, x)` takes in an element, `fold` reduces a vector, and `final` gives the result.

    With `exponential`, the elements are exp(x - shift), for a shift in the shape of the result.
    """

    @inline
    def update(state: Any, inner: int, segment: int, column: int, x: Value, lanes: int) -> None:
        at = segment * planes * inner + column
        error_at = at + (planes - 1) * inner
        result, error = add(simd.load(state, at, x, lanes), simd.load(state, error_at, x, lanes), x)
        simd.store(state, at, result, lanes)
        if planes == 2:
            simd.store(state, error_at, error, lanes)

    @kernel
    def add_scalars(
        start: int, stop: int, x: Any, ids: Any, first: int, state: Any, tally: Any, shift: Any
    ) -> int:
        like, scalar = simd.zeros(state, GROUP), state.dtype.type(0)
        greatest, terms = simd.zeros(np.int64, GROUP), like
        for group in range(start, stop, GROUP):
            segments = _group_of(ids, group, stop)
            greatest, segments = simd.larger(segments, greatest), segments - first
            ours, segment = simd.convert(segments, np.uint64) < len(state), simd.lane(segments, 0)
            pending = lane_bits(ours)
            if exponential and pending:
                terms = simd.exp(
                    simd.load(x, group, like, stop - group) - simd.gather(shift, segments, like, ours)
                )
            if not exponential and simd.all_lanes(ours & (segments == segment)):
                # Sorted ids would make each addition wait for the one before it.
                update(state, 1, segment, 0, fold(simd.load(x, group, like)), 1)
                _count(tally, segment, GROUP)
            elif not exponential and simd.all_lanes(ours) and not tally.size:
                for row in range(group, group + GROUP):
                    update(state, 1, simd.load(ids, row, 0) - first, 0, simd.load(x, row, scalar), 1)
            else:
                while pending:
                    lane, pending = next_lane(pending)
                    segment = simd.load(ids, group + lane, 0) - first
                    term = simd.lane(terms, lane) if exponential else simd.load(x, group + lane, scalar)
                    update(state, 1, segment, 0, term, 1)
                    _count(tally, segment, 1)
        return simd.max_lanes(greatest)

    @inline
    def add_lanes(
        x: Any, row: int, segment: int, c: int, state: Any, shift: Any, like: Value, lanes: int
    ) -> None:
        inner = state.shape[2]
        term = simd.load(x, row * inner + c, like, lanes)
        if exponential:
            term = simd.exp(term - simd.load(shift, segment * inner + c, like, lanes))
        update(state, inner, segment, c, term, lanes)

    @kernel
    def add_rows(
        start: int, stop: int, x: Any, ids: Any, first: int, state: Any, tally: Any, shift: Any
    ) -> int:
        like, greatest, inner = simd.registers(state, 1), simd.zeros(np.int64, GROUP), state.shape[2]
        whole = inner - inner % simd.width(like)
        for group in range(start, stop, GROUP):
            segments = _group_of(ids, group, stop)
            greatest = simd.larger(segments, greatest)
            pending = lane_bits(simd.convert(segments - first, np.uint64) < len(state))
            while pending:
                lane, pending = next_lane(pending)
                row, segment = group + lane, simd.load(ids, group + lane, 0) - first
                _count(tally, segment, 1)
                for c in range(0, whole, simd.width(like)):
                    add_lanes(x, row, segment, c, state, shift, like, simd.width(like))
                if inner - whole >= (1 if exponential else _NARROWEST_VECTOR):
                    add_lanes(x, row, segment, whole, state, shift, like, inner - whole)
                elif not exponential:
                    for c in range(whole, inner):
                        update(
                            state, inner, segment, c, simd.load(x, row * inner + c, state.dtype.type(0)), 1
                        )
        return simd.max_lanes(greatest)

    @kernel
    def finish(states: np.ndarray, tally: np.ndarray, out: np.ndarray) -> None:
        """Merge along the first axis of `states`. With `exponential`, `out` holds the shift."""
        (parts, segments, _, inner), like = states.shape, simd.registers(states, 1)
        rows, columns = (1, segments) if inner == 1 else (segments, inner)
        for row in range(rows):
            for c in range(0, columns, simd.width(like)):
                lanes, at, to = (
                    columns - c,
                    planes * row * inner + c * (planes if inner == 1 else 1),
                    row * inner + c,
                )
                result = _plane(states, at, like, lanes)
                error = _plane(states, at + inner, like, lanes) if planes == 2 else like
                for _ in range(1, parts):
                    at += segments * planes * inner
                    if planes == 2:
                        error += _plane(states, at + inner, like, lanes)
                    result, error = add(result, error, _plane(states, at, like, lanes))
                count = simd.splat(1, like)
                if tally.size:
                    count = simd.load(tally, c, like, lanes) if inner == 1 else simd.splat(tally[row], like)
                shift = simd.load(out, to, like, lanes) if exponential else like
                simd.store(out, to, final(result, error, count, shift), lanes)

    return Method(planes, add_scalars, add_rows, finish)


@inline
def _add(total: Value, error: Value, x: Value) -> tuple[Value, Value]:
    return simd.convert(total + x, total), error


@inline
def _fold_sum(x: Value) -> Any:
    return simd.sum_lanes(x)


@inline
def _as_it_is(result: Value, error: Value, count: Value, shift: Value) -> Value:
    return result


@inline
def _mean(total: Value, error: Value, count: Value, shift: Value) -> Value:
    """A sum is a mean over a count of 1."""
    return corrected(total, error) / count


@inline
def _shifted_log(total: Value, error: Value, count: Value, shift: Value) -> Value:
    """The total is at least 1. Its error is all there is to a result that lies close to the shift."""
    if not simd.any_lane(abs(shift) < math.inf):
        return shift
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
