"""The kernels that factor and solve a batch, each written once for both layouts.

They are `Loops`: `space` is for a group's matrices, and `swap_space` for its pivots.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from nbops._backend import helper, inline, kernel, locate, simd
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.streams import prefetch
from nbops._families.batched.protocol import Members, borrowed
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.determinant import determinant
from nbops.linalg._dense._cpu.layout import Block, Layout, Steps
from nbops.linalg._dense._cpu.substitution import substitution


@helper
def _is_finite(work: np.ndarray, block: Block, g: int) -> bool:
    at, step, rows, columns = block
    zero = packs.zeros(work)
    bad = packs.real_part(zero) != 0
    for row in rolled(at, at + rows * step, step):
        for index in rolled(row, row + columns * g, packs.pack_width(work)):
            bad |= packs.real_part(packs.muladd(packs.load(work, index), zero, zero)) != 0
    return not simd.any_lane(bad)


@helper
def _read_pivots(
    swaps: np.ndarray, g: int, pivots: np.ndarray, steps: np.ndarray, first: int, count: int, n: int
) -> None:
    for lane in rolled(0, g if n else 0):
        start = locate(steps, first + simd.smaller(lane, count - 1)) * n
        for k in rolled(0, n):
            simd.store(swaps, k * g + lane, simd.load(pivots, start + k, k))


@functools.cache
def _singularity_test(fetch: Callable[..., simd.Value]) -> Callable[..., int]:
    @inline
    def first_singular(work: np.ndarray, step: int, n: int, first: int, poisons: bool) -> int:
        """The status of a group, from its diagonals. With `poisons`, one that has a 0 becomes all NaN."""
        singular = packs.magnitude(fetch(work, 0)) == 0
        for index in rolled(step, n * step, step):
            singular |= packs.magnitude(fetch(work, index)) == 0
        if not simd.any_lane(singular):
            return plan.NO_FAILURE
        for index in rolled(0, n * step if poisons else 0, step):
            packs.store(work, index, packs.where(singular, math.nan, fetch(work, index)))
        return first + simd.first_lane(singular)

    return first_singular


@functools.cache
def factor_kernel(layout: Layout) -> Callable[..., int]:
    """Gives LU factors if there is room for `pivots`, or else determinants, or with `logs` their signs.

    If pivots are `given`, the matrices are factors already.
    """
    arrange, fetch, read, write, _, decompose, _ = layout
    first_singular = _singularity_test(fetch)

    @kernel
    def factor(
        start: int,
        stop: int,
        space: np.ndarray,
        swap_space: np.ndarray,
        steps: Steps,
        matrices: Members,
        given: Members,
        out: np.ndarray,
        pivots: np.ndarray,
        logs: np.ndarray,
        check: bool,
    ) -> int:
        step = steps[0]
        (a, a_steps), (listed, list_steps) = borrowed((matrices, given))
        factors = pivots.size > 0
        (work, g), swaps, (_, m, n) = arrange(space), packs.flat(swap_space), a.shape
        block, whole, status, rank = (0, step, m, n), (0, n, m, n), plan.NO_FAILURE, simd.smaller(m, n)
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            read(work, block, packs.flat(a), a_steps, first, count, whole)
            if check and not _is_finite(work, block, g):
                return plan.NOT_FINITE
            if not listed.size:
                size, share = m * n, g * simd.larger(m, n)
                written = (packs.flat(out), first * size, share * factors)
                decompose(
                    work, block, swaps, ((packs.flat(a), (first + g) * size, share), written), (0, 0, 0, 0)
                )
            else:
                _read_pivots(swaps, g, packs.flat(listed), list_steps, first, count, n)
            if not factors:
                for lane in rolled(0, count):
                    value, log = determinant((work, lane, step + g), (swaps, lane, g), n, logs.size > 0)
                    packs.store(out, first + lane, value)
                    if logs.size:
                        simd.store(logs, first + lane, log)
                continue
            status = simd.smaller(status, first_singular(work, step + g, rank, first, False))
            write(work, block, packs.flat(out), first, count, whole)
            for k in rolled(0, rank):
                for lane in rolled(0, count):
                    simd.store(pivots, (first + lane) * rank + k, simd.load(swaps, k * g + lane, k))
        return status

    return factor


@functools.cache
def _sweeper(layout: Layout) -> Callable[..., None]:
    substitute = substitution(layout.fetch, layout.tiled)[-1]

    @helper
    def sweep(work: np.ndarray, step: int, x: Block, g: int, how: int) -> None:
        """Solve for `x` with the triangle that the flags in `how` describe."""
        at, x_step, n, columns = x
        corner, (row_step, column_step) = 0, (g, step) if how & plan.TRANSPOSED else (step, g)
        if (how & plan.UPPER != 0) != (how & plan.TRANSPOSED != 0):
            corner, row_step, column_step = (n - 1) * (step + g), -row_step, -column_step
            at, x_step = at + (n - 1) * x_step, -x_step
        triangle = (corner, row_step, column_step, how & plan.CONJUGATED != 0)
        substitute(work, triangle, (at, x_step, columns * g), 0, n, how & plan.UNIT != 0)

    return sweep


@functools.cache
def solve_kernel(layout: Layout) -> Callable[..., int]:
    """Factors a matrix of its own for each member, and takes its right sides `strip` at a time."""
    arrange, fetch, read, write, swap, decompose, tiled = layout
    first_singular, sweep = _singularity_test(fetch), _sweeper(layout)

    @kernel
    def solve(
        start: int,
        stop: int,
        space: np.ndarray,
        swap_space: np.ndarray,
        steps: Steps,
        matrices: Members,
        right: Members,
        out: np.ndarray,
    ) -> int:
        (step, strip, x_step), ((a, a_steps), (b, b_steps)) = steps, borrowed((matrices, right))
        (work, g), swaps, (sides, n, width) = arrange(space), packs.flat(swap_space), b.shape
        block, status = (0, step, n, n), plan.NO_FAILURE
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            read(work, block, packs.flat(a), a_steps, first, count, (0, n, n, n))
            next_a = packs.flat(a), (first + g) * n * n, g * n
            next_b = packs.flat(b), (first + g) * n * width, g * strip * (sides > 1)
            streams = next_a, next_b, (packs.flat(out), first * n * width, g * strip)
            for left in rolled(0, width, strip):
                x, whole = (n * step, x_step, n, simd.smaller(strip, width - left)), (left, width, n, width)
                read(work, x, packs.flat(b), b_steps, first, count, whole)
                if left == 0:
                    decompose(work, block, swaps, streams, x)
                    status = simd.smaller(status, first_singular(work, step + g, n, first, True))
                if tiled:
                    for k in rolled(0, n):
                        swap(work, x, swaps, k)
                    sweep(work, step, x, g, plan.LOWER | plan.UNIT)
                sweep(work, step, x, g, plan.UPPER)
                write(work, x, packs.flat(out), first, count, whole)
        return status

    return solve


@functools.cache
def sweep_kernel(layout: Layout) -> Callable[..., int]:
    """Solves with given triangles, once or twice, and exchanges rows if there are pivots.

    `check` looks for inf and NaN, but like SciPy not in LU factors. With `poisons`, a singular member is NaN.
    """
    arrange, fetch, read, write, swap, _, tiled = layout
    first_singular, sweep = _singularity_test(fetch), _sweeper(layout)

    @kernel
    def sweeps(
        start: int,
        stop: int,
        space: np.ndarray,
        swap_space: np.ndarray,
        steps: Steps,
        matrices: Members,
        exchanges: Members,
        right: Members,
        out: np.ndarray,
        poisons: bool,
        check: bool,
        turns: tuple[int, int],
    ) -> int:
        (step, strip, x_step), (how, then) = steps, turns
        (a, a_steps), (pivots, pivot_steps), (b, b_steps) = borrowed((matrices, exchanges, right))
        (work, g), swaps, (_, n, width) = arrange(space), packs.flat(swap_space), b.shape
        block, status, swapped = (0, step, n, n), plan.NO_FAILURE, pivots.shape[1]
        is_shared = a.shape[0] == pivots.shape[0] == 1
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            if first == start or not is_shared:
                read(work, block, packs.flat(a), a_steps, first, count, (0, n, n, n))
                if check and not swapped and not _is_finite(work, block, g):
                    return plan.NOT_FINITE
                _read_pivots(swaps, g, packs.flat(pivots), pivot_steps, first, count, swapped)
                status = simd.smaller(status, first_singular(work, step + g, n, first, poisons))
            for left in rolled(0, width, strip):
                x, whole = (n * step, x_step, n, simd.smaller(strip, width - left)), (left, width, n, width)
                read(work, x, packs.flat(b), b_steps, first, count, whole)
                if check and not _is_finite(work, x, g):
                    return plan.NOT_FINITE
                if not tiled:
                    next_a = packs.flat(a), (first + g) * n * n, g * n * n * (a.shape[0] > 1)
                    prefetch((next_a, (packs.flat(b), (first + g) * n * width, g * n * width)), 0, n)
                for k in rolled(0, 0 if how & plan.TRANSPOSED else swapped):
                    swap(work, x, swaps, k)
                sweep(work, step, x, g, how)
                if then != plan.NO_SWEEP:
                    sweep(work, step, x, g, then)
                for k in rolled(0, swapped if how & plan.TRANSPOSED else 0):
                    swap(work, x, swaps, n - 1 - k)
                write(work, x, packs.flat(out), first, count, whole)
        return status

    return sweeps
