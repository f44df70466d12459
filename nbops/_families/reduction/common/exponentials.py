"""logsumexp, softmax and log_softmax.

A state is (peak, ties, rest, error), with Σ exp(x) = exp(peak) · (ties + rest + error). The terms that equal
the peak's are counted apart, so that a tiny rest survives in log1p, and an infinite peak does no harm.
"""

import math

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where
from nbops._backend.simd.decay import decay
from nbops._backend.simd.summation import add_exactly, corrected
from nbops._families.reduction.common.extrema import start_lowest
from nbops._families.reduction.record import Reduction, State, first_plane, unchanged
from nbops._families.reduction.states import each


@inline
def _raise_peak(state: State, other: Value | State) -> State:
    return each(simd.larger, other, state)


#: A NaN is passed over here, and spoils the rest later.
PEAK = Reduction(start_lowest, _raise_peak, _raise_peak, first_plane, wide=False)


@inline
def _start(peak: Value) -> State:
    zero = simd.splat(0.0, peak)
    return peak, zero, zero, zero


@inline
def _share(x: Value, peak: Value) -> Value:
    return decay(where(x == peak, 0.0, x - peak), 0.0)


@inline
def _rough_share(x: Value, peak: Value) -> Value:
    return decay(where(x == peak, 0.0, x - peak), np.float32(0))


@inline
def _add_share(state: State, share: Value) -> State:
    peak, ties, rest, error = state
    tie = where(share == 1.0, share, 0.0)
    return peak, ties + tie, rest + (share - tie), error


@inline
def _merge(a: State, b: State) -> State:
    return (a[0], a[1] + b[1]) + add_exactly(a[2], a[3] + b[3], b[2])


@inline
def _below(state: State, peak: Value) -> State:
    own, ties, rest, error = state
    is_top, lowered = own == peak, decay(own - peak, 0.0) * (ties + corrected(rest, error))
    return peak, where(is_top, ties, 0.0), where(is_top, rest, lowered), where(is_top, error, 0.0)


@inline
def _align(a: State, b: State) -> tuple[State, State]:
    peak = simd.larger(a[0], b[0])
    return _below(a, peak), _below(b, peak)


@inline
def _log_of_total(state: State) -> Value:
    return simd.log1p(state[1] - 1.0 + corrected(state[2], state[3]))


@inline
def _logsumexp(state: State) -> Value:
    return state[0] + _log_of_total(state)


#: The peak and the log may cancel, as for log-probabilities, so float32 needs the full series too.
LOGSUMEXP = Reduction(
    _start, _add_share, _merge, _logsumexp, first=PEAK, align=_align, term=_share, cost_ns=0.8
)


@inline
def _softmax_factor(state: State) -> tuple[Value, Value]:
    peak, ties, rest, error = state
    return peak, where(abs(peak) == math.inf, math.nan, 1.0) / (ties + corrected(rest, error))


@inline
def _slope_factor(state: State) -> tuple[Value, Value]:
    peak, ties, rest, error = state
    return peak, where(peak == -math.inf, 0.0, 1.0) / (ties + corrected(rest, error))


@inline
def _probability(peak_and_factor: State, share: Value) -> Value:
    return share * peak_and_factor[1]


_SOFTMAX = LOGSUMEXP._replace(finish=_softmax_factor, results=2, element=_probability, cost_ns=1)
_SLOPE = _SOFTMAX._replace(finish=_slope_factor)
SOFTMAX = _SOFTMAX._replace(single=_SOFTMAX._replace(term=_rough_share))
#: As softmax, but elements of inf share the whole, and a slice that is all masked gives zeros.
LOGSUMEXP_SLOPE = _SLOPE._replace(single=_SLOPE._replace(term=_rough_share))


@inline
def _add_exponential(state: State, x: Value) -> State:
    return _add_share(state, _share(x, state[0]))


@inline
def _add_rough_exponential(state: State, x: Value) -> State:
    return _add_share(state, _rough_share(x, state[0]))


@inline
def _peak_and_log(state: State) -> tuple[Value, Value]:
    return state[0], _log_of_total(state)


@inline
def _log_probability(peak_and_log: State, x: Value) -> Value:
    return x - peak_and_log[0] - peak_and_log[1]


_LOG_SOFTMAX = _SOFTMAX._replace(
    add=_add_exponential, finish=_peak_and_log, element=_log_probability, term=unchanged
)
LOG_SOFTMAX = _LOG_SOFTMAX._replace(single=_LOG_SOFTMAX._replace(add=_add_rough_exponential))


# With weights. Those from 1 / _HEAVY to _HEAVY have a finite sum, in which a term whose exponential
# underflows is negligible. A factor of _SHIFT brings any other into that range.
_HEAVY, _SHIFT = 2.0**474, 2.0**600
_LOG_SHIFT = math.log(_SHIFT)


@inline
def _rebalanced(x: Value, weight: Value) -> tuple[Value, Value]:
    """The same term weight · exp(x), with a weight that is not extreme. One of 0 masks its element."""
    heavy, light = abs(weight) > _HEAVY, abs(weight) < 1 / _HEAVY
    if not simd.any_lane(heavy | light):
        return x, weight
    x = where(heavy, x + _LOG_SHIFT, where(light, x - _LOG_SHIFT, x))
    weight = where(heavy, weight * (1 / _SHIFT), where(light, weight * _SHIFT, weight))
    return where(weight == 0.0, -math.inf, x), weight


@inline
def _raise_weighted_peak(state: State, x: Value, weight: Value) -> State:
    return (simd.larger(_rebalanced(x, weight)[0], state[0]),)


@inline
def _add_weighted(state: State, x: Value, weight: Value) -> State:
    (peak, ties, rest, error), (x, weight) = state, _rebalanced(x, weight)
    term = where(x == peak, 0.0, weight * decay(x - peak, 0.0))
    return peak, ties + where(x == peak, weight, 0.0), rest + term, error


@inline
def _merge_weighted(a: State, b: State) -> State:
    ties, error = add_exactly(a[1], a[3] + b[3], b[1])
    return (a[0], ties) + add_exactly(a[2], error, b[2])


@inline
def _size_and_sign(state: State, signed: float) -> tuple[Value, Value]:
    peak, ties, rest = state[0], state[1], corrected(state[2], state[3])
    total = ties + rest
    sign = simd.copysign(1.0, total)
    size = peak + where(abs(total) > 0.5, simd.log1p(sign * ties - 1.0 + sign * rest), simd.log(abs(total)))
    sign = where(size > -math.inf, sign, where(size == size, 0.0, size))
    return size if signed else where(sign < 0, math.nan, size), sign


#: The log of the size of Σ weight · exp(x), and its sign. Unless it is `signed`, a negative sum has NaN.
WEIGHTED_LOGSUMEXP = Reduction(
    _start,
    _add_weighted,
    _merge_weighted,
    _size_and_sign,
    results=2,
    parameters=("signed",),
    first=Reduction(start_lowest, _raise_weighted_peak, _raise_peak, first_plane),
    align=_align,
    cost_ns=1.2,
)
