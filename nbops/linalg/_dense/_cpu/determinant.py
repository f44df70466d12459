"""A determinant from LU factors, with no overflow or underflow on the way."""

import math

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled

# Numbers are kept between these, so that a product of two is far from the ends of float64.
_HUGE = 2.0**256
_TINY = 1 / _HUGE
_LOG_HUGE = math.log(_HUGE)


@inline
def _moderated(x: simd.Value, power: int) -> tuple[simd.Value, int]:
    """x · _HUGE**power, as another such pair."""
    while 0 < packs.magnitude(x) < _TINY:
        x, power = x * _HUGE, power - 1
    while _HUGE < packs.magnitude(x) < math.inf:
        x, power = x * _TINY, power + 1
    return x, power


@inline
def determinant(
    work: np.ndarray, diagonal_step: int, swaps: np.ndarray, group: int, lane: int, n: int, logarithm: bool
) -> tuple[simd.Value, float]:
    """One member's determinant, or its sign and the logarithm of its size. Always in double precision."""
    product, power, odd = packs.where(n == 0, 1.0, packs.element(work, lane) * 1.0), 0, False
    for k in rolled(0, n):
        odd ^= simd.load(swaps, k * group + lane, k) != k
        factor, power = _moderated(packs.element(work, k * diagonal_step + lane) * 1.0, power)
        product, power = _moderated(product * factor if k else factor, power)
    product = packs.where(odd & (product != 0), -product, product)
    if logarithm:
        size = abs(product)
        sign = packs.where(size == math.inf, math.copysign(1.0, product.real), packs.quotient(product, size))
        return packs.where(size == 0, 0.0, sign), math.log(size) + power * _LOG_HUGE
    for _ in rolled(0, abs(power)):
        product = packs.quotient(product, _TINY if power > 0 else _HUGE)
    return product, 0.0
