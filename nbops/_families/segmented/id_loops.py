"""The loops that reduce the rows of matrices by their segment ids.

A state has the shape (segments, planes, inner), so that a scalar's planes share a cache line. A segment
takes its rows in order, whichever thread owns it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbops._backend import Arrays, inline, kernel, simd
from nbops._backend.simd import Value, lane_bits, load, next_lane, store
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.common.extrema import MAXIMUM, MINIMUM
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.record import Reduction, State, unchanged
from nbops._families.reduction.states import as_tuple, each, fold_lanes, spaced

#: Ids are looked at in groups of this many, so a range of rows starts at a multiple of it.
GROUP = 16
# A group of one segment is added up in this many lanes, or in twice as many if merges are cheap.
_SORTED_LANES = 2
# A load cannot take its value from a masked store in flight, so shorter rows go element by element.
_NARROWEST_VECTOR = 5
# Rows of a matrix are listed so many at a time, and their first cache lines are fetched so many rows ahead.
_LISTED, _AHEAD, _FETCHED_LINES = 1024, 6, 8
LINE_BYTES = 64


class Loops(NamedTuple):
    """The loops of one reduction.

    `add_rows`, or `add_scalars` for one column, adds to a state the rows whose segments it holds, from
    segment `first` on, and returns the greatest id. A `tally`, unless it is empty, counts those rows.
    `finish` merges states along their first axis, and writes the results, divided by any tally.
    """

    add_scalars: Callable[..., int]
    add_rows: Callable[..., int]
    finish: Callable[..., None]


@kernel
def is_crowded(ids: np.ndarray, seen: np.ndarray, most: int) -> bool:
    """Whether an id occurs more than `most` times. `seen` has a zero byte for each segment."""
    for i in range(ids.size):
        segment = load(ids, i, 0)
        if np.uint64(segment) < np.uint64(seen.size):
            count = load(seen, segment, 0)
            if count == most:
                return True
            store(seen, segment, count + 1)
    return False


@inline
def _group_of(ids: np.ndarray, at: int, stop: int) -> Value:
    like = simd.zeros(np.int64, GROUP)
    if at + GROUP <= stop:
        return load(ids, at, like)
    return simd.where(simd.iota(like) < stop - at, load(ids, at, like, stop - at), -1)


@inline
def _list_rows(
    ids: np.ndarray, start: int, stop: int, first: int, segments: int, rows: np.ndarray, greatest: Value
) -> tuple[int, Value]:
    """List the rows that fall into these segments. Give their number, and the greatest ids so far."""
    count = 0
    for group in range(start, stop, GROUP):
        found = _group_of(ids, group, stop)
        greatest = simd.larger(found, greatest)
        ours = lane_bits(simd.convert(found - first, np.uint64) < segments)
        if ours == 2**GROUP - 1:
            store(rows, count, simd.iota(found) + group)
            count += GROUP
        elif ours:
            for lane in range(GROUP):  # with no branch, which would be a guess
                store(rows, count, group + lane)
                count += (ours >> lane) & 1
    return count, greatest


@inline
def _count(tally: np.ndarray, segment: int, rows: int) -> None:
    if tally.size:
        store(tally, segment, load(tally, segment, 0) + rows)


@inline
def _plane(states: np.ndarray, at: int, like: Value, lanes: int) -> Value:
    """Neighbouring columns of a plane or, with one column, neighbouring segments."""
    planes, inner = states.shape[2:]
    if inner > 1 or planes == 1:
        return load(states, at, like, lanes)
    numbers = simd.convert(simd.iota(like), np.int64)
    return simd.gather(states, at + planes * numbers, like, numbers < lanes)


@functools.cache
def loops(reduction: Reduction) -> Loops:
    begin, add, merge, finish = reduction.start, reduction.add, reduction.merge, reduction.finish
    planes, term, is_wide = reduction.planes, reduction.term, reduction.wide
    is_centred, has_term, is_plain = reduction.first is not None, term is not unchanged, planes == 1
    is_sum, is_extremum = reduction == SUM, reduction in (MINIMUM, MAXIMUM)
    sorted_lanes = GROUP if is_sum or has_term else _SORTED_LANES * (1 + is_plain)

    @inline
    def update(state: np.ndarray, at: int, inner: int, elements: State, lanes: int) -> None:
        """Each element is a block of its own. One plane has no room for a correction, and needs no merge."""
        # LLVM drops an addition of -0.0, but not one of 0.0.
        places, zero = spaced(at, inner, planes), simd.splat(-0.0, elements[0])
        old = each(load, state, places, zero, lanes)
        if is_plain:
            new = add(old, *elements)
        else:
            new = merge(old, add(begin(old[0] if is_centred else zero), *elements))
        each(store, state, places, new, lanes)

    @inline
    def add_group(state: np.ndarray, at: int, inputs: Arrays, group: int) -> None:
        one, like = simd.zeros(state, 1), simd.splat(-0.0, simd.zeros(state, sorted_lanes))
        if is_sum:  # a tree of plain additions
            update(state, at, 1, (simd.splat(simd.sum_lanes(load(inputs[0], group, like)), one),), 1)
            return
        places = spaced(at, 1, planes)
        old = each(load, state, places, one)
        block = begin(like + simd.lane(old[0], 0) if is_centred else like)
        for row in range(group, group + GROUP, sorted_lanes):
            elements = each(load, inputs, row, like)
            if has_term:
                block = add(block, *(elements[:-1] + (term(elements[-1], block[0]),)))
            else:
                block = add(block, *elements)
        part = each(simd.splat, each(simd.lane, fold_lanes(merge, block), 0), one)
        each(store, state, places, merge(old, part))

    @kernel
    def add_scalars(
        start: int,
        stop: int,
        inputs: Arrays,
        ids: np.ndarray,
        first: int,
        state: np.ndarray,
        tally: np.ndarray,
    ) -> int:
        one, greatest = simd.zeros(state, 1), simd.zeros(np.int64, GROUP)
        for group in range(start, stop, GROUP):
            segments = _group_of(ids, group, stop)
            greatest, segments = simd.larger(segments, greatest), segments - first
            ours, segment = simd.convert(segments, np.uint64) < len(state), simd.lane(segments, 0)
            pending = lane_bits(ours)
            if simd.all_lanes(ours & (segments == segment)):
                # Sorted ids would make each addition wait for the one before it.
                add_group(state, segment * planes, inputs, group)
                _count(tally, segment, GROUP)
                continue
            if has_term:
                terms = simd.zeros(state, GROUP)
                if pending:
                    centres = simd.gather(state, segments * planes, terms, ours)
                    terms = term(load(inputs[-1], group, terms, stop - group), centres)
            elif simd.all_lanes(ours) and not tally.size:
                for row in range(group, group + GROUP):
                    numbers = each(load, inputs, row, simd.lane(one, 0) if is_extremum else one)
                    update(state, (load(ids, row, 0) - first) * planes, 1, numbers, 1)
                continue
            while pending:
                lane, pending = next_lane(pending)
                segment, elements = load(ids, group + lane, 0) - first, each(load, inputs, group + lane, one)
                if has_term:
                    elements = elements[:-1] + (simd.splat(simd.lane(terms, lane), one),)
                update(state, segment * planes, 1, elements, 1)
                _count(tally, segment, 1)
        return simd.max_lanes(greatest)

    @inline
    def add_lanes(inputs: Arrays, source: int, state: np.ndarray, at: int, like: Value, lanes: int) -> None:
        elements = each(load, inputs, source, like, lanes)
        if has_term:
            elements = elements[:-1] + (term(elements[-1], load(state, at, like, lanes)),)
        update(state, at, state.shape[2], elements, lanes)

    @kernel
    def add_rows(
        start: int,
        stop: int,
        inputs: Arrays,
        ids: np.ndarray,
        first: int,
        state: np.ndarray,
        tally: np.ndarray,
    ) -> int:
        like, inner, rows = simd.registers(state, 1), state.shape[2], np.zeros(_LISTED + _AHEAD, np.int64)
        whole, greatest, line = (
            inner - inner % simd.width(like),
            simd.zeros(np.int64, GROUP),
            LINE_BYTES // inputs[-1].itemsize,
        )
        pair = simd.registers(state, 2)
        paired = inner - inner % simd.width(pair) if has_term else 0
        for batch in range(start, stop, _LISTED):
            count, greatest = _list_rows(
                ids, batch, min(stop, batch + _LISTED), first, len(state), rows, greatest
            )
            for i in range(count):
                row = load(rows, i, 0)
                segment, coming = load(ids, row, 0) - first, load(rows, i + _AHEAD, 0) * inner
                source, at = row * inner, segment * planes * inner
                if count < _LISTED:  # the processor sees no stream in scattered rows
                    for c in rolled(0, min(inner, _FETCHED_LINES * line), line):
                        simd.prefetch(inputs[-1], coming + c)
                _count(tally, segment, 1)
                if has_term:  # a chain of dependent steps, of which two overlap
                    for c in rolled(0, paired, simd.width(pair)):
                        add_lanes(inputs, source + c, state, at + c, pair, simd.width(pair))
                for c in rolled(paired, whole, simd.width(like)):
                    add_lanes(inputs, source + c, state, at + c, like, simd.width(like))
                if inner - whole >= (1 if has_term else _NARROWEST_VECTOR):
                    add_lanes(inputs, source + whole, state, at + whole, like, inner - whole)
                elif not has_term:
                    for c in range(whole, inner):
                        update(state, at + c, inner, each(load, inputs, source + c, simd.zeros(state, 1)), 1)
        return simd.max_lanes(greatest)

    @kernel
    def finish_states(states: np.ndarray, tally: np.ndarray, parameters: State, outs: Arrays) -> None:
        (parts, segments, _, inner), like = states.shape, simd.registers(states, 1)
        rows, columns = (1, segments) if inner == 1 else (segments, inner)
        for row in range(rows):
            for c in range(0, columns, simd.width(like)):
                lanes, at = columns - c, planes * row * inner + c * (planes if inner == 1 else 1)
                total = each(_plane, states, spaced(at, inner, planes), like, lanes)
                for _ in range(1, parts):
                    at += segments * planes * inner
                    total = merge(total, each(_plane, states, spaced(at, inner, planes), like, lanes))
                results = as_tuple(finish(total, *parameters))
                if is_wide and tally.size:
                    counts = load(tally, c, like, lanes) if inner == 1 else simd.splat(tally[row], like)
                    results = (results[0] / counts,) + results[1:]
                each(store, outs, row * inner + c, results, lanes)

    return Loops(add_scalars, add_rows, finish_states)
