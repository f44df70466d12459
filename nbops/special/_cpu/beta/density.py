"""The density of logit x, g = x**a · y**b / B(a, b), where y = 1 - x. Every tail is a multiple of it.

With A = a + 1, B = b + 1, C = A + B and c = a + b, Stirling's formula for B(A, B) gives

    g = (Cx / A)**a · (Cy / B)**b · ab / c · C / (c + 1) · √(C / 2πAB) · exp(δ(C) - δ(A) - δ(B)),

in which nothing cancels but the two powers. Their exponent is carried in two floats, since its absolute
error is the relative error of g. The formula is stationary in A and B, so they may be rounded.
"""

import math
from typing import NamedTuple

from nbops._backend import inline, simd
from nbops._backend.simd import Value, fma, muladd, polynomial, where
from nbops.special._cpu import jet
from nbops.special._cpu.beta.coefficients import STIRLING, STIRLING_SHIFT
from nbops.special._cpu.extended import log_ratio, swapped, two_sum

# Derivatives are by a relative change of a shape. Above this size their squares would overflow.
_HUGE_SHAPE, _HUGE_SHAPE_STEP = 2.0**490, 2.0**-540
# Below this size the low part of a product would be subnormal.
_TINY_PRODUCT = 2.0**-900


class Shapes(NamedTuple):
    """The share of g that depends on a and b alone: min(a, b, 1) · factor · exp(stirling).

    `slopes` is the jet of log g without the terms in log(Cx / A) and log(Cy / B).
    """

    a: Value
    b: Value
    factor: Value
    stirling: Value
    slopes: Value


class Density(NamedTuple):
    """g = min(a, b, 1) · shapes.factor · exp(exponent + exponent_low), and the jet of its log.

    `log_x` and `log_y` are log(Cx / A) and log(Cy / B). `offset` is λ = ay - bx, and `beyond` says that
    x exceeds A / C.
    """

    exponent: Value
    exponent_low: Value
    slopes: Value
    log_x: Value
    log_y: Value
    offset: Value
    beyond: Value


@inline
def relative_step(shape: Value) -> Value:
    """The part of itself by which a shape moves along its variable of a jet."""
    return where(shape > _HUGE_SHAPE, _HUGE_SHAPE_STEP, 1.0)


@inline
def _stirling_error(z: Value) -> Value:
    """δ(z) for z ≥ 1, by a fit that is close enough to be differentiated twice."""
    v = 1.0 / (z + STIRLING_SHIFT)
    return v * polynomial(v, STIRLING)


@inline
def prepare_shapes(a: Value, b: Value, zero: Value) -> Shapes:
    """For positive, finite shapes. `zero` is a jet of the order wanted."""
    least, big_a, big_b = simd.smaller(a, b), a + 1.0, b + 1.0
    ratio = least / simd.larger(a, b)
    over_a, over_b, over_c1 = 1.0 / big_a, 1.0 / big_b, 1.0 / (big_a + b)
    root = simd.sqrt((over_a + over_b) * (1 / math.tau))
    factor = simd.larger(least, 1.0) * muladd(root, over_c1, root) / (1.0 + ratio)

    part_a, part_b = relative_step(a), relative_step(b)
    step_a, step_b = a * part_a, b * part_b
    jet_a, jet_b = jet.expansion(zero, big_a, step_a, None), jet.expansion(zero, big_b, None, step_b)
    stirling = _stirling_error(jet_a + jet_b) - (_stirling_error(jet_a) + _stirling_error(jet_b))

    # Differences of digammas and trigammas, less δ' and δ'', sorted so that no large terms cancel.
    major = 1.0 / (1.0 + ratio)
    a_in_c, b_in_c = swapped(a < b, major, ratio * major)
    a_in_c1, b_in_c1 = step_a * over_c1, step_b * over_c1
    over_c2 = 0.5 / (0.5 * big_a + 0.5 * big_b)
    a_in_c2, b_in_c2 = step_a * over_c2, step_b * over_c2
    a_in_a1, b_in_b1 = step_a * over_a, step_b * over_b
    # These are 1 unless the rounding of A or B swallowed it.
    raise_a, raise_b = big_a - a, big_b - b
    raise_c = 1.5 - raise_a - raise_b
    da = b_in_c * part_a - a_in_c1 + (raise_a - 0.5) * a_in_a1 + raise_c * a_in_c2
    db = a_in_c * part_b - b_in_c1 + (raise_b - 0.5) * b_in_b1 + raise_c * b_in_c2
    daa = a_in_c1 * a_in_c1 + 0.5 * (a_in_c2 * a_in_c2 - a_in_a1 * a_in_a1)
    daa -= b_in_c * (1.0 + a_in_c) * part_a * part_a + step_a * a_in_a1 * (big_b * over_c2)
    dbb = b_in_c1 * b_in_c1 + 0.5 * (b_in_c2 * b_in_c2 - b_in_b1 * b_in_b1)
    dbb -= a_in_c * (1.0 + b_in_c) * part_b * part_b + step_b * b_in_b1 * (big_a * over_c2)
    dab = a_in_c * b_in_c * part_a * part_b + a_in_c1 * b_in_c1 + a_in_c2 * (step_b + 0.5 * b_in_c2)
    slopes = stirling + jet.expansion(zero, 0.0, da, db, 0.5 * daa, dab, 0.5 * dbb)
    return Shapes(a, b, factor, jet.primal(stirling), slopes)


@inline
def density_at(shapes: Shapes, t: Value, mirrored: Value) -> Density:
    """g at x = t, or where `mirrored` at y = t, for 0 < t ≤ 1/2."""
    p, q = swapped(mirrored, shapes.a, shapes.b)
    # The mass C is split as Ct and C(1 - t), beside P and Q. All are in eighths, so that no sum overflows.
    big_p, big_q = 0.125 * (p + 1.0), 0.125 * (q + 1.0)
    mass, mass_low = two_sum(big_p, big_q)
    tiny = mass * t < _TINY_PRODUCT
    lifted = where(tiny, t * 2.0**256, t)
    share = mass * lifted
    share_low = muladd(mass_low, lifted, fma(mass, lifted, -share))
    gap, gap_low = two_sum(share, -big_p)
    gap, gap_low = two_sum(gap, gap_low + share_low)
    other, other_low = two_sum(big_q, -gap)
    log_p, log_p_low = log_ratio(share, share_low, where(tiny, -256.0, 0.0), big_p, gap, gap_low)
    log_q, log_q_low = log_ratio(other, other_low - gap_low, simd.splat(0.0, t), big_q, -gap, -gap_low)

    power_p, power_q = p * log_p, q * log_q
    exponent, low = two_sum(power_p, power_q)
    low += muladd(p, log_p_low, fma(p, log_p, -power_p)) + muladd(q, log_q_low, fma(q, log_q, -power_q))
    low = where(exponent > -math.inf, low + shapes.stirling, 0.0)

    offset = muladd(-8.0, gap, (muladd(8.0, big_q, -q) * t - muladd(8.0, big_p, -p) * (1.0 - t)))
    log_x, log_y = swapped(mirrored, log_p + log_p_low, log_q + log_q_low)
    step_a, step_b = shapes.a * relative_step(shapes.a), shapes.b * relative_step(shapes.b)
    slopes = shapes.slopes + jet.expansion(shapes.slopes, 0.0, step_a * log_x, step_b * log_y)
    return Density(
        exponent, low, slopes, log_x, log_y, where(mirrored, -offset, offset), (gap > 0.0) ^ mirrored
    )
