"""The log of the gamma function and its relatives, for float64 arguments from 0 to inf.

Each keeps its relative accuracy throughout, roots included, and passes NaN on. Stirling's error is
δ(x) = lgamma(x) - (x - 1/2) log x + x - log √(2π).
"""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, polynomial, where
from nbops._backend.simd.elementary import LN2
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.rational import rational, rational_and_secant

LOG_SQRT_2PI = 0.9189385332046728
#: From here on, seven terms in 1 / x² give δ and δ' to full precision.
STIRLING_FROM = 8.0


@inline
def log1pmx_series(x: Value) -> Value:
    """log1p(x) - x, from -0.5 to 1."""
    # log1p(x) = 2 atanh(s), and the series' first term has 2s - x = -x·s.
    s = x / (2.0 + x)
    return s * muladd(s * s, polynomial(s * s, fit.ATANH), -x)


@inline
def log1pmx(x: Value) -> Value:
    """log1p(x) - x."""
    result, far = log1pmx_series(x), (x < -0.5) | (x > 1.0)
    if any_lane(far):
        result = where(far, simd.log1p(simd.smaller(1e300, x)) - x, result)
    return result


@inline
def log1pmx_slope(x: Value) -> Value:
    return where(x == math.inf, -1.0, -x / (1.0 + x))


@inline
def stirling_series(u: Value) -> Value:
    """δ(1 / u) for 1 / u ≥ `STIRLING_FROM`: cheaper than `stirling_error`."""
    return u * polynomial(u * u, fit.STIRLING_SERIES)


@inline
def stirling_slope_series(u: Value) -> Value:
    """δ'(1 / u) for 1 / u ≥ `STIRLING_FROM`."""
    return u * u * polynomial(u * u, fit.STIRLING_SLOPE_SERIES)


@inline
def _shifted(x: Value) -> Value:
    """x or x + 1, whichever the fits cover. The callers' recurrences make up for the step."""
    return where(x < 1.0, x + 1.0, x)


@inline
def _log1p_reciprocal(x: Value) -> Value:
    """log(1 + 1 / x) for x < 1, also where 1 / x overflows."""
    tiny = x < 2.0**-64
    return simd.log(where(tiny, 2.0**-64, 1.0 + x) / x) + where(tiny, 64 * LN2, 0.0)


@inline
def stirling_error(x: Value) -> Value:
    """δ(x), which is about 1 / (12 x)."""
    u = 1.0 / _shifted(x)
    result = u * rational(u, fit.STIRLING_P, fit.STIRLING_Q)
    if any_lane(x < 1.0):
        result = where(x < 1.0, result + muladd(x + 0.5, _log1p_reciprocal(x), -1.0), result)
    return result


@inline
def stirling_slope(x: Value) -> Value:
    """δ'(x) = ψ(x) - log x + 1 / (2x)."""
    u = 1.0 / _shifted(x)
    result = u * (u * rational(u, fit.STIRLING_SLOPE_P, fit.STIRLING_SLOPE_Q))
    if any_lane(x < 1.0):
        step = _log1p_reciprocal(simd.larger(5e-324, x)) - (x + 0.5) * u / abs(x)
        result = where(x < 1.0, result + step, result)
    return result


@inline
def stirling_curvature(x: Value) -> Value:
    """δ''(x) = ψ'(x) - 1 / x - 1 / (2x²)."""
    u = 1.0 / _shifted(x)
    result = u * u * (u * rational(u, fit.STIRLING_CURVATURE_P, fit.STIRLING_CURVATURE_Q))
    step = u / x
    return where(x < 1.0, muladd(0.5 * step, step, result), result)


@inline
def stirling_third_derivative(x: Value) -> Value:
    u = 1.0 / _shifted(x)
    result = u * u * (u * u * rational(u, fit.STIRLING_THIRD_P, fit.STIRLING_THIRD_Q))
    step = u / abs(x)
    return where(x < 1.0, result - muladd(x, 2.0, 1.0) * step * step * step, result)


@inline
def log_gamma(x: Value) -> Value:
    # Both roots are exact factors: t (t - 1) is x (x - 1) or (x - 1) (x - 2).
    small, large = x < 1.0, x >= STIRLING_FROM
    t = where(small, x, x - 1.0)
    top, bottom = t * (t - 1.0) * polynomial(t, fit.LOG_GAMMA_P), polynomial(t, fit.LOG_GAMMA_Q)
    quotient, log_x = where(large, 1.0, top) / where(large, x, bottom), simd.log(x)
    stirling = muladd(x - 0.5, log_x - 1.0, stirling_series(quotient) + (LOG_SQRT_2PI - 0.5))
    return where(large, stirling, quotient - where(small, log_x, 0.0)) + 0.0  # never -0


@inline
def digamma(x: Value) -> Value:
    small, large = x < 1.0, x >= STIRLING_FROM
    t = where(small, x, x - 1.0)
    top = (t - fit.DIGAMMA_ROOT[0] - fit.DIGAMMA_ROOT[1]) * polynomial(t, fit.DIGAMMA_P)
    quotient, u = top / polynomial(t, fit.DIGAMMA_Q), 1.0 / x
    result = where(small, quotient - u, quotient)
    if any_lane(large):
        result = where(large, simd.log(x) + muladd(u, -0.5, stirling_slope_series(u)), result)
    return result


@inline
def trigamma(x: Value) -> Value:
    u = 1.0 / _shifted(x)
    remainder = rational(u, fit.STIRLING_CURVATURE_P, fit.STIRLING_CURVATURE_Q)
    result = muladd(u * u, muladd(u, remainder, 0.5), u)
    if any_lane(x < 1.0):
        result = where(x < 1.0, result + 1.0 / x / x, result)
    return result


@inline
def _share(a: Value, b: Value) -> Value:
    """b / (a + b), even if the sum overflows or one term is infinite."""
    ratio = where(b > a, a, b) / where(b > a, b, a)
    return where(b > a, 1.0, ratio) / (1.0 + ratio)


@inline
def digamma_difference(a: Value, b: Value) -> Value:
    """ψ(a + b) - ψ(a), however small b ≥ 0 is beside a."""
    shifted = _shifted(a)
    u, v, share = 1.0 / shifted, 1.0 / (shifted + b), _share(shifted, b)
    # ψ(x) = log x - u / 2 + u² R(u) with u = 1 / x, and u - v = u · share.
    value, secant = rational_and_secant(u, v, fit.STIRLING_SLOPE_P, fit.STIRLING_SLOPE_Q)
    result = muladd(u * share, 0.5 - muladd(u * u, secant, (u + v) * value), simd.log1p(b / shifted))
    if any_lane(a < 1.0):
        result = where(a < 1.0, result + _share(a, b) / a, result)
    return result


@inline
def trigamma_difference(a: Value, b: Value) -> Value:
    """ψ'(a + b) - ψ'(a), however small b ≥ 0 is beside a."""
    shifted = _shifted(a)
    u, v, share = 1.0 / shifted, 1.0 / (shifted + b), _share(shifted, b)
    # ψ'(x) = u + u² / 2 + u³ R(u)
    value, secant = rational_and_secant(u, v, fit.STIRLING_CURVATURE_P, fit.STIRLING_CURVATURE_Q)
    cubic = muladd(u * u * u, secant, muladd(u, u + v, v * v) * value)
    result = -u * share * (muladd(u + v, 0.5, cubic) + 1.0)
    if any_lane(a < 1.0):
        share = _share(a, b)
        result = where(a < 1.0, result - share * (2.0 - share) / a / a, result)
    return result
