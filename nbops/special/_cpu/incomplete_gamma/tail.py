"""Which tail to compute, and by which method.

The tail on x's own side of a is computed, unless it is close to 1. So the result never exceeds 0.76, and
its complement loses little by subtraction.
"""

import math
from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, all_lanes, any_lane, muladd, smaller, where
from nbops._families.reduction.states import each
from nbops.special._cpu import jet
from nbops.special._cpu.extended import two_sum
from nbops.special._cpu.incomplete_gamma.density import central_power, density_at, power_at
from nbops.special._cpu.incomplete_gamma.methods import (
    LARGE_SHAPE,
    continued_fraction,
    small_shape_series,
    uniform_expansion,
)

# The range of x / a for which Temme's integrand is fitted: |η| ≤ 1.2.
LEAST_RATIO, GREATEST_RATIO = 0.23, 2.7
#: Beyond this many times √x from a, 20 levels of the fraction are enough, whatever the shape.
CENTRAL_WIDTH = 6.0
# The series loses a digit at this x, and the fraction takes 77 levels.
SMALL_X = 1.5
# The series takes over where a log x is above this. It always is for x > a.
NEARLY_ONE = -0.4


class Tail(NamedTuple):
    """T = unit · factor · exp(exponent + exponent_low): the upper tail if `side` is 1, the lower one if -1.

    `unit` is a where T vanishes with it, and otherwise 1. The rate is r = |d log T / d log x| = g / T, and
    `excess` is r - side · (x - (a - 1)). `slopes` and `rate_slopes` are the jets in a of log(T / unit)
    and log r. No field is a mask, which without AVX-512 is costly to keep.
    """

    side: Value
    unit: Value
    factor: Value
    exponent: Value
    exponent_low: Value
    rate: Value
    excess: Value
    slopes: Value
    rate_slopes: Value


@inline
def is_central(a: Value, x: Value) -> Value:
    """Whether Temme's expansion is the method."""
    by_ratio = smaller(muladd(-LEAST_RATIO, a, x), muladd(GREATEST_RATIO, a, -x))
    by_distance = muladd(a - x, x - a, CENTRAL_WIDTH**2 * smaller(x, 1e300))
    return smaller(smaller(a - LARGE_SHAPE, by_ratio), by_distance) >= 0.0


@inline
def group_of(a: Value, x: Value) -> Value:
    """For `outer_tail`: 0 to 3 for ever deeper fractions, and 4 where the series may serve."""
    by_depth = where(x < a, 0.0, simd.larger(smaller(muladd(-0.75, x, 4.5), 3.0), 0.0))
    return where((a < 1.0) & (x < SMALL_X), 4.0, by_depth)


@inline
def from_mode(a: Value, x: Value) -> Value:
    """x - (a - 1), in an order that keeps its digits."""
    return where(a < 2.0, x - (a - 1.0), (x - a) + 1.0)


@inline
def central_tail(a: Value, x: Value, zero: Value) -> Tail:
    """By Temme's expansion."""
    power, side = central_power(a, x), simd.copysign(1.0, x - a)
    factor, density = uniform_expansion(a, x, side, -power.exponent, zero)
    rate, slopes = density / factor, jet.logarithm(factor, 0.0)
    return Tail(
        side,
        simd.splat(1.0, x),
        jet.primal(factor),
        power.exponent,
        power.exponent_low,
        jet.primal(rate),
        jet.primal(rate) - side * from_mode(a, x),
        slopes + jet.expansion(zero, 0.0, power.log, None, -0.5 / a),
        jet.logarithm(density, 0.0) - slopes,
    )


@inline
def outer_tail(a: Value, x: Value, zero: Value) -> Tail:
    """By the continued fraction, or by the series."""
    power = power_at(a, x)
    (density, stirling, density_slopes), jet_a = density_at(a, power, zero), jet.expansion(zero, a, 1.0, None)
    small, log_x = (a < 1.0) & (x < SMALL_X), x
    if any_lane(small):
        log_x = simd.log(x)
        small &= a * log_x > NEARLY_ONE
    upper = (x >= a) | small
    side, unit = where(upper, 1.0, simd.splat(-1.0, x)), where(upper, smaller(a, 1.0), 1.0)
    exponent, exponent_low = two_sum(power.exponent, -stirling)
    exponent_low += power.exponent_low

    rest = continued_fraction(a, x, upper, ~small, zero)
    rates = where(upper, x - jet_a + 1.0, jet_a - x) + rest
    rate, excess = jet.primal(rates), jet.primal(rest) + where(upper, 0.0, 1.0)
    factor, rate_slopes = density * where(upper, 1.0, smaller(a, 1.0)) / rate, jet.logarithm(rates, 0.0)
    slopes = density_slopes - rate_slopes + where((a < 1.0) & ~upper, jet.logarithm(jet_a, 0.0), zero)

    if any_lane(small):
        quotient = small_shape_series(a, x, log_x, zero)
        slopes = where(small, jet.logarithm(quotient, 0.0), slopes)
        rate_slopes = where(small, density_slopes - slopes, rate_slopes)
        factor = where(small, jet.primal(quotient), factor)
        rate = where(small, density * simd.exp(exponent) / factor, rate)
        excess = where(small, rate - from_mode(a, x), excess)
        exponent, exponent_low = where(small, 0.0, exponent), where(small, 0.0, exponent_low)
    exponent_low = where(exponent > -math.inf, exponent_low, 0.0)
    return Tail(side, unit, factor, exponent, exponent_low, rate, excess, slopes, rate_slopes)


@inline
def tail_at(a: Value, x: Value, zero: Value) -> Tail:
    """For positive, finite arguments."""
    central, tail = is_central(a, x), Tail(x, x, x, x, x, x, x, zero, zero)
    if any_lane(central):
        tail = central_tail(a, x, zero)
    if not all_lanes(central):
        tail = Tail(*each(where, is_central(a, x), tail[:], outer_tail(a, x, zero)[:]))
    return tail
