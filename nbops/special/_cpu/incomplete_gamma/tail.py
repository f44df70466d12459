"""Which tail to compute, and by which method.

The tail on x's own side of a is computed, unless it is close to 1. So the result never exceeds 0.76, and
its complement loses little by subtraction.
"""

from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, where
from nbops.special._cpu import jet
from nbops.special._cpu.incomplete_gamma.density import density_at
from nbops.special._cpu.incomplete_gamma.methods import (
    continued_fraction,
    small_shape_series,
    uniform_expansion,
)

# The least shape, and the range of x / a, for which Temme's integrand is fitted: |η| ≤ 1.2.
LARGE_SHAPE, LEAST_RATIO, GREATEST_RATIO = 5.0, 0.23, 2.7
#: Beyond this many times √x from a, 20 levels of the fraction are enough, whatever the shape.
CENTRAL_WIDTH = 6.0
# The series loses a digit at this x, and the fraction takes 60 levels.
SMALL_X = 1.5
# The series takes over where a log x is above this. It always is for x > a.
NEARLY_ONE = -0.4


class Tail(NamedTuple):
    """T = unit · factor · exp(exponent + exponent_low): the upper tail where `upper`, else the lower one.

    `unit` is a where T vanishes with it, which is where `vanishes`, and otherwise 1. The rate is
    r = |d log T / d log x| = g / T, and `excess` is what r exceeds x - (a - 1) by, or for the lower tail
    (a - 1) - x. `slopes` and `rate_slopes` are the jets in a of log(T / unit) and log r.
    """

    upper: Value
    vanishes: Value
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
    near = (x - a) * (x - a) < CENTRAL_WIDTH**2 * simd.smaller(x, 1e300)
    return near & (a >= LARGE_SHAPE) & (x >= LEAST_RATIO * a) & (x <= GREATEST_RATIO * a)


@inline
def from_mode(a: Value, x: Value) -> Value:
    """x - (a - 1), in an order that keeps its digits."""
    return where(a < 2.0, x - (a - 1.0), (x - a) + 1.0)


@inline
def tail_at(a: Value, x: Value, zero: Value) -> Tail:
    """For positive, finite arguments. `zero` is a jet of the order wanted."""
    density, jet_a = density_at(a, x, zero), jet.expansion(zero, a, 1.0, None)
    upper, central, small = x >= a, is_central(a, x), (a < 1.0) & (x < SMALL_X)
    exponent, exponent_low, log_x = density.exponent, density.exponent_low, x
    if any_lane(small):
        log_x = simd.log(x)
        small &= a * log_x > NEARLY_ONE
        upper |= small
    vanishes, distance = upper & (a < 1.0), where(upper, from_mode(a, x), -from_mode(a, x))

    rate, span, excess = jet_a, a, a
    if any_lane(central):
        spans = uniform_expansion(a, x, upper, density.deviance, zero)
        rate, span = 1.0 / spans, jet.primal(spans)
        excess = jet.primal(rate) - distance
    if any_lane(~central):
        rest = continued_fraction(a, x, upper, ~(central | small), zero)
        rate = where(central, rate, where(upper, x - jet_a + 1.0, jet_a - x) + rest)
        excess = where(central, excess, jet.primal(rest) + where(upper, 0.0, 1.0))
        span = where(central, span, where(vanishes, 1.0, simd.smaller(a, 1.0)) / jet.primal(rate))
    factor, rate_slopes = density.factor * span, jet.logarithm(rate, 0.0)
    slopes, size = density.slopes - rate_slopes, jet.primal(rate)

    if any_lane(a < 1.0):
        slopes = where((a < 1.0) & ~upper, slopes + jet.logarithm(jet_a, 0.0), slopes)
    if any_lane(small):
        quotient = small_shape_series(a, x, log_x, zero)
        slopes = where(small, jet.logarithm(quotient, 0.0), slopes)
        rate_slopes = where(small, density.slopes - slopes, rate_slopes)
        factor = where(small, jet.primal(quotient), factor)
        size = where(small, density.factor * simd.exp(exponent + exponent_low) / factor, size)
        excess = where(small, size - distance, excess)
        exponent, exponent_low = where(small, 0.0, exponent), where(small, 0.0, exponent_low)
    unit = where(vanishes, a, 1.0)
    return Tail(upper, vanishes, unit, factor, exponent, exponent_low, size, excess, slopes, rate_slopes)
