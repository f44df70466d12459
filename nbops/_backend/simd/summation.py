"""Sums that carry their rounding error along, so that it does not grow with the number of terms."""

import math

from nbops._backend import inline, simd


@inline
def add_exactly(total: simd.Value, error: simd.Value, x: simd.Value) -> tuple[simd.Value, simd.Value]:
    """`total + x`, and `error` plus what that addition rounded away (Knuth's two-sum)."""
    rounded = total + x
    part = rounded - total
    return rounded, error + ((total - (rounded - part)) + (x - part))


@inline
def corrected(total: simd.Value, error: simd.Value) -> simd.Value:
    """The sum, rounded once. The error of an infinite sum is NaN, and is left out."""
    return simd.where(abs(error) < math.inf, total + error, total)
