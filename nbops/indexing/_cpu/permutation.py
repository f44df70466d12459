"""The loops of invert_permutation."""

import numpy as np

from nbops._backend import kernel, simd


@kernel
def invert(start: int, stop: int, perm: np.ndarray, length: int, out: np.ndarray) -> bool:
    """Write each position where its element points, in rows of `length`. False if one points outside."""
    row, position = start - start % length, start % length
    for i in range(start, stop):
        target = simd.load(perm, i, 0)
        if np.uint64(target) >= np.uint64(length):
            return False
        simd.store(out, row + target, position)
        position += 1
        if position == length:
            row, position = row + length, 0
    return True


@kernel
def invert_rows(start: int, stop: int, perm: np.ndarray, length: int, out: np.ndarray) -> bool:
    """Whether these rows are all permutations. A repeated element leaves a gap in its row of `out`."""
    # Rows are taken a few pages at a time, so that all three passes find them in the cache.
    step = max(1, 4096 // length) * length
    for begin in range(start * length, stop * length, step):
        end = min(begin + step, stop * length)
        for i in range(begin, end):
            simd.store(out, i, -1)
        if not invert(begin, end, perm, length, out):
            return False
        bits = 0
        for i in range(begin, end):
            bits |= simd.load(out, i, 0)
        if bits < 0:
            return False
    return True
