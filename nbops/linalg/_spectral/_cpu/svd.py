"""The singular value decomposition, by a real bidiagonal matrix, and least squares by it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import helper, inline, kernel, simd
from nbops._backend.simd import Value, packs
from nbops._backend.simd.rolled import rolled
from nbops._families.batched.protocol import NO_FAILURE, Members, borrowed
from nbops.linalg._dense._cpu.layout import Block, Layout
from nbops.linalg._spectral._cpu import workspace
from nbops.linalg._spectral._cpu.reflections import apply_reflectors, bidiagonalise
from nbops.linalg._spectral._cpu.rotations import (
    BANDS,
    diagonalise_bidiagonal,
    find_places,
    fix_phases,
    place_as_columns,
)
from nbops.linalg._spectral._cpu.workspace import (
    START,
    add_square,
    after,
    as_stored,
    constant,
    fetch,
    fetch_real,
    group,
    minus,
    multiply,
    set_identity,
    times,
    transpose,
)

#: Which vectors a decomposition gives.
NONE, THIN, FULL = range(3)
#: The row of `bands` that gets the singular values, in order.
_VALUES = 4


@inline
def blocks(m: int, n: int, _k: int, vectors: int, g: int) -> tuple[Block, ...]:
    """The matrix as it is and made tall, its bands, both sides' rotations and vectors, and Vᴴ."""
    long, short = simd.larger(m, n), simd.smaller(m, n)
    k = short if vectors else 0
    a = after(START, m, n, g)
    tall = after(a, n, m, g) if m < n else a
    bands = after(tall, BANDS, short, g)
    x = after(bands, k, k, g)
    y = after(x, k, k, g)
    of_long = after(y, long if vectors else 0, long if vectors == FULL else k, g)
    of_short = after(of_long, k, k, g)
    return a, tall, bands, x, y, of_long, of_short, after(of_short, of_long[3] if m < n else k, n, g)


@helper
def _decompose(work: np.ndarray, all_blocks: tuple[Block, ...], most_sweeps: int) -> tuple[Value, Value]:
    """The tall matrix is L diag(s) Rᵀ, where L is `of_long`. Gives who failed, and who is not finite."""
    (a, tall, bands, x, y, of_long, of_short, _), g = all_blocks, group(work)
    d, down, _, n = bands
    unit, peak = workspace.normalise(work, a)
    if a[2] < a[3]:
        transpose(work, a, tall, n < 0)
    bidiagonalise(work, tall, bands)
    set_identity(work, x)
    set_identity(work, y)
    failed = diagonalise_bidiagonal(work, bands, x, y, peak, most_sweeps)
    for i in rolled(0, n):
        value = fetch_real(work, d + i * g)
        packs.store(work, d + i * g, abs(value))
        sign = simd.where(value < 0, -1.0, 1.0)
        for j in rolled(x[0] + i * x[1], x[0] + i * x[1] + x[3] * g, packs.pack_width(work)):
            packs.store(work, j, times(sign, packs.load(work, j)))
    find_places(work, d, n, d + down, -1.0)
    for i in rolled(d, d + n * g, g):
        packs.store(work, i, fetch_real(work, i) * unit)
    place_as_columns(work, (d, g, n, 1), d + down, (d + _VALUES * down, 0, 1, n))
    if of_long[2]:
        set_identity(work, of_long)
        place_as_columns(work, x, d + down, of_long)
        place_as_columns(work, y, d + down, of_short)
        apply_reflectors(work, tall, d + 2 * down, n < 0, of_long, n < 0)
        apply_reflectors(work, tall, d + 3 * down, n > 0, of_short, n < 0)
    return failed, unit != unit


def svd_kernel(layout: Layout) -> Callable[..., int]:
    arrange, read, write = layout.arrange, layout.read, layout.write

    @kernel
    def svd(
        start: int,
        stop: int,
        space: np.ndarray,
        _: np.ndarray,
        settings: Any,
        matrices: Members,
        values: np.ndarray,
        u: np.ndarray,
        vh: np.ndarray,
        most_sweeps: int,
    ) -> int:
        (work, g), (source, steps), status = arrange(space), borrowed(matrices), NO_FAILURE
        (m, n), (values, u, vh) = source.shape[1:], borrowed((values, u, vh))
        all_blocks = blocks(m, n, n, settings[0], g)
        a, bands, of_long, of_short, rows = (
            all_blocks[0],
            all_blocks[2],
            all_blocks[5],
            all_blocks[6],
            all_blocks[7],
        )
        left, right = (of_short, of_long) if m < n else (of_long, of_short)
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            read(work, a, packs.flat(source), steps, first, count, as_stored(a))
            failed, spoiled = _decompose(work, all_blocks, most_sweeps)
            if simd.any_lane(failed):
                status = simd.smaller(status, first + simd.first_lane(failed))
            workspace.write_reals(work, bands[0] + _VALUES * bands[1], values, first, count)
            if settings[0] != NONE:
                fix_phases(work, right, left, bands[3])
                transpose(work, right, rows, n < 0)
                for block, out in (left, u), (rows, vh):
                    write(work, block, packs.flat(out), first, count, as_stored(block))
                    workspace.spoil(out, first, simd.lane_bits(spoiled))
        return status

    return svd


