"""Three ways to a tail at x ≤ (a + 1) / (a + b + 2). Each runs on plain values and on jets in a and b.

`offset` is λ = ay - bx, which the caller has without cancellation, and `zero` is a jet of the order wanted.
"""

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, polynomial, where
from nbops._backend.simd.rolled import stay_rolled
from nbops.special._cpu import jet
from nbops.special._cpu.beta.coefficients import (
    DECAY,
    DOUBLE_LEVELS,
    NODES,
    SINGLE_LEVELS,
    STIRLING,
    STIRLING_SHIFT,
    WEIGHTS,
)
from nbops.special._cpu.beta.density import relative_step
from nbops.special._cpu.coefficients import ATANH_NEAR

# Far more than any point needs in the region that `tail` gives to the series.
_MAX_TERMS = 250
# Beyond this size, or so many times λ and any τ, the fraction has reached its limit in a. Up to there, its
# coefficients and their slopes are normal numbers.
_LARGEST_SHAPE, _FAR_ABOVE = 2.0**900, 2.0**80
# Its reciprocal is still normal. The log of the tail does not notice, and the slope in x overflows anyway.
_LARGEST_HEAD = 2.0**1022
# No point needs more than 106 levels of the fraction. This number is even.
_MOST_LEVELS = 116
# From the deepest up: the numbers of two levels, and of the next. Loading them spares the arithmetic units.
_PAIRS = np.arange(_MOST_LEVELS, 0.0, -2.0)[:, None] - np.arange(3)
_EXPONENT_BITS = 0x7FF << 52
_RULE = np.array([NODES, WEIGHTS])
_STIRLING = np.array(STIRLING)


@inline
def fraction_length(a: Value, b: Value, x: Value, y: Value, offset: Value) -> Value:
    """The levels that the fraction needs lie under a line in this, which is roughly √(bx) / λ.

    Its form is that of a level's rate of contraction. Its constants were tuned to keep the line low.
    """
    cx, gap = muladd(a, x, (b + 3.0) * x), offset + 0.25
    return simd.sqrt(cx / (a + 670.0) * ((abs(b - 7.0) + 1.8) * x / muladd(gap, gap, 7.25 * y * (a + 1.4))))


@inline
def fraction_levels(a: Value, b: Value, x: Value, y: Value, offset: Value, single: bool) -> Value:
    """Any number of levels above this is enough, for float64 or for `single` precision."""
    line = SINGLE_LEVELS if single else DOUBLE_LEVELS
    return simd.smaller(polynomial(fraction_length(a, b, x, y, offset), line), _MOST_LEVELS - 1.0)


@inline
def fraction_rest(
    a: Value, head: Value, bx: Value, x: Value, y: Value, unit: Value, levels: Value, zero: Value
) -> tuple[Value, Value]:
    """τ₁ as a numerator and a denominator, in r = g / I_x(a, b) = a (λ + 1 + τ₁) / (a + 1 + τ₁), where

        τₙ = n (b - n) x (a + 2n + 1 + τₙ₊₁) / ((a + n)(λ + 1 + n (2 + y)) + n (n + 1) + (a + 2n) τₙ₊₁).

    Each such level is two of the classical fraction (DLMF 8.17.22), with the difference that would cancel
    written in λ, as DiDonato and Morris do (ACM TOMS 708). It is summed from the bottom, so no level waits
    for a division or a test, and each lane starts at its own depth. `a`, τ and `head`, which is λ + 1,
    are multiplied by `unit`: a power of two with which no level overflows.
    """
    rise, fall = bx * unit * unit, -x * unit * unit
    constant, linear, square = a * head, muladd(a, 2.0 + y, head + unit) * unit, (3.0 + y) * unit * unit
    top, bottom = zero, zero + 1.0
    for pair in range(simd.larger(len(_PAIRS) - 1 - int(0.5 * simd.max_lanes(levels)), 0), len(_PAIRS)):
        stay_rolled()
        for k in range(2):
            n = _PAIRS[pair, k]
            shifted = muladd(simd.splat(n, x), unit + unit, a)
            top, bottom = (
                n * muladd(n, fall, rise) * muladd(shifted + unit, bottom, top),
                muladd(muladd(n, muladd(n, square, linear), constant), bottom, shifted * top),
            )
        waiting = levels < _PAIRS[pair, 2]
        top, bottom = where(waiting, zero, top), where(waiting, 1.0, bottom)
    return top, bottom


@inline
def _root_reciprocal(u: Value, v: Value) -> Value:
    """A power of two near 1 / √(uv)."""
    mean = ((simd.to_bits(u) & _EXPONENT_BITS) >> 1) + ((simd.to_bits(v) & _EXPONENT_BITS) >> 1)
    return simd.from_bits(((0x7FE << 52) - mean) & _EXPONENT_BITS)


@inline
def continued_fraction(
    a: Value, b: Value, x: Value, y: Value, offset: Value, levels: Value, zero: Value
) -> tuple[Value, Value]:
    """min(a, 1) / r and r - λ, for shapes of any size."""
    head = simd.smaller(offset + 1.0, _LARGEST_HEAD)
    capped = simd.smaller(simd.smaller(a, _LARGEST_SHAPE), _FAR_ABOVE * (head + 256.0))
    part_a, step_b = relative_step(a), b * relative_step(b)
    # With τ in this unit, a level multiplies the denominator by neither much nor little.
    unit = _root_reciprocal(capped + 32.0, head + 256.0)
    au = jet.expansion(zero, capped * unit, capped * unit * part_a, None)
    head = jet.expansion(zero, head, a * part_a * y, -step_b * x) * unit
    top, bottom = fraction_rest(au, head, jet.expansion(zero, b, None, step_b) * x, x, y, unit, levels, zero)
    rest, large_a = top / bottom, simd.larger(capped, 1.0)
    span = (au + unit + rest) / (jet.expansion(zero, large_a, large_a * part_a, None) * (head + rest))
    tau = jet.primal(rest) / unit
    return span, (a / (a + 1.0 + tau) * x + b * x / (a + 1.0 + tau)) * (1.0 + tau)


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

    A lane that is not `active`, or has converged, stays as it is while its neighbours go on. So does a value
    while its derivatives go on, as they must where an integer b ends the value's series and not theirs.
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
