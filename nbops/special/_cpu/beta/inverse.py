"""The point at which a tail has a given probability, by a safeguarded iteration in s = logit x.

The density of s is log-concave, so the log of either tail is concave in s: straight where the tail is a
power of x, and exponential where it is a gamma distribution's. Each step fits an exponential to it.
"""

import math

import numpy as np

from nbops._backend import Arrays, Formula, inline, kernel, load_operands, simd, store_results
from nbops._backend.simd import Value, all_lanes, any_lane, from_bits, larger, muladd, smaller, to_bits, where
from nbops._backend.simd.elementary import LN2
from nbops.special._cpu.beta.density import Shapes, prepare_shapes
from nbops.special._cpu.beta.tail import tail_at
from nbops.special._cpu.error_function import ndtri
from nbops.special._cpu.extended import LOWEST_EXPONENT, as_float, split, swapped
from nbops.special._cpu.grouped import LANES

# A point is a key: the bits of x up to 1/2, then those of 1/2 plus the floats between y and 1/2.
# Keys are in order, keep the digits of both x and y, and halve the range of s when they are averaged.
_HALF = 0x3FE << 52
_ONE = 2 * _HALF
# After this many fitted steps only bisection is left, which ends within 64 more.
_MOST_FITTED_STEPS = 24
# The error that a last step may leave in s, which is the relative error of x and of y.
_TOLERANCE = 1e-16
# Below this shape the cube root of a gamma variable is far from normal.
_SKEWED = 0.3


@inline
def _key(x: Value, y: Value) -> Value:
    """The point whose odds are x / y."""
    bits = to_bits(smaller(x, y) / (x + y))
    return where(x > y, _ONE - bits, bits)


@inline
def _point(key: Value) -> tuple[Value, Value]:
    t = from_bits(smaller(key, _ONE - key))
    return swapped(key > _HALF, t, 1.0 - t)


@inline
def _moved(x: Value, y: Value, step: Value) -> Value:
    """The point at log(x / y) + step."""
    factor = simd.exp(-smaller(abs(step), 700.0))
    return _key(where(step < 0.0, x * factor, x), where(step < 0.0, y, y * factor))


@inline
def _first_guess(shapes: Shapes, p: Value) -> Value:
    """A point near the one whose lower tail is p ≤ 1/2."""
    a, b = shapes.a, shapes.b
    # Paulson's approximation: the cube roots of the two gamma variables in the odds are normal.
    z, clipped_a, clipped_b = ndtri(p), larger(a, _SKEWED), larger(b, _SKEWED)
    variance_a, variance_b = (1 / 9) / clipped_a, (1 / 9) / clipped_b
    mean_a, mean_b = 1.0 - variance_a, 1.0 - variance_b
    top = mean_a * mean_a - z * z * variance_a
    root = top / (mean_a * mean_b - z * simd.sqrt(top * variance_b + mean_b * mean_b * variance_a))
    normal = _key(0.5 * clipped_a * root * root * root, 0.5 * clipped_b)

    # Each tail is below its power law, exp(as) / (a B) or exp(-bs) / (b B), and meets it far out.
    log_odds = simd.log((a + 1.0) / (b + 1.0))
    log_x, log_y = -simd.log1p((b + 1.0) / (a + 1.0)), -simd.log1p((a + 1.0) / (b + 1.0))
    least, scale = smaller(smaller(a, b), 1.0), shapes.factor * simd.exp(shapes.stirling)
    left = log_x + (b * log_y + simd.log(p * (a / least) / scale)) / a
    right = -log_y - (a * log_x + simd.log((1.0 - p) * (b / least) / scale)) / b
    use_left = where(a < _SKEWED, left < log_odds, ~(top > 0.0))
    use_right = ~use_left & (b < _SKEWED) & (right > log_odds)
    half = simd.splat(0.5, p)
    power = _moved(half, half, where(use_right, right, left))
    guess = where(use_left | use_right, power, where(left < log_odds - 2.0, larger(normal, power), normal))
    return smaller(larger(guess, 1), _ONE - 1)


