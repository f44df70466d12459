"""The point at which a tail has a given probability, by a safeguarded iteration in s = log x.

The density of s is log-concave, so the log of either tail is concave in s: straight far to the left, and
exponential far to the right. Each step fits an exponential to it.
"""

import math

import numpy as np

from nbops._backend import Formula, inline, simd
from nbops._backend.simd import Value, all_lanes, any_lane, from_bits, larger, muladd, smaller, to_bits, where
from nbops._backend.simd.elementary import LN2_HIGH, LN2_LOW, ROOT_HALF
from nbops.special._cpu import jet
from nbops.special._cpu.coefficients import NDTRI_GUESS_P, NDTRI_GUESS_Q
from nbops.special._cpu.extended import as_float, nearest_positive, split
from nbops.special._cpu.gamma import log_gamma
from nbops.special._cpu.grouped import LANES, in_groups
from nbops.special._cpu.incomplete_gamma.loops import side_of
from nbops.special._cpu.incomplete_gamma.methods import LARGE_SHAPE
from nbops.special._cpu.incomplete_gamma.tail import tail_at
from nbops.special._cpu.rational import rational

# The bits of positive floats are in order, and their mean halves the range of s.
_INFINITY = 0x7FF << 52
# After this many fitted steps only bisection is left, which ends within 64 more.
_MOST_FITTED_STEPS = 24
# The error that a last step may leave in s, which is the relative error of x.
_TOLERANCE = 1e-16


@inline
def _first_guess(a: Value, upper: Value, p: Value) -> Value:
    """A point near the one whose tail is p ≤ 1/2."""
    log_p = simd.log(p)
    t = simd.sqrt(-log_p) / ROOT_HALF
    z = t - rational(t, NDTRI_GUESS_P, NDTRI_GUESS_Q)
    # Wilson and Hilferty's approximation: the cube root of a gamma variable is normal.
    variance = (1 / 9) / a
    root = muladd(where(upper, z, -z), simd.sqrt(variance), 1.0 - variance)
    guess = a * root * root * root
    skewed = (a < 1.0) | ~(abs(root - 1.0) < 0.4)
    if any_lane(skewed):
        # P is x**a / Γ(a + 1) · (1 - a x / (a + 1) + ...).
        log_factorial = where(a < 1e-8, -np.euler_gamma * a, log_gamma(a + 1.0))
        log_rest = where(p > 1e-8, simd.log(1.0 - p), -p)
        power = simd.exp((where(upper, log_rest, log_p) + log_factorial) / a)
        # Q is x**(a - 1) exp(-x) / Γ(a) · (1 + O(1 / x)).
        far = simd.log(a) - log_factorial - log_p
        right = muladd(a - 1.0, simd.log(far + a + 1.0), far)
        guess = where(skewed & (power < 0.3 * (a + 1.0)), power / (1.0 - power / (a + 1.0)), guess)
        guess = where(skewed & upper & (far > larger(1.5, 3.0 * a)), right, guess)
    return nearest_positive(guess)


@inline
def _solve(a: Value, upper: Value, p: Value) -> Value:
    """The point whose tail is p, which is positive and at most 1/2."""
    rest, zero = 1.0 - p, jet.zero(a, 0)
    key = to_bits(_first_guess(a, upper, p))
    below, above, active, steps = simd.splat(0, key), simd.splat(_INFINITY, key), p > 0.0, 0
    while any_lane(active):
        x = from_bits(key)
        tail = tail_at(a, x, zero)
        # The residual is the log of a ratio. A difference of logs would lose digits where p is tiny.
        other = (tail.side > 0.0) ^ upper
        (target, target_twos), (unit, unit_twos) = split(where(other, rest, p)), split(tail.unit)
        twos = as_float(unit_twos - target_twos)
        residual = muladd(twos, LN2_HIGH, tail.exponent) + tail.exponent_low
        residual += muladd(twos, LN2_LOW, simd.log(tail.factor * (unit / target)))
        newton, excess = residual / tail.rate, tail.excess + tail.side
        # Where the fitted exponential levels off short of the target, go a few times Newton's step.
        bend = smaller(larger(excess * newton, -0.95), 1e300)
        step = where(abs(bend) > 1e-20, simd.log1p(bend) / bend, 1.0) * tail.side * newton
        growth = simd.expm1(smaller(larger(step, -36.0), 700.0))
        proposal = to_bits(muladd(x, growth, x))

        # The step's error is its cube times the third derivative of log T over the first.
        size = abs(step)
        error = size * ((size * excess) * (size * (excess + tail.rate)) + size * (size * x + size))
        too_low = (residual < 0.0) ^ (tail.side > 0.0)
        below, above = where(too_low, key, below), where(too_low, above, key)
        done = (error < _TOLERANCE) | (proposal == key) | (above - below <= 1)
        # Next to an end, the proposal says whether the root rounds to it.
        last, inner = smaller(larger(proposal, below), above), smaller(larger(proposal, 1), _INFINITY - 1)
        fitted = (inner > below) & (inner < above) & (steps < _MOST_FITTED_STEPS)
        key = where(active, where(done, last, where(fitted, inner, below + ((above - below) >> 1))), key)
        active &= ~done
        steps += 1
    return from_bits(key)


@inline
def _root(a: Value, y: Value, form: Value) -> Value:
    """The x at which the form's tail is y. Every request becomes one for a tail of at most 1/2."""
    upper, p = (side_of(form) > 0.0) ^ (y > 0.5), smaller(y, 1.0 - y)
    regular = (a > 0.0) & (a < math.inf) & (p > 0.0)
    x = _solve(where(regular, a, 100.0), upper, where(regular, p, 0.5))
    if not all_lanes(regular):
        x = where(regular, x, where((p == 0.0) & (a >= 0.0), where(upper, math.inf, 0.0), math.nan))
    return x


@inline
def _group_of(a: Value, y: Value, form: Value) -> Value:
    """The methods that a root needs follow mostly from its shape."""
    return where(a >= LARGE_SHAPE, 0.0, where(a >= 2.0, 1.0, where(a >= 1.0, 2.0, simd.splat(3.0, a))))


ROOT = Formula(in_groups(_root, _group_of, LANES), _root)
