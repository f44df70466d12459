"""LU factors of matrices that fit in a block's shared memory, of any shape, with one kernel for each dtype.

A block takes as many members as fit, and shares its threads out among them in teams.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._backend.simd.packs import magnitude, where
from nbops._gpu import Kernel, kernel, kernel_factory
from nbops._gpu.threads import WARP, block_step, cuda, first_block, lane, shuffle, thread
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cuda.staging import Batch, read, report, write
from nbops.linalg._numbers import quotient, rounded_product

THREADS = 256
# What a block may declare on every GPU.
_SHARED_BYTES = 48 * 1024
# As many blocks as a multiprocessor has shared memory for.
RESIDENT = 4
# So many lanes of a team run along a row. Half a warp is what one access to doubles serves.
_ACROSS = 16


class Teams(NamedTuple):
    """A block has `group` members, with 2**`bits` threads each. A member takes `slot`, a row `step`."""

    group: int
    bits: int
    slot: int
    step: int


@functools.lru_cache(maxsize=256)
def teams(m: int, n: int, dtype: np.dtype) -> Teams | None:
    """The smallest teams whose members all fit; None if not even one does."""
    for bits in range(THREADS.bit_length()):
        # Odd multiples, so that neither a column's elements nor the teams of a warp meet in a bank.
        across = min(1 << bits, _ACROSS)
        slot = (-(-m * (n | 1) // across) | 1) * across
        if (THREADS >> bits) * slot * dtype.itemsize <= _SHARED_BYTES:
            return Teams(THREADS >> bits, bits, slot, n | 1)
    return None


@inline
def _meet(team: int) -> None:
    if team > WARP:
        cuda.syncthreads()
    elif team > 1:
        cuda.syncwarp()


@inline
def _largest(work: Any, matrix: Any, k: int, rank: int, lanes: Any) -> Any:
    """The first row from k on whose element in column k is the largest. NaN counts as inf."""
    at, step, m, _ = matrix
    i, partner, largest = np.int32(k + rank), np.int32(k), magnitude(work.dtype.type(0))
    while i < m:
        size = magnitude(work[np.uint32(at + i * step + k)])
        size = where(size != size, math.inf, size)
        if size > largest:
            partner, largest = i, size
        i = np.int32(i + lanes)
    apart: Any = np.int32(1)
    while apart < lanes:
        row, size = shuffle(partner, lane() ^ apart), shuffle(largest, lane() ^ apart)
        if (size > largest) | ((size == largest) & (row < partner)):
            partner, largest = row, size
        apart = np.int32(2 * apart)
    return partner, largest


@inline
def _pivot(work: Any, matrix: Any, k: int, rank: int, lanes: Any) -> Any:
    """Exchange rows and divide column k, by `lanes` threads of one warp. Gives `_largest`."""
    (at, step, m, n), (partner, largest) = matrix, _largest(work, matrix, k, rank, lanes)
    _meet(lanes)
    j = np.int32(rank)
    while j < n:
        upper, lower = np.uint32(at + k * step + j), np.uint32(at + partner * step + j)
        work[upper], work[lower] = work[lower], work[upper]
        j = np.int32(j + lanes)
    _meet(lanes)
    i = np.int32(k + 1 + rank)
    while i < m and largest != 0:
        place = np.uint32(at + i * step + k)
        work[place] = quotient(work[place], work[np.uint32(at + k * step + k)])
        i = np.int32(i + lanes)
    return partner, largest


@inline
def _update(work: Any, matrix: Any, k: int, rank: int, team: int) -> None:
    at, step, m, n = matrix
    j, end = np.int32(k + 1 + rank % _ACROSS), np.int32(at + m * step)
    while j < n:
        above, row = work[np.uint32(at + k * step + j)], np.int32(at + (k + 1 + rank // _ACROSS) * step)
        while row < end:
            work[np.uint32(row + j)] -= rounded_product(work[np.uint32(row + k)], above)
            row = np.int32(row + max(team // _ACROSS, 1) * step)
        j = np.int32(j + min(team, _ACROSS))


@kernel_factory
def factor_kernel(dtype: type) -> Kernel:
    space = _SHARED_BYTES // np.dtype(dtype).itemsize

    @kernel(THREADS, RESIDENT)
    def factor(a: Batch, out: Any, pivots: Any, layout: Any, check: bool, status: Any) -> None:
        work = cuda.shared.array(space, dtype)
        (_, m, n), (group, bits, slot, step) = a, layout
        members, team, mine = out.size // (m * n), 1 << bits, thread() >> bits
        rank = thread() & (team - 1)
        for first in range(first_block() * group, members, block_step() * group):
            count = min(group, members - first)
            if not read(work, (slot, step), a, (0, 0, 1, 0, 1), first, count) and check:
                report(status, plan.NOT_FINITE)
            cuda.syncthreads()
            # A team past the end of the batch has an empty matrix, and comes to every barrier.
            is_live = mine < count
            matrix = np.int32(mine * slot), np.int32(step), np.int32(m * is_live), np.int32(n * is_live)
            for k in range(min(m, n)):
                if rank < WARP:
                    partner, largest = _pivot(work, matrix, k, rank, np.int32(min(team, WARP)))
                    if is_live and rank == 0:
                        pivots[np.uint64((first + mine) * min(m, n) + k)] = partner
                        if largest == 0:
                            report(status, first + mine)
                _meet(team)
                _update(work, matrix, k, rank, team)
                _meet(team)
            cuda.syncthreads()
            write(work, (slot, step), (out, m, n), first, count)
            cuda.syncthreads()

    return factor
