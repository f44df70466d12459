"""A vector takes the time of every method that one of its lanes needs, so like elements go together."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Arrays, Loop, inline, kernel, load_operands, simd, store_results
from nbops._backend.simd import Value
from nbops._backend.simd.packs import flat
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.states import as_tuple, each

# Elements that are grouped at a time. Their operands stay in the first two caches.
_BLOCK = 1024
# No vector is wider.
_SLACK = 16
# For each byte, the positions of its ones.
_ONES = np.array([sorted(range(8), key=lambda i: ~bits >> i & 1) for bits in range(256)], np.uint8)


@inline
def _list_in_order(groups: np.ndarray, size: int, lowest: int, count: int, order: np.ndarray) -> None:
    """List the `count` elements whose groups are at least `lowest`, and the last again to fill a vector."""
    like, listed = simd.zeros(np.int32, 8), 0
    simd.store(groups, size, like - 1)
    while listed < count:
        for i in rolled(0, size, 8):
            is_member = simd.load(groups, i, like) == lowest
            simd.store(order, listed, simd.load(_ONES, 8 * simd.lane_bits(is_member), like) + i)
            listed += simd.count_lanes(is_member)
        lowest += 1
    simd.store(order, count, simd.zeros(np.int32, _SLACK) + simd.load(order, count - 1, 0))


@inline
def _gathered(array: np.ndarray, indices: Value, like: Value) -> Value:
    if array.size == 1:
        return simd.splat(simd.load(array, 0, 0.0), like)
    return simd.gather(array, indices, like, like == 0.0)


def in_groups(
    function: Callable[..., Any], group_of: Callable[..., Value], lanes: int, usual: Any = None
) -> Loop:
    """The loop that maps `function` over vectors whose lanes are, as far as can be, of one group.

    Each function takes a vector of each input. `group_of` gives a small number, from 0 on, whose whole part
    is the group. If there is a `usual` function, it takes group 0 in place, and `function` never sees it.
    """
    lowest = int(usual is not None)

    @kernel
    def loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
        like, inputs, outputs = simd.zeros(np.float64, lanes), each(flat, inputs), each(flat, outputs)
        groups, order = np.empty(_BLOCK + _SLACK, np.int32), np.empty(_BLOCK + _SLACK, np.int32)
        for first in rolled(start, stop, _BLOCK):
            size = count = simd.smaller(stop - first, _BLOCK)
            for i in rolled(0, size, lanes):
                operands = load_operands(inputs, first + i, like, size - i)
                group = group_of(*operands)
                simd.store(groups, i, group)
                if lowest:
                    if simd.any_lane(group < 1.0):
                        count -= simd.count_lanes((group < 1.0) & (simd.iota(like) < size - i))
                        store_results(outputs, first + i, usual(*operands), size - i)
            if count:
                _list_in_order(flat(groups), size, lowest, count, flat(order))
            for i in rolled(0, count, lanes):
                each(simd.prefetch, inputs + outputs, first + _BLOCK + i)
                indices = simd.load(order, i, simd.zeros(np.int64, lanes)) + first
                results = function(*each(_gathered, inputs, indices, like))
                each(simd.scatter, outputs, indices, as_tuple(results), like == 0.0)

    return loop
