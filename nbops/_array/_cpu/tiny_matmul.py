"""Products of matrices so small that counting the loops costs more than the arithmetic."""

import functools
from collections.abc import Callable

import numpy as np

from nbops._jit import kernel, locate, simd


@functools.cache
def unrolled_multiply(m: int, depth: int, n: int, a_is_transposed: bool) -> Callable[..., None]:
    """The kernel for one shape, which LLVM unrolls. A row of the result is one vector."""
    row_step, column_step = (1, m) if a_is_transposed else (depth, 1)

    @kernel
    def multiply(
        start: int,
        stop: int,
        a: np.ndarray,
        a_steps: np.ndarray,
        b: np.ndarray,
        b_steps: np.ndarray,
        out: np.ndarray,
    ) -> None:
        zeros, zero = simd.zeros(out, n), simd.splat(0, out)
        for member in range(start, stop):
            left, right = locate(a_steps, member) * m * depth, locate(b_steps, member) * depth * n
            for i in range(m):
                row = zeros
                for k in range(depth):
                    factor = simd.load(a, left + i * row_step + k * column_step, zero)
                    row = simd.muladd(factor, simd.load(b, right + k * n, zeros), row)
                simd.store(out, (member * m + i) * n, row)

    return multiply
