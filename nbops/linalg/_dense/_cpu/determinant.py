"""A determinant from LU factors, with no overflow or underflow on the way. A GPU runs it too."""

import math

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import packs
from nbops.linalg._numbers import moderated

#: A vector in a flat array: the array, where the vector starts, and its step.
Strided = tuple[np.ndarray, int, int]

# Numbers are kept within this factor of 1, so that a product of two is far from the ends of float64.
_HUGE = 2.0**256
_LOG_HUGE = math.log(_HUGE)


@inline
def determinant(diagonal: Strided, pivots: Strided, n: int, logarithm: bool) -> tuple[simd.Value, float]:
    """The determinant, or its sign and the logarithm of its size. Always in double precision."""
    (lu, at, step), (swaps, first, apart) = diagonal, pivots
    product, power, odd = lu.dtype.type(1) * 1.0, 0, False
    for k in range(n):
        odd ^= swaps[np.uint64(first + k * apart)] != k
        factor, power = moderated(lu[np.uint64(at + k * step)] * 1.0, power, _HUGE)
        product, power = moderated(product * factor if k else factor, power, _HUGE)
    product = packs.where(odd & (product != 0), -product, product)
    if logarithm:
        size = abs(product)
        sign = packs.where(size == math.inf, math.copysign(1.0, product.real), packs.quotient(product, size))
        return packs.where(size == 0, 0.0, sign), math.log(size) + power * _LOG_HUGE
    for _ in range(abs(power)):
        product = packs.quotient(product, 1 / _HUGE if power > 0 else _HUGE)
    return product, 0.0
