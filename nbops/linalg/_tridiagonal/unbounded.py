"""Elimination on one tridiagonal system, with no bound on the exponents of its right side.

Where the upper diagonal is the heavier, what underflows on the way down would grow back on the way up.
"""

import math

import numpy as np

from nbops._backend import inline
from nbops._backend.simd.packs import magnitude, where
from nbops.linalg._numbers import moderated, quotient, rounded_product

#: (x, k) stands for x · 2^(32 k). With so short a step, x fits in a float32.
Unbounded = tuple[complex, int]
_STEP = 2.0**32
#: A system of up to this order is too short for its solution to decay out of range.
SHORT = 40


@inline
def _unbounded(x: complex, power: int) -> Unbounded:
    return moderated(x * 1.0, power, _STEP)


@inline
def _bounded(x: complex, power: int) -> complex:
    root = math.ldexp(1.0, 16 * min(max(power, -40), 40))
    return x * root * root


@inline
def _less(total: Unbounded, factor: complex, other: Unbounded) -> Unbounded:
    """total - factor · other."""
    (x, i), (y, j) = total, _unbounded(factor, other[1])
    y *= other[0]
    top = j if x == 0 else i if y == 0 else max(i, j)
    return _unbounded(_bounded(x, i - top) - _bounded(y, j - top), top)


@inline
def solve_unbounded(bands: tuple, b: np.ndarray, x: np.ndarray, u: np.ndarray, powers: np.ndarray) -> None:
    """Fill `x`. The rows of `u` get U's three diagonals, and its first negated where rows were exchanged."""
    (lower, diag, upper), n, zero = bands, len(x), x.dtype.type(0)
    row, side = (diag[0], upper[0] if n > 1 else zero, zero), _unbounded(b[0], 0)
    for i in range(n):
        below = (
            (lower[i], diag[i + 1], upper[i + 1] if i + 2 < n else zero) if i + 1 < n else (zero, zero, zero)
        )
        next_side, size = _unbounded(b[i + 1] if i + 1 < n else zero, 0), magnitude(below[0])
        # The pivots and their rounding are those of `_cpu.elimination`.
        swap = (min(size, magnitude(row[1])) > magnitude(row[0])) | (size != size)
        if swap:
            row, side, below, next_side = below, next_side, row, side
        u[0, i], u[1, i], u[2, i], u[3, i] = row[0], row[1], row[2], where(swap, -row[0], row[0])
        x[i], powers[i] = side
        factor = quotient(below[0], where(row[0] == 0, math.nan, row[0]))
        row = below[1] - rounded_product(factor, row[1]), below[2] - factor * row[2], zero
        side = _less(next_side, factor, side)
    later = last = _unbounded(zero, 0)
    for i in range(n - 1, -1, -1):
        rest, power = _less(_less(_unbounded(x[i], powers[i]), u[2, i], last), u[1, i], later)
        pivot, shift = _unbounded(where(u[0, i] == 0, math.nan, u[0, i]), 0)
        later, last = _unbounded(quotient(rest, pivot), power - shift), later
        x[i] = _bounded(later[0], later[1])


@inline
def smallest_accurate(x: np.ndarray) -> float:
    """An element of `x` that is smaller may be a sum of terms that underflowed."""
    return np.finfo(x.real.dtype).tiny / np.finfo(x.real.dtype).eps


@inline
def mend(
    b: np.ndarray, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, x: np.ndarray, mended: np.ndarray
) -> None:
    """Solve again, in place, for each column of `x` that may have lost its upper part to underflow."""
    (n, k), growth, most = x.shape, 0.0, 0.0
    mended[0] = False
    for column in range(k if n > SHORT else 0):
        if not magnitude(x[n - 1, column]) < smallest_accurate(x):
            continue
        # Once: the most by which a run of the upper diagonal outweighs the lower.
        for i in range(0 if most else n - 1):
            ratio = magnitude(upper[i]) / magnitude(lower[i])
            growth = max(1.0, growth * ratio if 0 < ratio < math.inf else growth)
            most = max(most, growth)
        if most * np.finfo(x.real.dtype).tiny < 1:
            return
        u, powers, mended[0] = np.empty((4, n), x.dtype), np.empty(n, np.int64), True
        solve_unbounded((lower, diag, upper), b[:, column], x[:, column], u, powers)
