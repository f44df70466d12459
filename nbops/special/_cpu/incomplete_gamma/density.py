"""The density of log x, g = x**a · exp(-x) / Γ(a). Every tail is a multiple of it.

With A = a, or a + 1 for a < 1, Stirling's formula for Γ(A) gives

    g / min(a, 1) = (x / A)**a · exp(A - x) · √(A / 2π) · exp(-δ(A)) / (A if a < 1 else 1),

in which nothing cancels but the first two factors. Their exponent is carried in two floats, since its
absolute error is the relative error of g.
"""

import math
from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, fma, muladd, where
from nbops.special._cpu import jet
from nbops.special._cpu.coefficients import STIRLING_P, STIRLING_Q
from nbops.special._cpu.extended import log_near, nearest_multiple, two_sum
from nbops.special._cpu.rational import rational

# Below this size the low parts of x's log would be subnormal.
_TINY = 2.0**-900
# Above this size a central x equals a, and their sum might overflow.
_HUGE = 1e300


class Power(NamedTuple):
    """(x / A)**a · exp(A - x) = exp(exponent + exponent_low), with A as `centre`, and log(x / A)."""

    centre: Value
    exponent: Value
    exponent_low: Value
    log: Value


@inline
def power_at(a: Value, x: Value) -> Power:
    """For positive, finite arguments."""
    centre = where(a < 1.0, a + 1.0, a)
    # In eighths, so that no sum overflows.
    top, bottom, eighth = x * where(x < _TINY, 2.0**253, 0.125), 0.125 * centre, 0.125 * a
    k, nearby = nearest_multiple(top, bottom)
    # Adding -0.0 changes no number, so LLVM drops it.
    log, log_low = log_near(where(x < _TINY, k - 256.0, k), nearby, top - nearby, -0.0)
    power, (gap, gap_low) = eighth * log, two_sum(bottom, -0.125 * x)
    high, low = two_sum(power, gap)
    low += gap_low + muladd(eighth, log_low, fma(eighth, log, -power))
    exponent = where(high > -math.inf, high + low, high)
    return Power(centre, 8.0 * exponent, 8.0 * (low - (exponent - high)), log + log_low)


@inline
def central_power(a: Value, x: Value) -> Power:
    """The same for a ≥ 1 and x / a from 0.23 to 2.7, where the two large terms cancel without rounding."""
    a, x = simd.smaller(a, _HUGE), simd.smaller(x, _HUGE)
    k, nearby = nearest_multiple(x, a)
    log, log_low = log_near(k, nearby, x - nearby, -0.0)
    power, (gap, gap_low) = a * log, two_sum(a, -x)
    high, low = power + gap, muladd(a, log_low, fma(a, log, -power) + gap_low)
    exponent = high + low
    return Power(a, exponent, low - (exponent - high), log + log_low)


@inline
def density_at(a: Value, power: Power, zero: Value) -> tuple[Value, Value, Value]:
    """The c and δ in g / min(a, 1) = c · power · exp(-δ), and the jet in a of the log of that."""
    u = 1.0 / jet.expansion(zero, power.centre, 1.0, None)
    stirling, over_a = u * rational(u, STIRLING_P, STIRLING_Q), jet.primal(u)
    # The slope of the log is log x - ψ(A).
    slope, half_curvature = muladd(0.5, over_a, power.log), -over_a * muladd(0.25, over_a, 0.5)
    slopes = jet.expansion(zero, 0.0, slope, None, half_curvature) - stirling
    return simd.sqrt(where(a < 1.0, over_a, a) * (1 / math.tau)), jet.primal(stirling), slopes
