"""The loop of invert_permutation."""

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
