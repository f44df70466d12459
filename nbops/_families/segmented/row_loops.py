"""The loops over rows that splits cut an array into.

Each has two forms. For scalar items the lanes run along the row; for items that are arrays, flattened to
`inner` columns, they run across the columns. Arrays are flat, and states have 64 bits,
but for an extremum of float32.

The loops within a row seldom repeat. As `for` loops LLVM would unroll them, at a cost to every row.
"""

import functools
from collections.abc import Callable

import numpy as np

from nbops._backend import Arrays, inline, kernel, simd
from nbops._backend.simd import Value, load, splat, store, where
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.record import Reduction, State, unchanged
from nbops._families.reduction.runs import LONGEST, empty_state
from nbops._families.reduction.states import as_tuple, each, fold_lanes

#: Where the vectors of a row start and stop, the step between them, and how many of their lanes count.
Span = tuple[int, int, int, int]

# The most additions between two merges, as in NumPy's pairwise sum.
_BLOCK = 16
# This many hold most rows of scalars whole, so that a loop's exit is predictable.
_REGISTERS = 4


@kernel
def first_row_from(splits: np.ndarray, position: int, row_work: int | np.int64) -> int:
    """The first row that starts at or after `position`, if each row adds `row_work` to its length."""
    low, high = 0, len(splits) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if splits[middle] + middle * row_work < position else (low, middle)
    return low


@inline
def _from(x: np.ndarray, start: int) -> np.ndarray:
    return x[start:]


def _folder(reduction: Reduction, dtype: np.dtype, along: bool) -> Callable[..., State]:
    """The function that gives a row's state."""
    add, merge, term, empty = reduction.add, reduction.merge, reduction.term, empty_state(reduction, dtype)
    is_centred, has_term = reduction.first is not None, term is not unchanged
    indexed, has_states = reduction.takes == "indexed elements", along and reduction.takes == "states"
    steps = _REGISTERS if along else _BLOCK

    @inline
    def fold(inputs: Arrays, span: Span, centre: Value) -> State:
        (at, stop, step, lanes), nothing = span, each(splat, empty, centre)
        if is_centred:
            nothing = (centre,) + nothing[1:]
        if has_states and stop - at == 1:  # beside one long row, most have one piece
            return each(load, inputs, at, simd.lane(centre, 0))
        total = nothing
        while at < stop:
            block, left = nothing, splat(stop - at, centre)
            # To read on into the next row costs less than a masked load.
            may_overrun = (
                along and at + steps * step <= inputs[0].size and at + steps * step <= inputs[-1].size
            )
            # States are few, and their merges are long to compile.
            for k in rolled(0, steps) if has_states else range(steps):
                if may_overrun:
                    xs = each(load, inputs, at, centre)
                else:
                    xs = each(load, inputs, at, centre, stop - at if along else lanes)
                if has_term:
                    xs = xs[:-1] + (term(xs[-1], centre),)
                grown = add(block, *xs, simd.iota(centre) + at) if indexed else add(block, *xs)
                block = each(where, simd.iota(centre) + k * step < left, grown, block) if along else grown
                at += step
                if not along and at >= stop:
                    break
            total = merge(total, block)
        if along and span[0] < stop:
            total = fold_lanes(merge, total)
        return each(simd.lane, total, 0) if along else total

    return fold


@functools.cache
def reducing(reduction: Reduction, dtype: np.dtype, along: bool, only_maps: bool) -> Callable[..., None]:
    """The loop that writes each row's results or a normalisation's elements. Those results may be `known`.

    It passes over a row that is longer than `longest`.
    """
    first, finish, term = reduction.first, reduction.finish, reduction.term
    element = reduction.element or finish
    is_centred, maps = first is not None, reduction.element is not None
    is_staged = along and term is not unchanged and not only_maps
    fold = _folder(reduction._replace(term=unchanged) if is_staged else reduction, dtype, along)
    fold_first, finish_first = (_folder(first, dtype, along), first.finish) if first else (fold, finish)
    is_single = dtype == np.float32 and reduction.is_its_state and not reduction.wide
    zero = np.float32(0) if is_single else type(empty_state(reduction, dtype)[0])(0)
    # LLVM packs and unpacks the masks of several registers, which costs an extremum more than they gain.
    registers = 2 if reduction.wide and not along else 1

    @kernel
    def reduce_rows(
        row: int, last: int, splits: np.ndarray, longest: int, inputs: Arrays, inner: int,
        parameters: State, known: Arrays, outs: Arrays,
    ) -> None:  # fmt: skip
        like, wide = simd.registers(zero, registers), simd.registers(zero, _REGISTERS)
        width, stride = simd.width(like), simd.width(wide)
        if is_staged:
            terms, centres = np.empty(LONGEST + stride), np.empty(LONGEST)
        while row < last:
            origin, after = 0, last
            if is_staged:
                if load(splits, row + 1, 0) - load(splits, row, 0) > longest:
                    row += 1
                    continue
                # Costly terms are computed for many rows at once, so that even short rows fill whole vectors.
                origin, after, at = load(splits, row, 0), row, load(splits, row, 0)
                while (
                    after < last and after - row < LONGEST and load(splits, after + 1, 0) <= origin + LONGEST
                ):
                    end, peak = load(splits, after + 1, 0), zero
                    if is_centred:
                        peak = finish_first(fold_first(inputs, (at, end, width, width), like))
                    store(centres, after - row, peak)
                    while at < end:
                        store(terms, at - origin, splat(peak, wide))
                        at += stride
                    at, after = end, after + 1
                for i in range(0, at - origin, stride):
                    x = load(inputs[-1], origin + i, wide, at - origin - i)
                    store(terms, i, term(x, load(terms, i, wide)))
                sources = each(_from, inputs[:-1], origin) + (terms,)
            else:
                sources = inputs
            for i in range(row, after):
                at, end, column = load(splits, i, 0) - origin, load(splits, i + 1, 0) - origin, 0
                while column < (1 if along else inner) and end - at <= longest:
                    across = at * inner + column, end * inner, inner, inner - column
                    span = (at, end, width, 1) if along else across
                    if only_maps:
                        results = each(load, known, i * inner + column, 0.0 if along else like, span[3])
                    else:
                        centre = like
                        if is_staged:
                            centre = splat(load(centres, i - row, zero), like)
                        elif is_centred:
                            centre = like + finish_first(fold_first(inputs, span, like))
                        results = as_tuple(finish(fold(sources, span, centre), *parameters))
                    if maps:
                        place, own = span[0], each(splat, results, wide) if along else results
                        while place < span[1]:
                            lanes = end - place if along else span[3]
                            xs = each(load, sources, place, own[0], lanes)
                            if not is_staged:
                                xs = xs[:-1] + (term(xs[-1], own[0]),)
                            store(outs[0], origin + place, element(own, *xs), lanes)
                            place += stride if along else inner
                    else:
                        each(store, outs, i * inner + column, results, span[3])
                    column += width
            row = after

    return reduce_rows
