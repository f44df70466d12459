"""Any axes, layout and number of threads around the loops of a `Reducer`."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import run_chunks, stop_if_abandoned
from nbops._core import Axes, Shape, is_readable, kernel_input, reduced_shape
from nbops._core.axes import alternate_axes
from nbops._families.reduction.blocks import cut_into_blocks
from nbops._families.reduction.loops import Reducer

_FLOAT64 = np.dtype(np.float64)
_NOTHING = {np.dtype(dtype): np.empty(0, dtype) for dtype in "fd"}
# The states of a tile stay in the L2 cache. Smaller tiles would have threads queue for the GIL.
_TILE_RESULTS = 2**15
# With fewer tiles than this, threads share each tile instead, cutting long slices into parts.
_FEWEST_SHARED_TILES = 4
_PART_ELEMENTS = 2**18
_PART_ROWS = 64
_MOST_PARTS = 16
# Rows that fill their last vector badly are taken several at a time, up to a multiple of any vector.
_NARROW_COLUMNS = 48
_MOST_LANES = 16
_NS_PER_ELEMENT = 0.2
_NS_PER_RESULT = 2
# NumPy's inner loops are SIMD too, but each takes it 10 to 20 ns to start. We win where it starts enough
# of them to pay for our Python, or where threads come in.
_FEWEST_ELEMENTS = 4096
_FEWEST_INNER_LOOPS = 1000
_SHORTEST_COLUMN = 8
_FEWEST_THREADED_ELEMENTS = 1_500_000
# An array that the loops cannot read in place is copied whole up to this size, and else block by block.
_MOST_COPIED_ELEMENTS = 2**18
_NS_PER_COPIED_ELEMENT = 1


class Pass(NamedTuple):
    """One reading of the array. The result of a first pass is the operand of the second."""

    reducer: Reducer
    variant: bool = False
    number: float = 0.0


class _Plan(NamedTuple):
    """How to cut up the work. It follows from the shape alone, so threads change no bit."""

    shape: Shape  # (sheets, outer, length, inner)
    kept: Shape
    rows: int
    columns: int
    tiles: int
    parts: int
    rows_as_one: int


@functools.lru_cache(maxsize=256)
def _plan(shape: Shape, axes: Axes, shared: bool) -> _Plan | None:
    folded = alternate_axes(shape, axes)
    if folded is None:
        return None
    sheets, outer, length, inner = folded
    columns = -(-inner // -(-inner // _TILE_RESULTS))
    rows_as_one = _MOST_LANES // math.gcd(_MOST_LANES, inner)
    if shared or not 1 < inner < _NARROW_COLUMNS or length < 8 * rows_as_one:
        rows_as_one = 1
    rows = min(outer, _TILE_RESULTS // (inner * rows_as_one)) if columns == inner else 1
    tiles, parts = -(-outer // rows) * -(-inner // columns), 1
    if tiles < _FEWEST_SHARED_TILES:
        by_size = sheets * length * columns // _PART_ELEMENTS
        parts = max(1, min(by_size, max(sheets, length) // _PART_ROWS, _MOST_PARTS // rows))
    if length < 8 * rows_as_one * parts:
        rows_as_one = 1
    return _Plan(folded, reduced_shape(shape, axes, True), rows, columns, tiles, parts, rows_as_one)


def _memory_order(x: np.ndarray) -> list[int]:
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def numpy_keeps_up(x: np.ndarray, axes: Axes) -> bool:
    """Whether one call of a ufunc's `reduce`, which copies nothing, is about as fast as `accumulate`."""
    if x.size < _FEWEST_ELEMENTS:
        return True
    if not x.flags.c_contiguous:
        order = _memory_order(x)
        x, axes = x.transpose(order), tuple(map(order.index, axes))
    plan = _plan(x.shape, axes, False)
    if plan is None or not is_readable(x):
        return True
    _, _, length, inner = plan.shape
    inner_loops = x.size // (length if inner == 1 else inner)
    is_short = length == 1 or (length < _SHORTEST_COLUMN and inner >= _NARROW_COLUMNS)
    return is_short or (inner_loops < _FEWEST_INNER_LOOPS and x.size < _FEWEST_THREADED_ELEMENTS)


