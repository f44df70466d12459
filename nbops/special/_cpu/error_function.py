"""The error function and the normal distribution, for float64 arguments."""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, smaller, where
from nbops._backend.simd.decay import decay
from nbops._backend.simd.elementary import LN2, ROOT_HALF
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.gamma import LOG_SQRT_2PI
from nbops.special._cpu.rational import Coefficients, rational

# Beyond this a fit that decays as 1 / x does so exactly; well beyond it, its powers would overflow.
_ASYMPTOTIC = 1e20
# exp(-x² / 2) is 0 from here on.
_UNDERFLOWN = 40.0
# erf is 1 from here on.
_SATURATED = 6.0
# The fits of the normal quantile end at this value of -log(4 p (1 - p)), just past the least positive p.
_LAST_FITTED = 750.0
# What the float LN2 lacks of log 2.
_LN2_REST = 2.3190468138462996e-17

_ROOT_2 = math.sqrt(2)
_ERF_SLOPE_AT_0, _DENSITY_AT_0 = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)


@inline
def _decaying(x: Value, top: Coefficients, bottom: Coefficients) -> Value:
    near = smaller(_ASYMPTOTIC, x)
    result = rational(near, top, bottom)
    if any_lane(x > _ASYMPTOTIC):
        result = where(x > _ASYMPTOTIC, result * near / x, result)
    return result


@inline
def _right_erfcx(x: Value) -> Value:
    """exp(x²) erfc(x), for x ≥ 0 only."""
    return _decaying(x, fit.ERFCX_P, fit.ERFCX_Q)


@inline
def gaussian(x: Value, rate: float) -> Value:
    """exp(-rate · x²) for a rate of 1 or 1/2, without the rounding of x², which exp would magnify."""
    x = smaller(_UNDERFLOWN, abs(x))
    scaled = -rate * x
    exponent = scaled * x
    result = decay(exponent, x)
    return muladd(result, simd.fma(scaled, x, -exponent), result)


@inline
def erf_slope(x: Value) -> Value:
    return _ERF_SLOPE_AT_0 * gaussian(x, 1.0)


@inline
def normal_density(x: Value) -> Value:
    return _DENSITY_AT_0 * gaussian(x, 0.5)


@inline
def erf(x: Value) -> Value:
    t = smaller(_SATURATED, abs(x))
    return simd.copysign(simd.expm1(-t * rational(t, fit.ERF_P, fit.ERF_Q)), x)


@inline
def erfc(x: Value) -> Value:
    tail = _right_erfcx(abs(x)) * gaussian(x, 1.0)
    return where(x < 0.0, 2.0 - tail, tail)


@inline
def _scaled_tail(x: Value) -> Value:
    """exp(x² / 2) Φ(-|x|)"""
    return 0.5 * _right_erfcx(abs(x) * ROOT_HALF)


@inline
def ndtr(x: Value) -> Value:
    tail = _scaled_tail(x) * gaussian(x, 0.5)
    return where(x > 0.0, 1.0 - tail, tail)


@inline
def log_ndtr(x: Value) -> Value:
    scaled = _scaled_tail(x)
    tail = scaled * gaussian(x, 0.5)
    # One log serves both signs. On the right, adding back what 1 - tail lost makes it a log1p.
    rounded = 1.0 - tail
    return simd.log(where(x > 0.0, rounded, scaled)) - where(x > 0.0, tail - (1.0 - rounded), 0.5 * x * x)


@inline
def _mills_excess(x: Value) -> Value:
    """φ(x) / Φ(-x) - x, for x ≥ 0."""
    return _decaying(x, fit.MILLS_EXCESS_P, fit.MILLS_EXCESS_Q)


@inline
def log_ndtr_slope(x: Value) -> Value:
    """r = φ(x) / Φ(x)"""
    mirror, density = abs(x) + _mills_excess(abs(x)), normal_density(x)
    return where(x > 0.0, density / (1.0 - density / mirror), mirror)


@inline
def log_ndtr_curvature(x: Value) -> Value:
    """r' = -r (x + r). On the left x + r would cancel, which is why the fit is of that sum."""
    slope = log_ndtr_slope(x)
    factor = where(x > 0.0, smaller(_UNDERFLOWN, x) + slope, _mills_excess(abs(x)))
    return where(x < -_ASYMPTOTIC, -1.0, -slope * factor)


@inline
def _mirror_term(x: Value) -> Value:
    """2 exp(x²), which is erfcx(x) + erfcx(-x), without the rounding of x²."""
    x = smaller(_UNDERFLOWN, abs(x))
    return simd.exp(x * x) * muladd(2.0, simd.fma(x, x, -(x * x)), 2.0)


