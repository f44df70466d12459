"""The loops that reduce an array of shape (sheets, outer, length, inner) over its sheets and its length.

A reduction's state is a tuple of vectors. Each block of a few vectors is added up plainly, from a fresh
state, and then merged into the total with care: so care costs little, and blocks overlap in the pipeline.
States are written to an array of shape (planes, outer, parts, period), which `finish` turns into results.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import Value

State = tuple[Value, ...]

# Half as many as NumPy's pairwise summation adds one after another.
_BLOCK = 8


class Reducer(NamedTuple):
    """The compiled loops of one reduction. Its state is in float64 if it is `wide`.

    A GPU makes its own kernel from the `pieces`: fresh, add, merge, final, absent and operand.
    """

    planes: int
    wide: bool
    along_rows: Callable[..., None]
    down_columns: Callable[..., None]
    finish: Callable[..., bool]
    pieces: tuple[Any, ...]


@inline
def _extent(part: int, parts: int, sheets: int, length: int) -> tuple[int, int, int, int]:
    """The range of sheets and the range of rows in a part."""
    if parts == 1:
        return 0, sheets, 0, length
    if sheets >= parts:
        return part * sheets // parts, (part + 1) * sheets // parts, 0, length
    return 0, sheets, part * length // parts, (part + 1) * length // parts


def reducer(
    planes: int,
    fresh: Callable[..., State],
    add: Callable[..., State],
    merge: Callable[..., State],
    fold: Callable[..., State],
    final: Callable[..., tuple[Value, Value, Value]],
    absent: float,
    operand: str = "",
    wide: bool = True,
) -> Reducer:
    """The loops around these `@inline` functions.

    fresh(like), add(state, x, operand), merge(state, state)
        The state of no elements, of one more, and of two sets of them.
    fold(state)
        The scalar state of all the lanes.
    final(state, variant, number)
        A result, a second result, and whether the slice is one to warn about.
    absent
        An element that changes no state.
    operand
        "centre" for a value for each result. "weights" for one for each element or, if they are `shared`,
        for each row of each sheet.
    """
    centred, weighted = operand == "centre", operand == "weights"

    @inline
    def some_lanes(x: np.ndarray, at: int, like: Value, lanes: int) -> Value:
        return simd.where(simd.iota(like) < lanes, simd.load(x, at, like, lanes), absent)

    @inline
    def load_state(states: np.ndarray, at: int, like: Value, lanes: int) -> State:
        state = fresh(like)
        for plane in range(planes):
            state = tuple_setitem(
                state, plane, simd.load(states, at + plane * (states.size // planes), like, lanes)
            )
        return state

    @inline
    def store_state(states: np.ndarray, at: int, state: State, lanes: int) -> None:
        for plane in range(planes):
            simd.store(states, at + plane * (states.size // planes), state[plane], lanes)

    @kernel
    def along_rows(
        start: int, stop: int, x: Any, first: int, column: int, other: Any, shared: bool, states: Any
    ) -> None:
        """For inner = 1. An item is one part of one row, counted from row `first`."""
        like = simd.registers(states, 1)
        (sheets, outer, length, _), parts, width = x.shape, states.shape[2], simd.width(like)
        row, part = divmod(start, parts)
        for item in range(start, stop):
            first_sheet, last_sheet, begin, end = _extent(part, parts, sheets, length)
            total, y = fresh(like), simd.splat(other[row], like) if centred else like
            for sheet in range(first_sheet, last_sheet):
                base = (sheet * outer + first + row) * length
                weights, i = sheet * length if shared else base, begin
                while i + _BLOCK * width <= end:
                    block = fresh(like)
                    for _ in range(_BLOCK):
                        if weighted:
                            y = simd.load(other, weights + i, like)
                        block = add(block, simd.load(x, base + i, like), y)
                        i += width
                    total = merge(total, block)
                block = fresh(like)
                while i < end:
                    if weighted:
                        y = simd.load(other, weights + i, like, end - i)
                    block = add(block, some_lanes(x, base + i, like, end - i), y)
                    i += width
                total = merge(total, block)
            store_state(states, item, fold(total), 1)
            row, part = (row + 1, 0) if part + 1 == parts else (row, part + 1)

    @kernel
    def down_columns(
        start: int, stop: int, x: Any, first: int, column: int, other: Any, shared: bool, states: Any
    ) -> None:
        """The columns from `column` on. A period longer than a row takes several rows as one."""
        like = simd.registers(states, 1)
        (sheets, outer, length, inner), (_, _, parts, period) = x.shape, states.shape
        width, step = simd.width(like), max(inner, period)
        row, part = divmod(start, parts)
        for item in range(start, stop):
            first_sheet, last_sheet, begin, end = _extent(part, parts, sheets, length)
            is_first = True
            for sheet in range(first_sheet, last_sheet):
                base = (sheet * outer + first + row) * length * inner
                top, bottom, weights = (
                    base + begin * inner + column,
                    base + end * inner,
                    sheet * length + begin,
                )
                while top < bottom:
                    is_whole = top + (_BLOCK - 1) * step + period <= bottom
                    for c in range(0, period, width):
                        block, lanes, at = fresh(like), period - c, top + c
                        y = simd.load(other, row * period + c, like, lanes) if centred else like
                        if is_whole and lanes >= width:
                            for k in range(_BLOCK):
                                if weighted:
                                    y = _weights(other, shared, weights + k, at + k * step, like, width)
                                block = add(block, simd.load(x, at + k * step, like), y)
                        else:
                            for k in range(_BLOCK):
                                if at >= bottom:
                                    break
                                present = min(lanes, bottom - at)
                                if weighted:
                                    y = _weights(other, shared, weights + k, at, like, present)
                                block = add(block, some_lanes(x, at, like, present), y)
                                at += step
                        if not is_first:
                            block = merge(load_state(states, item * period + c, like, lanes), block)
                        store_state(states, item * period + c, block, lanes)
                    top, weights, is_first = top + _BLOCK * step, weights + _BLOCK, False
            row, part = (row + 1, 0) if part + 1 == parts else (row, part + 1)

    @kernel
    def finish(
        states: Any, columns: int, variant: bool, number: float, out: Any, second: Any, at: int
    ) -> bool:
        """Write results from `at` on, and say whether any is one to warn about."""
        like = simd.registers(states, 1)
        rows, parts = states.shape[1], states.shape[2] * states.shape[3] // columns
        if parts == 1:
            rows, columns = 1, rows * columns
        flagged = False
        for row in range(rows):
            for c in range(0, columns, simd.width(like)):
                lanes, total = columns - c, fresh(like)
                for part in range(row * parts, (row + 1) * parts):
                    total = merge(total, load_state(states, part * columns + c, like, lanes))
                result, by_product, is_flagged = final(total, variant, number)
                flagged |= simd.any_lane(is_flagged & (simd.iota(like) < lanes))
                simd.store(out, at + row * columns + c, result, lanes)
                if weighted:
                    simd.store(second, at + row * columns + c, by_product, lanes)
        return flagged

    return Reducer(
        planes, wide, along_rows, down_columns, finish, (fresh, add, merge, final, absent, operand)
    )


@inline
def _weights(weights: np.ndarray, shared: bool, row: int, at: int, like: Value, lanes: int) -> Value:
    if shared:
        return simd.splat(simd.load(weights, row, 0.0), like)
    return simd.load(weights, at, like, lanes)
