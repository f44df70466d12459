"""Derivatives of the digamma function of any order, in float64: ψ⁽ⁿ⁾(x) = (-1)ⁿ⁺¹ n! ζ(n + 1, x)."""

import math

from nbops._backend import helper, inline, simd
from nbops._backend.simd import Value, any_lane, muladd, where
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.gamma import stirling_error
from nbops.special._cpu.reflection import digamma, offset, trigamma

# With so many terms summed, and ten of Euler and Maclaurin's for the rest, the error is below 1e-17
# for every n and x: where their series diverges, the rest is negligible.
_TERMS = 8


@inline
def _halved(n: Value) -> tuple[Value, Value]:
    """n // 2, and whether n is odd."""
    half = simd.floor(0.5 * n)
    return half, half + half != n


@inline
def _power(base: Value, n: Value) -> Value:
    result = simd.splat(1.0, base)
    while any_lane(n > 0.0):
        n, odd = _halved(n)
        result, base = where(odd, result * base, result), base * base
    return result


@inline
def _scaled_zeta(n: Value, x: Value) -> Value:
    """n xⁿ ζ(n + 1, x), which is 1 for large x."""
    x = simd.smaller(1e300, x)
    head = simd.splat(0.0, x)
    for k in range(_TERMS - 1, 0, -1):
        head += _power(x / (x + k), n + 1.0)
    step, series, top = 1.0 / (x + _TERMS), simd.splat(0.0, x), n + 2 * len(fit.EULER_MACLAURIN)
    for coefficient in fit.EULER_MACLAURIN:
        series = muladd(series * (top * step), (top + 1.0) * step, coefficient)
        top -= 2.0
    weight = _power(x / (x + _TERMS), n)
    rest = weight * muladd(n * step, muladd((n + 1.0) * step, series, 0.5), 1.0)
    return muladd(n / x, head + 1.0, where(weight > 0.0, abs(rest), 0.0))


@helper
def _magnitude(n: Value, x: Value) -> Value:
    """n! ζ(n + 1, x) for x ≥ 0. Stirling's formula joins (n - 1)! to x⁻ⁿ, so that neither overflows alone."""
    base, (half, odd) = n / math.e / x, _halved(n)
    factor = simd.sqrt(2 * math.pi / n) * simd.exp(stirling_error(n)) * _scaled_zeta(n, x)
    root = _power(base, half)
    return root * where(odd, factor * base, factor) * root


@inline
def _higher_polygamma(n: Value, x: Value) -> Value:
    sign = where(_halved(n)[1], 1.0, simd.splat(-1.0, x))
    result = _magnitude(n, where(x < 0.0, 1.0 - x, abs(x)))
    if any_lane(x < 0.0):
        # The sum over all integers has period 1. Take away the terms left of x.
        r = offset(x)
        near, far = _magnitude(n, abs(r)), _magnitude(n, 1.0 - abs(r))
        periodic = where(near == math.inf, near, muladd(sign, far, near))
        periodic = where((sign < 0.0) & (abs(r) == 0.5), 0.0, where(r < 0.0, sign * periodic, periodic))
        result = where(x < 0.0, where(abs(periodic) == math.inf, periodic, periodic - sign * result), result)
    return sign * result


@inline
def polygamma(n: Value, x: Value) -> Value:
    higher, result = (n >= 2.0) & (offset(n) == 0.0), simd.splat(math.nan, x)
    if any_lane(higher):
        result = where(higher, _higher_polygamma(where(higher, n, 2.0), x), result)
    if any_lane(n < 2.0):
        result = where(n == 0.0, digamma(x), where(n == 1.0, trigamma(x), result))
    return result
