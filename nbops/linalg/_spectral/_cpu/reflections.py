"""Householder reflections H = I - τ v vᴴ, with LAPACK's conventions, and the reductions made of them.

Golub and Van Loan, Matrix Computations, 4th edition: sections 5.1, 5.2, 5.4.8 and 8.3.1.
"""

import numpy as np

from nbops._backend import helper, simd
from nbops._backend.simd import Value, packs
from nbops._backend.simd.rolled import rolled
from nbops.linalg._dense._cpu.layout import Block
from nbops.linalg._spectral._cpu.workspace import (
    LEAST_SQUARE,
    add_square,
    conj,
    constant,
    fetch,
    fetch_real,
    group,
    minus,
    strip_of,
    times,
)

#: Flags: the reflectors lie in rows, from one past the diagonal; their product is inverted; X is I.
IN_ROWS, INVERSE, ON_IDENTITY = 1, 2, 4


@helper
def make_reflector(work: np.ndarray, at: int, step: int, length: int, tau_at: int, beta_at: int) -> None:
    """Overwrite a vector x with the v whose first element is 1, so that Hᴴx = β e₁ for a real β."""
    head, real = fetch(work, at), fetch_real(work, at)
    rest = add_square(minus(head, real), constant(work, 0.0))
    for i in rolled(at + step, at + length * step, step):
        rest = add_square(fetch(work, i), rest)
    square = add_square(real, rest)
    turns = (rest > 0) & (square > LEAST_SQUARE)
    beta, tau = real, packs.zero_like(head)
    if simd.any_lane(turns):
        norm = simd.sqrt(square)
        beta = simd.where(turns, simd.where(real < 0, norm, -norm), real)
        gap = minus(head, beta)
        tau = packs.where(turns, packs.quotient(gap, -beta), 0.0)
        factor = packs.where(turns, packs.quotient(conj(gap), add_square(gap, 0.0)), 0.0)
        for i in rolled(at + step, at + length * step, step):
            packs.store(work, i, times(factor, fetch(work, i)))
    packs.store(work, at, constant(work, 1.0))
    packs.store(work, tau_at, tau)
    packs.store(work, beta_at, beta)


@helper
def reflect(work: np.ndarray, v_at: int, v_step: int, tau: Value, block: Block) -> None:
    """A ← H A. The columns after it keep their values."""
    at, step, rows, columns = block
    end = at + columns * group(work)
    if simd.all_lanes(packs.real_part(tau) == 0):
        return
    for j in rolled(at, end, packs.pack_width(work)):
        total = packs.load(work, j)
        for i in rolled(1, rows):
            total = packs.muladd(conj(fetch(work, v_at + i * v_step)), packs.load(work, j + i * step), total)
        total = packs.negated(times(tau, total))
        if group(work) == 1:
            total = packs.where(simd.iota(packs.real_part(total)) < end - j, total, 0.0)
        for i in rolled(0, rows):
            x = packs.muladd(fetch(work, v_at + i * v_step), total, packs.load(work, j + i * step))
            packs.store(work, j + i * step, x)


@helper
def _reflect_rows(work: np.ndarray, v_at: int, tau: Value, block: Block) -> None:
    """Aᵀ ← H Aᵀ for a v that lies along a row, four rows at a time. Surplus rows repeat the last."""
    (at, step, rows, columns), g, factor = block, group(work), packs.negated(tau)
    if simd.all_lanes(packs.real_part(tau) == 0):
        return
    end = at + (rows - 1) * step
    for r0 in rolled(at, at + rows * step, 4 * step):
        r1, r2, r3 = (
            simd.smaller(r0 + step, end),
            simd.smaller(r0 + 2 * step, end),
            simd.smaller(r0 + 3 * step, end),
        )
        s0 = s1 = s2 = s3 = packs.zero_like(tau)
        for j in rolled(0, columns * g, g):
            v = conj(fetch(work, v_at + j))
            s0, s1 = packs.muladd(v, fetch(work, r0 + j), s0), packs.muladd(v, fetch(work, r1 + j), s1)
            s2, s3 = packs.muladd(v, fetch(work, r2 + j), s2), packs.muladd(v, fetch(work, r3 + j), s3)
        s0, s1, s2, s3 = times(factor, s0), times(factor, s1), times(factor, s2), times(factor, s3)
        for j in rolled(0, columns * g, packs.pack_width(work)):
            x = packs.load(work, v_at + j)
            x0, x1 = (
                packs.muladd(s0, x, packs.load(work, r0 + j)),
                packs.muladd(s1, x, packs.load(work, r1 + j)),
            )
            x2, x3 = (
                packs.muladd(s2, x, packs.load(work, r2 + j)),
                packs.muladd(s3, x, packs.load(work, r3 + j)),
            )
            packs.store(work, r0 + j, x0)
            packs.store(work, r1 + j, x1)
            packs.store(work, r2 + j, x2)
            packs.store(work, r3 + j, x3)


