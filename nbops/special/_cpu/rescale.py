"""The second pass of a long softmax: each block's exponentials, parked in the output, get their factor."""

import numpy as np

from nbops._backend import kernel, simd
from nbops.special._cpu.panels import WIDTH, vector


@kernel
def rescale(start: int, stop: int, out: np.ndarray, factors: np.ndarray, length: int, block: int) -> None:
    """`out` is a flat (outer, length, inner), and `factors` is (outer, blocks, inner)."""
    _, blocks, inner = factors.shape
    for item in range(start, stop):
        row, number = divmod(item, blocks)
        first, last = row * length + number * block, row * length + min(length, (number + 1) * block)
        if inner == 1:
            factor, whole = simd.load(factors, item, 0.0), last - (last - first) % WIDTH
            for at in range(first, whole, WIDTH):
                simd.store(out, at, simd.load(out, at, vector()) * factor)
            first = whole
        for at in range(first * inner, last * inner, inner):
            for i in range(inner):
                simd.store(
                    out, at + i, simd.load(out, at + i, 0.0) * simd.load(factors, item * inner + i, 0.0)
                )
