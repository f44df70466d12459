"""exp of a number that is not positive, in float64 lanes, at two thirds of the cost of `simd.exp`.

`like` has the precision that the result will be rounded to: for float32, half the terms are enough.
"""

from nbops._backend import inline, simd
from nbops._backend.simd import Value, by_precision, muladd, polynomial
from nbops._backend.simd.elementary import LN2_HIGH, LN2_LOW, LOG2_E

# Printed by `python tools/special_fit.py decay`.
# expm1(r) / r for |r| ≤ log(2) / 2; error 2e-17
EXP = (
    2.5054520296273746e-08, 2.7626427383224894e-07, 2.7557407988773513e-06, 2.4801504208606313e-05,
    0.0001984126971410564, 0.0013888888932567088, 0.008333333333395209, 0.04166666666657304,
    0.16666666666666566, 0.5000000000000006, 1.0,
)  # fmt: skip
# (2^r - 1) / r for |r| ≤ 1 / 2; error 1e-08
EXP2_SINGLE = (
    0.00015405709563804442, 0.0013390729006769449, 0.009618230665337322, 0.055503574498492775,
    0.240226498371896, 0.6931471879215937,
)  # fmt: skip
#: `lifted_exp` is this much too large. So it is never subnormal, and a shift can make its exponent.
LIFT = 2.0**256
# exp of this is 0 in float64 even when summed 2**64 times, yet normal when lifted.
_LOWEST = -800.0
# Adding this rounds to an integer k, and leaves the exponent field of LIFT · 2**k in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023 + 256


@inline
def lifted_exp(x: Value, like: Value) -> Value:
    """LIFT · exp(x) for x ≤ 0 or NaN."""
    x = simd.larger(_LOWEST, x)
    shifted = muladd(x, LOG2_E, _ROUNDER)
    minus_k = _ROUNDER - shifted
    if by_precision(like, True, False):
        r = muladd(x, LOG2_E, minus_k)
    else:
        r = muladd(minus_k, LN2_LOW, muladd(minus_k, LN2_HIGH, x))
    series = polynomial(r, by_precision(like, EXP2_SINGLE, EXP))
    return muladd(r, series, 1.0) * simd.from_bits(simd.to_bits(shifted) << 52)


@inline
def decay(x: Value, like: Value) -> Value:
    """exp(x) for x ≤ 0 or NaN."""
    return lifted_exp(x, like) * (1 / LIFT)
