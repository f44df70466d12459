"""Three ways to a tail at x ≤ (a + 1) / (a + b + 2). Each runs on plain values and on jets in a and b.

`offset` is λ = ay - bx, which the caller has without cancellation, and `zero` is a jet of the order wanted.
A lane that is not `active`, or has converged, stays as it is while its neighbours go on.
"""

import numpy as np

from nbops._jit import inline, simd
from nbops._jit.simd import Value, any_lane, muladd, polynomial, where
from nbops.special._cpu.beta import jet
from nbops.special._cpu.beta.coefficients import ATANH, DECAY, NODES, STIRLING, STIRLING_SHIFT, WEIGHTS
from nbops.special._cpu.beta.density import relative_step

# A quarter of an ulp: at the slowest convergence, all that is left is about five times the last term.
_TOLERANCE = 2.0**-54
# Twice what any point needs in the region that `tail` gives to a method.
_MOST_TERMS = 250
_EXPONENT_BITS = 0x7FF << 52
_RULE = np.array([NODES, WEIGHTS])
_STIRLING = np.array(STIRLING)


@inline
def continued_fraction(
    a: Value, b: Value, x: Value, y: Value, offset: Value, active: Value, zero: Value
) -> tuple[Value, Value]:
    """r / min(a, 1) and r - λ, where r = g / I_x(a, b) = β₁ + α₂ / (β₂ + α₃ / (β₃ + ...)).

    This is DiDonato and Morris's form (ACM TOMS 708), with pₙ = a + 2n - 1 and wₙ = n(b - n)x:

        βₙ₊₁ = n + wₙ / pₙ + (a + n)(λ + 1 + n(1 + y)) / pₙ₊₁,   αₙ₊₁ = (a + n - 1)(a + b + n - 1) x wₙ / pₙ².

    Each level is multiplied by pₙ pₙ₊₁, which leaves one division, and the differences of the
    convergents are summed, which keeps the rounding of a hundred levels to that of a few.
    """
    # All that grows with a is in this unit: a power of two, and small enough that no level overflows.
    unit = 0.0625 / simd.from_bits(simd.to_bits(a + 1.0) & _EXPONENT_BITS)
    step_a, step_b = a * relative_step(a), b * relative_step(b)
    au, xu = jet.expansion(zero, a * unit, step_a * unit, None), x * unit
    jet_b = jet.expansion(zero, b, None, step_b)
    cxu = muladd(au, x, jet_b * x * unit)
    head, growth = jet.expansion(zero, offset + 1.0, step_a * y, -step_b * x), 1.0 + y

    before, here, after = au - unit, au + unit, muladd(3.0, unit, au)
    over_first, shifted, w = 1.0 / here, here, (jet_b - 1.0) * x
    ratio = 1.0 / muladd(shifted * here, head + growth, after * muladd(w, unit, here))
    total = term = after * cxu * w * ratio
    smallest, n = _TOLERANCE * abs(jet.primal(head + total)), 2.0
    active &= jet.magnitude(term) > smallest
    while any_lane(active) and n < _MOST_TERMS:
        before, here, after = here, after, muladd(2.0 * n + 1.0, unit, au)
        w = (jet_b - n) * x * n
        alpha = (shifted * before) * (muladd(n - 1.0, xu, cxu) * after) * w
        shifted = muladd(n, unit, au)
        beta = muladd(shifted * here, muladd(n, growth, head), after * muladd(w, unit, n * here))
        carried = alpha * ratio
        ratio = 1.0 / (beta + carried)
        term *= -carried * ratio
        total = where(active, total + term, total)
        active &= jet.magnitude(term) > smallest
        n += 1.0

    a_over_first = jet.expansion(zero, simd.larger(a, 1.0), simd.larger(a, 1.0) * relative_step(a), None)
    rate = a_over_first * unit * over_first * (head + total)
    return rate, jet.primal(muladd(au, total, cxu) * over_first)


@inline
def _log1p_quotient(u: Value) -> Value:
    """log1p(u) / u for u from -0.35 to 0.53."""
    reciprocal = 1.0 / muladd(0.5, u, 1.0)
    s = 0.5 * u * reciprocal
    return muladd(s * s * polynomial(s * s, ATANH), reciprocal, reciprocal)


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
def small_shape_series(a: Value, b: Value, x: Value, log_x: Value, active: Value, zero: Value) -> Value:
    """(1 - I_x(a, b)) · min(b, 1) / a, for a < 1/2 and an I above 0.6. `log_x` is as in `Density`.

    I = x**a / (a B(a, b)) · (1 + a Σ), where Σ is the sum of (1 - b)ₙ xⁿ / (n! (a + n)) over n ≥ 1.
    Each part of log I is a multiple of a, and is divided by it in closed form.
    """
    part_b = relative_step(b)
    jet_a, jet_b = jet.expansion(zero, a, a, None), jet.expansion(zero, b, None, b * part_b)
    term = (1.0 - jet_b) * x
    total, n = term / (jet_a + 1.0), 2.0
    while any_lane(active) and n < _MOST_TERMS:
        term *= (n - jet_b) * x * (1.0 / n)
        total = where(active, total + term / (jet_a + n), total)
        active &= jet.magnitude(term) > _TOLERANCE
        n += 1.0

    big_b = jet_b + 1.0
    over_b = 1.0 / big_b
    log_cx = jet.logarithm((big_b + jet_a) / (jet_a + 1.0), log_x - simd.log1p(1.0 / (a + b + 1.0)))
    gammas = 0.5 * _log1p_quotient(jet_a) - muladd(-0.5, over_b, 1.0) * _log1p_quotient(jet_a * over_b)
    gammas += _stirling_secant(jet.primal(zero) + 1.0, jet_a) - _stirling_secant(big_b, jet_a)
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
    return s * muladd(2.0 * s * s, polynomial(s * s, ATANH), -u)


@inline
def central_quadrature(a: Value, b: Value, x: Value, y: Value, offset: Value, zero: Value) -> Value:
    """r = g / I_x(a, b), for large shapes within a few standard deviations of the mean.

    1 / r is the integral of (1 - yt)**(a - 1) (1 + xt)**(b - 1) over t > 0, nearly half a Gaussian.
    """
    width, total = 1.0 / simd.sqrt(a * y * y + b * x * x), zero
    step_a, step_b, tilt = a * relative_step(a), b * relative_step(b), offset + (x - y)
    for k in range(_RULE.shape[1]):
        t = _RULE[0, k] * width
        left, right = _log1p_remainder(-y * t), _log1p_remainder(x * t)
        power = muladd(a - 1.0, left, muladd(b - 1.0, right, -tilt * t))
        slopes = jet.expansion(zero, 0.0, step_a * (left - y * t), step_b * (right + x * t))
        total += jet.exponential(slopes, _RULE[1, k] * simd.exp(power))
    return 1.0 / (total * width)
