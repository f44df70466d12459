"""The loop of sequence_mask, on bytes, so that one compilation serves every dtype."""

import numpy as np

from nbops._backend import kernel, simd


@kernel
def fill_mask(
    start: int, stop: int, lengths: np.ndarray, itemsize: int, one: np.ndarray, out: np.ndarray
) -> None:
    """`one` holds a register's worth of ones. A row's last vector spills into the rows after it."""
    like = simd.registers(np.uint8, 1)
    width, size = simd.width(like), out.shape[1]
    ones, end, maxlen = simd.load(one, 0, like), stop * size, size // itemsize
    for row in range(start, stop):
        filled = min(max(simd.load(lengths, row, 0), 0), maxlen) * itemsize
        for offset in range(0, size, width):
            vector = simd.where(simd.iota(like) < min(max(filled - offset, 0), width), ones, like)
            at = row * size + offset
            if at + width <= end:
                simd.store(out, at, vector)
            else:
                simd.store(out, at, vector, end - at)
