"""Loops that move items as bytes or words, and so serve every dtype that holds no objects."""

import numpy as np

from nbops._jit import simd
from nbops._jit.compile import kernel
from nbops._jit.simd import load, store
from nbops.ragged._cpu.work import first_row_from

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

    A span's last block runs over into the next span, which overwrites it. Masked moves, slow without
    AVX-512, are thus left for the ends of the chunk and of the source.
    """
    like = simd.registers(out, 1)
    period = len(fill) - BLOCK_BYTES
    run = first_row_from(bounds, start + 1, np.int64(0)) - 1
    to, limit = start * item_bytes, stop * item_bytes
    skipped = (start - bounds[run]) * item_bytes
    while to < limit:
        end = min(load(bounds, run + 1, 0) * item_bytes, limit)
        last = min(load(stops, run, 0) * item_bytes, len(source))
        at, phase = min(load(starts, run, 0) * item_bytes + skipped, last), 0
        while to < end:
            count = min(last - at, BLOCK_BYTES)
            in_run = simd.iota(like) < count
            padding = load(fill, phase, like)
            if to + BLOCK_BYTES <= limit and at + BLOCK_BYTES <= len(source):
                store(out, to, simd.where(in_run, load(source, at, like), padding))
            elif to + BLOCK_BYTES <= limit and count == 0:
                store(out, to, padding)
            else:
                store(out, to, simd.where(in_run, load(source, at, like, count), padding), limit - to)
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
    like = simd.registers(indices, 2)
    words, word = len(fill), fill[0]
    row, at = first_row_from(index_splits, start + 1, np.int64(0)) - 1, start
    while at < stop:
        end, first = min(load(index_splits, row + 1, 0), stop), load(splits, row, 0)
        length = load(splits, row + 1, 0) - first
        if words == 1:
            for i in range(at, end, simd.width(like)):
                index = load(indices, i, like, end - i)
                inside = (index >= 0) & (index < length)
                picked = simd.gather(source, index + first, simd.convert(like, source), inside)
                store(out, i, simd.where(inside, picked, word), end - i)
        else:
            for i in range(at, end):
                position = load(indices, i, 0)
                if 0 <= position < length:
                    for j in range(words):
                        store(out, i * words + j, load(source, (first + position) * words + j, word))
                else:
                    for j in range(words):
                        store(out, i * words + j, load(fill, j, word))
        at, row = end, row + 1
