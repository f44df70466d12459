"""Products. That of floats is a mantissa and an exponent, so it overflows only if the result does.

Lanes take every eighth element, so a plain product of 1e200, 1e-200, 1e200, ... would overflow in one lane
and vanish in the next.
"""

import math
import operator

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where
from nbops._families.reduction.record import Reduction, State, first_plane
from nbops._families.reduction.states import each


@inline
def _start_plainly(like: Value) -> State:
    return (simd.splat(1, like),)


@inline
def _multiply_plainly(state: State, other: Value | State) -> State:
    return each(operator.mul, state, other)


#: Multiplications in the inputs' dtype and no more, as integers need.
PLAIN_PRODUCT = Reduction(_start_plainly, _multiply_plainly, _multiply_plainly, first_plane, wide=False)


@inline
def _split(x: Value) -> State:
    """x as a mantissa from 1 to 2 and a power of two. Zeros, infinities and NaN stay whole."""
    is_tiny = abs(x) < 2.0**-1022
    bits = simd.to_bits(where(is_tiny, x * 2.0**64, x))
    exponent = ((bits >> 52) & 0x7FF) - 1023
    is_split = (abs(x) < math.inf) & (x != 0)
    mantissa = where(is_split, simd.from_bits(bits - (exponent << 52)), x)
    return mantissa, simd.convert(simd.convert(exponent, np.int32), x) - where(is_tiny, 64.0, 0.0)


@inline
def _start(like: Value) -> State:
    return like + 1.0, like


@inline
def _multiply(state: State, x: Value) -> State:
    mantissa, exponent = _split(where(x == x, x, 1.0))
    return state[0] * mantissa, state[1] + exponent


@inline
def _merge(a: State, b: State) -> State:
    mantissa, exponent = _split(a[0] * b[0])
    return mantissa, a[1] + b[1] + exponent


@inline
def _product(state: State) -> Value:
    """The power of two is applied in two halves, each a normal number; only the second can round."""
    mantissa, exponent = state
    k = simd.convert(simd.smaller(simd.larger(exponent, -1100.0), 1100.0), np.int64)
    return mantissa * simd.two_to(k >> 1, mantissa) * simd.two_to(k - (k >> 1), mantissa)


NANPROD = Reduction(_start, _multiply, _merge, _product, cost_ns=0.6)
