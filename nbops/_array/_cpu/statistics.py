"""What each of the NaN-skipping reductions and the averages keeps in its state."""

import math

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value
from nbops._backend.simd.summation import add_exactly, corrected
from nbops._families.reduction.loops import State, reducer

Final = tuple[Value, Value, Value]


@inline
def _merge_sums(a: State, b: State) -> State:
    return add_exactly(a[0], a[1] + b[1], b[0])


@inline
def _fold_sum(state: State) -> State:
    return simd.sum_lanes(corrected(state[0], state[1])), 0.0


# A counted sum: (total, error, count).


@inline
def _fresh_counted(like: Value) -> State:
    return like, like, like


@inline
def _add_unless_nan(state: State, x: Value, term: Value) -> State:
    total, error, count = state[0], state[1], state[2]
    return simd.where(x == x, total + term, total), error, simd.where(x == x, count + 1.0, count)


@inline
def _add_element(state: State, x: Value, unused: Value) -> State:
    return _add_unless_nan(state, x, x)


@inline
def _merge_counted(a: State, b: State) -> State:
    return _merge_sums(a, b) + (a[2] + b[2],)


@inline
def _fold_counted(state: State) -> State:
    return _fold_sum(state) + (simd.sum_lanes(state[2]),)


@inline
def _sum_or_mean(state: State, mean: bool, unused: float) -> Final:
    total, count = corrected(state[0], state[1]), state[2]
    return total / count if mean else total, count, (count == 0) & mean


#: The variant is the mean.
NANSUM = reducer(3, _fresh_counted, _add_element, _merge_counted, _fold_counted, _sum_or_mean, math.nan)


# A variance: a counted sum of squared deviations, then the sum of the deviations. That sum makes up for
# the rounding of the mean, which would give equal elements a variance.


@inline
def _fresh_four(like: Value) -> State:
    return like, like, like, like


@inline
def _add_square(state: State, x: Value, centre: Value) -> State:
    deviation = x - centre
    drift = simd.where(x == x, state[3] + deviation, state[3])
    return _add_unless_nan(state, x, deviation * deviation) + (drift,)


@inline
def _merge_squares(a: State, b: State) -> State:
    return _merge_counted(a, b) + (a[3] + b[3],)


@inline
def _fold_squares(state: State) -> State:
    return _fold_counted(state) + (simd.sum_lanes(state[3]),)


@inline
def _variance(state: State, root: bool, ddof: float) -> Final:
    squares, count, drift = corrected(state[0], state[1]), state[2], state[3]
    is_finite = (squares < math.inf) & (count > 0)
    squares = simd.where(is_finite, simd.larger(squares - drift * (drift / count), 0.0), squares)
    freedom = count - ddof
    variance = simd.where(freedom > 0, squares / freedom, math.nan)
    return simd.sqrt(variance) if root else variance, freedom, freedom <= 0


#: The variant is the standard deviation, and the number is ddof.
NANVAR = reducer(4, _fresh_four, _add_square, _merge_squares, _fold_squares, _variance, math.nan, "centre")


# A plain sum: (total, error). A weighted one: the sum of the products, then that of the weights.


@inline
def _fresh_sum(like: Value) -> State:
    return like, like


@inline
def _add(state: State, x: Value, unused: Value) -> State:
    return state[0] + x, state[1]


@inline
def _mean(state: State, unused: bool, count: float) -> Final:
    return corrected(state[0], state[1]) / count, state[0], state[0] < -math.inf


@inline
def _add_weighted(state: State, x: Value, weight: Value) -> State:
    return simd.muladd(x, weight, state[0]), state[1], state[2] + weight, state[3]


@inline
def _merge_weighted(a: State, b: State) -> State:
    return _merge_sums(a, b) + add_exactly(a[2], a[3] + b[3], b[2])


@inline
def _fold_weighted(state: State) -> State:
    return _fold_sum(state) + (simd.sum_lanes(corrected(state[2], state[3])), 0.0)


@inline
def _weighted_mean(state: State, unused: bool, number: float) -> Final:
    weight = corrected(state[2], state[3])
    return corrected(state[0], state[1]) / weight, weight, weight == 0


#: The number is the count.
MEAN = reducer(2, _fresh_sum, _add, _merge_sums, _fold_sum, _mean, 0.0)
#: The second result is the sum of the weights.
WEIGHTED_MEAN = reducer(
    4, _fresh_four, _add_weighted, _merge_weighted, _fold_weighted, _weighted_mean, 0.0, "weights"
)


# A product: (mantissa, exponent). Lanes take every eighth element, so a plain product of 1e200, 1e-200,
# 1e200, ... would overflow in one lane and vanish in the next.


@inline
def _split(x: Value) -> State:
    """x as a mantissa from 1 to 2 and a power of two. Zeros, infinities and NaN stay whole."""
    is_tiny = abs(x) < 2.0**-1022
    bits = simd.to_bits(simd.where(is_tiny, x * 2.0**64, x))
    exponent = ((bits >> 52) & 0x7FF) - 1023
    is_split = (abs(x) < math.inf) & (x != 0)
    mantissa = simd.where(is_split, simd.from_bits(bits - (exponent << 52)), x)
    return mantissa, simd.convert(simd.convert(exponent, np.int32), x) - simd.where(is_tiny, 64.0, 0.0)


@inline
def _fresh_product(like: Value) -> State:
    return like + 1.0, like


@inline
def _multiply(state: State, x: Value, unused: Value) -> State:
    mantissa, exponent = _split(simd.where(x == x, x, 1.0))
    return state[0] * mantissa, state[1] + exponent


@inline
def _merge_products(a: State, b: State) -> State:
    mantissa, exponent = _split(a[0] * b[0])
    return mantissa, a[1] + b[1] + exponent


@inline
def _fold_product(state: State) -> State:
    mantissa = 1.0
    for i in range(simd.width(state[0])):
        mantissa *= simd.lane(state[0], i)
    return mantissa, simd.sum_lanes(state[1])


@inline
def _product(state: State, unused: bool, number: float) -> Final:
    """The power of two is applied in two halves, each a normal number; only the second can round."""
    mantissa, exponent = state
    k = simd.convert(simd.smaller(simd.larger(exponent, -1100.0), 1100.0), np.int64)
    result = mantissa * simd.two_to(k >> 1, mantissa) * simd.two_to(k - (k >> 1), mantissa)
    return result, exponent, exponent != exponent


NANPROD = reducer(2, _fresh_product, _multiply, _merge_products, _fold_product, _product, 1.0)


# The extremes: (least, greatest). With nothing but NaN, the least is the greater of the two.


@inline
def _fresh_extremes(like: Value) -> State:
    return like + math.inf, like - math.inf


@inline
def _merge_extremes(a: State, b: State) -> State:
    return simd.smaller(b[0], a[0]), simd.larger(b[1], a[1])


@inline
def _widen(state: State, x: Value, unused: Value) -> State:
    return _merge_extremes(state, (x, x))


@inline
def _fold_extremes(state: State) -> State:
    return simd.min_lanes(state[0]), simd.max_lanes(state[1])


@inline
def _extreme(state: State, greatest: bool, unused: float) -> Final:
    is_empty = state[0] > state[1]
    return simd.where(is_empty, math.nan, state[1] if greatest else state[0]), state[0], is_empty


#: The variant is the maximum.
NANMIN = reducer(2, _fresh_extremes, _widen, _merge_extremes, _fold_extremes, _extreme, math.nan, wide=False)
