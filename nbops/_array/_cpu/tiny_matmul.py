"""Products of matrices so small that counting the loops costs more than the arithmetic."""

import functools
from collections.abc import Callable

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from nbops._backend import kernel, locate, simd

#: The longest side that is unrolled: the number of `rows` below.
LONGEST_UNROLLED_SIDE = 5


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
        # Reading the steps for each member would take as long as its product.
        is_one_run, a_stride, b_stride = len(a_steps) == len(b_steps) == 1, a_steps[0, 1], b_steps[0, 1]
        for member in range(start, stop):
            left = (member * a_stride if is_one_run else locate(a_steps, member)) * m * depth
            right = (member * b_stride if is_one_run else locate(b_steps, member)) * depth * n
            # Once, before any store: LLVM cannot know that `out` is not `b`.
            rows = zeros, zeros, zeros, zeros, zeros
            for k in range(depth):
                rows = tuple_setitem(rows, k, simd.load(b, right + k * n, zeros))
            for i in range(m):
                row = zeros
                for k in range(depth):
                    factor = simd.load(a, left + i * row_step + k * column_step, zero)
                    row = simd.muladd(factor, rows[k], row)
                simd.store(out, (member * m + i) * n, row)

    return multiply
