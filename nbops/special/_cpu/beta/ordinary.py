"""The value and the gradient at an ordinary point, by the formulas of `density` and the continued fraction.

Nothing here is tiny or huge, so no power of two is kept apart, and that halves the work. The third input is
v, whose shape is p, and w = 1 - v has the shape q.
"""

import math
from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, fma, muladd, polynomial, smaller, where
from nbops._backend.simd.decay import LIFT, lifted_exp
from nbops._backend.simd.elementary import LN2
from nbops.special._cpu import jet
from nbops.special._cpu.beta import coefficients as fit
from nbops.special._cpu.beta.forms import DOUBLED, LOG, MIRRORED, UPPER, sign_of
from nbops.special._cpu.beta.methods import fraction_levels, fraction_rest
from nbops.special._cpu.beta.tail import LARGE_SHAPE, SMALL_SHAPE
from nbops.special._cpu.extended import log_near, nearest_multiple, swapped, two_sum
from nbops.special._cpu.rational import rational

# With this unit for τ, the fraction's denominator stays under 1e250 up to this shape.
_UNIT, _GREATEST_SHAPE = 2.0**-7, 2.0**13
# From here on, the slope in v is 0 wherever `lifted_exp` cuts the tail off.
_LEAST_POINT = 2.0**-40


class Tail(NamedTuple):
    """T = factor · exp(exponent), which is the result's own tail unless `other` is positive.

    `slopes` is the jet of log T in p and q, and `slope` its derivative in v.
    """

    other: Value
    factor: Value
    exponent: Value
    slopes: Value
    slope: Value


@inline
def is_ordinary(a: Value, b: Value, v: Value, form: Value) -> Value:
    """Whether the continued fraction is the method on either side, and no number is extreme."""
    least, margin = smaller(a, b), muladd(v, 1.0 - v, -_LEAST_POINT)
    margin = smaller(smaller(least - SMALL_SHAPE, LARGE_SHAPE - 1.0 - least), margin)
    # The sum is NaN if any input is, and `smaller` passes on a NaN in second place.
    return smaller(smaller(DOUBLED - 1.0 - form, margin), _GREATEST_SHAPE - (a + b + v)) >= 0.0


@inline
def _log_power(shape: Value, share: Value, share_low: Value) -> tuple[Value, Value, Value]:
    """shape · log(share / (shape + 1)) in two parts, and the log."""
    k, nearby = nearest_multiple(share, shape + 1.0)
    log, log_low = log_near(k, nearby, share - nearby, share_low)
    return shape * log, muladd(shape, log_low, fma(shape, log, -(shape * log))), log + log_low


@inline
def _powers(p: Value, q: Value, v: Value, w: Value, w_low: Value) -> tuple[Value, ...]:
    """p log(Cv / P) + q log(Cw / Q) in two parts, and the two logs."""
    mass, mass_low = two_sum(p + 1.0, q + 1.0)
    share, rest = mass * v, mass * w
    power_p, low_p, log_p = _log_power(p, share, muladd(mass_low, v, fma(mass, v, -share)))
    power_q, low_q, log_q = _log_power(q, rest, muladd(mass, w_low, muladd(mass_low, w, fma(mass, w, -rest))))
    exponent, low = two_sum(power_p, power_q)
    return exponent, low + (low_p + low_q), log_p, log_q


@inline
def _rough_log(top: Value, bottom: Value) -> Value:
    k, nearby = nearest_multiple(top, bottom)
    s = (top - nearby) / (top + nearby)
    return muladd(k, LN2, s * polynomial(s * s, fit.ATANH_SINGLE))


@inline
def _stirling_error(z: Value, single: bool) -> Value:
    if single:
        return rational(z, fit.STIRLING_SINGLE_P, fit.STIRLING_SINGLE_Q)
    return rational(z, fit.STIRLING_DOUBLE_P, fit.STIRLING_DOUBLE_Q)


