"""Tiny systems, each in the registers of one thread.

A kernel is compiled for one order. Its loops all have that length, and skip turns by tests, so that NVVM
unrolls them and every index is a constant. Rows are exchanged by selections.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd.packs import magnitude, where
from nbops._gpu import Kernel, kernel, kernel_factory
from nbops._gpu.threads import Steps, block_step, cuda, first_block, thread
from nbops.linalg._dense._cuda.staging import read, report, write
from nbops.linalg._numbers import quotient, rounded_product

#: Members in a block. Their slots must fit in its shared memory.
THREADS = 64
_MOST_ROWS = 8
# Half of a thread's registers.
_MOST_BYTES = 512


def fits(n: int, dtype: np.dtype) -> bool:
    return n <= _MOST_ROWS and n * n * dtype.itemsize <= _MOST_BYTES


@inline
def _nothing(lu: Any, swaps: Any) -> bool:
    return False


@kernel_factory
def solve_kernel(n: int, dtype: type) -> Kernel:
    """For at most n right sides, which take the matrix's slot once it is in registers."""
    # Slots of an odd length start in different banks.
    size, slot = n * n, n * n | 1
    space = THREADS * slot

    @inline
    def stage(work: Any, lu: Any, a: Any, first: int, count: int) -> None:
        """Fill the slots, and then `lu`. A share passes through it first, so all its loads overlap."""
        for turn in range(size):
            offset = min(np.int32(turn * THREADS + thread()), np.int32(count * size - 1))
            lu[turn] = a[np.uint64(first * size + offset)]
        for turn in range(size):
            e = np.uint32(turn * THREADS + thread())
            work[np.uint32(e + e // np.uint32(size) * np.uint32(slot - size))] = lu[turn]
        cuda.syncthreads()
        for i in range(size):
            lu[i] = work[np.uint32(thread() * slot + i)]
        cuda.syncthreads()

    def column(k: int, before: Callable[..., bool]) -> Callable[..., bool]:
        @inline
        def eliminate(lu: Any, swaps: Any) -> bool:
            """Up to and with column k. Gives whether a pivot was zero."""
            singular = before(lu, swaps)
            partner, largest = np.int32(k), magnitude(lu[k * n + k])
            for i in range(k + 1, n):
                candidate = magnitude(lu[i * n + k])
                if (candidate > largest) | (candidate != candidate):
                    partner, largest = np.int32(i), candidate
            swaps[k] = partner
            for i in range(k + 1, n):
                for j in range(n):
                    upper, lower = lu[k * n + j], lu[i * n + j]
                    lu[k * n + j], lu[i * n + j] = (
                        where(partner == i, lower, upper),
                        where(partner == i, upper, lower),
                    )
            pivot = where(largest == 0, dtype(1), lu[k * n + k])
            for i in range(k + 1, n):
                lu[i * n + k] = quotient(lu[i * n + k], pivot)
                for j in range(k + 1, n):
                    lu[i * n + j] -= rounded_product(lu[i * n + k], lu[k * n + j])
            return singular | (largest == 0)

        return eliminate

    decompose = functools.reduce(lambda before, k: column(k, before), range(n), _nothing)

    @inline
    def substitute(lu: Any, x: Any) -> None:
        for i in range(n):
            for k in range(n):
                if k < i:
                    x[i] -= lu[i * n + k] * x[k]
        for turn in range(n):
            i = n - 1 - turn
            for k in range(n):
                if k > i:
                    x[i] -= lu[i * n + k] * x[k]
            x[i] = quotient(x[i], lu[i * n + i])

    @kernel(THREADS)
    def solve(a: Any, b: Any, b_steps: Steps, width: int, out: Any, status: Any) -> None:
        work, lu = cuda.shared.array(space, dtype), cuda.local.array(size, dtype)
        x, swaps = cuda.local.array(n, dtype), cuda.local.array(n, np.int32)
        for first in range(first_block() * THREADS, a.size // size, block_step() * THREADS):
            count = min(THREADS, a.size // size - first)
            stage(work, lu, a, first, count)
            read(work, (slot, width), (b, n, width), b_steps, first, count)
            cuda.syncthreads()
            if thread() < count:
                singular = decompose(lu, swaps)
                if singular:
                    report(status, first + thread())
                for top in range(thread() * slot, thread() * slot + width):
                    for i in range(n):
                        other = np.uint32(top + swaps[i] * width)
                        x[i], work[other] = work[other], work[np.uint32(top + i * width)]
                    substitute(lu, x)
                    for i in range(n):
                        work[np.uint32(top + i * width)] = where(singular, dtype(math.nan), x[i])
            cuda.syncthreads()
            write(work, (slot, width), (out, n, width), first, count)
            cuda.syncthreads()

    return solve
