"""Padding and unpadding one ragged axis, with a thread for each few words of the dense array.

A word's row follows from its position, so the splits are all that is read beside the data.
"""

import math
from typing import Any

import numpy as np

from nbops._array._cuda.rows import as_words
from nbops._gpu import DeviceArray, Kernel, dense, empty, family, full, kernel
from nbops._gpu.folds import quotient, select
from nbops._gpu.threads import WARP, cuda, first_item, item_step
from nbops._jit import inline
from nbops.ragged._cuda.items import in_elements
from nbops.ragged._cuda.moves import copy_padded, padding_at, padding_words
from nbops.ragged._padding import Layout
from nbops.ragged._row_reductions import check_length

# Loads that a thread has in flight.
_UNROLL = 8


def pad(flat: Any, fill: Any, layout: Layout) -> DeviceArray:
    check_length(flat, layout.partitions[-1])
    if not _is_matrix(layout, flat):
        return copy_padded(flat, layout.padding(), fill)
    flat = dense(flat)
    out = empty((math.prod(layout.shape), *flat.shape[1:]), flat.dtype)
    source, target, inner = as_words(flat, out, flat.nbytes // len(flat))
    grid, padding = _grid(layout, inner), padding_words(fill, flat, source)
    _padder(layout.left, _UNROLL).over(_threads(target), source, grid, padding, target)
    return out


def unpad(padded: DeviceArray, layout: Layout) -> DeviceArray:
    if not _is_matrix(layout, padded):
        return copy_padded(padded, layout.unpadding())
    shape = layout.partitions[0].total, *padded.shape[1:]
    out = full(shape, 0, padded.dtype) if layout.is_cut() else empty(shape, padded.dtype)
    source, target, inner = as_words(dense(padded), out, padded.nbytes // len(padded))
    _unpadder(layout.left, _UNROLL).over(_threads(source), source, _grid(layout, inner), target)
    return out


def _is_matrix(layout: Layout, source: Any) -> bool:
    """Whether there is something to copy, and each row of the dense array is one of the ragged array's."""
    rows, *inner = layout.partitions
    return not inner and layout.shape[0] <= rows.count and 0 not in (rows.total, source.size, *layout.shape)


def _grid(layout: Layout, inner: int) -> tuple[Any, ...]:
    """In words: the splits, the dense width, and a warp's width as rows and columns. Then the last row."""
    count, width = layout.shape[0], layout.shape[1] * inner
    return in_elements(layout.partitions[0].splits, inner), width, *divmod(WARP, width), count - 1


def _threads(words: DeviceArray) -> int:
    return -(-words.size // (_UNROLL * WARP)) * WARP


@inline
def _first_word(task: int, unroll: int, grid: Any) -> tuple[Any, Any, Any]:
    """A thread's first word of the dense array, with its row and column. Its next are a warp apart."""
    at = (task & -WARP) * unroll + (task & (WARP - 1))
    row = quotient(at, grid[1])
    return at, row, at - row * grid[1]


@inline
def _next_word(row: int, column: int, grid: Any) -> tuple[int, int]:
    _, width, rows, columns, _ = grid
    wraps = column + columns >= width
    return row + rows + wraps, column + columns - select(wraps, width, 0)


@inline
def _flat_position(row: int, column: int, grid: Any, left: bool) -> tuple[int, bool]:
    """Where a dense word lies among the flat ones, and whether it does."""
    splits, width, _, _, last = grid
    row = min(row, last)
    start, stop = splits[np.uint64(row)], splits[np.uint64(row + 1)]
    if left:
        position = min(stop - width, start) + column
        return position, position >= start
    return start + column, start + column < stop


@family
def _padder(left: bool, unroll: int) -> Kernel:
    @kernel()
    def pad_rows(flat: Any, grid: Any, padding: Any, out: Any) -> None:
        words, tile = cuda.local.array(unroll, flat.dtype), unroll * WARP
        for task in range(first_item(), (out.size + tile - 1) // tile * WARP, item_step()):
            at, row, column = _first_word(task, unroll, grid)
            filled = 0
            for k in range(unroll):
                position, is_item = _flat_position(row, column, grid, left)
                words[k] = flat[np.uint64(select(is_item, position, 0))]
                filled |= is_item << k
                row, column = _next_word(row, column, grid)
            for k in range(unroll):
                own = at + k * WARP
                if own < out.size:
                    out[np.uint64(own)] = words[k] if filled & (1 << k) else padding_at(padding, own)

    return pad_rows


@family
def _unpadder(left: bool, unroll: int) -> Kernel:
    @kernel()
    def unpad_rows(padded: Any, grid: Any, out: Any) -> None:
        words, positions = cuda.local.array(unroll, padded.dtype), cuda.local.array(unroll, np.int64)
        tile = unroll * WARP
        for task in range(first_item(), (padded.size + tile - 1) // tile * WARP, item_step()):
            at, row, column = _first_word(task, unroll, grid)
            for k in range(unroll):
                position, is_item = _flat_position(row, column, grid, left)
                is_item &= at + k * WARP < padded.size
                words[k] = padded[np.uint64(select(is_item, at + k * WARP, 0))]
                positions[k] = select(is_item, position, -1)
                row, column = _next_word(row, column, grid)
            for k in range(unroll):
                if positions[k] >= 0:
                    out[np.uint64(positions[k])] = words[k]

    return unpad_rows
