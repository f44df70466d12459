"""Which tail to compute, and by which method.

The tail on x's own side of (a + 1) / (a + b + 2) is computed, unless it is close to 1. So the result never
exceeds 0.92, and its complement loses little by subtraction.
"""

from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, where
from nbops.special._cpu import jet
from nbops.special._cpu.beta.density import Shapes, density_at
from nbops.special._cpu.beta.methods import (
    central_quadrature,
    continued_fraction,
    fraction_levels,
    small_shape_series,
)
from nbops.special._cpu.extended import split, split_exp, swapped

# The size, relative to the sum, of the last term that the series adds. What is left is ten times smaller,
# and a complement magnifies that by up to 12.
_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 2.0**-50, 2.0**-28
# From this shape on, the tail is at most 0.92 all the way to the switch between the sides.
SMALL_SHAPE = 0.5
# The series takes over where an estimate of -log I is below this: I is then 0.65 to 0.85 at the border.
NEARLY_ONE = 0.3
# From this shape on the 16 nodes are exact to 1e-16, and cost what the fraction does near the mean.
LARGE_SHAPE = 500.0
# Beyond this many standard deviations the fraction needs about 40 levels at most, whatever the shapes.
CENTRAL_WIDTH = 3.0


class Tail(NamedTuple):
    """T = mantissa · 2**twos: the upper tail where `upper`, else the lower one.

    log T = exponent + log(factor · 2**factor_twos), also where it is too low for `twos`. The rate
    r = |d log T / d logit x| = g / T is `rate · rate_unit`, and `excess` is |d log r / d logit x|.
    `density_slopes` and `rate_slopes` are the jets of log g and log r. `offset` is λ = ay - bx.
    """

    upper: Value
    mantissa: Value
    twos: Value
    exponent: Value
    factor: Value
    factor_twos: Value
    rate: Value
    rate_unit: Value
    excess: Value
    density_slopes: Value
    rate_slopes: Value
    offset: Value


@inline
def group_of(a: Value, b: Value, t: Value, mirrored: Value) -> Value:
    """Roughly, 0 for the fraction, 1 for the series and 2 for the quadrature."""
    p, q = swapped(mirrored, a, b)
    gap = muladd(p + q + 2.0, t, -1.0 - p)
    central = (simd.smaller(a, b) >= LARGE_SHAPE) & (gap * gap < CENTRAL_WIDTH**2 * p * (1.0 - t))
    small = where(gap > 0.0, q, p) < SMALL_SHAPE
    return where(central, 2.0, where(small, 1.0, simd.splat(0.0, t)))


@inline
def tail_at(shapes: Shapes, t: Value, mirrored: Value, single: bool, zero: Value) -> Tail:
    """The tail at x = t, or where `mirrored` at y = t, for 0 < t ≤ 1/2. `single` is for float32 results."""
    density = density_at(shapes, t, mirrored)
    upper, exponent, exponent_low = density.beyond, density.exponent, density.exponent_low
    a, b = swapped(upper, shapes.a, shapes.b)
    x, y = swapped(upper ^ mirrored, t, 1.0 - t)
    offset, least = where(upper, -density.offset, density.offset), simd.smaller(a, b)
    log_x = where(upper, density.log_y, density.log_x)

    small, central = a < SMALL_SHAPE, least >= LARGE_SHAPE
    if any_lane(small | central):
        small &= a / b - a * log_x < NEARLY_ONE
        central &= offset < CENTRAL_WIDTH * simd.sqrt(a * y)

    levels = where(small | central, 0.0, fraction_levels(a, b, x, y, offset, single))
    span, excess = continued_fraction(a, b, x, y, offset, levels, zero)
    if any_lane(central):
        span = where(central, central_quadrature(a, b, x, y, offset, zero), span)
        excess = where(central, 1.0 / jet.primal(span) - offset, excess)
    factor, rate_slopes = shapes.factor * jet.primal(span), -jet.transposed(upper, jet.logarithm(span, 0.0))
    rate, rate_unit = 1.0 / jet.primal(span), simd.smaller(a, 1.0)
    power, twos = split_exp(exponent, exponent_low)
    exponent += exponent_low

    if any_lane(small):
        tolerance = _SINGLE_TOLERANCE if single else _DOUBLE_TOLERANCE
        complement = small_shape_series(a, b, x, log_x, small, tolerance, zero)
        complement_slopes = jet.transposed(upper, jet.logarithm(complement, 0.0))
        rate_slopes = where(small, density.slopes - complement_slopes, rate_slopes)
        factor = where(small, jet.primal(complement), factor)
        rate = where(small, shapes.factor * power * simd.two_to(twos, t) / factor, rate)
        rate_unit = where(small, simd.smaller(b, 1.0), rate_unit)
        excess = where(small, rate * rate_unit + offset, excess)
        power, twos, exponent = where(small, 1.0, power), where(small, 0, twos), where(small, 0.0, exponent)
        upper ^= small

    # Both g and r vanish with a shape. Their quotient is lifted first, in case that it is subnormal.
    leading, factor_twos = split(simd.smaller(least, 1.0) * 2.0**64 / rate_unit)
    factor, factor_twos = factor * leading, factor_twos - 64
    return Tail(
        upper,
        power * factor,
        twos + factor_twos,
        exponent,
        factor,
        factor_twos,
        rate,
        rate_unit,
        excess,
        density.slopes,
        rate_slopes,
        density.offset,
    )
