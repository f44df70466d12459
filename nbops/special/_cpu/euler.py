"""Euler's gamma and beta functions themselves, and the log of the multivariate gamma function, in float64.

The exponential of a log would magnify that log's rounding by up to 700. Here the exponents of Stirling's
formula are carried in two floats, and powers of two are kept apart until the end.
"""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, fma, muladd, where
from nbops.special._cpu import jet
from nbops.special._cpu.beta.density import prepare_shapes
from nbops.special._cpu.extended import LARGEST, ldexp, log_ratio, split, split_exp, two_sum
from nbops.special._cpu.gamma import log_gamma, stirling_error
from nbops.special._cpu.log_beta import ordered, reflected_arguments
from nbops.special._cpu.reflection import offset, sine

# Γ(x) is inf from here on, and Γ(-x) is 0 even one ulp from a pole.
_SATURATED = 200.0
# Up to this argument, a factorial is a float exactly.
_LAST_EXACT = 23
#: Each dimension is a step of a loop that cannot be interrupted. A matrix of this order would fill 8 TB.
LARGEST_DIMENSION = 10**6
_LOG_PI = math.log(math.pi)


@inline
def _parity(x: Value) -> Value:
    """-1 where the nearest integer is odd, else 1."""
    half = 0.5 * simd.rint(x)
    return where(simd.floor(half) == half, 1.0, simd.splat(-1.0, x))


@inline
def _times_log(x: Value, log: Value, log_low: Value) -> tuple[Value, Value]:
    product = x * log
    return product, muladd(x, log_low, fma(x, log, -product))


@inline
def gamma(x: Value) -> Value:
    size, one, nothing = simd.smaller(_SATURATED, abs(x)), simd.splat(1.0, x), simd.splat(0.0, x)
    t = where(size < 1.0, size + 1.0, size)
    power, power_low = _times_log(t, *log_ratio(t, nothing, 0.0, one, t - 1.0, nothing))
    exponent, low = two_sum(power, -t)
    mantissa, twos = split_exp(exponent, low + power_low + stirling_error(t))
    mantissa *= simd.sqrt(math.tau / t)
    # Γ(x) = π / (sin(πx) Γ(1 - x))
    top, bottom = mantissa, where(size < 1.0, x, 1.0)
    if any_lane(x < 0.0):
        mirror = _parity(x) * sine(offset(x)) * mantissa * where(size < 1.0, 1.0, size)
        top, twos = where(x < 0.0, where(mirror == 0.0, math.nan, one), top), where(x < 0.0, -twos, twos)
        bottom = where(x < 0.0, mirror, bottom)
    result = ldexp(top / bottom, twos)

    whole = (x == simd.floor(x)) & (x >= 1.0) & (x <= _LAST_EXACT)
    if any_lane(whole):
        factorial = one
        for k in range(2, _LAST_EXACT):
            factorial = where(x > k, factorial * k, factorial)
        result = where(whole, factorial, result)
    return result


@inline
def _positive_beta(a: Value, b: Value, zero: Value) -> tuple[Value, Value]:
    """B(a, b) as m · 2**k for a ≥ b > 0, from the formula for the density in `beta.density`."""
    shapes = prepare_shapes(a, b, zero)
    big_a, big_b = 0.125 * (a + 1.0), 0.125 * (b + 1.0)
    total, total_low = two_sum(big_a, big_b)
    power_a, low_a = _times_log(a, *log_ratio(total, total_low, 0.0, big_a, big_b, zero))
    power_b, low_b = _times_log(b, *log_ratio(total, total_low, 0.0, big_b, big_a, zero))
    exponent, low = two_sum(power_a, power_b)
    mantissa, twos = split_exp(-exponent, -(low + low_a + low_b + shapes.stirling))
    divisor, divisor_twos = split(simd.smaller(b, 1.0))
    mantissa, more_twos = split(mantissa / (shapes.factor * divisor))
    return mantissa, twos + more_twos - divisor_twos


@inline
def _reflected(large: Value, small: Value, mantissa: Value, twos: Value) -> Value:
    """B for small ≤ 0, from that at `reflected_arguments`, by the formulas beside those."""
    total, r_large, r_small = large + small, offset(large), offset(small)
    # Each case has a quotient of sines, in which S(small) is the one that may be tiny.
    pole, pole_twos = split(abs(sine(r_small)))
    pole = simd.copysign(pole, r_small)
    size, size_twos = split(abs(large))
    ratio = _parity(large) * sine(r_large + r_small) / pole
    # A huge sum magnifies the rounding of 1 - small by its log, which this takes back.
    mirror, mirror_low = two_sum(-small, 1.0)
    growth = muladd(mirror_low, simd.log(1.0 + simd.smaller(abs(total), LARGEST) / mirror), 1.0)
    first = ldexp(_parity(small) * growth / (pole * size * mantissa), -(pole_twos + size_twos + twos))
    second = ldexp(ratio * mantissa, twos - pole_twos)
    third = ldexp(ratio / (_parity(large) * sine(r_large)) / ((1.0 - total) * mantissa), -(pole_twos + twos))
    result = where(total > 0.0, first, where(large > 0.0, second, third))
    result = where(large == math.inf, simd.copysign(math.inf, first), result)
    # The poles of two integers may cancel.
    removable = (r_small == 0.0) & (r_large == 0.0) & (large > 0.0) & (total <= 0.0) & (total > -math.inf)
    infinite = (r_small == 0.0) | ((r_large == 0.0) & (large <= 0.0))
    return where(removable, _parity(large) * ldexp(mantissa, twos), where(infinite, math.inf, result))


@inline
def beta(a: Value, b: Value) -> Value:
    zero, (large, small) = jet.zero(a, 0), ordered(a, b)
    p, q = large, small
    if any_lane(small <= 0.0):
        p, q = ordered(*reflected_arguments(large, small))
    mantissa, twos = _positive_beta(p, q, zero)
    result = where(large < math.inf, ldexp(mantissa, twos), where(small < large, 0.0, math.nan))
    if any_lane(small <= 0.0):
        result = where(
            small <= 0.0, where(large == large, _reflected(large, small, mantissa, twos), large), result
        )
    return result


@inline
def multigammaln(a: Value, d: Value) -> Value:
    valid = (a > 0.5 * (d - 1.0)) & (d >= 0.0) & (d <= LARGEST_DIMENSION) & (d == simd.floor(d))
    total, j = d * (d - 1.0) * (0.25 * _LOG_PI), 0.0
    while any_lane(valid & (j < d)):
        total, j = where(j < d, total + log_gamma(a - 0.5 * j), total), j + 1.0
    return where(valid, total, math.nan)
