"""Schur's algorithm for the pivots of a positive definite Toeplitz matrix.

Two vectors u and v generate what is left of the matrix at each step, and u[0] is the pivot. They start as
the first column, and the same without its first element. With κ = -v[0] / u[0],

    u[j] ← u[j] + conj(κ) v[j],    v[j] ← v[j + 1] + κ u[j + 1].

Unlike Levinson's recursion it forms no inner products, and its errors are relative to u and v. They shrink
fast if the matrix is ill conditioned, so the first steps matter most, and are taken in double-double.
"""

import math

import numpy as np

from nbops._backend import helper, inline, kernel, simd
from nbops._backend.simd import packs

#: The zeros after each row, which the last pack of a pass may reach.
PADDING = 8
# Beside a diagonal of about 1, a smaller pivot may be the rounding error of a zero.
_LEAST_PIVOT = 2.0**-70


@inline
def _sum_of(x: tuple, factor: tuple, y: tuple) -> tuple:
    """x + factor · y in double-double: each is a high and a low part."""
    product = factor[0] * y[0]
    high = x[0] + product
    rounded = high - x[0]
    low = ((x[0] - (high - rounded)) + (product - rounded)) + simd.fma(factor[0], y[0], -product)
    low += simd.muladd(factor[0], y[1], simd.muladd(factor[1], y[0], x[1]))
    total = high + low
    return total, low - (total - high)


@helper
def _add_multiple(work: np.ndarray, out: int, x: int, factor: tuple, y: int, count: int, low: int) -> None:
    """The rows at these places. Each has its low parts `low` further on, or none if that is 0."""
    wide = simd.splat(factor[0], packs.zeros(work)), simd.splat(factor[1], packs.zeros(work))
    if not low:
        for j in range(0, count, packs.pack_width(work)):
            packs.store(work, out + j, simd.muladd(wide[0], packs.load(work, y + j), packs.load(work, x + j)))
        return
    for j in range(0, count, packs.pack_width(work)):
        left = packs.load(work, x + j), packs.load(work, x + low + j)
        result = _sum_of(left, wide, (packs.load(work, y + j), packs.load(work, y + low + j)))
        packs.store(work, out + j, result[0])
        packs.store(work, out + low + j, result[1])


@inline
def _negated_quotient(x: tuple, y: tuple) -> tuple:
    high = -x[0] / y[0]
    return high, -_sum_of(x, (high, 0.0), y)[0] / y[0]


@kernel
def schur(space: np.ndarray, first: int, stop: int, doubled: bool, pivots: np.ndarray) -> None:
    """Take the steps from `first` to `stop`. The high and low parts of the pivots go to (members, 2, n).

    The axes of `space` are the members, the old and the new in turn, u and v, the real part and any
    imaginary part, the high and the low, and the elements with `PADDING`.
    """
    work, (members, _, _, parts, _, length), n = packs.flat(space), space.shape, pivots.shape[2]
    vector, low = 2 * parts * length, length if doubled else 0
    for member in range(members):
        for k in range(first, stop):
            u, new_u = (4 * member + 2 * (k % 2)) * vector, (4 * member + 2 * (1 - k % 2)) * vector
            v, new_v, count = u + vector, new_u + vector, min(length - PADDING, n - k)
            pivot, lead = (work[u], work[u + length]), (work[v], work[v + length] * doubled)
            pivots[member, 0, k], pivots[member, 1, k] = pivot
            real = _negated_quotient(lead, pivot)
            following = _sum_of(pivot, real, lead)
            for at in range(0, vector, 2 * length):
                _add_multiple(work, new_u + at, u + at, real, v + at, count, low)
                _add_multiple(work, new_v + at, v + at + 1, real, u + at + 1, count, low)
            if parts == 2:
                lead = work[v + 2 * length], work[v + 3 * length] * doubled
                imaginary = _negated_quotient(lead, pivot)
                following, opposite = _sum_of(following, imaginary, lead), (-imaginary[0], -imaginary[1])
                for at, for_u, for_v in ((0, imaginary, opposite), (2 * length, opposite, imaginary)):
                    other = 2 * length - at
                    _add_multiple(work, new_u + at, new_u + at, for_u, v + other, count, low)
                    _add_multiple(work, new_v + at, new_v + at, for_v, u + other + 1, count, low)
            # The pivot is always in double-double, or its roundings would add up in all later ones.
            work[new_u], work[new_u + length] = following


@kernel
def log_of_product(pivots: np.ndarray, units: np.ndarray, order: int, out: np.ndarray) -> None:
    """Of `order` pivots, each times its member's unit, where the last repeats; NaN unless all are positive.

    Their logarithms could cancel, so they are multiplied, in double-double and with the exponent apart.
    """
    for member in range(len(pivots)):
        product, exponent = (1.0, 0.0), order * (math.frexp(units[member])[1] - 1)
        for k in range(order):
            at = min(k, pivots.shape[2] - 1)
            pivot = pivots[member, 0, at], pivots[member, 1, at]
            product = _sum_of((0.0 if pivot[0] > _LEAST_PIVOT else np.nan, 0.0), product, pivot)
            if k % 8 == 7 or k == order - 1:
                shift = math.frexp(product[0] * 0.5**0.5)[1]
                factor = math.ldexp(1.0, -shift)
                product, exponent = (product[0] * factor, product[1] * factor), exponent + shift
        out[member] = (math.log(product[0]) + product[1] / product[0]) + exponent * math.log(2)