@inline
def _solve(shapes: Shapes, p: Value) -> Value:
    """The point whose lower tail is p, for 0 < p ≤ 1/2."""
    key = _first_guess(shapes, p)
    below, above, active, steps = simd.splat(0, key), simd.splat(_ONE, key), p > 0.0, 0
    while any_lane(active):
        x, y = _point(key)
        tail = tail_at(shapes, smaller(x, y), key > _HALF, False, simd.splat(0.0, p))
        # The residual is the log of a ratio. A difference of logs would lose digits where p is tiny.
        (target, target_twos), (mantissa, twos) = split(where(tail.upper, 1.0 - p, p)), split(tail.mantissa)
        residual = muladd(as_float(tail.twos + twos - target_twos), LN2, simd.log(mantissa / target))
        residual += smaller(tail.exponent - LOWEST_EXPONENT, 0.0)
        rate = tail.rate * tail.rate_unit
        newton = residual / rate
        # Where the fitted exponential levels off short of the target, go a few times Newton's step.
        bend = smaller(larger(tail.excess * newton, -0.95), 1e300)
        step = where(abs(bend) > 1e-20, simd.log1p(bend) / bend, 1.0) * where(tail.upper, newton, -newton)
        proposal = _moved(x, y, step)

        # The step's error is its cube times the third derivative of log T over the first.
        size, spread = abs(step), (shapes.a * y) * y + (shapes.b * x) * x
        error = size * ((size * tail.excess) * (size * (tail.excess + rate)) + size * (size * spread + size))
        too_low = (residual < 0.0) ^ tail.upper
        below, above = where(too_low, key, below), where(too_low, above, key)
        converged = (error < _TOLERANCE) | (proposal == key)
        no_gap = above - below <= 1
        # Next to an end, the proposal says whether the root rounds to it.
        last = smaller(larger(proposal, below), above)
        inner = smaller(larger(proposal, 1), _ONE - 1)
        fitted = (inner > below) & (inner < above) & (steps < _MOST_FITTED_STEPS)
        following = where(fitted, inner, below + ((above - below) >> 1))
        key = where(active, where(converged | no_gap, last, following), key)
        active &= ~(converged | no_gap)
        steps += 1
    return key


@inline
def _both_ends(a: Value, b: Value, p: Value, upper: Value) -> tuple[Value, Value]:
    """y = 1 - x and then x, at which the lower or the `upper` tail is p."""
    valid = (a > 0.0) & (b > 0.0) & (p >= 0.0) & (p <= 1.0)
    # By symmetry every request is one for a lower tail of at most 1/2.
    mirrored, p = (p > 0.5) ^ (upper != 0.0), smaller(p, 1.0 - p)
    a, b = swapped(mirrored, a, b)
    regular = valid & (p > 0.0) & (a < math.inf) & (b < math.inf)
    shapes = prepare_shapes(where(regular, a, 1.0), where(regular, b, 1.0), simd.splat(0.0, p))
    x, y = _point(_solve(shapes, where(regular, p, 0.5)))
    if not all_lanes(regular):
        # At an infinite shape SciPy has an inner quantile only where the other shape is 1.
        inner = where((a == 1.0) & (b == math.inf), 0.0, where((b == 1.0) & (a == math.inf), 1.0, math.nan))
        limit = where(valid, where(p == 0.0, 0.0, inner), math.nan)
        x, y = where(regular, x, limit), where(regular, y, 1.0 - limit)
    return swapped(mirrored, y, x)


@inline
def _root(a: Value, b: Value, p: Value, upper: Value) -> Value:
    return _both_ends(a, b, p, upper)[1]


@kernel
def _loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
    like = simd.zeros(np.float64, LANES)
    for i in range(start, stop, simd.width(like)):
        store_results(outputs, i, _both_ends(*load_operands(inputs, i, like, stop - i)), stop - i)


@inline
def _root_loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
    # x is stored last, over y.
    _loop(start, stop, inputs, outputs + outputs)


ROOT, BOTH_ENDS = Formula(_root_loop, _root), Formula(_loop, _both_ends)
