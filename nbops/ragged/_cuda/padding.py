"""Padding one ragged axis, with a thread for each few words of the dense array.

A word's row follows from its position, so the splits are all that is read beside the data. Rows and columns
are 32-bit numbers, since integer arithmetic would otherwise take longer than the copying.
"""

import math
from typing import Any

import numpy as np

from nbops._array._cuda.rows import as_words
from nbops._backend import inline
from nbops._families.segmented.rows import check_length
from nbops._gpu import DeviceArray, Kernel, dense, empty, kernel, kernel_factory
from nbops._gpu.rows import first_element, in_elements, threads_for
from nbops._gpu.threads import WARP, cuda, divided, first_item, item_step
from nbops.ragged._cuda.moves import copy_padded, padding_words
from nbops.ragged._padding import Layout

# Loads that a thread has in flight.
_UNROLL = 8
# Rows, and bytes in a row. It leaves room in an int32 for the steps beyond the end.
_MOST = 2**30


def pad(flat: Any, fill: Any, layout: Layout) -> DeviceArray:
    check_length(flat, layout.partitions[-1])
    if not _is_matrix(layout, flat):
        return copy_padded(flat, layout.padding(), fill)
    flat = dense(flat)
    out = empty((math.prod(layout.shape), *flat.shape[1:]), flat.dtype)
    source, target, inner = as_words(flat, out, flat.nbytes // len(flat))
    padding = padding_words(fill, flat, source)
    padder = _padder(layout.left, padding[1] > 0)
    padder.over(threads_for(target, _UNROLL), source, _grid(layout, inner), padding, target)
    return out


def _is_matrix(layout: Layout, source: Any) -> bool:
    """Whether there is something to copy, and each row of the dense array is one of the ragged array's."""
    rows, *inner = layout.partitions
    if inner or 0 in (rows.total, source.size, *layout.shape):
        return False
    count, width = layout.shape
    return count <= min(rows.count, _MOST) and max(width, rows.longest) * source.nbytes <= _MOST * len(source)


def _grid(layout: Layout, inner: int) -> tuple[Any, ...]:
    """In words: the splits, the dense width, and a warp's width as rows and columns. Then the last row."""
    count, width = layout.shape[0], layout.shape[1] * inner
    return in_elements(layout.partitions[0].splits, inner), width, *divmod(WARP, width), count - 1


@inline
def _cell(at: int, grid: Any) -> tuple[Any, Any]:
    row = divided(at, grid[1])[0]
    return np.int32(row), np.int32(at - row * grid[1])


@inline
def _next_cell(row: Any, column: Any, grid: Any) -> tuple[Any, Any]:
    """Beyond the end, the last row stands in."""
    _, width, rows, columns, last = grid
    row, column = np.int32(row + rows), np.int32(column + columns)
    if column >= np.int32(width):
        row, column = np.int32(row + 1), np.int32(column - width)
    return min(row, np.int32(last)), column


@inline
def _flat_position(row: Any, column: Any, grid: Any, left: bool) -> tuple[Any, bool]:
    """Where a dense word lies among the flat ones, and whether it does."""
    splits, own = grid[0], np.uint64(np.uint32(row))
    start = splits[own]
    length = np.int32(splits[own + np.uint64(1)] - start)
    if left:
        column = np.int32(column - max(np.int32(grid[1] - length), np.int32(0)))
    return np.uint64(start) + np.uint64(np.uint32(column)), column >= 0 if left else column < length


@kernel_factory
def _padder(left: bool, is_patterned: bool) -> Kernel:
    @kernel()
    def pad_rows(flat: Any, grid: Any, padding: Any, out: Any) -> None:
        words, (item, period, word) = cuda.local.array(_UNROLL, flat.dtype), padding
        task = first_item()
        while first_element(task, _UNROLL) < out.size:
            at = first_element(task, _UNROLL)
            (row, column), room = _cell(at, grid), np.int32(min(out.size - at, _UNROLL * WARP))
            for k in range(_UNROLL):
                position, is_item = _flat_position(row, column, grid, left)
                words[k] = item[np.uint32(column) % np.uint32(period)] if is_patterned else word
                if is_item:
                    words[k] = flat[position]
                row, column = _next_cell(row, column, grid)
            for k in range(_UNROLL):
                if np.int32(k * WARP) < room:
                    out[np.uint64(at + k * WARP)] = words[k]
            task += item_step()

    return pad_rows