@inline
def tail_at(a: Value, b: Value, v: Value, form: Value, single: bool, zero: Value) -> Tail:
    """`single` is a constant, which stops at float32's precision. `zero` is a jet of order 0 or 1."""
    (p, q), w = swapped(sign_of(form, MIRRORED) < 0.0, a, b), 1.0 - v
    big_p, big_q, w_low = p + 1.0, q + 1.0, (1.0 - w) - v
    mass, total, offset = big_p + big_q, p + q, muladd(p, w, -(q * v))
    side = simd.copysign(1.0, muladd(mass, v, -big_p))
    jet_p, jet_q = jet.expansion(zero, big_p, 1.0, None), jet.expansion(zero, big_q, None, 1.0)
    stirling = _stirling_error(jet_p, single) + _stirling_error(jet_q, single)
    stirling = _stirling_error(jet_p + jet_q, single) - stirling
    if single:
        log_p, log_q = _rough_log(mass * v, big_p), _rough_log(mass * w, big_q)
        exponent, low = muladd(p, log_p, muladd(q, log_q, jet.primal(stirling))), simd.splat(0.0, v)
    else:
        high, low, log_p, log_q = _powers(p, q, v, w, w_low)
        low += jet.primal(stirling)
        exponent = high + low
        low -= exponent - high
        offset += muladd(p, w_low, -fma(q, v, -(q * v)))

    # The tail is the lower one, with these arguments.
    (own, other), (x, y), offset = swapped(side > 0.0, p, q), swapped(side > 0.0, v, w), -side * offset
    # A lane that is not ordinary must not hold up its neighbours.
    levels = where(is_ordinary(a, b, v, form), fraction_levels(own, other, x, y, offset, single), 0.0)
    shape = jet.expansion(zero, own * _UNIT, _UNIT, None)
    head = jet.expansion(zero, muladd(offset, _UNIT, _UNIT), y * _UNIT, -x * _UNIT)
    top, bottom = fraction_rest(
        shape, head, jet.expansion(zero, other, None, 1.0) * x, x, y, simd.splat(_UNIT, x), levels, zero
    )
    above, below = muladd(shape + _UNIT, bottom, top), muladd(head, bottom, top)

    # g / own, as a quotient.
    weight, root = other * (mass * mass), simd.sqrt(math.tau * mass * (big_p * big_q))
    factor = (
        muladd(weight, low, weight)
        * jet.primal(above)
        / (muladd(total, total, total) * root * jet.primal(below))
    )
    # The slopes of log(g / own) are differences of digammas, less the 1 / own.
    common = -1.0 / total - 1.0 / (total + 1.0) - 0.5 / mass
    slopes = jet.logarithm(above / below, 0.0) + jet.expansion(zero, 0.0, None, 1.0 / other)
    slopes = jet.transposed(side > 0.0, slopes) + stirling
    slopes += jet.expansion(zero, 0.0, log_p + (common + 0.5 / big_p), log_q + (common + 0.5 / big_q))
    slope = -side * own * jet.primal(below) / (jet.primal(above) * (v * w))
    return Tail(side * sign_of(form, MIRRORED) * sign_of(form, UPPER), factor, exponent, slopes, slope)


@inline
def value(tail: Tail, form: Value) -> tuple[Value]:
    size, other = lifted_exp(tail.exponent, form) * tail.factor * (1 / LIFT), tail.other > 0.0
    result = where(other, 1.0 - size, size)
    if any_lane(sign_of(form, LOG) < 0.0):
        # The log of the rounded 1 - T is put right by the rounding error, as log1p does.
        rest = where(other, (1.0 - result - size) / result, tail.exponent)
        result = where(sign_of(form, LOG) < 0.0, simd.log(where(other, result, tail.factor)) + rest, result)
    return (result,)


@inline
def gradient(tail: Tail, form: Value) -> tuple[Value, Value, Value, Value]:
    """The value, and its derivatives in a, b and v."""
    lifted, log = lifted_exp(tail.exponent, form) * tail.factor, sign_of(form, LOG) < 0.0
    weight = -tail.other * lifted
    if any_lane(log):
        weight = where(log, where(tail.other > 0.0, weight / muladd(lifted, -1 / LIFT, 1.0), LIFT), weight)
    _, da, db, _, _, _ = jet.coefficients(jet.transposed(sign_of(form, MIRRORED) < 0.0, tail.slopes * weight))
    return value(tail, form)[0], da * (1 / LIFT), db * (1 / LIFT), tail.slope * weight * (1 / LIFT)