@helper
def clear_column(work: np.ndarray, a: Block, k: int, taus: int, diagonal: int) -> None:
    """One step of QR. Its reflector takes the place of column k, from the diagonal down."""
    (at, step, m, n), g = a, group(work)
    corner = at + k * (step + g)
    make_reflector(work, corner, step, m - k, taus + k * g, diagonal + k * g)
    reflect(work, corner, step, conj(fetch(work, taus + k * g)), (corner + g, step, m - k, n - k - 1))


@helper
def bidiagonalise(work: np.ndarray, a: Block, bands: Block) -> None:
    """A = (H₀ H₁ ⋯) B (G₀ G₁ ⋯)ᵀ for a tall A. The H stay in its columns, and the G in its rows.

    The rows of `bands` get B's diagonal, its superdiagonal, the τ of each H and that of each G.
    """
    (at, step, m, n), (d, down, _, _), g = a, bands, group(work)
    for k in rolled(0, n):
        clear_column(work, a, k, d + 2 * down, d)
        if k + 1 < n:
            v, tau = at + k * (step + g) + g, d + 3 * down + k * g
            make_reflector(work, v, g, n - k - 1, tau, d + down + k * g)
            _reflect_rows(work, v, conj(fetch(work, tau)), (v + step, step, m - k - 1, n - k - 1))


@helper
def tridiagonalise(work: np.ndarray, a: Block, bands: Block) -> None:
    """A = (H₀ H₁ ⋯) T (H₀ H₁ ⋯)ᴴ for a Hermitian A. `a` holds Aᵀ, and the H stay in its rows.

    The rows of `bands` get T's diagonal, its superdiagonal and the τ. The fourth is scratch space.
    """
    (at, step, n, _), (d, down, _, _), g, width = a, bands, group(work), packs.pack_width(work)
    w = d + 3 * down
    for k in rolled(0, n):
        v, length = at + k * (step + g) + g, n - k - 1
        packs.store(work, d + k * g, fetch_real(work, v - g))
        if not length:
            break
        make_reflector(work, v, g, length, d + 2 * down + k * g, d + down + k * g)
        tau = fetch(work, d + 2 * down + k * g)
        if simd.all_lanes(packs.real_part(tau) == 0):
            continue
        # With p = τ A v and w = p - (τ pᴴv / 2) v, the rest of A loses v wᴴ + w vᴴ.
        for j in rolled(0, length * g, width):
            p = packs.zeros(work)
            for i in rolled(0, length):
                p = packs.muladd(fetch(work, v + i * g), packs.load(work, v + (i + 1) * step + j), p)
            packs.store(work, w + j, times(tau, p))
        dot = packs.zero_like(tau)
        for j in rolled(0, length * g, g):
            dot = packs.muladd(conj(fetch(work, w + j)), fetch(work, v + j), dot)
        half = -0.5 * packs.real_part(times(tau, dot))
        for j in rolled(0, length * g, width):
            packs.store(work, w + j, packs.muladd(half, packs.load(work, v + j), packs.load(work, w + j)))
        for i in rolled(0, length):
            row = v + (i + 1) * step
            by_v, by_w = (
                packs.negated(conj(fetch(work, w + i * g))),
                packs.negated(conj(fetch(work, v + i * g))),
            )
            for j in rolled(0, length * g, width):
                x = packs.muladd(by_v, packs.load(work, v + j), packs.load(work, row + j))
                packs.store(work, row + j, packs.muladd(by_w, packs.load(work, w + j), x))


@helper
def apply_reflectors(work: np.ndarray, a: Block, taus: int, x: Block, how: int) -> None:
    """X ← H₀ H₁ ⋯ X, for the reflectors that `a` holds. A strip of columns takes them all in one visit."""
    (at, step, m, n), g, offset, strip = a, group(work), how & IN_ROWS, strip_of(work, x)
    for start in rolled(0, x[3], strip):
        stop = simd.smaller(start + strip, x[3])
        count = simd.smaller(simd.smaller(m, n), stop if how & ON_IDENTITY else n) - offset
        for done in rolled(0, count):
            k = done if how & INVERSE else count - 1 - done
            top, left = k + offset, simd.larger(k, start) if how & ON_IDENTITY and g > 1 else start
            tau = packs.conjugated(fetch(work, taus + k * g), how & INVERSE > 0)
            part = x[0] + top * x[1] + left * g, x[1], x[2] - top, stop - left
            reflect(work, at + k * step + top * g, g if offset else step, tau, part)
