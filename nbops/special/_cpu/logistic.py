"""The logistic function and its kin, for float32 and float64."""

import math

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, by_precision, convert, muladd, polynomial, splat, where
from nbops._backend.simd.decay import decay
from nbops._backend.simd.elementary import LN2
from nbops.special._cpu import coefficients as fit


@inline
def _odds(x: Value) -> Value:
    """exp(-|x|), the odds of the less likely outcome, in float64."""
    return decay(convert(-abs(x), np.float64), x)


@inline
def _atanh_remainder(s: Value, like: Value) -> Value:
    """2 atanh(s) / s - 2, for |s| ≤ 1/3."""
    return s * s * polynomial(s * s, by_precision(like, fit.ATANH_SINGLE, fit.ATANH))


@inline
def expit(x: Value) -> Value:
    odds, one = simd.exp(-abs(x)) if by_precision(x, True, False) else convert(_odds(x), x), splat(1.0, x)
    return where(x < 0.0, odds, one) / (one + odds)


@inline
def expit_slope(x: Value) -> Value:
    odds = _odds(x)
    return odds / muladd(odds, 2.0 + odds, 1.0)


@inline
def log_expit(x: Value) -> Value:
    # log1p(odds) = 2 atanh(s), which needs no reduction of the range; and 2s = odds - s · odds.
    odds = _odds(x)
    s = odds / (2.0 + odds)
    return where(x < 0.0, convert(x, np.float64), -0.0) - muladd(s, _atanh_remainder(s, x) - odds, odds)


@inline
def logit(p: Value) -> Value:
    """With t = min(p, 1 - p), t / (1 - t) = 2**k · (1 + s) / (1 - s). One division gives s, and near
    p = 1/2, where the odds would round to 1, k is 0 and s = 2t - 1 is exact."""
    one, digits = splat(1.0, p), by_precision(p, 23, 52)
    least = simd.smaller(one - p, p)
    tiny = least < by_precision(p, 2.0**-126, 2.0**-1022)
    t = where(tiny, least * splat(2.0**64, p), least)
    # t + 2t² is up to an eighth over the odds. With the edge at 0.57, s lies from -1/3 to 1/15.
    k = (simd.to_bits(muladd(t + t, t, t)) - simd.to_bits(splat(0.57, p))) >> digits
    power = simd.two_to(k, p)
    s = simd.fma(t, one + power, -power) / simd.fma(t, one - power, power)
    exponent = convert(k, p) - where(tiny, splat(64.0, p), splat(0.0, p))
    size = muladd(exponent, splat(LN2, p), muladd(s, _atanh_remainder(s, p), s + s))
    size = where(least > 0.0, size, where(least == 0.0, splat(math.inf, p), splat(math.nan, p)))
    return simd.copysign(size, p - splat(0.5, p))


@inline
def logit_slope(p: Value) -> Value:
    one = splat(1.0, p)
    return where((p < 0.0) | (p > 1.0), splat(math.nan, p), one / abs(p * (one - p)))