@inline
def fit_blocks(m: int, n: int, k: int, inverts: int, g: int) -> tuple[Block, ...]:
    """After those of the decomposition: Uᴴ, V, the right sides b, their coefficients Uᴴb, and x."""
    short = simd.smaller(m, n)
    uh = after(blocks(m, n, k, 1 + 0 * k, g)[7], short, m, g)
    v = after(uh, n, short, g)
    b = after(v, 1, 1, g) if inverts else after(v, m, k, g)
    fitted = after(b, 0 if inverts else m, k, g)
    coefficients = after(fitted, 0 if inverts else short, k, g)
    return uh, v, b, fitted, uh if inverts else coefficients, after(coefficients, n, k, g)


def fit_kernel(layout: Layout) -> Callable[..., int]:
    arrange, read, write = layout.arrange, layout.read, layout.write

    @kernel
    def fit(
        start: int,
        stop: int,
        space: np.ndarray,
        _: np.ndarray,
        settings: Any,
        matrices: Members,
        sides: Members,
        solutions: np.ndarray,
        residuals: np.ndarray,
        ranks: np.ndarray,
        values: np.ndarray,
        rcond: float,
        most_sweeps: int,
    ) -> int:
        """x = V S⁺ Uᴴ b. For the pseudo-inverse b is the identity, and `sides` holds each member's rcond."""
        (work, g), (source, steps), (given, given_steps) = arrange(space), borrowed(matrices), borrowed(sides)
        solutions, residuals, ranks, values = borrowed((solutions, residuals, ranks, values))
        (m, n), k, inverts, status = source.shape[1:], solutions.shape[2], settings[0], NO_FAILURE
        all_blocks, (uh, v, b, fitted, c, x) = blocks(m, n, k, 1 + 0 * k, g), fit_blocks(m, n, k, inverts, g)
        a, bands, of_long, of_short, rows = (
            all_blocks[0],
            all_blocks[2],
            all_blocks[5],
            all_blocks[6],
            all_blocks[7],
        )
        left, right = (of_short, of_long) if m < n else (of_long, of_short)
        s, zero = bands[0] + _VALUES * bands[1], constant(work, 0.0)
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            read(work, a, packs.flat(source), steps, first, count, as_stored(a))
            read(work, b, packs.flat(given), given_steps, first, count, as_stored(b))
            failed, spoiled = _decompose(work, all_blocks, most_sweeps)
            if simd.any_lane(failed):
                status = simd.smaller(status, first + simd.first_lane(failed))
            workspace.write_reals(work, s, values, first, count)
            transpose(work, left, uh, n >= 0)
            if not inverts:
                multiply(work, uh, b, c)
            cutoff, rank = (
                fetch_real(work, s) * (fetch_real(work, b[0]) if inverts else constant(work, rcond)),
                zero,
            )
            for i in rolled(0, bands[3]):
                value = fetch_real(work, s + i * g)
                rank += simd.where(value > cutoff, 1.0, zero)
                for j in rolled(c[0] + i * c[1], c[0] + i * c[1] + k * g, packs.pack_width(work)):
                    packs.store(work, j, packs.where(value > cutoff, packs.load(work, j), 0.0))
            packs.store(work, bands[0], rank)
            workspace.write_reals(work, bands[0], ranks, first, count)
            if residuals.shape[1] == k:
                multiply(work, left, c, fitted)
                for j in rolled(0, k * g, g):
                    total = zero
                    for i in rolled(j, j + m * b[1], b[1]):
                        total = add_square(minus(fetch(work, b[0] + i), fetch(work, fitted[0] + i)), total)
                    packs.store(work, b[0] + j, simd.where(spoiled, np.nan, total))
                workspace.write_reals(work, b[0], residuals, first, count)
            for i in rolled(0, bands[3]):
                value = fetch_real(work, s + i * g)
                value = simd.where(value > cutoff, value, 1.0)
                for j in rolled(c[0] + i * c[1], c[0] + i * c[1] + k * g, packs.pack_width(work)):
                    packs.store(work, j, packs.quotient(packs.load(work, j), value))
            transpose(work, right, rows, n < 0)
            transpose(work, rows, v, n >= 0)
            multiply(work, v, c, x)
            write(work, x, packs.flat(solutions), first, count, as_stored(x))
            workspace.spoil(solutions, first, simd.lane_bits(spoiled))
        return status

    return fit