def accumulate(
    passes: tuple[Pass, ...], x: np.ndarray, axes: Axes, dtype: np.dtype, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Reduce a non-empty float32 or float64 array, keeping its axes.

    `weights` has the dtype of `x`, and its shape or else length 1 along every axis that is kept. Returns
    the result, the second result of a weighted reduction, and whether a slice is one to warn about.
    """
    shared = weights is not None and weights.shape != x.shape
    is_small = x.size <= _MOST_COPIED_ELEMENTS
    plan = _plan(x.shape, axes, shared) if x.flags.c_contiguous else None
    if plan is not None and (is_small or _are_readable(x, weights, shared)):
        return _run(passes, plan, kernel_input(x), dtype, weights, shared)
    order = _memory_order(x)
    if _plan(tuple(x.shape[i] for i in order), tuple(map(order.index, axes)), shared) is None:
        order.sort(key=axes.__contains__)
    x, axes = x.transpose(order), tuple(map(order.index, axes))
    weights = None if weights is None else weights.transpose(order)
    if is_small or _are_readable(x, weights, shared):
        plan = _plan(x.shape, axes, shared)
        assert plan is not None
        out, second, flagged = _run(passes, plan, kernel_input(x), dtype, weights, shared)
    else:
        out, second, flagged = _run_blocks(passes, x, axes, dtype, weights, shared)
    back = [order.index(axis) for axis in range(x.ndim)]
    return out.transpose(back), second if weights is None else second.transpose(back), flagged


def _are_readable(x: np.ndarray, weights: np.ndarray | None, shared: bool) -> bool:
    return is_readable(x) and (weights is None or shared or is_readable(weights))


def _run(
    passes: tuple[Pass, ...],
    plan: _Plan,
    x: np.ndarray,
    dtype: np.dtype,
    weights: np.ndarray | None,
    shared: bool,
) -> tuple[np.ndarray, np.ndarray, bool]:
    out = np.empty(plan.kept, dtype)
    if weights is None:
        second, other = _NOTHING[dtype], _NOTHING[x.dtype]
    else:
        second, other = np.empty(plan.kept, dtype), kernel_input(weights, x.dtype).ravel()
    arguments = (passes, plan, x.reshape(plan.shape), other, shared, out.ravel(), second.ravel())
    if plan.tiles < _FEWEST_SHARED_TILES:
        return out, second, _run_tiles(0, plan.tiles, _NS_PER_ELEMENT, *arguments)
    cost_ns = len(passes) * (_NS_PER_ELEMENT * x.size + _NS_PER_RESULT * out.size) / plan.tiles
    return out, second, any(run_chunks(_run_tiles, plan.tiles, cost_ns, 0, *arguments))


def _run_tiles(
    start: int,
    stop: int,
    ns_per_element: float,
    passes: tuple[Pass, ...],
    plan: _Plan,
    x: np.ndarray,
    weights: np.ndarray,
    shared: bool,
    out: np.ndarray,
    second: np.ndarray,
) -> bool:
    """A cost of 0 keeps each tile on this thread."""
    (sheets, outer, length, inner), _, most_rows, most_columns, _, parts, rows_as_one = plan
    flagged = False
    for tile in range(start, stop):
        band, strip = divmod(tile, -(-inner // most_columns))
        row, column = band * most_rows, strip * most_columns
        rows, columns = min(most_rows, outer - row), min(most_columns, inner - column)
        cost_ns, other = ns_per_element * sheets * length * columns / parts, weights
        for left, (reducer, variant, number) in enumerate(passes, 1 - len(passes)):
            states = np.empty(
                (reducer.planes, rows, parts, rows_as_one * columns), _FLOAT64 if reducer.wide else x.dtype
            )
            loop = reducer.along_rows if inner == 1 else reducer.down_columns
            run_chunks(loop, rows * parts, cost_ns, x, row, column, other, shared, states)
            if left:
                other = np.empty(rows * columns)
                reducer.finish(states, columns, variant, number, other, other, 0)
                if rows_as_one > 1:
                    other = other.reshape(rows, columns).repeat(rows_as_one, axis=0).ravel()
            else:
                flagged |= reducer.finish(states, columns, variant, number, out, second, row * inner + column)
    return flagged


def _run_blocks(
    passes: tuple[Pass, ...],
    x: np.ndarray,
    axes: Axes,
    dtype: np.dtype,
    weights: np.ndarray | None,
    shared: bool,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `_run`, on copies of one block after another. Each block of a tile is a part for `finish`."""
    tiles, parts = cut_into_blocks(x.shape, axes)
    native, out = np.dtype(x.dtype.char), np.empty(reduced_shape(x.shape, axes, True), dtype)
    second = _NOTHING[dtype] if weights is None else np.empty_like(out)
    block_ns = _NS_PER_COPIED_ELEMENT * x.size / (len(tiles) * len(parts))

    def add_blocks(start: int, stop: int, tile: Any, reducer: Reducer, other: Any, states: Any) -> None:
        for part in range(start, stop):
            stop_if_abandoned()
            index = parts[part]
            block = kernel_input(x[tile][index])
            if weights is not None:
                other = kernel_input((weights if shared else weights[tile])[index], native).ravel()
            _, outer, _, inner = folded = alternate_axes(block.shape, axes) or ()
            state = np.empty((reducer.planes, outer, 1, inner), states.dtype)
            loop = reducer.along_rows if inner == 1 else reducer.down_columns
            loop(0, outer, block.reshape(folded), 0, 0, other, shared, state)
            states[:, 0, part] = state.reshape(reducer.planes, -1)

    def finish_tiles(start: int, stop: int, cost_ns: float) -> bool:
        flagged = False
        for tile in map(tiles.__getitem__, range(start, stop)):
            results, other = out[tile].ravel(), _NOTHING[native]  # a view: a tile is contiguous
            for left, (reducer, variant, number) in enumerate(passes, 1 - len(passes)):
                shape = (reducer.planes, 1, len(parts), results.size)
                states = np.empty(shape, _FLOAT64 if reducer.wide else native)
                run_chunks(add_blocks, len(parts), cost_ns, tile, reducer, other, states)
                if left:
                    other = np.empty(results.size)
                    reducer.finish(states, results.size, variant, number, other, other, 0)
                else:
                    totals = second if weights is None else second[tile].ravel()
                    flagged |= reducer.finish(states, results.size, variant, number, results, totals, 0)
        return flagged

    if len(tiles) < _FEWEST_SHARED_TILES:
        return out, second, finish_tiles(0, len(tiles), block_ns)
    return out, second, any(run_chunks(finish_tiles, len(tiles), block_ns * len(parts), 0))
