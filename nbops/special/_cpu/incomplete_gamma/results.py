"""From the tail that was computed to the form that was asked for: its value, gradient or Hessian."""

from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, where
from nbops._backend.simd.decay import LIFT, lifted_exp
from nbops._backend.simd.elementary import LN2
from nbops.special._cpu import jet
from nbops.special._cpu.extended import as_float, ldexp, split, split_exp, split_reciprocal
from nbops.special._cpu.incomplete_gamma.tail import Tail, from_mode


class Request(NamedTuple):
    """The tail on this side, or its log. Derivatives are by a and by `variable`, a multiple of x."""

    a: Value
    x: Value
    side: Value
    log: Value
    variable: Value


class _Weight(NamedTuple):
    """The derivative of the result by log T is unit · mantissa · 2**twos, where the unit is the tail's or 1.

    The result is log T itself where `own_log`. `odds` is T / (1 - T) / unit if it is log(1 - T), else 0.
    """

    mantissa: Value
    twos: Value
    own_log: Value
    odds: Value


@inline
def _size(tail: Tail) -> Value:
    """T. The exponent is at most 1, and its low part is large only where T underflows."""
    factor = muladd(tail.factor, where(abs(tail.exponent_low) < 1.0, tail.exponent_low, 0.0), tail.factor)
    return lifted_exp(tail.exponent, factor) * factor * (1 / LIFT) * tail.unit


@inline
def value(tail: Tail, request: Request) -> tuple[Value]:
    size, other = _size(tail), tail.side != request.side
    result = where(other, 1.0 - size, size)
    if any_lane(request.log):
        # The log of the rounded 1 - T is put right by the rounding error, as log1p does.
        unit, twos = split(tail.unit)
        logarithm = simd.log(where(other, result, tail.factor * unit))
        own = muladd(as_float(twos), LN2, tail.exponent)
        result = where(request.log, logarithm + where(other, (1.0 - result - size) / result, own), result)
    return (result,)


@inline
def _weight(tail: Tail, request: Request) -> _Weight:
    (power, twos), other = split_exp(tail.exponent, tail.exponent_low), tail.side != request.side
    mantissa, size = power * tail.factor, _size(tail)
    weight, own_log, odds = where(other, -mantissa, mantissa), request.log & ~other, simd.splat(0.0, size)
    if any_lane(request.log):
        weight = where(request.log, where(other, weight / (1.0 - size), 1.0), weight)
        odds = where(request.log & other, -ldexp(weight, twos), 0.0)
    return _Weight(weight, where(own_log, 0, twos), own_log, odds)


@inline
def _slope_in_x(tail: Tail, request: Request, weight: _Weight) -> tuple[Value, Value]:
    """The derivative of the result by the variable, without the weight's unit, as m · 2**k."""
    (rate, rate_twos), (over_x, x_twos) = split(tail.rate), split_reciprocal(request.variable)
    return weight.mantissa * -tail.side * rate * over_x, weight.twos + rate_twos + x_twos


@inline
def _slopes_in_a(tail: Tail, slopes: Value) -> tuple[Value, Value]:
    """From the jet of log(F / unit), F' and F'' over F / unit. No poles cancel in them."""
    _, first, _, half_second, _, _ = jet.coefficients(slopes)
    second, growth = muladd(first, first, 2.0 * half_second), where(tail.unit < 1.0, 1.0, 0.0)
    return muladd(tail.unit, first, growth), muladd(tail.unit, second, 2.0 * growth * first)


@inline
def gradient(tail: Tail, request: Request) -> tuple[Value, Value, Value]:
    """The value, and its derivatives in a and x."""
    weight, (unit, unit_twos) = _weight(tail, request), split(tail.unit)
    da, (dx, twos) = _slopes_in_a(tail, tail.slopes)[0], _slope_in_x(tail, request, weight)
    return (
        value(tail, request)[0],
        where(weight.own_log, da / tail.unit, ldexp(weight.mantissa * da, weight.twos)),
        ldexp(where(weight.own_log, dx, dx * unit), where(weight.own_log, twos, twos + unit_twos)),
    )


@inline
def central_gradient(tail: Tail, request: Request) -> tuple[Value, Value, Value]:
    """The same for Temme's tail, which is too large for anything to underflow."""
    size, other = _size(tail), tail.side != request.side
    weight = where(other, -size, size)
    if any_lane(request.log):
        weight = where(request.log, where(other, weight / (1.0 - size), 1.0), weight)
    da, dx = jet.coefficients(tail.slopes)[1], -tail.side * tail.rate
    return value(tail, request)[0], weight * da, weight * dx / request.variable


@inline
def hessian(tail: Tail, request: Request) -> tuple[Value, Value, Value]:
    """The derivatives in aa, ax and xx."""
    weight, (unit, unit_twos) = _weight(tail, request), split(tail.unit)
    (da, daa), (dx, twos) = _slopes_in_a(tail, tail.slopes), _slope_in_x(tail, request, weight)
    own_log, odds, (over_x, x_twos) = weight.own_log, weight.odds, split_reciprocal(request.variable)
    own_aa = 2.0 * jet.coefficients(tail.slopes)[3] - where(tail.unit < 1.0, 1.0 / tail.unit / tail.unit, 0.0)

    # The slope in x is ±r / x for log T, and a multiple of g / x otherwise.
    density_a = _slopes_in_a(tail, tail.slopes + tail.rate_slopes)[0]
    dax = where(own_log, jet.coefficients(tail.rate_slopes)[1], muladd(odds * tail.unit, da, density_a))
    slope = -tail.side * tail.rate
    dxx = where(
        own_log, tail.side * tail.excess, muladd(odds * tail.unit, slope, -from_mode(request.a, request.x))
    )
    # In sixteenths, so that the mantissas, each up to 2, do not make it overflow.
    dxx *= 0.0625 * where(own_log, 1.0, unit)
    return (
        where(own_log, own_aa, ldexp(weight.mantissa * muladd(odds * da, da, daa), weight.twos)),
        ldexp(dx * dax, twos),
        ldexp(dx * over_x * dxx, twos + x_twos + 4 + where(own_log, 0, unit_twos)),
    )
