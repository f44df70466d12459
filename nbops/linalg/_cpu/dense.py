"""The kernels that factor and solve a batch, each written once for both layouts.

They take scratch space from the caller: `space` for a group's matrices and `swaps` for its pivots.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbops._jit import helper, inline, kernel, locate, simd
from nbops._jit.simd import packs
from nbops.linalg._cpu import plan
from nbops.linalg._cpu.across import ACROSS
from nbops.linalg._cpu.along import ALONG
from nbops.linalg._cpu.determinant import determinant
from nbops.linalg._cpu.layout import Block, Layout
from nbops.linalg._cpu.substitution import substitution


class Kernels(NamedTuple):
    factor: Callable[..., int]
    solve: Callable[..., int]
    cholesky: Callable[..., int]


@inline
def _is_finite(work: np.ndarray, block: Block, group: int) -> bool:
    at, step, rows, columns = block
    zero = packs.zeros(work)
    bad = packs.real_part(zero) != 0
    for i in range(rows):
        for j in range(0, columns * group, packs.pack_width(work)):
            bad |= packs.real_part(packs.muladd(packs.load(work, at + i * step + j), zero, zero)) != 0
    return not simd.any_lane(bad)


def _factoring(layout: Layout) -> Callable[..., int]:
    group, fetch, read, _, _, decompose, _ = layout

    @inline
    def obtain(work, block, swaps, a, a_steps, pivots, pivot_steps, first, count, options):  # type: ignore[no-untyped-def]
        """Bring a group's triangular factors to `work` and their pivots to `swaps`; give a status."""
        _, step, m, n = block
        g = group(work)
        read(work, block, a, a_steps, first, count, (0, n, m, n))
        if options & plan.CHECK_MATRIX and not _is_finite(work, block, g):
            return plan.NOT_FINITE
        if options & plan.DECOMPOSE:
            decompose(work, block, swaps)
        elif options & plan.PIVOTED:
            for lane in range(g):
                start = locate(pivot_steps, first + min(lane, count - 1)) * n
                for k in range(n):
                    simd.store(swaps, k * g + lane, simd.load(pivots, start + k, k))
        singular = packs.magnitude(fetch(work, 0)) == 0
        for k in range(1, min(m, n)):
            singular |= packs.magnitude(fetch(work, k * (step + g))) == 0
        if not simd.any_lane(singular):
            return plan.NO_FAILURE
        if options & plan.SINGULAR_IS_NAN:
            for k in range(n):
                packs.store(
                    work, k * (step + g), packs.where(singular, math.nan, fetch(work, k * (step + g)))
                )
        return first + simd.first_lane(singular)

    return obtain


def _factor_kernel(layout: Layout, obtain: Callable[..., int]) -> Callable[..., int]:
    group, write = layout.group, layout.write

    @kernel
    def factor(start, stop, space, swaps, step, a, a_steps, pivots, pivot_steps, lu, values, logs, options):  # type: ignore[no-untyped-def]
        work, swaps, pivots = packs.aligned(space), packs.flat(swaps), packs.flat(pivots)
        _, m, n = a.shape
        g, block, status, rank = group(work), (0, step, m, n), plan.NO_FAILURE, min(m, n)
        for first in range(start, stop, g):
            count = min(g, stop - first)
            found = obtain(
                work, block, swaps, packs.flat(a), a_steps, pivots, pivot_steps, first, count, options
            )
            status = min(status, found)
            if status == plan.NOT_FINITE:
                break
            if options & plan.KEEP_FACTORS:
                write(work, block, packs.flat(lu), first, count, (0, n, m, n))
                for lane in range(count):
                    for k in range(rank):
                        simd.store(pivots, (first + lane) * rank + k, simd.load(swaps, k * g + lane, k))
            if options & plan.DETERMINANT:
                for lane in range(count):
                    value, log = determinant(work, step + g, swaps, g, lane, n, options & plan.LOGARITHM != 0)
                    packs.store(values, first + lane, value)
                    if options & plan.LOGARITHM:
                        simd.store(logs, first + lane, log)
        return status

    return factor


