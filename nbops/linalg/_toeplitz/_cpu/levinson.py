"""Levinson's recursion, which finds the first and last columns of a Toeplitz matrix's inverse.

For each leading block T of the matrix in turn it keeps vectors f and b, with f[0] = b[-1] = 1, for which
T f = (σ, 0, ..., 0) and T b = (0, ..., 0, σ). The σ are the pivots of elimination without exchanges.
With e and e' the errors that [f, 0] and [0, b] leave in the next block,

    f ← [f, 0] - (e/σ) [0, b],    b ← [0, b] - (e'/σ) [f, 0],    σ ← σ - e e'/σ.

In a Hermitian matrix b is f reversed and conjugated, so the first half of each is enough.

The loop takes `terms` numbers for each element. With two, it resumes from earlier vectors f₀ and b₀: an
element is then a pair of weights on shifts of f₀ and b₀, and the matrix holds the errors of those shifts.
"""

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import packs
from nbops._backend.simd.packs import total, zero_like

#: The rows of the workspace. LOWER holds the first column reversed and b ends with its row, so that
#: both move one place to the left at each step without being copied. REFLECTIONS holds the
#: products e e'/σ² of the reflection coefficients, which keep the digits that the pivots round away.
LOWER, UPPER, FORWARD, BACKWARD, PIVOTS, REFLECTIONS = range(6)
ROWS = 6
#: Zeros after each row, which the last pack of a pass may reach.
PADDING = 8
#: Beside a largest element of 1, this changes nothing; kept, it would breed slow subnormal numbers.
NEGLIGIBLE = 1e-100


@inline
def _multiplier(error: complex, pivot: complex) -> complex:
    ratio = packs.quotient(error, pivot)
    return packs.where(packs.magnitude(ratio) < NEGLIGIBLE, 0.0, -ratio)


@inline
def _step(work: np.ndarray, rows: tuple, j: int, keep: simd.Value, ratios: tuple, sums: tuple) -> tuple:
    """Update one pack of f and of b, and add their shares of the next errors to `sums`."""
    lower, upper, forward, backward = rows
    f, b = packs.load(work, forward + j), packs.load(work, backward + j)
    f, b = packs.muladd(ratios[0], b, f), packs.muladd(ratios[1], f, b)
    f, b = packs.where(keep, f, 0.0), packs.where(keep, b, 0.0)
    packs.store(work, forward + j, f)
    packs.store(work, backward + j, b)
    return (
        packs.muladd(packs.load(work, lower + j), f, sums[0]),
        packs.muladd(packs.load(work, upper + j), b, sums[1]),
    )


@kernel
def levinson(
    space: np.ndarray, errors: np.ndarray, hermitian: np.ndarray, terms: int, first: int, last: int
) -> None:
    """Take every member from the block of `first` rows to that of `last`.

    `space` has the shape (members, ROWS, terms · n + PADDING), and `errors`, (members, 2), carries e and e'.
    """
    work, length = packs.flat(space), space.shape[2]
    width, nothing = packs.pack_width(work), zero_like(packs.load(work, 0))
    lanes = simd.iota(packs.real_part(nothing))
    for member in range(len(space)):
        base, halves = ROWS * member * length, hermitian[member]
        forward, pivots = base + FORWARD * length, base + PIVOTS * length
        pivot, below, above = packs.element(work, pivots + first - 1), errors[member, 0], errors[member, 1]
        for k in range(first, last):
            ratios = _multiplier(below, pivot), _multiplier(above, pivot)
            pivot = packs.muladd(ratios[0], above, pivot)
            # Half vectors cannot absorb an imaginary rounding error in σ, which would grow at each step.
            pivot = packs.where(halves, pivot.real, pivot)
            packs.store(work, pivots + k, pivot)
            packs.store(work, base + REFLECTIONS * length + k, ratios[0] * ratios[1])
            start = base + length - PADDING - terms * (k + 1)
            lower, backward = start + LOWER * length, start + BACKWARD * length
            rows = lower, base + UPPER * length, forward, backward
            count = (k + 1) // 2 if halves else terms * (k + 1)
            middle = packs.element(work, backward + count)
            whole, sums = count - count % width, (nothing, nothing)
            for j in range(0, whole, width):
                sums = _step(work, rows, j, lanes >= 0, ratios, sums)
            if whole < count:
                sums = _step(work, rows, whole, lanes < count - whole, ratios, sums)
            below, above = total(sums[0]), total(sums[1])
            if halves:
                below += packs.conjugated(above, True)
                if k % 2 == 0:
                    middle = packs.muladd(ratios[0], middle, packs.conjugated(middle, True))
                    packs.store(work, forward + count, middle)
                    below = packs.muladd(packs.element(work, lower + count), middle, below)
                above = packs.conjugated(below, True)
        errors[member, 0], errors[member, 1] = below, above
