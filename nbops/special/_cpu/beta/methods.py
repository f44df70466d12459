"""Three ways to a tail at x ≤ (a + 1) / (a + b + 2). Each runs on plain values and on jets in a and b.

`offset` is λ = ay - bx, which the caller has without cancellation, and `zero` is a jet of the order wanted.
A lane that is not `active`, or has converged, stays as it is while its neighbours go on. So does a value
while its derivatives go on, as they must where an integer b ends the value's series and not theirs.
"""

from typing import NamedTuple

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, polynomial, where
from nbops.special._cpu import jet
from nbops.special._cpu.beta.coefficients import DECAY, NODES, STIRLING, STIRLING_SHIFT, WEIGHTS
from nbops.special._cpu.beta.density import relative_step
from nbops.special._cpu.coefficients import ATANH_NEAR

# Derivatives need less than the last digit, so they take no more terms than the value as a rule.
_SLOPE_TOLERANCE = 2.0**-47
# The longer the fraction runs, the more it leaves after its last term: from a tenth of that term at level
# 15 to five times at level 90. The bound on the term shrinks to match, by this for each pair of levels.
_TIGHTENING = 0.93
# Twice what any point needs in the region that `tail` gives to a method.
_MAX_TERMS = 250
# Its reciprocal is still normal. The log of the tail does not notice, and the slope in x overflows anyway.
_LARGEST_HEAD = 2.0**1022
_EXPONENT_BITS = 0x7FF << 52
_RULE = np.array([NODES, WEIGHTS])
_STIRLING = np.array(STIRLING)


class _Level(NamedTuple):
    """The factors of level n of the continued fraction. Those that grow with a are in its unit."""

    n: float
    p: Value  # a + 2n + 1
    a: Value  # a + n
    cx: Value  # (a + b + n - 1) x
    bx: Value  # (b - n) x
    middle: Value  # a + 2n - 1 + (b - n) x
    head: Value  # λ + 1 + n (1 + y)
    product: Value  # (a + n)(a + 2n - 1)


@inline
def _next_level(level: _Level, steps: tuple[Value, ...]) -> tuple[_Level, Value, Value]:
    """The level after this one, and its α and β."""
    unit, xu, x, growth_unit, growth = steps
    n, p, a, cx, bx = level.n + 1.0, level.p + 2.0 * unit, level.a + unit, level.cx + xu, level.bx - x
    middle, head, product = level.middle + growth_unit, level.head + growth, a * level.p
    alpha, beta = (n * p * level.product) * (cx * bx), muladd(product, head, n * p * middle)
    return _Level(n, p, a, cx, bx, middle, head, product), alpha, beta


@inline
def continued_fraction(
    a: Value, b: Value, x: Value, y: Value, offset: Value, active: Value, tolerance: float, zero: Value
) -> tuple[Value, Value]:
    """min(a, 1) / r and r - λ, where r = g / I_x(a, b) = β₁ + α₂ / (β₂ + α₃ / (β₃ + ...)).

    This is DiDonato and Morris's form (ACM TOMS 708), with pₙ = a + 2n - 1 and wₙ = n(b - n)x:

        βₙ₊₁ = n + wₙ / pₙ + (a + n)(λ + 1 + n(1 + y)) / pₙ₊₁,   αₙ₊₁ = (a + n - 1)(a + b + n - 1) x wₙ / pₙ².

    Each level is multiplied by pₙ pₙ₊₁, so that it is a product of factors that are linear in n. Levels go
    in pairs, for one division. The differences of the convergents are summed, which keeps the rounding
    of a hundred levels to that of a few.
    """
    # All that grows with a is in this unit: a power of two near 1 / 16a, so that no level overflows.
    unit = 2.0**-5 * simd.from_bits(~simd.to_bits(a + 1.0) & _EXPONENT_BITS)
    step_a, step_b = a * relative_step(a), b * relative_step(b)
    au, xu = jet.expansion(zero, a * unit, step_a * unit, None), x * unit
    jet_b = jet.expansion(zero, b, None, step_b)
    bx, cxu = (jet_b - 1.0) * x, muladd(au, x, jet_b * x * unit)
    head = jet.expansion(zero, simd.smaller(offset + 1.0, _LARGEST_HEAD), step_a * y, -step_b * x)
    growth = 1.0 + y

    first = au + unit
    level = _Level(
        1.0, first + 2.0 * unit, first, cxu, bx, muladd(bx, unit, first), head + growth, first * first
    )
    steps = (unit, xu, x, growth * unit, growth)
    ratio = 1.0 / muladd(level.product, level.head, level.p * level.middle)
    total = level.p * cxu * bx * ratio
    carried, value = ratio * total, jet.primal(total)
    size = abs(jet.primal(head) + value)
    bound, slope_bound = tolerance * size, max(tolerance, _SLOPE_TOLERANCE) * size
    unconverged = active & (abs(value) > bound)
    active = unconverged | (active & jet.slopes_exceed(total, slope_bound))
    while any_lane(active) and level.n < _MAX_TERMS:
        level, alpha, beta = _next_level(level, steps)
        level, next_alpha, next_beta = _next_level(level, steps)
        denominator = muladd(alpha, ratio, beta)
        reciprocal = 1.0 / muladd(next_beta, denominator, next_alpha)
        common = alpha * carried * reciprocal
        ratio, carried = denominator * reciprocal, common * (next_alpha * reciprocal)
        total = where(active, muladd(-common, next_beta, total), total)
        value = where(unconverged, muladd(-jet.primal(common), jet.primal(next_beta), value), value)
        # `carried` is the last difference times the ratio of the last two denominators, about 1 / β.
        last = carried * jet.primal(next_beta)
        bound *= _TIGHTENING
        unconverged &= abs(jet.primal(last)) > bound
        active = unconverged | (active & jet.slopes_exceed(last, slope_bound))

    total, large_a = jet.with_primal(total, value), simd.larger(a, 1.0)
    span = first / (jet.expansion(zero, large_a, large_a * relative_step(a), None) * unit * (head + total))
    return span, jet.primal(muladd(au, total, cxu) / first)


