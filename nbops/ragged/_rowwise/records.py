"""The reductions that only ragged rows need. Along dense axes, NumPy does these."""

import sys

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where
from nbops._families.reduction.common.products import PLAIN_PRODUCT
from nbops._families.reduction.common.sums import VARIANCE
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.states import as_tuple, limits

_SMALLEST_NORMAL, _NAN = sys.float_info.min, float("nan")
# Beyond any index, and exact as a float too.
_NOWHERE = 2**62
_variance_or_nan = VARIANCE.finish


@inline
def _variance(state: State, ddof: float) -> Value:
    """As in `numpy.var`, unlike `numpy.nanvar`, no degree of freedom means a division by zero."""
    count = state[3]
    return _variance_or_nan(state, count - 1.0) / where(count > 0, simd.larger(count - ddof, 0.0), 0.0)


ROW_VARIANCE = VARIANCE._replace(finish=_variance)


@inline
def _multiply(state: State, other: Value | State) -> State:
    x = as_tuple(other)[0]
    product = state[0] * x
    least = where(simd.smaller(abs(state[0]), abs(x)) > 0, _SMALLEST_NORMAL, simd.splat(0, x))
    return (where(abs(product) < least, _NAN, product),)


#: Of floats. Where a partial product underflows it is NaN, so that what is finite is right.
ROW_PRODUCT = PLAIN_PRODUCT._replace(add=_multiply, merge=_multiply)


@inline
def _index(state: State) -> Value:
    return state[1]


def _first_extreme(largest: bool) -> Reduction:
    """A state is an element and its index. NaN is more extreme than any number."""

    def start(like: Value) -> State:
        return limits(like)[0 if largest else 1], _NOWHERE

    @inline
    def merge(a: State, b: State) -> State:
        (x, i), (y, j) = a, b
        first, extreme = simd.smaller(i, j), simd.larger(y, x) if largest else simd.smaller(y, x)
        of_numbers = where(x == y, first, where(extreme == y, j, i))
        return where(y != y, y, extreme), where(y != y, where(x != x, first, j), of_numbers)

    @inline
    def add(state: State, x: Value, index: Value) -> State:
        return merge(state, (x, index))

    return Reduction(start, add, merge, _index, wide=False, takes="indexed elements", cost_ns=0.4)


FIRST_LEAST, FIRST_GREATEST = _first_extreme(False), _first_extreme(True)
