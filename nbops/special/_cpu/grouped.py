"""A vector takes the time of every method that one of its lanes needs, so like elements go together."""

from typing import NamedTuple

import numpy as np

from nbops._backend import Arrays, Loop, inline, kernel, load_operands, simd, store_results
from nbops._backend.lanewise import VectorFunction
from nbops._backend.simd import Value, where
from nbops._backend.simd.packs import flat
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.states import as_tuple, each

#: Values alone leave the multipliers idle unless they fill two registers. Jets would not fit in those.
JET_LANES = max(4, simd.REGISTER_BYTES // 8)
LANES = 2 * JET_LANES
# Elements that are grouped at a time. Their operands stay in the first two caches.
_BLOCK = 1024
# No vector is wider.
_SLACK = 16
# For each byte, the positions of its ones.
_ONES = np.array([sorted(range(8), key=lambda i: ~bits >> i & 1) for bits in range(256)], np.uint8)


class Shortcut(NamedTuple):
    """A cheaper `function` for the lanes where it `applies`. It must end for any others too."""

    applies: VectorFunction
    function: VectorFunction


@inline
def _list_in_order(groups: np.ndarray, size: int, count: int, order: np.ndarray) -> None:
    """List the `count` elements whose groups are not negative, and the last again to fill a vector."""
    like, listed, group = simd.zeros(np.int32, 8), 0, 0
    simd.store(groups, size, like - 1)
    while listed < count:
        for i in rolled(0, size, 8):
            is_member = simd.load(groups, i, like) == group
            simd.store(order, listed, simd.load(_ONES, 8 * simd.lane_bits(is_member), like) + i)
            listed += simd.count_lanes(is_member)
        group += 1
    simd.store(order, count, simd.zeros(np.int32, _SLACK) + simd.load(order, count - 1, 0))


@inline
def _gathered(array: np.ndarray, indices: Value, like: Value) -> Value:
    if array.size == 1:
        return simd.splat(simd.load(array, 0, 0.0), like)
    return simd.gather(array, indices, like, like == 0.0)


def one_or_other(function: VectorFunction, shortcut: Shortcut, results: int) -> VectorFunction:
    """What the loop gives for a tuple of operands, for callers that bring their own vectors."""
    applies, usual = shortcut

    @inline
    def evaluate(operands: tuple[Value, ...]) -> tuple[Value, ...]:
        # `jit` cannot expand a count, so it compiles this function whole, and none of its branches.
        done, found = applies(*operands), operands[:results]
        if simd.count_lanes(done):
            found = usual(*operands)
        if not simd.all_lanes(done):
            found = each(where, done, found, function(*operands))
        return found

    return evaluate


def in_groups(
    function: VectorFunction, group_of: VectorFunction, lanes: int, shortcut: Shortcut | None = None
) -> Loop:
    """The loop that maps `function` over vectors of, as far as can be, one group each.

    The group is the whole part of `group_of`, which is small, not negative and never NaN. It decides only
    the speed. Elements that can take the `shortcut` do so where they lie, and the rest are gathered.
    """
    applies, usual = shortcut or (function, function)
    has_shortcut = shortcut is not None

    @kernel
    def loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
        like, inputs, outputs = simd.zeros(np.float64, lanes), each(flat, inputs), each(flat, outputs)
        groups, rest = np.empty(_BLOCK + _SLACK, np.int32), np.empty(_BLOCK + _SLACK, np.int32)
        order, whole = np.empty(_BLOCK + _SLACK, np.int32), simd.zeros(np.int64, lanes)
        for first in rolled(start, stop, _BLOCK):
            size = count = simd.smaller(stop - first, _BLOCK)
            for i in rolled(0, size, lanes):
                operands = load_operands(inputs, first + i, like, size - i)
                done = applies(*operands) if has_shortcut else like > 0.0
                simd.store(groups, i, where(done, -1.0, like))
                if has_shortcut and simd.any_lane(done):
                    count -= simd.count_lanes(done & (simd.iota(like) < size - i))
                    store_results(outputs, first + i, usual(*operands), size - i)
            if not count:
                continue
            _list_in_order(flat(groups), size, count, flat(rest))
            for i in rolled(0, count, lanes):
                indices = simd.load(rest, i, whole) + first
                simd.store(groups, i, group_of(*each(_gathered, inputs, indices, like)))
            _list_in_order(flat(groups), count, count, flat(order))
            for i in rolled(0, count, lanes):
                each(simd.prefetch, inputs + outputs, first + _BLOCK + i)
                indices = simd.gather(rest, simd.load(order, i, whole), whole, like == 0.0) + first
                results = function(*each(_gathered, inputs, indices, like))
                each(simd.scatter, outputs, indices, as_tuple(results), like == 0.0)

    return loop