@inline
def _log1p_quotient(u: Value) -> Value:
    """log1p(u) / u for u from -0.35 to 0.53."""
    reciprocal = 1.0 / muladd(0.5, u, 1.0)
    s = 0.5 * u * reciprocal
    return muladd(s * s * polynomial(s * s, ATANH_NEAR), reciprocal, reciprocal)


@inline
def _stirling_secant(z: Value, a: Value) -> Value:
    """(δ(z + a) - δ(z)) / a. The partial sums of Horner's rule at one point are the quotient's terms."""
    v, u = 1.0 / (z + STIRLING_SHIFT), 1.0 / (z + a + STIRLING_SHIFT)
    value, secant = v * 0.0, u * 0.0
    for k in range(len(_STIRLING)):
        value = muladd(value, v, _STIRLING[k])
        secant = muladd(secant, u, value)
    return -u * v * secant


@inline
def small_shape_series(
    a: Value, b: Value, x: Value, log_x: Value, active: Value, tolerance: float, zero: Value
) -> Value:
    """(1 - I_x(a, b)) · min(b, 1) / a, for a < 1/2 and an I above 0.6. `log_x` is as in `Density`.

    I = x**a / (a B(a, b)) · (1 + a Σ), where Σ is the sum of (1 - b)ₙ xⁿ / (n! (a + n)) over n ≥ 1.
    Each part of log I is a multiple of a, and is divided by it in closed form.
    """
    part_b = relative_step(b)
    jet_a, jet_b = jet.expansion(zero, a, a, None), jet.expansion(zero, b, None, b * part_b)
    term = (1.0 - jet_b) * x
    total, n = term / (jet_a + 1.0), 2.0
    value, unconverged = jet.primal(total), active
    while any_lane(active) and n < _MAX_TERMS:
        term *= (n - jet_b) * x * (1.0 / n)
        part = term / (jet_a + n)
        total, value = where(active, total + part, total), where(unconverged, value + jet.primal(part), value)
        unconverged &= abs(jet.primal(term)) > tolerance
        active = unconverged | (active & jet.slopes_exceed(term, simd.splat(tolerance, x)))
        n += 1.0

    total = jet.with_primal(total, value)
    big_b = jet_b + 1.0
    over_b = 1.0 / big_b
    log_cx = jet.logarithm((big_b + jet_a) / (jet_a + 1.0), log_x - simd.log1p(1.0 / (a + b + 1.0)))
    gammas = 0.5 * _log1p_quotient(jet_a) - muladd(-0.5, over_b, 1.0) * _log1p_quotient(jet_a * over_b)
    gammas += _stirling_secant(simd.splat(1.0, x), jet_a) - _stirling_secant(big_b, jet_a)
    rest = gammas - log_cx - total * _log1p_quotient(jet_a * total)

    # Shapes may be subnormal, so the pole at b = 0 is written in their ratio and their relative changes.
    unit = simd.smaller(b, 1.0)
    change_a, change_b = jet.expansion(zero, 1.0, 1.0, None), jet.expansion(zero, 1.0, None, part_b)
    pole = _log1p_quotient(change_a / change_b * (a / b)) / change_b * (unit / b)
    scaled_log = change_a * muladd(unit, rest, pole)
    return scaled_log * polynomial(scaled_log * (a / unit), DECAY)


@inline
def _log1p_remainder(u: Value) -> Value:
    """log1p(u) - u, for the small u at which the quadrature's weight lies."""
    s = u / (2.0 + u)
    return s * muladd(2.0 * s * s, polynomial(s * s, ATANH_NEAR), -u)


@inline
def central_quadrature(a: Value, b: Value, x: Value, y: Value, offset: Value, zero: Value) -> Value:
    """1 / r = I_x(a, b) / g, for large shapes within a few standard deviations of the mean.

    It is the integral of (1 - yt)**(a - 1) (1 + xt)**(b - 1) over t > 0, nearly half a Gaussian.
    """
    width, total = 1.0 / simd.sqrt(a * y * y + b * x * x), zero
    step_a, step_b, tilt = a * relative_step(a), b * relative_step(b), offset + (x - y)
    for k in range(_RULE.shape[1]):
        t = _RULE[0, k] * width
        left, right = _log1p_remainder(-y * t), _log1p_remainder(x * t)
        power = muladd(a - 1.0, left, muladd(b - 1.0, right, -tilt * t))
        slopes = jet.expansion(zero, 0.0, step_a * (left - y * t), step_b * (right + x * t))
        total += jet.exponential(slopes, _RULE[1, k] * simd.exp(power))
    return total * width
