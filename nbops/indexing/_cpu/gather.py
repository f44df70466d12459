"""The loop that checks index tuples and turns them into flat positions."""

import numpy as np

from nbops._jit import kernel, simd

# Positions are built up one axis at a time, in blocks that stay in the L1 cache.
_BLOCK = 512


@kernel
def flatten(
    start: int, stop: int, indices: np.ndarray, lengths: np.ndarray, per_batch: int, out: np.ndarray
) -> bool:
    """Write the positions of these rows of `indices` from the start of `out`. False if one is out of range.

    Each `per_batch` rows belong to the next member of a batch, whose axes have the given `lengths`.
    """
    depth, outside = lengths.size, False
    member, done = divmod(start, per_batch)
    for begin in range(start, stop, _BLOCK):
        count, to = min(_BLOCK, stop - begin), begin - start
        filled = 0
        while filled < count:
            run = min(count - filled, per_batch - done)
            for i in range(run):
                simd.store(out, to + filled + i, member)
            filled, done = filled + run, done + run
            if done == per_batch:
                member, done = member + 1, 0
        for axis in range(depth):
            length = lengths[axis]
            for i in range(count):
                index = simd.load(indices, (begin + i) * depth + axis, 0)
                index += length if index < 0 else 0
                outside |= np.uint64(index) >= np.uint64(length)
                simd.store(out, to + i, simd.load(out, to + i, 0) * length + index)
    return not outside