@inline
def erfcx(x: Value) -> Value:
    result = _right_erfcx(abs(x))
    if any_lane(x < 0.0):
        result = where(x < 0.0, _mirror_term(x) - result, result)
    return result


@inline
def erfcx_slope(x: Value) -> Value:
    """2x erfcx(x) - 2 / √π, which on the right would cancel."""
    value = erfcx(x)
    right = -_ROOT_2 * value * _mills_excess(_ROOT_2 * abs(x))
    return where(x < 0.0, muladd(2.0 * x, value, -_ERF_SLOPE_AT_0), right)


@inline
def erfcx_curvature(x: Value) -> Value:
    """On the right, each derivative is -√2 times the one before and a further level of Laplace's fraction."""
    value, t = erfcx(x), _ROOT_2 * abs(x)
    second = _decaying(t, fit.SECOND_EXCESS_P, fit.SECOND_EXCESS_Q)
    left = muladd(muladd(4.0 * x, x, 2.0), value, -2.0 * _ERF_SLOPE_AT_0 * x)
    return where(x < 0.0, left, 2.0 * value * (second / (t + second)))


@inline
def _quantile(offset: Value, w: Value, factor: float) -> Value:
    """factor · ndtri(p), from 2p - 1 and w = -log(4 p (1 - p))."""
    # In this variable, which needs no sign or square root, one fit covers 99.9% of the mass.
    result = offset * (0.5 * factor * rational(w, fit.NDTRI_CENTRE_P, fit.NDTRI_CENTRE_Q))
    if any_lane(w > 6.25):
        r = simd.sqrt(w)
        near = rational(r - 2.5, fit.NDTRI_TAIL_P, fit.NDTRI_TAIL_Q)
        far = where(w < math.inf, rational(r - 5.0, fit.NDTRI_FAR_TAIL_P, fit.NDTRI_FAR_TAIL_Q), w)
        result = where(w > 6.25, simd.copysign(factor * where(r < 5.0, near, far), offset), result)
    return result


@inline
def ndtri(p: Value) -> Value:
    return _quantile(muladd(2.0, p, -1.0), -simd.log(4.0 * p * (1.0 - p)), 1.0)


@inline
def erfinv(y: Value) -> Value:
    return _quantile(y, -simd.log((1.0 - y) * (1.0 + y)), ROOT_HALF)


@inline
def erfcinv(y: Value) -> Value:
    return _quantile(1.0 - y, -simd.log(y * (2.0 - y)), ROOT_HALF)


@inline
def _beyond_the_fits(y: Value) -> Value:
    """The t with log Φ(-t) = y, by Newton's method. The start has five digits, and each step doubles them."""
    t = _ROOT_2 * simd.sqrt(-y - muladd(0.5, simd.log(-y), LOG_SQRT_2PI + 0.5 * LN2))
    for _ in range(2):
        hazard = t + _mills_excess(t)
        t -= (simd.fma(0.5 * t, t, y) + (simd.log(hazard) + LOG_SQRT_2PI)) / hazard
    return where(y == -math.inf, math.inf, t)


@inline
def ndtri_exp(y: Value) -> Value:
    w = -(y + simd.log(-4.0 * simd.expm1(y)))
    result = _quantile(simd.expm1((y + LN2) + _LN2_REST), w, 1.0)
    if any_lane(y < -_LAST_FITTED):
        result = where(y < -_LAST_FITTED, -_beyond_the_fits(y), result)
    return result


@inline
def _tail_over_density(x: Value) -> Value:
    """Φ(-|x|) / φ(x). With the tail known, it gives 1 / φ(x): exp(x² / 2) would magnify x's error by x²."""
    return 1.0 / (abs(x) + _mills_excess(abs(x)))


@inline
def ndtri_slope(p: Value) -> Value:
    x = ndtri(p)
    return where(abs(x) == math.inf, math.inf, _tail_over_density(x) / smaller(1.0 - p, p))


@inline
def erfcinv_slope(y: Value) -> Value:
    x = _ROOT_2 * erfcinv(y)
    return -where(abs(x) == math.inf, math.inf, ROOT_HALF * _tail_over_density(x) / smaller(2.0 - y, y))


@inline
def erfinv_slope(y: Value) -> Value:
    return -erfcinv_slope(1.0 - abs(y))


@inline
def ndtri_exp_slope(y: Value) -> Value:
    x = ndtri_exp(y)
    ratio = _tail_over_density(x)
    return where(x == math.inf, x, where(x > 0.0, ratio / simd.expm1(abs(y)), ratio))
