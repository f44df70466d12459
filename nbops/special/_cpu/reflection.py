"""The gamma family on the whole real line, in float64, with SciPy's values at the poles.

The reflection formula Γ(x) Γ(1 - x) = π / sin(πx) and its derivatives carry `gamma`'s functions over.
"""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, where
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu import gamma

# Nearer to 0, |Γ(x)| is even to the last bit, and x · sin(πx) may underflow.
_NEGLIGIBLE = 2.0**-60


@inline
def offset(x: Value) -> Value:
    """x less the nearest integer, exactly. -inf counts as an integer."""
    x = simd.larger(-1e300, x)
    return x - simd.rint(x)


@inline
def sine(r: Value) -> Value:
    """sin(πr) / π for |r| ≤ 3/2, a sum of up to three offsets."""
    r = where(abs(r) > 0.5, simd.copysign(1.0, r) - r, r)
    return r * simd.polynomial(r * r, fit.SINC)


@inline
def gammaln(x: Value) -> Value:
    result = gamma.log_gamma(abs(x))
    reflected = x < -_NEGLIGIBLE
    if any_lane(reflected):
        r = offset(x)
        mirror = where(r == 0.0, math.inf, -simd.log(abs(x * sine(r))) - result)
        result = where(x == -math.inf, x, where(reflected, mirror, result))
    return result


@inline
def digamma(x: Value) -> Value:
    result = gamma.digamma(where(x < 0.0, 1.0 - x, x))
    if any_lane(x < 0.0):
        r = offset(x)
        mirror = where(r == 0.0, math.nan, result - math.pi * sine(0.5 - abs(r)) / sine(r))
        result = where(x < 0.0, mirror, result)
    return result


@inline
def trigamma(x: Value) -> Value:
    result = gamma.trigamma(where(x < 0.0, 1.0 - x, x))
    if any_lane(x < 0.0):
        cosecant = 1.0 / sine(offset(x))
        result = where(x < 0.0, simd.muladd(cosecant, cosecant, -result), result)
    return result


@inline
def _positive_interval(a: Value, b: Value) -> tuple[Value, Value]:
    """The lower end of the interval between a and a + b, reflected if a < 0, and its direction."""
    end = a + b
    lower = where(a < 0.0, 1.0 - simd.larger(a, end), simd.smaller(a, end))
    return lower, simd.copysign(1.0, b)


@inline
def _straddles_zero(a: Value, b: Value) -> Value:
    return (a <= 0.0) ^ (a + b <= 0.0)


@inline
def digamma_difference(a: Value, b: Value) -> Value:
    """ψ(a + b) - ψ(a), however small b is beside a."""
    lower, direction = _positive_interval(a, b)
    result = direction * gamma.digamma_difference(lower, abs(b))
    if any_lane((a <= 0.0) | (a + b <= 0.0)):
        r, step = offset(a), offset(b)
        result = where(a < 0.0, sine(step) / sine(r) / sine(r + step) - result, result)
        result = where(_straddles_zero(a, b), digamma(a + b) - digamma(a), result)
    return result


@inline
def trigamma_difference(a: Value, b: Value) -> Value:
    """ψ'(a + b) - ψ'(a), however small b is beside a."""
    lower, direction = _positive_interval(a, b)
    result = direction * gamma.trigamma_difference(lower, abs(b))
    if any_lane((a <= 0.0) | (a + b <= 0.0)):
        # sin²u - sin²v = sin(u - v) sin(u + v)
        r, step = offset(a), offset(b)
        first, second = sine(r), sine(r + step)
        periodic = sine(step) / first / second * (sine(r + r + step) / first / second)
        result = where(a < 0.0, result - periodic, result)
        result = where(_straddles_zero(a, b), trigamma(a + b) - trigamma(a), result)
    return result
