"""The loops that reduce inputs of shape (runs, outer, length, inner) over their runs and their length.

Inputs and outputs are flat. A long slice is cut into parts, whose states go to an array of the shape
(planes, rows, parts, columns) for `concluding` to merge. A loop says whether a result is one to warn of.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Arrays, inline, kernel, simd, store_results
from nbops._backend.simd import Value
from nbops._backend.simd.packs import flat
from nbops._backend.simd.rolled import rolled
from nbops._core import Shape
from nbops._families.reduction.lines import (
    BLOCK,
    Strides,
    line_mapper,
    line_reducer,
    offset,
    read,
    steps_along,
)
from nbops._families.reduction.record import Reduction
from nbops._families.reduction.states import as_tuple, each, spaced

Parameters = tuple[float, ...]


@inline
def _extent(part: int, parts: int, runs: int, length: int) -> tuple[int, int, int, int]:
    """The range of runs and the range of elements in a part."""
    if parts == 1:
        return 0, runs, 0, length
    if runs >= parts:
        return part * runs // parts, (part + 1) * runs // parts, 0, length
    return 0, runs, part * length // parts, (part + 1) * length // parts


@functools.cache
def along_rows(reduction: Reduction) -> Callable[..., None]:
    """For inner = 1, the states of the rows from `first` on. An item is a part of a row.

    A normalisation leaves its terms in `out`.
    """
    reduce, planes = line_reducer(reduction, True, reduction.first is not None), reduction.planes
    registers = 2 if reduction.is_costly else 1  # two overlap their long chains of instructions

    @kernel
    def loop(
        start: int, stop: int, inputs: Arrays, strides: tuple[Strides, ...], shape: Shape, first: int,
        column: int, states: np.ndarray, out: np.ndarray,
    ) -> None:  # fmt: skip
        (runs, outer, length, _), (_, rows, parts, _) = shape, states.shape
        like = simd.registers(states, registers)
        inputs, memory, out, (row, part) = each(flat, inputs), flat(states), flat(out), divmod(start, parts)
        for item in rolled(start, stop):
            extent = _extent(part, parts, runs, length)
            terms = out, (extent[0] * outer + first + row) * length + extent[2], outer * length
            upcoming = inputs, each(offset, strides, extent[0], first + row, extent[3], 0), simd.width(like)
            state = reduce((inputs, strides, first + row, extent), terms, upcoming, like)
            each(simd.store, memory, spaced(item, rows * parts, planes), each(simd.lane, state, 0))
            row, part = (row + 1, 0) if part + 1 == parts else (row, part + 1)

    return loop


@functools.cache
def normalising_parts(reduction: Reduction) -> Callable[..., None]:
    """The loop that follows `along_rows`, given the parts' own centres and the results of all rows."""
    normalise, term, centred = line_mapper(reduction), reduction.term, reduction.first is not None

    @kernel
    def loop(
        start: int, stop: int, inputs: Arrays, strides: tuple[Strides, ...], shape: Shape, first: int,
        centres: np.ndarray, results: Arrays, out: np.ndarray,
    ) -> None:  # fmt: skip
        (runs, outer, length, _), like, parts = shape, simd.registers(np.float64, 2), centres.shape[1]
        for item in rolled(start, stop):
            row, extent = first + item // parts, _extent(item % parts, parts, runs, length)
            of_row = each(read, results, row, 0, 0, like, 1)
            place = flat(out), (extent[0] * outer + row) * length + extent[2], outer * length
            factor = term(read(centres, item, 0, 0, like, 1), of_row[0]) if centred else 1.0
            normalise((each(flat, inputs), strides, row, extent), place, factor, of_row, place)

    return loop


@functools.cache
def normalising_rows(reduction: Reduction) -> Callable[..., bool]:
    """For inner = 1, the loop that maps each row while it is in the cache. `terms` must hold one."""
    reduce, normalise = line_reducer(reduction, True, True), line_mapper(reduction)
    finish, flag = reduction.finish, reduction.flag

    @kernel
    def loop(
        start: int, stop: int, inputs: Arrays, strides: tuple[Strides, ...], shape: Shape,
        parameters: Parameters, outputs: Arrays, terms: np.ndarray,
    ) -> bool:  # fmt: skip
        (runs, outer, length, _), like, flagged = shape, simd.registers(np.float64, 2), False
        inputs, out, place = each(flat, inputs), flat(outputs[0]), (flat(terms), 0, length)
        for row in rolled(start, stop):
            line = inputs, strides, row, (0, runs, 0, length)
            ahead = each(offset, strides, 0, row + 1, 0, 0)
            upcoming = inputs + (out,), ahead + (row * length,), simd.width(like)
            state = reduce(line, place, upcoming, like)
            flagged |= simd.any_lane(flag(state, *parameters))
            results = as_tuple(finish(state, *parameters))
            normalise(line, place, 1.0, results, (out, row * length, outer * length))
        return flagged

    return loop


@inline
def _write(array: np.ndarray, at: int, value: Value, count: int) -> None:
    store_results((array,), at, value, count)