def _solve_kernel(layout: Layout, obtain: Callable[..., int]) -> Callable[..., int]:
    group, fetch, read, write, swap, _, tiled = layout
    substitute = substitution(fetch, tiled)[-1]

    @inline
    def set_identity(work: np.ndarray, x: Block, left: int) -> None:
        (at, step, n, columns), g = x, group(work)
        for index in range(at, at + n * step, packs.pack_width(work)):
            packs.store(work, index, packs.zeros(work))
        for j in range(columns):
            packs.store(work, at + (left + j) * step + j * g, simd.splat(1, packs.real_part(fetch(work, at))))

    @inline
    def sweep(work: np.ndarray, step: int, x: Block, how: int) -> None:
        (at, x_step, n, columns), g = x, group(work)
        corner, (row_step, column_step) = 0, (g, step) if how & plan.TRANSPOSED else (step, g)
        if (how & plan.UPPER != 0) != (how & plan.TRANSPOSED != 0):
            corner, row_step, column_step = (n - 1) * (step + g), -row_step, -column_step
            at, x_step = at + (n - 1) * x_step, -x_step
        triangle = (corner, row_step, column_step, how & plan.CONJUGATED != 0)
        substitute(work, triangle, (at, x_step, columns * g), 0, n, how & plan.UNIT != 0)

    @kernel
    def solve(start, stop, space, swaps, step, a, a_steps, pivots, pivot_steps, b, b_steps, out, todo):  # type: ignore[no-untyped-def]
        work, swaps, pivots = packs.aligned(space), packs.flat(swaps), packs.flat(pivots)
        options, first_sweep, second_sweep, width, strip, x_step = todo
        n, g, status = a.shape[1], group(work), plan.NO_FAILURE
        block, backwards = (0, step, n, n), first_sweep & plan.TRANSPOSED != 0
        swapped = n if options & (plan.DECOMPOSE | plan.PIVOTED) else 0
        for first in range(start, stop, g):
            count = min(g, stop - first)
            if first == start or len(a) > 1 or len(pivots) > n:
                found = obtain(
                    work, block, swaps, packs.flat(a), a_steps, pivots, pivot_steps, first, count, options
                )
                status = min(status, found)
            for left in range(0, width, strip):
                x, whole = (n * step, x_step, n, min(strip, width - left)), (left, width, n, width)
                if options & plan.INVERT:
                    set_identity(work, x, left)
                else:
                    read(work, x, packs.flat(b), b_steps, first, count, whole)
                if status == plan.NOT_FINITE or (
                    options & plan.CHECK_RIGHT_SIDE and not _is_finite(work, x, g)
                ):
                    return plan.NOT_FINITE
                # Rows are exchanged before the sweeps; for a transposed system, after them and in reverse.
                for how in (
                    (0, first_sweep, second_sweep) if not backwards else (first_sweep, second_sweep, 0)
                ):
                    if how > 0:
                        sweep(work, step, x, how)
                    elif how == 0:
                        for i in range(swapped):
                            k = n - 1 - i if backwards else i
                            swap(work, x, swaps, k, k + 1 if options & plan.DECOMPOSE else 0)
                write(work, x, packs.flat(out), first, count, whole)
        return status

    return solve


def _cholesky_kernel(layout: Layout) -> Callable[..., int]:
    group, fetch, read, write, _, _, tiled = layout
    band, reduced, _ = substitution(fetch, tiled)

    @helper
    def decompose(work: np.ndarray, step: int, n: int) -> simd.Value:
        """The upper triangle becomes U, with UᴴU the matrix, a row at a time. Gives who failed."""
        g, width, above = group(work), packs.pack_width(work), (0, group(work), step, True)
        failed, top = packs.magnitude(fetch(work, 0)) < 0, 0
        while top < n:
            left = top * g // width * width
            bottom = band(work, above, (left, step, n * g - left), top, n)
            for i in range(top, bottom):
                left, corner = i * g // width * width, i * (step + g)
                packs.store(work, i * step + left, reduced(work, above, left, step, top, i))
                square = packs.real_part(fetch(work, corner))
                failed |= square <= 0
                root = simd.sqrt(square)
                packs.store(work, i * step + left, packs.quotient(packs.load(work, i * step + left), root))
                for j in range(left + width, n * g, width):
                    packs.store(
                        work, i * step + j, packs.quotient(reduced(work, above, j, step, top, i), root)
                    )
                packs.store(work, corner, root)
            top = bottom
        return failed

    @kernel
    def cholesky(start, stop, space, swaps, step, a, a_steps, out, upper):  # type: ignore[no-untyped-def]
        work, n, status = packs.aligned(space), a.shape[1], plan.NO_FAILURE
        g, block, whole = group(work), (0, step, n, n), (0, n, n, n)
        down, right = (step, g) if upper else (g, step)
        for first in range(start, stop, g):
            count = min(g, stop - first)
            read(work, block, packs.flat(a), a_steps, first, count, whole)
            # The lower factor is the transpose of the transposed matrix's upper one.
            for i in range(0 if upper else n):
                for j in range(i):
                    packs.store(work, j * step + i * g, fetch(work, i * step + j * g))
            failed = decompose(work, step, n)
            for i in range(n):
                for j in range(i, n):
                    value = packs.where(failed, math.nan, fetch(work, i * step + j * g))
                    packs.store(work, j * down + i * right, packs.where(failed, value, 0.0))
                    packs.store(work, i * down + j * right, value)
            if simd.any_lane(failed):
                status = min(status, first + simd.first_lane(failed))
            write(work, block, packs.flat(out), first, count, whole)
        return status

    return cholesky


def _kernels(layout: Layout) -> Kernels:
    obtain = _factoring(layout)
    return Kernels(_factor_kernel(layout, obtain), _solve_kernel(layout, obtain), _cholesky_kernel(layout))


ACROSS_KERNELS, ALONG_KERNELS = _kernels(ACROSS), _kernels(ALONG)


@kernel
def permutations(start: int, stop: int, pivots: np.ndarray, out: np.ndarray) -> None:
    """The order of the rows after the exchanges that `pivots` lists."""
    rank, m = pivots.shape[1], out.shape[1]
    for member in range(start, stop):
        at = member * m
        for i in range(m):
            simd.store(out, at + i, i)
        for k in range(rank):
            partner = at + simd.load(pivots, member * rank + k, k)
            moved = simd.load(out, partner, k)
            simd.store(out, partner, simd.load(out, at + k, k))
            simd.store(out, at + k, moved)
