"""Least squares through a bidiagonal matrix: by substitution if its rank is full, and else by its SVD.

A tall A = H B Gᵀ has the solution x = conj(G) B⁺ Hᴴ b, and its transpose has x = conj(H) (Bᵀ)⁺ Gᴴ b. The
pseudo-inverse is that of whichever is wide, for which b is the smaller identity.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import helper, inline, kernel, simd
from nbops._backend.simd import Value, packs, where
from nbops._backend.simd.rolled import rolled
from nbops._families.batched.protocol import NO_FAILURE, Members, borrowed
from nbops.linalg._dense._cpu.layout import Block, Layout
from nbops.linalg._spectral._cpu import svd, workspace
from nbops.linalg._spectral._cpu.reflections import IN_ROWS, INVERSE, apply_reflectors
from nbops.linalg._spectral._cpu.rotations import diagonalise_bidiagonal, sort_values
from nbops.linalg._spectral._cpu.workspace import (
    START,
    add_square,
    after,
    as_stored,
    conj,
    constant,
    fetch,
    fetch_real,
    group,
    set_identity,
    transpose,
    update,
    with_failures,
)


@inline
def blocks(m: int, n: int, k: int, inverts: int, g: int) -> tuple[Block, ...]:
    """Those of the reduction; a copy of the bands; the cutoff; b; one side's rotations, their transpose, and
    the two steps to x by them; x; and its transpose."""
    a, tall, bands = svd.blocks(m, n, k, svd.NONE, g)[:3]
    short, k = bands[3], bands[3] if inverts else k
    spare = after(bands, bands[2], short, g)
    cutoffs = after(spare, 1, 1, g)
    b = after(cutoffs, short if inverts else m, k, g)
    v = after(b, short, short, g)
    vt = after(v, short, short, g)
    part = after(vt, short, k, g)
    product = after(part, short, k, g)
    x = after(product, tall[2] if inverts else n, k, g)
    return a, tall, bands, spare, cutoffs, b, v, vt, part, product, x, after(x, n * inverts, m, g)


@helper
def _substitute(work: np.ndarray, bands: Block, unit: Value, b: Block, x: Block, is_wide: bool) -> None:
    """x = conj(B⁻¹ b), or with Bᵀ. The rest of x is 0."""
    (d, down, _, n), g = bands, group(work)
    for j in rolled(0, x[3] * g, packs.pack_width(work)):
        known, link = packs.zeros(work), constant(work, 0.0)
        for i in rolled(n, x[2]):
            packs.store(work, x[0] + i * x[1] + j, known)
        for done in rolled(0, n):
            i = done if is_wide else n - 1 - done
            if done:
                link = fetch_real(work, d + down + (i - is_wide) * g) * unit
            rest = packs.muladd(-link, known, packs.load(work, b[0] + i * b[1] + j))
            known = packs.quotient(rest, fetch_real(work, d + i * g) * unit)
            packs.store(work, x[0] + i * x[1] + j, conj(known))


@helper
def _truncate(work: np.ndarray, bands: Block, unit: Value, cutoff: Value, b: Block, part: Block) -> None:
    """Divide each row of b by its singular value into `part`, and leave in b only those that are cut off."""
    g = group(work)
    for i in rolled(0, bands[3]):
        value = fetch_real(work, bands[0] + i * g) * unit
        for j in rolled(0, b[3] * g, packs.pack_width(work)):
            row = packs.load(work, b[0] + i * b[1] + j)
            packs.store(
                work,
                part[0] + i * part[1] + j,
                packs.where(abs(value) > cutoff, packs.quotient(row, value), 0.0),
            )
            update(work, b[0] + i * b[1] + j, abs(value) > cutoff, packs.zeros(work))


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
        """For the pseudo-inverse, `sides` holds each member's rcond."""
        (work, g), (source, steps), (given, given_steps) = arrange(space), borrowed(matrices), borrowed(sides)
        solutions, residuals, ranks, values = borrowed((solutions, residuals, ranks, values))
        (m, n), inverts, status = source.shape[1:], settings[0], NO_FAILURE
        a, tall, bands, spare, cutoffs, b, v, vt, part, product, x, xt = blocks(
            m, n, solutions.shape[2], inverts, g
        )
        (d, down, _rows, short), k, is_wide, zero = bands, b[3], (inverts != 0) | (m < n), constant(work, 0.0)
        read_into, out = cutoffs if inverts else b, xt if inverts and m >= n else x
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            read(work, a, packs.flat(source), steps, first, count, as_stored(a))
            read(work, read_into, packs.flat(given), given_steps, first, count, as_stored(read_into))
            if inverts:
                set_identity(work, b)
            unit, peak = svd.reduce(work, a, tall, bands)
            workspace.prefetch_group(source, first + g, g)
            for i in rolled(0, 2 * down, packs.pack_width(work)):
                packs.store(work, spare[0] + i, packs.load(work, d + i))
            status = with_failures(
                status, first, diagonalise_bidiagonal(work, spare, START, START, peak, most_sweeps)
            )
            workspace.prefetch_group(given, first + g, g)
            s = sort_values(work, spare, unit, True)
            workspace.write_reals(work, s, values, first, count)
            cutoff, rank = (
                fetch_real(work, s) * (fetch_real(work, cutoffs[0]) if inverts else zero + rcond),
                zero,
            )
            for i in rolled(s, s + short * g, g):
                rank += where(fetch_real(work, i) > cutoff, 1.0, zero)
            packs.store(work, s, rank)
            workspace.write_reals(work, s, ranks, first, count)

            apply_reflectors(work, tall, d + (2 + is_wide) * down, b, INVERSE | IN_ROWS * is_wide)
            _substitute(work, bands, unit, b, x, is_wide)
            if simd.any_lane(rank < short):
                set_identity(work, v)
                diagonalise_bidiagonal(
                    work, bands, v if is_wide else b, b if is_wide else v, peak, most_sweeps
                )
                _truncate(work, bands, unit, cutoff, b, part)
                transpose(work, v, vt)
                workspace.multiply(work, vt, part, product)
                for i in rolled(0, short * x[1], packs.pack_width(work)):
                    update(work, x[0] + i, rank < short, conj(packs.load(work, product[0] + i)))
            for j in rolled(0, k * g * (residuals.shape[1] == k), g):
                total = 0.0 * unit
                for i in rolled(0 if simd.any_lane(rank < short) else short, m):
                    total = add_square(fetch(work, b[0] + i * b[1] + j), total)
                packs.store(work, b[0] + j, total)
            if residuals.shape[1] == k:
                workspace.write_reals(work, b[0], residuals, first, count)

            apply_reflectors(work, tall, d + (3 - is_wide) * down, x, IN_ROWS * (1 - is_wide))
            for i in rolled(x[0], x[0] + x[2] * x[1], packs.pack_width(work)):
                packs.store(work, i, workspace.times(1.0, conj(packs.load(work, i))))
            if inverts and m >= n:
                transpose(work, x, xt)
            write(work, out, packs.flat(solutions), first, count, as_stored(out))
            workspace.spoil(solutions, first, simd.lane_bits(unit != unit))
        return status

    return fit
