"""Loops that move items as bytes or words, and so serve every dtype that holds no objects."""

import numpy as np

from nbops._backend import simd
from nbops._backend.compile import kernel
from nbops._backend.simd import load, store
from nbops._families.segmented.row_loops import first_row_from

BLOCK_BYTES = simd.REGISTER_BYTES


@kernel
def copy_runs(
    start: int,
    stop: int,
    out: np.ndarray,
    bounds: np.ndarray,
    source: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    item_bytes: int,
    fill: np.ndarray,
) -> None:
    """Write items `start` to `stop` of `out`: between two bounds, a run of `source` and then `fill`.

    `fill` is a whole number of items, at least one block long, and then one block more.

    A span's last block runs over into the next span, which overwrites it. So the common case, a fill that
    is the same in every block, needs no masked moves, which are slow without AVX-512.
    """
    like = simd.registers(out, 1)
    period, constant = len(fill) - BLOCK_BYTES, load(fill, 0, like)
    run = first_row_from(bounds, start + 1, np.int64(0)) - 1
    to, limit = start * item_bytes, stop * item_bytes
    skipped = (start - bounds[run]) * item_bytes
    while to < limit:
        end = min(load(bounds, run + 1, 0) * item_bytes, limit)
        last = min(load(stops, run, 0) * item_bytes, len(source))
        at, phase = min(load(starts, run, 0) * item_bytes + skipped, last), 0
        if period == BLOCK_BYTES and end + BLOCK_BYTES <= limit and last + BLOCK_BYTES <= len(source):
            while to < end:
                in_run = simd.iota(like) < min(max(last - at, 0), BLOCK_BYTES)
                store(out, to, simd.where(in_run, load(source, min(at, last), like), constant))
                to, at = to + BLOCK_BYTES, at + BLOCK_BYTES
        while to < end:
            count, padding = min(last - at, BLOCK_BYTES), load(fill, phase, like)
            if to + BLOCK_BYTES > limit or 0 < count < BLOCK_BYTES:
                block = simd.where(simd.iota(like) < count, load(source, at, like, count), padding)
                store(out, to, block, limit - to)
            else:
                store(out, to, load(source, at, like) if count else padding)
            to, at, phase = to + BLOCK_BYTES, at + count, phase + BLOCK_BYTES
            phase -= period if phase >= period else 0
        to, skipped, run = end, 0, run + 1


@kernel
def pick_in_rows(
    start: int,
    stop: int,
    out: np.ndarray,
    indices: np.ndarray,
    index_splits: np.ndarray,
    source: np.ndarray,
    splits: np.ndarray,
    fill: np.ndarray,
) -> None:
    """Write items `start` to `stop` of `out`: each from its row of `source`, or else `fill`."""
    words, word = len(fill), load(fill, 0, 0)
    row, at = first_row_from(index_splits, start + 1, np.int64(0)) - 1, start
    while at < stop:
        end, first = min(load(index_splits, row + 1, 0), stop), load(splits, row, 0)
        length = load(splits, row + 1, 0) - first
        if words == 1 and len(source):
            for i in range(at, end):
                position = load(indices, i, 0)
                # All ones or all zeros. LLVM would turn a select into a branch, which random indices defeat.
                inside = ((position - length) & ~position) >> 63
                store(out, i, word ^ ((word ^ load(source, (first + position) & inside, 0)) & inside))
        else:
            for i in range(at, end):
                position = load(indices, i, 0)
                if 0 <= position < length:
                    for j in range(words):
                        store(out, i * words + j, load(source, (first + position) * words + j, 0))
                else:
                    for j in range(words):
                        store(out, i * words + j, load(fill, j, 0))
        at, row = end, row + 1
