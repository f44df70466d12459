"""Sums, means and variances. A sum is two planes: its total, and what rounding has taken from that."""

import math
import operator

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where
from nbops._backend.simd.summation import add_exactly, corrected
from nbops._families.reduction.record import Reduction, State, first_plane
from nbops._families.reduction.states import each


@inline
def _start_plainly(like: Value) -> State:
    return (like,)


@inline
def _add_plainly(state: State, other: Value | State) -> State:
    return each(operator.add, state, other)


#: Additions in the inputs' dtype and no more, as integers need.
PLAIN_SUM = Reduction(_start_plainly, _add_plainly, _add_plainly, first_plane, wide=False)
#: A sum with no correction: for a float32 result, and for a driver that merges in a tree.
WIDE_SUM = PLAIN_SUM._replace(wide=True)


@inline
def _start_sum(like: Value) -> State:
    return like, like


@inline
def _add(state: State, x: Value) -> State:
    return state[0] + x, state[1]


@inline
def _merge_sums(a: State, b: State) -> State:
    return add_exactly(a[0], a[1] + b[1], b[0])


@inline
def _total(state: State) -> Value:
    return corrected(state[0], state[1])


SUM = Reduction(_start_sum, _add, _merge_sums, _total)


# A mean: a sum, and its number of terms.


@inline
def _start_mean(like: Value) -> State:
    return like, like, like


@inline
def _add_counting(state: State, x: Value) -> State:
    return state[0] + x, state[1], state[2] + 1.0


@inline
def _add_unless_nan(state: State, x: Value) -> State:
    return state[0] + where(x == x, x, 0.0), state[1], state[2] + where(x == x, 1.0, 0.0)


@inline
def _merge_means(a: State, b: State) -> State:
    return add_exactly(a[0], a[1] + b[1], b[0]) + (a[2] + b[2],)


@inline
def _mean(state: State) -> Value:
    return corrected(state[0], state[1]) / state[2]


@inline
def _mean_and_count(state: State) -> tuple[Value, Value]:
    return _mean(state), state[2]


@inline
def _has_no_weight(state: State) -> Value:
    return state[2] == 0


MEAN = Reduction(_start_mean, _add_counting, _merge_means, _mean, flag=_has_no_weight)
COUNTED_MEAN = MEAN._replace(finish=_mean_and_count, results=2)
NANMEAN = MEAN._replace(add=_add_unless_nan)
NANSUM = Reduction(_start_mean, _add_unless_nan, _merge_means, _total)


# A weighted mean: the sum of the products, then that of the weights.


@inline
def _start_weighted(like: Value) -> State:
    return like, like, like, like


@inline
def _add_weighted(state: State, x: Value, weight: Value) -> State:
    return simd.muladd(x, weight, state[0]), state[1], state[2] + weight, state[3]


@inline
def _merge_weighted(a: State, b: State) -> State:
    return add_exactly(a[0], a[1] + b[1], b[0]) + add_exactly(a[2], a[3] + b[3], b[2])


@inline
def _mean_and_weight(state: State) -> tuple[Value, Value]:
    weight = corrected(state[2], state[3])
    return corrected(state[0], state[1]) / weight, weight


@inline
def _weights_cancel(state: State) -> Value:
    return corrected(state[2], state[3]) == 0


WEIGHTED_MEAN = Reduction(
    _start_weighted, _add_weighted, _merge_weighted, _mean_and_weight, results=2, flag=_weights_cancel
)


# A variance: the centre, the sum of the squared deviations from it, their number, and the drift, which is
# the sum of the deviations. That makes up for the rounding of the mean, which would give equal elements a
# variance. The mean comes first, since a sum of squares less a squared sum would cancel.


@inline
def _start_variance(centre: Value) -> State:
    zero = simd.splat(0.0, centre)
    return centre, zero, zero, zero, zero


@inline
def _add_square(state: State, x: Value) -> State:
    centre, squares, error, count, drift = state
    return centre, squares + (x - centre) * (x - centre), error, count + 1.0, drift + (x - centre)


@inline
def _add_square_unless_nan(state: State, x: Value) -> State:
    centre, squares, error, count, drift = state
    deviation = where(x == x, x - centre, 0.0)
    return centre, squares + deviation * deviation, error, count + where(x == x, 1.0, 0.0), drift + deviation


@inline
def _merge_variances(a: State, b: State) -> State:
    return (a[0],) + add_exactly(a[1], a[2] + b[2], b[1]) + (a[3] + b[3], a[4] + b[4])


@inline
def _about(state: State, centre: Value) -> State:
    own, squares, error, count, drift = state
    gap = where(count > 0, own - centre, 0.0)
    squares, error = add_exactly(squares, error, gap * (2.0 * drift + count * gap))
    return centre, squares, error, count, drift + count * gap


@inline
def _align_variances(a: State, b: State) -> tuple[State, State]:
    """About the mean of both, as in the update of Chan, Golub and LeVeque."""
    mean = a[0] + (b[0] - a[0]) * (b[3] / (a[3] + b[3]))
    centre = where(a[3] > 0, where(b[3] > 0, mean, a[0]), b[0])
    return _about(a, centre), _about(b, centre)


@inline
def _variance(state: State, ddof: float) -> Value:
    squares, count, drift = corrected(state[1], state[2]), state[3], state[4]
    is_finite = (squares < math.inf) & (count > 0)
    squares = where(is_finite, simd.larger(squares - drift * (drift / count), 0.0), squares)
    return where(count > ddof, squares / (count - ddof), math.nan)


@inline
def _deviation(state: State, ddof: float) -> Value:
    return simd.sqrt(_variance(state, ddof))


@inline
def _has_no_freedom(state: State, ddof: float) -> Value:
    return state[3] <= ddof


VARIANCE = Reduction(
    _start_variance,
    _add_square,
    _merge_variances,
    _variance,
    parameters=("ddof",),
    flag=_has_no_freedom,
    first=MEAN,
    align=_align_variances,
    cost_ns=0.4,
)
NANVAR = VARIANCE._replace(add=_add_square_unless_nan, first=NANMEAN)
NANSTD = NANVAR._replace(finish=_deviation)
