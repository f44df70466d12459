"""The error function and the normal distribution, for float64 arguments."""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, smaller, where
from nbops._backend.simd.decay import decay
from nbops._backend.simd.elementary import ROOT_HALF
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.rational import Coefficients, rational

# Beyond this a fit that decays as 1 / x does so exactly; well beyond it, its powers would overflow.
_ASYMPTOTIC = 1e20
# exp(-x² / 2) is 0 from here on.
_UNDERFLOWN = 40.0
# erf is 1 from here on.
_SATURATED = 6.0

_ERF_SLOPE_AT_0, _DENSITY_AT_0 = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)


@inline
def _decaying(x: Value, top: Coefficients, bottom: Coefficients) -> Value:
    near = smaller(_ASYMPTOTIC, x)
    result = rational(near, top, bottom)
    if any_lane(x > _ASYMPTOTIC):
        result = where(x > _ASYMPTOTIC, result * near / x, result)
    return result


@inline
def erfcx(x: Value) -> Value:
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
    tail = erfcx(abs(x)) * gaussian(x, 1.0)
    return where(x < 0.0, 2.0 - tail, tail)


@inline
def _scaled_tail(x: Value) -> Value:
    """exp(x² / 2) Φ(-|x|)"""
    return 0.5 * erfcx(abs(x) * ROOT_HALF)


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
def ndtri(p: Value) -> Value:
    # In this variable, which needs no sign or square root, one fit covers 99.9% of the mass.
    w = -simd.log(4.0 * p * (1.0 - p))
    result = (p - 0.5) * rational(w, fit.NDTRI_CENTRE_P, fit.NDTRI_CENTRE_Q)
    if any_lane(w > 6.25):
        r = simd.sqrt(w)
        near = rational(r - 2.5, fit.NDTRI_TAIL_P, fit.NDTRI_TAIL_Q)
        far = where(w < math.inf, rational(r - 5.0, fit.NDTRI_FAR_TAIL_P, fit.NDTRI_FAR_TAIL_Q), w)
        result = where(w > 6.25, simd.copysign(where(r < 5.0, near, far), p - 0.5), result)
    return result


@inline
def ndtri_slope(p: Value) -> Value:
    """1 / φ(y) at y = ndtri(p), from Mills's ratio: exp(y² / 2) would magnify the error of y by y²."""
    y = abs(ndtri(p))
    return where(y == math.inf, y, 1.0 / (y + _mills_excess(y)) / smaller(1.0 - p, p))