@functools.cache
def down_columns(reduction: Reduction, is_first_pass: bool = False) -> Callable[..., None]:
    """As `along_rows`, for the columns from `column` on, a block of rows at a time.

    States for more columns than a row has take several rows as one.
    """
    start_at, add, merge, term, planes = *reduction[:3], reduction.term, reduction.planes
    earlier, centred = reduction.first or reduction, reduction.first is not None
    first_pass: Any = centred and down_columns(earlier, True)
    centre_of: Any = centred and earlier.finish
    first_planes = earlier.planes

    def loop(
        start: int, stop: int, inputs: Arrays, strides: tuple[Strides, ...], shape: Shape, first: int,
        column: int, states: np.ndarray, out: np.ndarray,
    ) -> None:  # fmt: skip
        (runs, _, length, inner), (_, rows, parts, period) = shape, states.shape
        arrays, memory, steps = each(flat, inputs), flat(states), steps_along(strides, 3)
        like = simd.registers(states, 1)
        width = simd.width(like)
        plane, rows_as_one = rows * parts * period, simd.larger(period // inner, 1)
        for item in rolled(start, stop):
            first_run, last_run, begin, end = _extent(item % parts, parts, runs, length)
            row, at = first + item // parts, item * period
            if centred:
                first_pass(item, item + 1, inputs, strides, shape, first, column, states, out)
                for c in rolled(0, period, width):
                    state = each(simd.load, memory, spaced(at + c, plane, first_planes), like, period - c)
                    _write(memory, at + c, centre_of(state), period - c)
            for run in rolled(first_run, last_run):
                for top in rolled(begin, end, BLOCK * rows_as_one):
                    for c in rolled(0, period, width):
                        lanes, places = simd.smaller(period - c, width), spaced(at + c, plane, planes)
                        block = start_at(read(memory, at, 1, c, like, lanes) if centred else like)
                        if top + BLOCK * rows_as_one <= end and lanes == width:
                            for k in range(BLOCK):
                                origins = each(offset, strides, run, row, top + k * rows_as_one, column)
                                xs = each(read, arrays, origins, steps, c, like, width)
                                block = add(block, *(xs[:-1] + (term(xs[-1], block[0]),)))
                        else:
                            for i in rolled(top, simd.smaller(top + BLOCK * rows_as_one, end), rows_as_one):
                                count = simd.smaller(lanes, (end - i) * inner - c)
                                origins = each(offset, strides, run, row, i, column)
                                xs = each(read, arrays, origins, steps, c, like, count)
                                added = add(block, *(xs[:-1] + (term(xs[-1], block[0]),)))
                                block = each(simd.where, simd.iota(like) < count, added, block)
                        if run > first_run or top > begin:
                            block = merge(each(read, memory, places, 1, 0, like, lanes), block)
                        each(_write, memory, places, block, lanes)

    return (inline if is_first_pass else kernel)(loop)


@functools.cache
def concluding(reduction: Reduction) -> Callable[..., bool]:
    """The loop that merges each row's parts pairwise and in place, and writes the results from `to` on."""
    merge, align, finish, flag = reduction.merge, reduction.align, reduction.finish, reduction.flag
    planes = reduction.planes

    @kernel
    def loop(states: np.ndarray, columns: int, parameters: Parameters, outputs: Arrays, to: int) -> bool:
        like, rows = simd.registers(states, 1), states.shape[1]
        parts = states.shape[2] * states.shape[3] // columns
        states, outputs, plane, flagged = flat(states), each(flat, outputs), rows * parts * columns, False
        if parts == 1:
            rows, columns = 1, rows * columns
        for row in rolled(0, rows):
            for c in rolled(0, columns, simd.width(like)):
                at, lanes, gap = row * parts * columns + c, simd.smaller(columns - c, simd.width(like)), 1
                while gap < parts:
                    for part in rolled(0, parts - gap, 2 * gap):
                        places = spaced(at + part * columns, plane, planes)
                        others = spaced(at + (part + gap) * columns, plane, planes)
                        one = each(simd.load, states, places, like, lanes)
                        other = each(simd.load, states, others, like, lanes)
                        each(simd.store, states, places, merge(*align(one, other)), lanes)
                    gap *= 2
                state = each(read, states, spaced(at, plane, planes), 1, 0, like, lanes)
                flagged |= simd.any_lane(flag(state, *parameters) & (simd.iota(like) < lanes))
                store_results(outputs, to + row * columns + c, finish(state, *parameters), lanes)
        return flagged

    return loop


@functools.cache
def normalising_elements(reduction: Reduction) -> Callable[..., None]:
    """The loop that normalises a range of elements, given the results of their slices before the inputs.

    To take several rows as one, the results are repeated as often.
    """
    element: Any = reduction.element
    term, results = reduction.term, reduction.results

    @kernel
    def loop(
        start: int, stop: int, inputs: Arrays, strides: tuple[Strides, ...], shape: Shape, rows_as_one: int,
        out: np.ndarray,
    ) -> None:  # fmt: skip
        (_, outer, length, inner), like = shape, simd.registers(np.float64, 2)
        inputs, outputs = each(flat, inputs), (flat(out),)
        steps = steps_along(strides, 3) if inner > 1 else steps_along(strides, 2)
        while start < stop:
            rest, within = divmod(start, length * inner)
            i, column = divmod(within, rows_as_one * inner)
            origins = each(offset, strides, rest // outer, rest % outer, i * rows_as_one, column)
            size = simd.smaller(length * inner - within, stop - start)
            size = simd.smaller(size, rows_as_one * inner - column) if inner > 1 else size
            for k in rolled(0, size, simd.width(like)):
                xs = each(read, inputs, origins, steps, k, like, size - k)
                y = element(xs[:results], *(xs[results:-1] + (term(xs[-1], xs[0]),)))
                store_results(outputs, start + k, y, size - k)
            start += size

    return loop
