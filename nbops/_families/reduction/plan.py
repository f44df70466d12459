"""Which loop takes a shape (runs, outer, length, inner) on the CPU, and how the work is cut up.

That follows from the shape alone, so threads change no bit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from nbops._backend import inline
from nbops._core import Axes, Shape, reduced_shape
from nbops._core.axes import alternate_axes
from nbops._families.reduction.lines import BLOCK, Strides
from nbops._families.reduction.loops import along_rows, down_columns, normalising_rows
from nbops._families.reduction.panels import WIDTH, in_panels
from nbops._families.reduction.record import Reduction

# The states of a tile stay in the L2 cache. Smaller tiles would have threads queue for the GIL.
_TILE_RESULTS = 2**15
# With fewer tiles than this, threads share each tile instead, cutting long slices into parts.
FEWEST_SHARED_TILES = 4
_PART_ELEMENTS = 2**18
_PART_ROWS = 64
_MOST_PARTS = 16
# A row that is read twice is cut into parts that stay in the L2 cache.
_CACHED_ELEMENTS = 2**15
# Rows that fill their last vector badly are taken several at a time, up to a multiple of any vector.
NARROW_COLUMNS = 48
_MOST_LANES = 16
# Timed: below these lengths panels win, for rows and for the columns of a costly reduction. Columns that
# leave most lanes empty must be shorter still.
_SHORT_ROW, SHORT_COLUMN = 96, 8192
# Unless a reduction is costly, that holds only for so many rows that it is worth another loop.
_MANY_ROWS = 1024
# Room to align a panel.
_SLACK = 8
_NS_PER_RESULT = 2


class Slices(NamedTuple):
    """`loop` takes whole slices, `grain` at a time, and needs so much `scratch` space."""

    loop: Callable[..., bool]
    slice_ns: float
    scratch: int
    grain: int


class Tiles(NamedTuple):
    """`loop` leaves the states of a tile, which has at most so many `rows` and `columns` of results."""

    loop: Callable[..., None]
    part_ns: float
    tiles: int
    rows: int
    columns: int
    rows_as_one: int
    parts: int


@functools.lru_cache(maxsize=256)
def layout_of(shape: Shape, axes: Axes) -> Any:
    """(runs, outer, length, inner), or None if the axes alternate more often."""
    return (1, math.prod(reduced_shape(shape, axes)), 0, 1) if 0 in shape else alternate_axes(shape, axes)


@functools.lru_cache(maxsize=256)
def best_order(shape: Shape, axes: Axes, most_runs: float, *strides: Shape) -> tuple[Axes, Axes, Axes]:
    """The order in memory, or else the reduced axes last; where those then are; and the order back."""
    steps = min(strides, key=lambda steps: steps.count(0))
    order = sorted(range(len(shape)), key=lambda axis: -abs(steps[axis]))
    layout = layout_of(tuple(shape[i] for i in order), tuple(map(order.index, axes)))
    if layout is None or layout[0] > most_runs:
        order.sort(key=axes.__contains__)
    return tuple(order), tuple(sorted(map(order.index, axes))), tuple(map(order.index, range(len(shape))))


@functools.lru_cache(maxsize=256)
def plan_for(reduction: Reduction, shape: Shape, strides: tuple[Strides, ...]) -> Slices | Tiles:
    """There must be a slice, though it may be empty."""
    (runs, outer, length, inner), maps = shape, reduction.element is not None
    terms = runs * length
    slice_ns = reduction.cost_ns * terms + _NS_PER_RESULT
    if inner == 1:
        is_short = 0 < length < _SHORT_ROW and outer >= (WIDTH if reduction.is_costly else _MANY_ROWS)
    else:
        is_short = reduction.is_costly and length <= SHORT_COLUMN // (1 if outer * inner >= WIDTH // 2 else 4)
    if is_short and runs == 1 and reduction.wide:
        return Slices(in_panels(reduction), slice_ns, len(strides) * length * WIDTH + _SLACK, WIDTH)
    if maps and inner == 1 and terms <= 2 * _CACHED_ELEMENTS:
        return Slices(normalising_rows(reduction), slice_ns, terms, 1)
    rows, columns, rows_as_one = tile_shape(outer, length, inner, set(strides) == {dense_strides(shape)})
    tiles, parts = -(-outer // rows) * -(-inner // columns), 1
    if inner == 1 and (maps or reduction.first):
        parts = min(terms // _CACHED_ELEMENTS, max(runs, length))
    elif tiles < FEWEST_SHARED_TILES:
        parts = min(terms * columns // _PART_ELEMENTS, max(runs, length) // _PART_ROWS, _MOST_PARTS // rows)
    shared = reduction if inner == 1 and reduction.keeps_terms else reduction.unfinished
    loop, parts = (along_rows if inner == 1 else down_columns)(shared), max(parts, 1)
    return Tiles(loop, slice_ns * columns / parts, tiles, rows, columns, rows_as_one, parts)


@inline
def tile_shape(outer: int, length: int, inner: int, is_dense: bool) -> tuple[int, int, int]:
    """The most rows and columns of a tile, and the number of rows that are taken as one."""
    columns = -(-inner // -(-inner // _TILE_RESULTS))
    rows_as_one = _MOST_LANES // min(inner & -inner, _MOST_LANES)
    if not (is_dense and 1 < inner < NARROW_COLUMNS) or length < BLOCK * rows_as_one:
        rows_as_one = 1
    return min(outer, _TILE_RESULTS // (inner * rows_as_one)) if columns == inner else 1, columns, rows_as_one


@inline
def dense_strides(shape: Shape) -> Strides:
    runs, outer, length, inner = shape
    row = length * inner
    return outer * row * (runs > 1), row * (outer > 1), inner * (length > 1), 1 * (inner > 1)
