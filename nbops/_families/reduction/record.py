"""The record that declares a reduction, for the drivers along axes, over segments and over ragged rows."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numba import types

from nbops._backend import inline
from nbops._backend.simd import Value
from nbops._backend.simd.lanes import intrinsic

#: What is known of some elements: a few values of one type, which are called its planes.
State = tuple[Value, ...]


# As intrinsics, these defaults cost no compilation.
@intrinsic(lambda x, centre: x, lambda context, builder, signature, args: args[0])
def unchanged(x: Value, centre: Value) -> Value:
    return x


@intrinsic(
    lambda a, b: types.UniTuple(a, 2),
    lambda context, builder, sig, args: context.make_tuple(builder, sig.return_type, args),
)
def as_they_are(a: State, b: State) -> tuple[State, State]:
    return a, b


@inline
def itself(state: State) -> State:
    return state


@inline
def first_plane(state: State) -> Value:
    return state[0]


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
        `merge(a, b)` is the state of the elements of both, in either order. With one plane it may be `add`
        itself, and one compiled loop then serves for elements and for states.
    finish
        `finish(state, *parameters)` gives the result, or a tuple of as many as there are `results`.
    parameters
        The names of the op's keywords that `finish` gets, as floats. One that is not given is 0.
    wide
        Whether the state is in float64 whatever the inputs are. Otherwise it has their dtype.
    flag
        `flag(state, *parameters)` says whether a result is one to warn of, as the mean of nothing is.
    needs_elements
        Whether to reduce nothing is an error, as it is for a minimum.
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
        In a normalisation with a first pass, `term(x, c)` must equal `term(x, d) * term(d, c)`.
    takes
        What `add` gets. Over ragged rows it may ask for each element's flat index after its inputs.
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
    needs_elements: bool = False
    first: "Reduction | None" = None
    align: Callable[[State, State], tuple[State, State]] = as_they_are
    element: Callable[..., Value] | None = None
    term: Callable[[Value, Value], Value] = unchanged
    takes: Literal["elements", "indexed elements", "states"] = "elements"
    single: "Reduction | None" = None
    cost_ns: float = 0.2

    @property
    def planes(self) -> int:
        return _planes(self.start)

    @property
    def outputs(self) -> int:
        return 1 if self.element else self.results

    @property
    def is_costly(self) -> bool:
        """Whether its arithmetic takes longer than reading its inputs does, as an exponential's does."""
        return self.cost_ns > 0.7

    @property
    def is_its_state(self) -> bool:
        """Whether there is nothing to finish."""
        return self.finish is first_plane and self.planes == 1 and self.element is None

    @property
    def keeps_terms(self) -> bool:
        return self.element is not None and self.term is not unchanged

    @property
    def space(self) -> int:
        """The planes that hold the state of either pass."""
        return max(self.planes, self.first.planes) if self.first else self.planes

    @property
    def unfinished(self) -> "Reduction":
        """The reduction whose results are this one's state. Those that differ only later share it."""
        return _unfinished(self)

    def for_dtype(self, dtype: np.dtype) -> "Reduction":
        return self.single if self.single and dtype.itemsize == 4 else self


@functools.cache
def _planes(start: Callable[[Value], State]) -> int:
    with np.errstate(all="ignore"):  # a state may start from the mean of nothing
        return len(start(np.float64(0)))


@functools.cache
def _unfinished(whole: Reduction) -> Reduction:
    passes = {name: getattr(whole, name) for name in ("wide", "first", "align", "term", "takes", "cost_ns")}
    return Reduction(*whole[:3], itself if whole.planes > 1 else first_plane, whole.planes, **passes)
