"""Solves with triangles that fit in a block's shared memory, beside a strip of their right side."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._gpu import Kernel, kernel, kernel_factory
from nbops._gpu.threads import Steps, block_step, cuda, first_block, locate, thread
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cuda.in_shared import THREADS
from nbops.linalg._dense._cuda.numbers import quotient
from nbops.linalg._dense._cuda.staging import SHARED_BYTES, Batch, read, report, write

# A matrix is read again for each strip, so one that leaves room for fewer columns goes to cuBLAS.
_NARROWEST_STRIP = 8


class Strips(NamedTuple):
    """A block takes `strip` columns of `group` members, whose slots are `slot` long, with `team` threads for
    each column. A member has `per_member` strips."""

    group: int
    team: int
    slot: int
    strip: int
    per_member: int


@functools.lru_cache(maxsize=256)
def strips(n: int, width: int, dtype: np.dtype) -> Strips | None:
    space = SHARED_BYTES // dtype.itemsize
    widest = min((space - 1) // n - (n | 1) - 1, THREADS)
    if widest < min(width, _NARROWEST_STRIP):
        return None
    count = -(-width // widest)
    strip = -(-width // count)
    slot = n * ((n | 1) + (strip | 1)) | 1
    group = min(space // slot, THREADS // strip)
    return Strips(group, min(THREADS // (group * strip), n), slot, strip, count)


@inline
def _meet(team: int) -> None:
    if team > 1:
        cuda.syncthreads()


@inline
def _exchange(work: Any, column: Any, pivots: Any, start: int, count: int, backwards: bool) -> None:
    top, step = column
    for turn in range(count):
        k = count - 1 - turn if backwards else turn
        one, other = np.uint32(top + k * step), np.uint32(top + pivots[np.uint64(start + k)] * step)
        work[one], work[other] = work[other], work[one]


@inline
def _sweep(work: Any, at: Any, n: int, column: Any, how: int, role: Any) -> bool:
    """Solve in place, a team to a column, with the triangle that `how` names. True if it is singular."""
    (top, step), (is_live, rank, team), singular = column, role, False
    down, right = (np.int64(1), n | 1) if how & plan.TRANSPOSED else (n | 1, np.int64(1))
    if (how & plan.UPPER != 0) != (how & plan.TRANSPOSED != 0):
        at, down, right = at + (n - 1) * (down + right), -down, -right
        top, step = top + (n - 1) * step, -step
    conjugated, x = how & plan.CONJUGATED != 0, work.dtype.type(0)
    for k in range(n):
        if is_live:
            x = work[np.uint32(top + k * step)]
            if not how & plan.UNIT:
                pivot = work[np.uint32(at + k * (down + right))]
                x, singular = quotient(x, pivot.conjugate() if conjugated else pivot), singular | (pivot == 0)
            i = np.int32(k + 1 + rank)
            while i < np.int32(n):
                factor = work[np.uint32(at + i * down + k * right)]
                work[np.uint32(top + i * step)] -= (factor.conjugate() if conjugated else factor) * x
                i = np.int32(i + team)
        _meet(team)
        if is_live and rank == 0:
            work[np.uint32(top + k * step)] = x
    _meet(team)
    return singular


@kernel_factory
def sweep_kernel(dtype: type) -> Kernel:
    """Solves once or twice, as `hows` says, and exchanges rows if there are pivots."""
    space = SHARED_BYTES // np.dtype(dtype).itemsize

    @kernel(THREADS, 2 if np.dtype(dtype).kind == "c" else 3)
    def sweeps(
        members: int,
        operands: tuple[Batch, Batch, Any],
        steps: tuple[Steps, Steps, Steps],
        out: Any,
        layout: Any,
        hows: tuple[int, int],
        options: int,
        status: Any,
    ) -> None:
        work = cuda.shared.array(space, dtype)
        (a, b, pivots), (group, team, slot, strip, count) = operands, layout
        (_, n, width), (rest, j) = b, divmod(thread(), strip)
        (mine, rank), x_slots = divmod(rest, team), (n * (n | 1), slot, strip | 1)
        column, swapped = (x_slots[0] + mine * slot + j, strip | 1), n if pivots.size else 0
        for item in range(first_block(), -(-members // group) * count, block_step()):
            first, left = item // count * group, item % count * strip
            window = first, min(group, members - first), left, min(strip, width - left)
            is_finite = read(work, (0, slot, n | 1), a, steps[0], (first, window[1], 0, n))
            if not is_finite and options & plan.CHECK_MATRIX:
                report(status, plan.NOT_FINITE)
            if not read(work, x_slots, b, steps[1], window) and options & plan.CHECK_RIGHT_SIDE:
                report(status, plan.NOT_FINITE)
            cuda.syncthreads()
            is_live, singular = mine < window[1] and j < window[3], False
            leads, listed = is_live and rank == 0, locate(steps[2], first + mine) * n
            if leads and not hows[0] & plan.TRANSPOSED:
                _exchange(work, column, pivots, listed, swapped, False)
            _meet(team)
            for turn in range(1 if hows[1] == plan.NO_SWEEP else 2):
                how = hows[1] if turn else hows[0]
                singular |= _sweep(work, mine * slot, n, column, how, (is_live, rank, team))
            if leads and hows[0] & plan.TRANSPOSED:
                _exchange(work, column, pivots, listed, swapped, True)
            if leads and singular:
                report(status, first + mine)
                for i in range(n if options & plan.SINGULAR_IS_NAN else 0):
                    work[column[0] + i * column[1]] = math.nan
            cuda.syncthreads()
            write(work, x_slots, (out, n, width), window)
            cuda.syncthreads()

    return sweeps
