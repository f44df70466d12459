"""What the loops do with elements that are neighbours in memory: read them, reduce them and map them.

Each block of a few vectors is added up plainly, from a new state, and then merged into the total with care:
so care costs little, and blocks overlap in the pipeline.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend import Arrays, inline, simd, store_results
from nbops._backend.simd import Value
from nbops._backend.simd.lanes import coerce, intrinsic
from nbops._backend.simd.memory import emit_load
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.states import each, fold_lanes

#: Vectors in a block: half as many as NumPy's pairwise summation adds one after another.
BLOCK = 8
#: An input's steps in elements, along the axes of a shape (runs, outer, length, inner); 0 if it is broadcast.
Strides = tuple[int, int, int, int]
#: The inputs, their strides, a row, and in that the range of runs and the range of elements.
Line = tuple[Arrays, tuple[Strides, ...], int, tuple[int, int, int, int]]
#: An array, where a line starts in it, and the step to the next run.
Place = tuple[np.ndarray, int, int]
#: Arrays, and for each roughly where it is needed next, and the step for each vector of the present line.
Upcoming = tuple[Arrays, Any, Any]
_CACHE_LINE = 8  # in float64 elements


def _emit_read(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    origin, step, i, count = (
        context.cast(builder, args[k], signature.args[k], types.intp) for k in (1, 2, 3, 5)
    )
    kind, slot = signature.return_type, cgutils.alloca_once(builder, args[4].type)

    def load(of: Any, *where: Any) -> Any:
        called = of(signature.args[0], types.intp, of, *[types.intp] * len(where[1:]))
        return emit_load(context, builder, called, (args[0], where[0], args[4], *where[1:]))

    is_whole = builder.icmp_signed(">=", count, count.type(kind.width))
    with builder.if_else(cgutils.is_null(builder, step)) as (repeated, varying):
        with repeated:
            builder.store(coerce(context, builder, load(kind.dtype, origin), kind.dtype, kind), slot)
        with varying, builder.if_else(is_whole, likely=True) as branches:
            for branch, counts in zip(branches, ([], [count])):
                with branch:
                    builder.store(load(kind, builder.add(origin, i), *counts), slot)
    return builder.load(slot)


@intrinsic(lambda array, origin, step, i, like, count: like, _emit_read)
def read(array: np.ndarray, origin: int, step: int, i: int, like: Value, count: int) -> Value:
    """At most `count` lanes from `origin + i` on or, for a step of 0, the element at `origin` in all."""
    return simd.load(array, origin + i * step, like)


def _emit_offset(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    strides = zip(cgutils.unpack_tuple(builder, args[0]), signature.args[0])
    pairs = zip(strides, zip(args[1:], signature.args[1:]))
    terms = [builder.mul(*(context.cast(builder, *x, types.intp) for x in pair)) for pair in pairs]
    return functools.reduce(builder.add, terms)


@intrinsic(lambda *kinds: types.intp, _emit_offset)
def offset(strides: Strides, run: int, row: int, i: int, column: int) -> int:
    return run * strides[0] + row * strides[1] + i * strides[2] + column * strides[3]


def _emit_steps(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    inputs, axis = cgutils.unpack_tuple(builder, args[0]), signature.args[1].literal_value
    steps = [builder.extract_value(x, axis) for x in inputs] if inputs[1:] else [cgutils.intp_t(1)]
    return context.make_tuple(builder, signature.return_type, steps)


@intrinsic(lambda strides, axis: types.UniTuple(types.intp, len(strides)), _emit_steps)
def steps_along(strides: tuple[Strides, ...], axis: int) -> tuple[int, ...]:
    """For `read`, along a constant axis. A lone input is never broadcast, which saves the test there."""
    return tuple(x[axis] for x in strides) if len(strides) > 1 else (1,)


@inline
def _prefetch(array: np.ndarray, origin: int, step: int, i: int, width: int) -> None:
    for end in range(_CACHE_LINE, width + _CACHE_LINE, _CACHE_LINE):
        simd.prefetch(array, origin + i // width * step + end - 1)


@functools.cache
def line_reducer(reduction: Reduction, is_one_slice: bool, prefetches: bool) -> Callable[..., State]:
    """`reduce(line, terms, upcoming, like)` is the state after both passes over a line.

    Unless that `is_one_slice`, each lane has its own. A normalisation leaves its terms in `terms`. Memory
    that is `upcoming` arrives during the arithmetic, where a cheap first pass or a copy would stall on it.
    """
    start, add, merge, term = reduction.start, reduction.add, reduction.merge, reduction.term
    keeps_terms, centred = reduction.keeps_terms, reduction.first is not None
    first_pass: Any = reduction.first and line_reducer(reduction.first, is_one_slice, False)
    centre_of: Any = reduction.first and reduction.first.finish

    @inline
    def reduce(line: Line, terms: Place, upcoming: Upcoming, like: Value) -> State:
        (arrays, strides, row, (first_run, last_run, begin, end)), (memory, at, run_step) = line, terms
        steps, width, size = steps_along(strides, 2), simd.width(like), end - begin
        total = empty = start(centre_of(first_pass(line, terms, upcoming, like)) if centred else like)
        for run in rolled(first_run, last_run):
            origins = each(offset, strides, run, row, begin, 0)
            for top in rolled(0, size, BLOCK * width):
                block = empty
                if top + BLOCK * width <= size:
                    for k in range(BLOCK):
                        i = top + k * width
                        if prefetches:
                            each(_prefetch, *(upcoming + (i, width)))
                        xs = each(read, arrays, origins, steps, i, like, width)
                        last = term(xs[-1], empty[0])
                        if keeps_terms:
                            store_results((memory,), at + i, last, width)
                        block = add(block, *(xs[:-1] + (last,)))
                else:
                    for i in rolled(top, size, width):
                        if prefetches:
                            each(_prefetch, *(upcoming + (i, width)))
                        xs = each(read, arrays, origins, steps, i, like, size - i)
                        last = term(xs[-1], empty[0])
                        if keeps_terms:
                            store_results((memory,), at + i, last, size - i)
                        added = add(block, *(xs[:-1] + (last,)))
                        if is_one_slice:
                            added = each(simd.where, simd.iota(like) < size - i, added, block)
                        block = added
                total = merge(total, block)
            at += run_step
        return fold_lanes(merge, total) if is_one_slice else total

    return reduce


@functools.cache
def line_mapper(reduction: Reduction) -> Callable[..., None]:
    """`normalise(line, terms, factor, results, out)`, where the terms lack a `factor`."""
    element: Any = reduction.element
    has_terms = reduction.keeps_terms

    @inline
    def normalise(line: Line, terms: Place, factor: Value, results: State, out: Place) -> None:
        (arrays, strides, row, (first_run, last_run, begin, end)), like = line, results[0]
        for run in rolled(0, last_run - first_run):
            origins = each(offset, strides, first_run + run, row, begin, 0)
            for i in rolled(0, end - begin, simd.width(like)):
                count = end - begin - i
                xs = each(read, arrays, origins, steps_along(strides, 2), i, like, count)
                if has_terms:
                    xs = xs[:-1] + (read(terms[0], terms[1] + run * terms[2], 1, i, like, count) * factor,)
                store_results(out[:1], out[1] + run * out[2] + i, element(results, *xs), count)

    return normalise
