"""More digits and more range than a float64 has: sums of two floats, and powers of two kept apart."""

from nbops._backend import inline, simd
from nbops._backend.simd import Value, fma, from_bits, muladd, to_bits, where
from nbops._backend.simd.decay import EXP
from nbops._backend.simd.elementary import LN2, LN2_HIGH, LN2_LOW
from nbops.special._cpu.coefficients import ATANH_NEAR
from nbops.special._cpu.rational import in_two_chains

TINIEST = 5e-324
LARGEST = 1.7976931348623157e308
# Below e to this power nothing that we multiply by brings a number back into range.
LOWEST_EXPONENT = -4000.0
# Adding this rounds to an integer, and leaves it in the low bits. Before AVX-512, no vector instruction
# converts between float64 and int64.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2.0**52, 0x4338 << 48


@inline
def nearest_positive(x: Value) -> Value:
    """The positive, finite number that is nearest to x. NaN gives one too."""
    return simd.smaller(simd.larger(x, TINIEST), LARGEST)


@inline
def as_float(k: Value) -> Value:
    """An integer of fewer than 52 bits."""
    return from_bits(k + _ROUNDER_BITS) - _ROUNDER


@inline
def as_integer(x: Value) -> Value:
    """The inverse of `as_float`."""
    return to_bits(x + _ROUNDER) - _ROUNDER_BITS


@inline
def two_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """x + y, and what its rounding lost."""
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


@inline
def swapped(mask: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return where(mask, y, x), where(mask, x, y)


@inline
def split(x: Value) -> tuple[Value, Value]:
    """m from 1 to 2 and an integer k with x = m · 2**k, for a positive x that may be subnormal."""
    small = x < 1.0
    bits = to_bits(where(small, x * 2.0**64, x))
    k = (bits >> 52) - 1023
    return from_bits(bits - (k << 52)), where(small, k - 64, k)


@inline
def split_reciprocal(x: Value) -> tuple[Value, Value]:
    """1 / x as m · 2**k. A derivative may be in range although its divisor's reciprocal is not."""
    mantissa, twos = split(x)
    return 1.0 / mantissa, -twos


@inline
def ldexp(x: Value, k: Value) -> Value:
    """x · 2**k, for any integer k."""
    k = simd.smaller(4000, simd.larger(-4000, k))
    quarter = k >> 2
    factor = from_bits((quarter + 1023) << 52)
    return x * factor * factor * factor * from_bits((quarter + (k & 3) + 1023) << 52)


@inline
def split_exp(high: Value, low: Value) -> tuple[Value, Value]:
    """m near 1 and an integer k with exp(high + low) = m · 2**k."""
    in_range = high + low > LOWEST_EXPONENT
    high, low = where(in_range, high, LOWEST_EXPONENT), where(in_range, low, 0.0)
    shifted = muladd(high + low, 1 / LN2, _ROUNDER)
    k = shifted - _ROUNDER
    r = muladd(k, -LN2_HIGH, high) + muladd(k, -LN2_LOW, low)
    return muladd(r, in_two_chains(r, EXP), 1.0), to_bits(shifted) - _ROUNDER_BITS


@inline
def nearest_multiple(x: Value, unit: Value) -> tuple[Value, Value]:
    """A whole number k, and 2**k · unit, by which x is from 2/3 to 3/2. For positive, normal numbers."""
    k = (to_bits(x) - to_bits(unit) + 2**51) >> 52
    return as_float(k), from_bits(to_bits(unit) + (k << 52))


@inline
def log_near(k: Value, nearby: Value, gap: Value, gap_low: Value) -> tuple[Value, Value]:
    """log(2**k · (1 + (gap + gap_low) / nearby)) in two parts, to about 1e-18 of itself.

    The second factor is from 2/3 to 3/2, and its log is 2 atanh(s).
    """
    total = muladd(2.0, nearby, gap)
    total_low = (gap - muladd(-2.0, nearby, total)) + gap_low
    reciprocal = 1.0 / total
    s = gap * reciprocal
    s_low = muladd(-s, total_low, fma(-s, total, gap) + gap_low) * reciprocal
    z = s * s
    rest = muladd(z, muladd(s, in_two_chains(z, ATANH_NEAR), s_low), s_low)
    whole = k * LN2_HIGH
    high = muladd(2.0, s, whole)
    return high, muladd(2.0, rest, muladd(k, LN2_LOW, muladd(2.0, s, whole - high)))


@inline
def log_ratio(
    top: Value, top_low: Value, twos: Value, bottom: Value, gap: Value, gap_low: Value
) -> tuple[Value, Value]:
    """log(2**twos · (top + top_low) / bottom) in two parts.

    Near 1 the ratio is taken from `gap + gap_low`, which is its numerator less its denominator.
    """
    k, nearby = nearest_multiple(top, bottom)
    k += twos
    return log_near(k, nearby, where(k == 0.0, gap, top - nearby), where(k == 0.0, gap_low, top_low))
