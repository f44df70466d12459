"""Minima and maxima, of integers too. They are exact, so their states have the inputs' dtype."""

import math

from nbops._backend import inline
from nbops._backend.simd import Value, larger, smaller, where
from nbops._families.reduction.record import Reduction, State, first_plane
from nbops._families.reduction.states import as_tuple, limits


@inline
def start_highest(like: Value) -> State:
    return (limits(like)[1],)


@inline
def start_lowest(like: Value) -> State:
    return (limits(like)[0],)


@inline
def _lower(state: State, other: Value | State) -> State:
    x = as_tuple(other)[0]
    return (where(x != x, x, smaller(x, state[0])),)


@inline
def _raise(state: State, other: Value | State) -> State:
    x = as_tuple(other)[0]
    return (where(x != x, x, larger(x, state[0])),)


#: NaN propagates.
MINIMUM = Reduction(start_highest, _lower, _lower, first_plane, wide=False)
MAXIMUM = Reduction(start_lowest, _raise, _raise, first_plane, wide=False)


# Skipping NaN: (least, greatest). With nothing but NaN, the least is the greater of the two.


@inline
def _start_range(like: Value) -> State:
    return like + math.inf, like - math.inf


@inline
def _widen(state: State, x: Value) -> State:
    return smaller(x, state[0]), larger(x, state[1])


@inline
def _merge_ranges(a: State, b: State) -> State:
    return smaller(b[0], a[0]), larger(b[1], a[1])


@inline
def _is_empty(state: State) -> Value:
    return state[0] > state[1]


@inline
def _least(state: State) -> Value:
    return where(state[0] > state[1], math.nan, state[0])


@inline
def _greatest(state: State) -> Value:
    return where(state[0] > state[1], math.nan, state[1])


NANMIN = Reduction(
    _start_range, _widen, _merge_ranges, _least, wide=False, flag=_is_empty, needs_elements=True
)
NANMAX = NANMIN._replace(finish=_greatest)
