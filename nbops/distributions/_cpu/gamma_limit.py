"""How a tail of the beta function changes with its shape b when that is huge and b·x stays put.

With x = m / (m + b), I_x(a, b) tends to the incomplete gamma function of a and m. Its slope in b is then
of order 1 / b², what is left of two terms of order 1 / b, through b and through x. Here it is instead the
mean over the tail of the density's own slope in b, in which they cancel analytically.
"""

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where
from nbops.distributions._cpu.digamma_gap import digamma_gap
from nbops.special._cpu.gamma import log1pmx, stirling_curvature

# The trapezoid rule in t for a distance exp(t - exp(-t)). The step resolves a Gaussian to 1e-14, and the
# range holds an exponential down to half the expected rate, which is as slow as it gets for a ≥ 1/4.
_STEPS = np.arange(-3.45, 4.6, 0.15)
_DISTANCES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _DISTANCES * (1 + np.exp(-_STEPS))


@inline
def slope_in_b(a: Value, b: Value, m: Value) -> tuple[Value, Value, Value, Value, Value]:
    """The slope in b of the log of the tail beyond m that does not hold a; its derivatives in a, b and m;
    and its second in m.

    At a point s of the tail, the log-density's slope is log1pmx((a - s) / (b + s)) plus a constant.
    """
    lower, zero = m < a, simd.splat(0.0, m)
    unit = 1.0 / (abs(m - a) + simd.sqrt(m))
    origin = log1pmx((a - m) / (b + m))
    mass = mean = square = by_a = by_b = by_m = by_mm = mean_a = mean_m = mean_mm = zero
    for node in range(len(_DISTANCES)):
        # The density falls exponentially in log s below its mode, and in s above it.
        distance = unit * _DISTANCES[node]
        growth = where(lower, simd.expm1(-distance), distance)
        log_growth = where(lower, -distance, simd.log1p(distance))
        log_sum_growth = simd.log1p(growth * (m / (b + m)))
        weight = _WEIGHTS[node] * simd.exp(where(lower, a, a - 1.0) * log_growth - (a + b) * log_sum_growth)
        reciprocal = 1.0 / (b + m + m * growth)
        t = (a - m - m * growth) * reciprocal
        # The derivative of a mean is the mean of the derivative, plus the covariance with the score.
        value = log1pmx(t) - origin
        score_a, score_m = log_growth - log_sum_growth, -growth * ((a + b) * reciprocal) * (b / (b + m))
        mass += weight
        mean += weight * value
        square += weight * value * value
        mean_a += weight * score_a
        mean_m += weight * score_m
        by_a += weight * (value * score_a - t / (a + b))
        by_b += weight * t * t
        pace = reciprocal * (1.0 + growth)
        score_mm = score_m * (score_m - pace - 1.0 / (b + m))
        mean_mm += weight * score_mm
        by_m += weight * (value * score_m + t * pace)
        by_mm += weight * (value * score_mm + pace * (2.0 * t * score_m - pace * (1.0 + 2.0 * t)))
    mean /= mass
    by_m = (by_m - mean * mean_m) / mass
    # The constant is what ψ - log gains from b to a + b.
    u, v = 1.0 / b, 1.0 / (a + b)
    curvature = stirling_curvature(a + b)
    constant_by_b = (curvature - stirling_curvature(b)) - 0.5 * (a * v * u) * (u + v)
    return (
        digamma_gap(b, a) + origin + mean,
        curvature + 0.5 * v * v + (by_a - mean * mean_a) / mass,
        constant_by_b + (by_b * v + square) / mass - mean * mean,
        by_m,
        (by_mm - 2.0 * by_m * mean_m - mean * mean_mm) / mass,
    )
