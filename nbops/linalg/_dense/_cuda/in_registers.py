"""Small square matrices, each in the registers of one thread.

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
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cuda.numbers import quotient, rounded_product
from nbops.linalg._dense._cuda.pivots import store_determinant
from nbops.linalg._dense._cuda.staging import Batch, read, report, write

#: Members in a block. Their slots must fit in its shared memory.
THREADS = 64
_MOST_ROWS = 8
# Half of a thread's registers.
_MOST_BYTES = 512


def fits(n: int, dtype: np.dtype) -> bool:
    return n <= _MOST_ROWS and n * n * dtype.itemsize <= _MOST_BYTES


@functools.cache
def _pieces(n: int, dtype: type) -> tuple[Callable[..., Any], ...]:
    # Slots of an odd length start in different banks.
    size, slot = n * n, n * n | 1

    @inline
    def stage(work: Any, lu: Any, a: Any, first: int, count: int) -> None:
        """Fill the slots. Each thread's share passes through `lu`, so all its loads are under way at once."""
        for turn in range(size):
            lu[turn] = a[
                np.uint64(first * size + min(np.int32(turn * THREADS + thread()), np.int32(count * size - 1)))
            ]
        for turn in range(size):
            e = np.uint32(turn * THREADS + thread())
            work[np.uint32(e + e // np.uint32(size) * np.uint32(slot - size))] = lu[turn]
        cuda.syncthreads()

    @inline
    def take(work: Any, lu: Any) -> bool:
        """Load this thread's matrix, and give whether it is finite."""
        is_finite = True
        for e in range(size):
            lu[e] = x = work[np.uint32(thread() * slot + e)]
            is_finite &= (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)
        return is_finite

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

    return stage, take, functools.reduce(lambda before, k: column(k, before), range(n), _nothing)


@inline
def _nothing(lu: Any, swaps: Any) -> bool:
    return False


@kernel_factory
def factor_kernel(n: int, dtype: type) -> Kernel:
    """Gives the factors and the pivots, or with `plan.DETERMINANT` what `store_determinant` does."""
    (stage, take, decompose), size, slot = _pieces(n, dtype), n * n, n * n | 1
    space = THREADS * slot

    @kernel(THREADS)
    def factor(a: Any, out: Any, pivots: Any, logs: Any, options: int, status: Any) -> None:
        work = cuda.shared.array(space, dtype)
        lu, swaps, mine = cuda.local.array(size, dtype), cuda.local.array(n, np.int32), thread() * slot
        for first in range(first_block() * THREADS, a.size // size, block_step() * THREADS):
            member, count = first + thread(), min(THREADS, a.size // size - first)
            stage(work, lu, a, first, count)
            if thread() < count:
                if not take(work, lu) and options & plan.CHECK_MATRIX:
                    report(status, plan.NOT_FINITE)
                singular, odd = decompose(lu, swaps), False
                for e in range(size):
                    work[np.uint32(mine + e)] = lu[e]
                if options & plan.DETERMINANT:
                    for k in range(n):
                        odd ^= swaps[k] != k
                    store_determinant((work, mine, n + 1), n, odd, (out, logs), member)
                else:
                    for k in range(n):
                        pivots[np.uint64(member * n + k)] = swaps[k]
                    if singular:
                        report(status, member)
            cuda.syncthreads()
            if not options & plan.DETERMINANT:
                write(work, (0, slot, size), (out, 1, size), (first, count, 0, size))
                cuda.syncthreads()

    return factor


@kernel_factory
def solve_kernel(n: int, dtype: type) -> Kernel:
    """For at most n right sides, which take the matrix's slot once it is in registers."""
    (stage, take, decompose), size, slot = _pieces(n, dtype), n * n, n * n | 1
    space = THREADS * slot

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
    def solve(a: Any, b: Batch, b_steps: Steps, out: Any, status: Any) -> None:
        work = cuda.shared.array(space, dtype)
        lu, x, swaps = (
            cuda.local.array(size, dtype),
            cuda.local.array(n, dtype),
            cuda.local.array(n, np.int32),
        )
        width, length = b[2], n * b[2]
        for first in range(first_block() * THREADS, a.size // size, block_step() * THREADS):
            count = min(THREADS, a.size // size - first)
            stage(work, lu, a, first, count)
            take(work, lu)
            cuda.syncthreads()
            read(work, (0, slot, length), (b[0], 1, length), b_steps, (first, count, 0, length))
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
            write(work, (0, slot, length), (out, 1, length), (first, count, 0, length))
            cuda.syncthreads()

    return solve
