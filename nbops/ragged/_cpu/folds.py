"""Loops that reduce each row, or that map over it with values that belong to the row.

Each comes in two forms. For scalar items the lanes run along the row; for items that are arrays,
flattened to `inner` columns, they run across the columns. The loops of a kind share one signature, and
LLVM drops the loads of the operands that a formula ignores.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import simd
from nbops._backend.compile import inline, kernel
from nbops._backend.simd import Value, load, splat, store, where
from nbops.ragged._cpu.work import rows_of

Formula = Callable[..., Any]

# Columns are added up in groups of this many items, and then the groups, as in NumPy's pairwise sum.
_GROUP = 16
#: The longest row that a fold should be given. Longer ones are reduced in pieces, as a tree.
PIECE = _GROUP * _GROUP


class Loops(NamedTuple):
    along: Callable[..., None]
    across: Callable[..., None]
    element_ns: float


class Fold(NamedTuple):
    """`merge` combines the results for the pieces of a long row; None if `loops` does that too."""

    loops: Loops
    merge: "Fold | None" = None


@inline
def first_lanes(like: Value, count: int) -> Value:
    """The mask that a load of `count` lanes uses, in the same form, so that LLVM computes it once."""
    return simd.iota(simd.convert(like, np.int32)) < max(min(count, simd.width(like)), 0)


def _folding(term: Formula, combine: Formula, fold_lanes: Formula, element_ns: float = 0.2) -> Loops:
    """Loops that combine `term(x, y, center, position)` over each row, in the dtype of `out`."""

    @kernel
    def along(
        start: int, stop: int, splits: np.ndarray, x: np.ndarray, y: np.ndarray,
        centers: np.ndarray, identity: Any, inner: int, out: np.ndarray,
    ) -> None:  # fmt: skip
        # Four registers hold most rows whole, so the inner loop's exit is predictable.
        like = simd.registers(out, 4)
        first, last = rows_of(splits, start, stop)
        for row in range(first, last):
            at, end = load(splits, row, 0), load(splits, row + 1, 0)
            total, center = splat(identity, like), splat(load(centers, row, identity), like)
            while at < end:
                count = end - at
                terms = term(load(x, at, like, count), load(y, at, like, count), center, simd.iota(like) + at)
                total = where(first_lanes(like, count), combine(total, terms), total)
                at += simd.width(like)
            store(out, row, fold_lanes(total))

    @kernel
    def across(
        start: int, stop: int, splits: np.ndarray, x: np.ndarray, y: np.ndarray,
        centers: np.ndarray, identity: Any, inner: int, out: np.ndarray,
    ) -> None:  # fmt: skip
        like = simd.registers(out, 2)
        first, last = rows_of(splits, start, stop)
        for row in range(first, last):
            begin, end = load(splits, row, 0), load(splits, row + 1, 0)
            for column in range(0, inner, simd.width(like)):
                count = inner - column
                total, center = splat(identity, like), load(centers, row * inner + column, like, count)
                for group in range(begin, end, _GROUP):
                    subtotal = splat(identity, like)
                    for item in range(group, min(group + _GROUP, end)):
                        at = item * inner + column
                        operands = load(x, at, like, count), load(y, at, like, count)
                        subtotal = combine(subtotal, term(*operands, center, splat(item, like)))
                    total = combine(total, subtotal)
                store(out, row * inner + column, total, count)

    return Loops(along, across, element_ns)


def mapping(formula: Formula, element_ns: float) -> Loops:
    """Loops that write `formula(x, y, center, factor)`, the last two of which belong to the row."""

    @kernel
    def along(
        start: int, stop: int, splits: np.ndarray, x: np.ndarray, y: np.ndarray,
        centers: np.ndarray, factors: np.ndarray, inner: int, out: np.ndarray,
    ) -> None:  # fmt: skip
        like = simd.registers(centers, 4)
        first, last = rows_of(splits, start, stop)
        for row in range(first, last):
            at, end = load(splits, row, 0), load(splits, row + 1, 0)
            of_row = splat(load(centers, row, 0.0), like), splat(load(factors, row, 0.0), like)
            while at < end:
                count = end - at
                store(out, at, formula(load(x, at, like, count), load(y, at, like, count), *of_row), count)
                at += simd.width(like)

    @kernel
    def across(
        start: int, stop: int, splits: np.ndarray, x: np.ndarray, y: np.ndarray,
        centers: np.ndarray, factors: np.ndarray, inner: int, out: np.ndarray,
    ) -> None:  # fmt: skip
        like = simd.registers(centers, 1)
        first, last = rows_of(splits, start, stop)
        for row in range(first, last):
            for item in range(load(splits, row, 0), load(splits, row + 1, 0)):
                for column in range(0, inner, simd.width(like)):
                    at, own, count = item * inner + column, row * inner + column, inner - column
                    of_row = load(centers, own, like, count), load(factors, own, like, count)
                    operands = load(x, at, like, count), load(y, at, like, count)
                    store(out, at, formula(*operands, *of_row), count)

    return Loops(along, across, element_ns)


@inline
def _add(a: Value, b: Value) -> Value:
    return a + b


@inline
def _multiply(a: Value, b: Value) -> Value:
    return a * b


@inline
def _least(a: Value, b: Value) -> Value:
    return where(a != a, a, simd.smaller(a, b))


@inline
def _greatest(a: Value, b: Value) -> Value:
    return where(a != a, a, simd.larger(a, b))


@inline
def _product_of_lanes(x: Value) -> Any:
    product = simd.lane(x, 0)
    for i in range(1, simd.width(x)):
        product *= simd.lane(x, i)
    return product


@inline
def _least_lane(x: Value) -> Any:
    return simd.lane(x, simd.first_lane(x != x)) if simd.any_lane(x != x) else simd.min_lanes(x)


@inline
def _greatest_lane(x: Value) -> Any:
    return simd.lane(x, simd.first_lane(x != x)) if simd.any_lane(x != x) else simd.max_lanes(x)


@inline
def _itself(x: Value, y: Value, center: Value, position: Value) -> Value:
    return x


@inline
def _squared_deviation(x: Value, y: Value, center: Value, position: Value) -> Value:
    return (x - center) * (x - center)


@inline
def _tie(x: Value, y: Value, center: Value, position: Value) -> Value:
    return where(x == center, splat(1, x), 0)


@inline
def _position_of_tie(x: Value, y: Value, center: Value, position: Value) -> Value:
    return where((x == center) | (x != x), position, 1 << 62)


def sum_of(term: Formula, element_ns: float = 0.2) -> Fold:
    return Fold(_folding(term, _add, simd.sum_lanes, element_ns), SUM)


SUM = Fold(_folding(_itself, _add, simd.sum_lanes))
PRODUCT = Fold(_folding(_itself, _multiply, _product_of_lanes))
MINIMUM = Fold(_folding(_itself, _least, _least_lane))
MAXIMUM = Fold(_folding(_itself, _greatest, _greatest_lane))
#: Σ (x - center)².
SQUARES = sum_of(_squared_deviation)
#: How many items equal the center.
TIES = sum_of(_tie)
#: The flat position of the first item that equals the center or is NaN.
FIRST_TIE = Fold(_folding(_position_of_tie, _least, _least_lane), MINIMUM)
