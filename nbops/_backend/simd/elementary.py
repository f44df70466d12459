"""exp and log in the SIMD vocabulary, since LLVM calls libm once for each lane.

Both precisions share one source. Errors are at most 1 ulp for `exp` and `log`, and 2 ulp for `expm1`
and `log1p`, subnormal numbers included. A scalar and a lane give the same bits.
"""

import math

from nbops._backend.compile import inline
from nbops._backend.simd.arithmetic import (
    by_precision,
    convert,
    from_bits,
    larger,
    muladd,
    polynomial,
    smaller,
    splat,
    to_bits,
    where,
)
from nbops._backend.simd.lanes import Value

# Worked out here: in a CUDA kernel, math.log(2) would be a call at each use.
LN2, LOG2_E, ROOT_HALF = math.log(2), 1 / math.log(2), math.sqrt(0.5)
#: log 2 in two parts, the first so short that its product with any exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10

# Each series is mpmath.chebyfit's, highest power first.
# (expm1(r) - r) / r² for |r| ≤ 1.001 · ln 2 / 2:
_EXP_SINGLE = (
    0.00019891080463998843, 0.0013933730715792083, 0.008333310844647862, 0.04166646419740569,
    0.16666666681704215, 0.5,
)  # fmt: skip
_EXP_DOUBLE = (
    2.09147553258932e-09, 2.5105312729622103e-08, 2.755727347871858e-07, 2.755725517000089e-06,
    2.480158732567746e-05, 0.0001984126987500228, 0.0013888888888883711, 0.008333333333326084,
    0.04166666666666667, 0.1666666666666667, 0.5,
)  # fmt: skip
# (2 · atanh(s) / s - 2) / z for z = s² ≤ 0.0295:
_LOG_SINGLE = (0.2958215894676855, 0.3998873183116415, 0.6666668515877068)
_LOG_DOUBLE = (
    0.14619343453512615, 0.15331487235865734, 0.18182896183483085, 0.2222221103781659,
    0.28571428626570206, 0.3999999999989819, 0.666666666666667,
)  # fmt: skip


@inline
def _constant(like: Value, single: float, double: float) -> Value:
    return splat(by_precision(like, single, double), like)


@inline
def _ln2(like: Value) -> tuple[Value, Value]:
    return _constant(like, 0.693145751953125, LN2_HIGH), _constant(like, 1.4286068203094173e-06, LN2_LOW)


@inline
def two_to(k: Value, like: Value) -> Value:
    """2**k in the type of `like`, for integers k at which that is a normal number."""
    biased = (k + by_precision(like, 127, 1023)) << by_precision(like, 23, 52)
    return from_bits(convert(biased, to_bits(like)))


@inline
def _reduce_exponential(x: Value) -> tuple[Value, Value]:
    """An integer k and a small p with exp(x) = 2**k · (1 + p)."""
    # Adding this constant rounds to an integer, and leaves that integer in the low bits.
    rounder = _constant(x, 1.5 * 2.0**23, 1.5 * 2.0**52)
    shifted = muladd(x, splat(LOG2_E, x), rounder)
    minus_k = rounder - shifted
    high, low = _ln2(x)
    r = muladd(minus_k, low, muladd(minus_k, high, x))
    series = polynomial(r, by_precision(x, _EXP_SINGLE, _EXP_DOUBLE))
    return to_bits(shifted) - to_bits(rounder), muladd(r * r, series, r)


@inline
def exp(x: Value) -> Value:
    clamped = smaller(_constant(x, 89.0, 710.0), larger(_constant(x, -104.0, -746.0), x))
    k, p = _reduce_exponential(clamped)
    # In two steps, so that the result may be subnormal or overflow while each factor is normal.
    first = two_to(k >> 1, x)
    return muladd(p, first, first) * two_to(k - (k >> 1), x)


@inline
def expm1(x: Value) -> Value:
    k, p = _reduce_exponential(smaller(_constant(x, 89.0, 710.0), larger(splat(-60.0, x), x)))
    half_scale = two_to(k - 1, x)
    half = muladd(p, half_scale, half_scale - splat(0.5, x))
    return where(abs(x) < 1e-20, x, half + half)


@inline
def _nearest_exponent(x: Value) -> Value:
    """The integer k that puts a normal, positive x / 2**k between √½ and √2."""
    return (to_bits(x) - to_bits(splat(ROOT_HALF, x))) >> by_precision(x, 23, 52)


@inline
def _log_of_parts(k: Value, f: Value) -> Value:
    """log(2**k · (1 + f)) by 2 · atanh(s), arranged so that the rounding of s hardly counts."""
    s = f / (f + splat(2.0, f))
    z, half_square = s * s, splat(0.5, f) * f * f
    high, low = _ln2(f)
    rest = muladd(
        s, muladd(z, polynomial(z, by_precision(f, _LOG_SINGLE, _LOG_DOUBLE)), half_square), k * low
    )
    return muladd(k, high, f - (half_square - rest))


@inline
def _with_log_limits(argument: Value, result: Value) -> Value:
    result = where(argument < math.inf, result, argument)
    limit = where(argument == 0, splat(-math.inf, result), splat(math.nan, result))
    return where(argument > 0, result, limit)


@inline
def log(x: Value) -> Value:
    subnormal = x < _constant(x, 2.0**-126, 2.0**-1022)
    normal = where(subnormal, x * splat(2.0**64, x), x)
    k = _nearest_exponent(normal)
    mantissa = from_bits(convert(to_bits(normal) - (k << by_precision(x, 23, 52)), to_bits(x)))
    exponent = convert(k, x)
    exponent = where(subnormal, exponent - splat(64.0, x), exponent)
    return _with_log_limits(x, _log_of_parts(exponent, mantissa - splat(1.0, x)))


@inline
def log1p(x: Value) -> Value:
    one = splat(1.0, x)
    k = _nearest_exponent(one + x)
    # (1 + x) / 2**k - 1 from x itself, so that the rounding of 1 + x is not in it.
    scale = two_to(2 - k, x) * splat(0.25, x)
    result = _with_log_limits(one + x, _log_of_parts(convert(k, x), muladd(x, scale, scale - one)))
    return where(abs(x) < 1e-20, x, result)
