"""Runs of items, and the reduction of long ones in pieces: for ragged rows, and on a GPU for any slices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import Value
from nbops._core import Array
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.task import FLOAT64, widest

#: The longest run whose blocks of 16 items may be merged one after another with no correction.
PIECE = 256
#: The longest run of scalars that is taken whole. Its items and their terms fill the L1 cache.
LONGEST = 2048


class Runs:
    """What `splits` cut out of `total` items. They are int64, never decrease, and may lie on a GPU."""

    def __init__(self, splits: Any, total: int) -> None:
        self.splits, self.count, self.total = splits, len(splits) - 1, total

    @functools.cached_property
    def lengths(self) -> Array:
        return self.splits[1:] - self.splits[:-1]

    @functools.cached_property
    def longest(self) -> int:
        return int(self.lengths.max()) if self.count else 0

    @functools.cached_property
    def _owners(self) -> Array:
        return np.searchsorted(self.splits[1:], self._numbers, "right")

    @property
    def _numbers(self) -> Array:
        return np.ones_like(self.splits, shape=self.total).cumsum() - 1

    def spread(self, per_run: Array) -> Array:
        """Each run's entry, repeated for each of its items."""
        return per_run.take(self._owners, axis=0)

    def pieces(self, size: int) -> tuple["Runs", "Runs"]:
        """These cut into runs of at most `size` items, and the runs that those pieces make up."""
        known = vars(self).setdefault("_pieces", {})
        if size not in known:
            firsts = np.concatenate([np.zeros_like(self.splits[:1]), -(-self.lengths // size)]).cumsum()
            groups = Runs(firsts, int(firsts[-1]))
            starts = groups.spread(self.splits[:-1] - size * firsts[:-1]) + size * groups._numbers
            known[size] = Runs(np.concatenate([starts, self.splits[-1:]]), self.total), groups
        return known[size]

    def longer_than(self, size: int) -> tuple[np.ndarray, "Runs"]:
        """The positions of such runs, on the host; and those runs, with the gaps around them at even places.

        A gap counts as one item, so that it stays one piece.
        """
        known = vars(self).setdefault("_long", {})
        if size not in known:
            long = np.flatnonzero(self.lengths > size)
            spans = Runs(np.r_[0, self.splits[long[:, None] + [0, 1]].ravel(), self.total], self.total)
            spans.lengths[::2] = spans.lengths[::2] > 0
            known[size] = long, spans
        return known[size]


class EvenRuns(NamedTuple):
    """`slices` of one `length`, each of them cut into `parts`."""

    slices: int
    length: int
    parts: int
    longest: int

    def spread(self, per_run: Array) -> Array:
        return np.repeat(per_run, self.length, axis=0)

    def pieces(self, size: int) -> tuple["EvenRuns", "EvenRuns"]:
        parts = -(-self.length // size)
        return self._replace(parts=parts, longest=size), EvenRuns(self.slices, parts, 1, parts)


def piece_size(reduction: Reduction, runs: Runs | EvenRuns, inner: int) -> int:
    """Only a state with room for a correction may merge many blocks one after another."""
    return LONGEST if runs.longest > PIECE and inner == 1 and reduction.planes > 1 else PIECE


def in_pieces(
    fold: Callable[..., Sequence[Array]],
    reduction: Reduction,
    inputs: Sequence[Array],
    runs: Runs | EvenRuns,
    inner: int,
    dtype: np.dtype,
) -> Sequence[Array]:
    """A long run is reduced in pieces, and then the pieces are. So threads share it, and sums are trees.

    `fold(reduction, inputs, runs, dtype)` gives the flat outputs for short runs of items with `inner`
    columns. It only maps the elements of a normalisation if it is also given each run's results.
    """
    size = piece_size(reduction, runs, inner)
    if runs.longest <= size or not inner:
        return fold(reduction, inputs, runs, dtype)
    pieces, groups = runs.pieces(size)
    state_dtype = FLOAT64 if reduction.wide else widest(inputs[0].dtype)
    states, merger = fold(reduction.unfinished, inputs, pieces, state_dtype), of_states(reduction)
    results = in_pieces(fold, merger, states, groups, inner, FLOAT64 if reduction.element else dtype)
    if reduction.element is None:
        return results
    return fold(reduction, inputs, pieces, dtype, tuple(groups.spread(y.reshape(-1, inner)) for y in results))


@functools.cache
def empty_state(reduction: Reduction, dtype: np.dtype) -> State:
    """The state of no elements of a real `dtype`, in 64 bits. A minimum's is that dtype's own limit."""
    dtype = FLOAT64 if reduction.wide or dtype.kind == "f" else dtype
    with np.errstate(all="ignore"):
        return tuple(
            map(widest(dtype).type, reduction.start(np.uint8(0) if dtype.kind == "b" else dtype.type(0)))
        )


@functools.cache
def of_states(reduction: Reduction) -> Reduction:
    """The reduction that takes the planes of this one's states, merges them, and gives this one's results."""
    if (reduction.add is reduction.merge and reduction.is_its_state) or reduction.takes == "states":
        return reduction
    first, start, align, merge = reduction.first, reduction.start, reduction.align, reduction.merge

    @inline
    def merge_aligned(a: State, b: State) -> State:
        return merge(*align(a, b))

    merge_any = merge_aligned if first else merge

    @inline
    def add(state: State, *planes: Value) -> State:
        return merge_any(state, planes[:])  # as star arguments, they would compile it once more

    def start_without_centre(like: Value) -> State:
        return start(first.finish(first.start(like)) if first else like)

    kept = {name: getattr(reduction, name) for name in ("finish", "results", "parameters", "wide", "flag")}
    return Reduction(start_without_centre, add, merge_any, **kept, takes="states")
