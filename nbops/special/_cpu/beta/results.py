"""From the tail that was computed to the form that was asked for: its value, gradient or Hessian."""

from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, where
from nbops._backend.simd.elementary import LN2
from nbops.special._cpu import jet
from nbops.special._cpu.beta.density import Shapes, relative_step
from nbops.special._cpu.beta.tail import Tail
from nbops.special._cpu.extended import as_float, ldexp, split, split_reciprocal


class Request(NamedTuple):
    """The upper or the lower tail, or its log, at x = t or, where `mirrored`, at y = t.

    Derivatives are by x · 2**doublings, or likewise by y where `by_y`.
    """

    t: Value
    mirrored: Value
    upper: Value
    log: Value
    by_y: Value
    doublings: Value


@inline
def value(shapes: Shapes, tail: Tail, request: Request) -> tuple[Value]:
    size, other = ldexp(tail.mantissa, tail.twos), tail.upper ^ request.upper
    result = where(other, 1.0 - size, size)
    if any_lane(request.log):
        # The log of the rounded 1 - T is put right by the rounding error, as log1p does.
        logarithm = simd.log(where(other, result, tail.factor))
        own = muladd(as_float(tail.factor_twos), LN2, tail.exponent)
        result = where(request.log, logarithm + where(other, (1.0 - result - size) / result, own), result)
    return (result,)


@inline
def _weight(tail: Tail, request: Request) -> tuple[Value, Value, Value]:
    """The derivative of the result by log T, as m · 2**k; and T / (1 - T) if that is log(1 - T), else 0."""
    size, other = ldexp(tail.mantissa, tail.twos), tail.upper ^ request.upper
    weight, odds = where(other, -tail.mantissa, tail.mantissa), simd.splat(0.0, size)
    twos = tail.twos
    if any_lane(request.log):
        weight = where(request.log, where(other, weight / (1.0 - size), 1.0), weight)
        twos = where(request.log & ~other, 0, twos)
        odds = where(request.log & other, size / (1.0 - size), 0.0)
    return weight, twos, odds


@inline
def _slope_in_x(tail: Tail, request: Request) -> tuple[Value, Value]:
    """The derivative of log T by x or y, which is ±r / xy, as m · 2**k."""
    (rate, rate_twos), (unit, unit_twos), (t, t_twos) = (
        split(tail.rate),
        split(tail.rate_unit),
        split(request.t),
    )
    slope = rate * unit / (t * (1.0 - request.t))
    return where(tail.upper ^ request.by_y, -slope, slope), rate_twos + unit_twos - t_twos - request.doublings


@inline
def gradient(shapes: Shapes, tail: Tail, request: Request) -> tuple[Value, Value, Value, Value]:
    """The value, and its derivatives in a, b and x."""
    weight, twos, _ = _weight(tail, request)
    over_a, a_twos = split_reciprocal(shapes.a * relative_step(shapes.a))
    over_b, b_twos = split_reciprocal(shapes.b * relative_step(shapes.b))
    dx, x_twos = _slope_in_x(tail, request)
    _, da, db, _, _, _ = jet.coefficients(tail.density_slopes - tail.rate_slopes)
    return (
        value(shapes, tail, request)[0],
        ldexp(weight * da * over_a, twos + a_twos),
        ldexp(weight * db * over_b, twos + b_twos),
        ldexp(weight * dx, twos + x_twos),
    )


@inline
def hessian(shapes: Shapes, tail: Tail, request: Request) -> tuple[Value, ...]:
    """The derivatives in aa, ab, bb, ax, bx and xx."""
    a, b = shapes.a, shapes.b
    weight, twos, odds = _weight(tail, request)
    over_a, a_twos = split_reciprocal(a * relative_step(a))
    over_b, b_twos = split_reciprocal(b * relative_step(b))
    over_t, t_twos = split_reciprocal(request.t)
    dx, x_twos = _slope_in_x(tail, request)
    _, da, db, half_daa, dab, half_dbb = jet.coefficients(tail.density_slopes - tail.rate_slopes)
    own_log = request.log & ~(tail.upper ^ request.upper)
    outer = where(own_log, 0.0, 1.0 + odds)

    # The slope in x is ±r / xy for log T, and a multiple of g / xy otherwise.
    _, rate_a, rate_b, _, _, _ = jet.coefficients(tail.rate_slopes)
    _, density_a, density_b, _, _, _ = jet.coefficients(tail.density_slopes)
    dax = where(own_log, rate_a, muladd(odds, da, density_a))
    dbx = where(own_log, rate_b, muladd(odds, db, density_b))
    x, y = (
        where(request.mirrored, 1.0 - request.t, request.t),
        where(request.mirrored, request.t, 1.0 - request.t),
    )
    # (a - 1) y - (b - 1) x cancels near the mean of large shapes, and λ - y + x at a shape of 1.
    bend = where(simd.smaller(a, b) < 2.0, (a - 1.0) * y - (b - 1.0) * x, tail.offset + (x - y))
    sign = where(tail.upper, -1.0, 1.0)
    dxx = where(own_log, (x - y) - sign * tail.excess, muladd(sign * odds, tail.rate * tail.rate_unit, bend))
    dx, x_twos = weight * dx, twos + x_twos
    return (
        ldexp(weight * over_a * over_a * muladd(outer * da, da, 2.0 * half_daa), twos + a_twos + a_twos),
        ldexp(weight * over_a * over_b * muladd(outer * da, db, dab), twos + a_twos + b_twos),
        ldexp(weight * over_b * over_b * muladd(outer * db, db, 2.0 * half_dbb), twos + b_twos + b_twos),
        ldexp(dx * over_a * dax, x_twos + a_twos),
        ldexp(dx * over_b * dbx, x_twos + b_twos),
        ldexp(
            dx * over_t / (1.0 - request.t) * where(request.by_y, -dxx, dxx),
            x_twos + t_twos - request.doublings,
        ),
    )
