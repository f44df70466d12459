"""The logistic function and its kin. They take float32 or float64, and compute in float64."""

import math

import numpy as np

from nbops._jit import inline, simd
from nbops._jit.simd import Value, convert, muladd, polynomial, where
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.decay import decay

# Below this probability the odds against it are scaled, lest they overflow.
_TINY = 2.0**-900


@inline
def _odds(x: Value) -> Value:
    """exp(-|x|): the odds of the less likely outcome."""
    return decay(convert(-abs(x), np.float64), x)


@inline
def expit(x: Value) -> Value:
    odds = _odds(x)
    return where(x < 0.0, odds, 1.0) / (1.0 + odds)


@inline
def expit_slope(x: Value) -> Value:
    odds = _odds(x)
    return odds / muladd(odds, 2.0 + odds, 1.0)


@inline
def log_expit(x: Value) -> Value:
    # log1p(odds) = 2 atanh(s) with s ≤ 1/3, which needs no reduction of the range.
    odds = _odds(x)
    s = odds / (2.0 + odds)
    if simd.by_precision(x, True, False):
        softplus = s * polynomial(s * s, fit.ATANH_SINGLE)
    else:
        softplus = muladd(s, muladd(s * s, polynomial(s * s, fit.ATANH), -odds), odds)
    return where(x < 0.0, convert(x, np.float64), -0.0) - softplus


@inline
def logit(p: Value) -> Value:
    p = convert(p, np.float64)
    # By log1p, since the odds round to 1 near p = 1/2.
    least = abs(simd.smaller(1.0 - p, p))
    excess = where(least < _TINY, 2.0**-64, muladd(least, -2.0, 1.0)) / least
    size = simd.log1p(excess) + where(least < _TINY, 64 * math.log(2), 0.0)
    return where((p < 0.0) | (p > 1.0), math.nan, simd.copysign(size, p - 0.5))
