"""Elimination with pivoting on banded Toeplitz matrices, a run of columns at a time.

Column j is eliminated in a window of the p + 1 rows that reach it, where p diagonals lie below the main
one. Each is stored from column j on, and they stay in the order of their age. The pivot's row leaves for U,
the rest move one place to the left, and the next row of the matrix comes in.

The matrix is D⁻¹ T D with D = diag(2^⌊rate·i⌋), which rounds nothing. So diagonal k holds t[k] 2^⌊rate·k⌋,
and twice that in the rows i where the fractions of rate·i and rate·k add up to 1.
"""

import numpy as np

from nbops._backend import inline, kernel
from nbops._backend.simd import packs
from nbops._backend.simd.packs import added, total, zero_like

#: Rows are a whole number of packs long, and end in this many zeros or more.
PACK = 8
# A younger row is the pivot only if it is so much larger than the oldest. Fewer exchanges mix less of a
# solution's large elements into its small ones.
_SENIORITY = 2.0
# A sequence that decays by a factor above a half never reaches 0, but sticks among the slow subnormals.
_TINY = np.finfo(np.float64).tiny


@inline
def _flushed(x: complex) -> complex:
    return packs.where(packs.magnitude(x) < _TINY, 0.0, x)


@inline
def _oldest_large_row(work: np.ndarray, base: int, rows: int, length: int) -> int:
    best, largest = 0, _SENIORITY * packs.magnitude(packs.element(work, base))
    for r in range(1, rows):
        size = packs.magnitude(packs.element(work, base + r * length))
        if size > largest:
            best, largest = r, size
    return best


@kernel
def eliminate(
    first: int,
    stop: int,
    windows: np.ndarray,
    bands: np.ndarray,
    fractions: np.ndarray,
    rates: np.ndarray,
    upper: np.ndarray,
    pivots: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Eliminate the columns from `first` to `stop`, in the matrices and in `sides`, (members, k, n).

    `windows` is (members, p + 1, length), and `bands` and `fractions` are (members, length). U's rows go to
    `upper`, (members, rows, length), cyclically. `pivots` are negated where the order of rows changes sign.
    """
    (members, slots, length), n = windows.shape, pivots.shape[1]
    work, out, zero = packs.flat(windows), packs.flat(upper), packs.zeros(packs.flat(windows))
    for member in range(members):
        base, place = member * slots * length, 0
        for j in range(first, stop):
            rows, at = min(slots, n - j), (member * upper.shape[1] + place) * length
            best = _oldest_large_row(work, base, rows, length)
            place = place + 1 if place + 1 < upper.shape[1] else 0
            for c in range(0, length, PACK):
                packs.store(out, at + c, packs.load(work, base + best * length + c))
            pivot = packs.element(out, at)
            pivots[member, j] = -pivot if best % 2 else pivot
            for k in range(sides.shape[1]):
                side = _flushed(sides[member, k, j + best])
                for r in range(best, 0, -1):
                    sides[member, k, j + r] = sides[member, k, j + r - 1]
                sides[member, k, j] = side

            for r in range(rows - 1):
                source = base + (r + (r >= best)) * length
                lead = packs.element(work, source)
                factor = packs.where(lead == 0, 0.0, packs.negated(packs.quotient(lead, pivot)))
                for c in range(0, length - PACK, PACK):
                    # Not fused: the product's rounding is what lets proportional rows cancel exactly.
                    product = packs.muladd(factor, packs.load(out, at + c + 1), zero)
                    packs.store(work, base + r * length + c, added(product, packs.load(work, source + c + 1)))
                for k in range(sides.shape[1]):
                    sides[member, k, j + 1 + r] += factor * sides[member, k, j]

            bits = rates[member] * (j + slots)
            for c in range(0, length - PACK, PACK):
                row = packs.load(packs.flat(bands), member * length + c)
                carries = packs.load(packs.flat(fractions), member * length + c) >= 1 - (
                    bits - np.floor(bits)
                )
                packs.store(work, base + (slots - 1) * length + c, packs.where(carries, added(row, row), row))


@kernel
def substitute(first: int, stop: int, upper: np.ndarray, width: int, sides: np.ndarray) -> None:
    """Solve in place for the unknowns from `stop` down to `first`. `upper` has their rows, `width` long."""
    (members, rows, length), (_, count, n) = upper.shape, sides.shape
    u, x = packs.flat(upper), packs.flat(sides)
    nothing = zero_like(packs.load(u, 0))
    for member in range(members):
        for j in range(stop - 1, first - 1, -1):
            row, reach = (member * rows + j - first) * length, min(width, n - j)
            for k in range(count):
                at, sums = (member * count + k) * n + j, nothing
                for c in range(1, reach, PACK):
                    sums = packs.muladd(packs.load(u, row + c), packs.load(x, at + c, reach - c), sums)
                rest = packs.element(x, at) - total(sums)
                packs.store(x, at, _flushed(packs.quotient(rest, packs.element(u, row))))
