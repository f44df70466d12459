"""The record that declares a reduction, for the drivers along axes, over segments and over ragged rows."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import Value

#: What is known of some elements: a few values of one type, which are called its planes.
State = tuple[Value, ...]


@inline
def unchanged(x: Value, centre: Value) -> Value:
    return x


@inline
def as_they_are(a: State, b: State) -> tuple[State, State]:
    return a, b


@inline
def never(state: State, *parameters: float) -> Value:
    return (state[0] < state[0]) & (state[0] > state[0])


class Reduction(NamedTuple):
    """`@inline` functions in the SIMD vocabulary, which run on vectors of any width and on 64-bit scalars.

    Attributes
    ----------
    start
        `start(like)` is the state of no elements, where `like` is zero.
    add
        `add(state, *elements)` takes in one element of each input. It may round carelessly, since a driver
        adds at most 16 in a row before it merges.
    merge
        `merge(a, b)` is the state of the elements of both, in either order.
    finish
        `finish(state, *parameters)` gives the result, or a tuple of as many as there are `results`.
    parameters
        The names of the op's keywords that `finish` gets, as floats. One that is not given is 0.
    wide
        Whether the state is in float64 whatever the inputs are. Otherwise it has their dtype.
    flag
        `flag(state, *parameters)` says whether a result is one to warn of, as the mean of nothing is.
    first
        A first pass over the same inputs. Its result, the centre, is given to `start` in place of zero,
        and stays in the first plane. `merge` then meets only states of one centre.
    align
        `align(a, b)` gives both states about one centre, so that parts with their own can be merged.
    element
        `element(results, *elements)` makes this a normalisation, whose output has the shape of its inputs:
        each element is mapped with the tuple of results of its slice. The first of those is the centre.
    term
        `term(x, centre)` replaces the last input for `add` and `element`. It is the costly part of both,
        which a driver can so compute once, and on whole vectors. The centre is the state's first plane.
    single
        A reduction that does as well, in less time, if the results are rounded to float32.
    cost_ns
        The time for an element on one core, roughly.
    """

    start: Callable[[Value], State]
    add: Callable[..., State]
    merge: Callable[[State, State], State]
    finish: Callable[..., Value]
    results: int = 1
    parameters: tuple[str, ...] = ()
    wide: bool = True
    flag: Callable[..., Value] = never
    first: "Reduction | None" = None
    align: Callable[[State, State], tuple[State, State]] = as_they_are
    element: Callable[..., Value] | None = None
    term: Callable[[Value, Value], Value] = unchanged
    single: "Reduction | None" = None
    cost_ns: float = 0.2

    @property
    def planes(self) -> int:
        return _planes(self.start)

    def for_dtype(self, dtype: np.dtype) -> "Reduction":
        return self.single if self.single and dtype.itemsize == 4 else self


@functools.cache
def _planes(start: Callable[[Value], State]) -> int:
    return len(start(np.float64(0)))
