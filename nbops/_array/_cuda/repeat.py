"""repeat on a GPU. Threads share out the result, so that no count can leave them idle."""

import math
from typing import Any

import numpy as np

from nbops._array._cuda.rows import as_words
from nbops._array.manipulation.repeat import check_counts
from nbops._backend import inline
from nbops._backend.simd import where
from nbops._core import on_host
from nbops._gpu import BLOCK, DeviceArray, arange, dense, empty, kernel
from nbops._gpu.rows import fill_rows, in_elements
from nbops._gpu.scan import FIELDS, TILE, field, prefix_sums, scan_short_counts
from nbops._gpu.threads import WARP, cuda, divided, first_item, item_step, lane, thread

_STAGED = FIELDS * BLOCK
_SEARCH_STEPS = TILE.bit_length() - 1


def repeat(x: Any, counts: Any, axis: int) -> Any:
    x, length = dense(x), x.shape[axis]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if (count := equal_count(counts, length)) is not None:
        out = empty((*before, count * length, *after), x.dtype)
        if out.size:
            out.reshape(*before, length, count, *after)[...] = x.reshape(*before, length, 1, *after)
    elif math.prod(before) != 1:
        return np.take(x, repeat(arange(length), counts, 0), axis)
    elif x.size == length and x.itemsize <= 8 and (scanned := scan_short_counts(counts)):
        ends, starts, total = scanned
        out = empty((*before, total, *after), x.dtype)
        if out.size:
            _expand_tiles.over(ends.size, *as_words(x, out, x.itemsize)[:2], ends, starts)
    else:
        splits, total = checked_splits(counts)
        out = empty((*before, total, *after), x.dtype)
        if out.size:
            words, target, inner = as_words(x, out, x.nbytes // length)
            fill_rows(_word_of_row, in_elements(splits, inner), (words, inner), target)
    return out


def equal_count(counts: Any, length: int) -> int | None:
    """The checked count of every run, or None if `counts` has one for each of several."""
    if np.size(counts) == length > 1:
        return None
    return check_counts(on_host(counts), length)[0].total


def checked_splits(counts: Any) -> tuple[DeviceArray, int]:
    splits, total = prefix_sums(counts)
    return splits, check_counts(on_host(counts), counts.size)[1] if total is None else total


@inline
def _word_of_row(operands: Any, row: int, at: int) -> Any:
    words, inner = operands
    return words[np.uint64(row * inner + divided(at, inner)[1])]


@kernel()
def _expand_tiles(x: Any, out: Any, packed_ends: Any, starts: Any) -> None:
    """A warp stages a tile in shared memory, and each lane searches it for the source of its next word."""
    ends = cuda.shared.array(_STAGED, np.int32)
    words = cuda.shared.array(_STAGED, x.dtype)
    ours, i = (thread() >> 5) * TILE, first_item()
    while i < packed_ends.size:
        tile, packed = i >> 5, packed_ends[np.uint64(i)]
        start = starts[np.uint64(tile)]
        size = np.int32(starts[np.uint64(tile + 1)] - start)
        for k in range(FIELDS):
            words[ours + k * WARP + lane()] = x[np.uint64(min(tile * TILE + k * WARP + lane(), x.size - 1))]
            ends[ours + k * WARP + lane()] = field(packed, k)
        cuda.syncwarp()
        # From a multiple of the warp, so that each store fills whole cache lines.
        place = np.int32(lane() - (start & (WARP - 1)))
        while place < size:
            source = np.uint32(ours)
            for step in range(_SEARCH_STEPS):
                half = np.uint32(TILE >> (step + 1))
                source = where(ends[source + half - np.uint32(1)] <= place, np.uint32(source + half), source)
            if place >= 0:
                out[np.uint64(start + place)] = words[source]
            place = np.int32(place + WARP)
        cuda.syncwarp()
        i += item_step()
