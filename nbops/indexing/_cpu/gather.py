"""The loop that checks index tuples and turns them into flat positions."""

import numpy as np

from nbops._backend import kernel, simd


@kernel
def flatten(
    start: int, stop: int, indices: np.ndarray, lengths: tuple[int, ...], per_batch: int, out: np.ndarray
) -> bool:
    """Write the positions of these rows of `indices` from the start of `out`. False if one is out of range.

    Each `per_batch` rows belong to the next member of a batch. Since `lengths` is a tuple, the loop over
    it unrolls, and LLVM vectorises the one over the rows.
    """
    outside, member, begin = 0, start // per_batch, start
    while begin < stop:
        end = min(stop, (member + 1) * per_batch)
        for row in range(begin, end):
            position = member
            for axis in range(len(lengths)):
                length, index = lengths[axis], simd.load(indices, row * len(lengths) + axis, 0)
                index += length & (index >> 63)
                outside |= index | (length - 1 - index)
                position = position * length + index
            simd.store(out, row - start, position)
        begin, member = end, member + 1
    return outside >= 0
