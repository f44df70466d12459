"""The loops of top_k. They see elements as signed integers, and order those by a key.

A first pass takes the best key in each of a few dozen interleaved groups. The k-th best of those is a
bound that hardly more than k elements reach, whether the row is shuffled or sorted. A second pass
collects these, and they are put in order by counting, without a branch.
"""

from typing import Any

import numpy as np

from nbops._backend import helper, inline, kernel, simd
from nbops._backend.simd import Value, lane_bits, next_lane

#: The bits of +inf, or 0 for integers; the greatest key; and the bits to flip at the end.
KeyOrder = tuple[int, int, int]

# Both passes take this many elements at a time, so that for a small k they read memory in order.
_LANES = 32


@inline
def _key(bits: Value, order: KeyOrder) -> Value:
    infinity, greatest, flip = order
    if infinity:
        magnitude = bits & greatest
        bits = simd.where(magnitude > infinity, greatest, simd.where(bits < 0, -magnitude, magnitude))
    return bits ^ flip


@kernel
def keys_of(x: np.ndarray, order: KeyOrder, out: np.ndarray) -> None:
    like = simd.registers(x, 1)
    for i in range(0, x.size, simd.width(like)):
        simd.store(out, i, _key(simd.load(x, i, like, x.size - i), order), x.size - i)


@kernel
def collect(keys: np.ndarray, parted: np.ndarray, least: np.ndarray, places: np.ndarray) -> None:
    """The k least keys of each row and their places, in order of place. `parted` is partitioned at k - 1."""
    (rows, length), k = keys.shape, least.shape[1]
    like = simd.registers(keys, 1)
    for row in range(rows):
        bound, ties, to = parted[row, k - 1], 0, row * k
        for j in range(k):
            ties += simd.load(parted, row * length + j, 0) == bound
        for i in range(0, length, simd.width(like)):
            reaches = simd.load(keys, row * length + i, like, length - i) <= bound
            pending = lane_bits(reaches) & ((1 << min(simd.width(like), length - i)) - 1)
            while pending:
                lane, pending = next_lane(pending)
                key = simd.load(keys, row * length + i + lane, 0)
                ties -= key == bound
                if key < bound or ties >= 0:
                    simd.store(least, to, key)
                    simd.store(places, to, i + lane)
                    to += 1


@kernel
def arrange(x: Any, least: Any, places: Any, order: Any, values: Any, indices: Any) -> None:
    """Write out what `collect` found, in the `order` of an unstable argsort, with its ties put in order."""
    rows, k = least.shape
    runs, next_slot = np.empty(k, np.int64), np.empty(k, np.int64)
    for row in range(rows):
        base, run = row * k, 0
        for rank in range(k):
            j, earlier = simd.load(order, base + rank, 0), simd.load(order, base + run, 0)
            run = run if simd.load(least, base + j, 0) == simd.load(least, base + earlier, 0) else rank
            runs[j], next_slot[rank] = run, rank
        for j in range(k):
            to, place = base + next_slot[runs[j]], simd.load(places, base + j, 0)
            next_slot[runs[j]] += 1
            simd.store(indices, to, place)
            simd.store(values, to, simd.load(x, row * x.shape[1] + place, 0))


@helper
def _keep_best(keys: np.ndarray, places: np.ndarray, count: int, k: int) -> None:
    """Put the best k of the `count` keys in row 0, and their places, in order. An earlier tie wins."""
    like, spare = simd.registers(keys, 1), keys.shape[1]
    for first in range(0, count, simd.width(like)):
        these, rank = simd.load(keys, first, like), like
        last = min(count, first + simd.width(like))
        for j in range(first):
            rank += simd.convert(these <= simd.load(keys, j, 0), like)
        for j in range(first, last):
            key = simd.load(keys, j, 0)
            rank += simd.convert((these < key) | ((these == key) & (simd.iota(like) > j - first)), like)
        for j in range(last, count):
            rank += simd.convert(these < simd.load(keys, j, 0), like)
        simd.store(keys, 2 * spare + first, rank)
    for j in range(count):
        to = spare + simd.load(keys, 2 * spare + j, 0)
        simd.store(keys, to, simd.load(keys, j, 0))
        simd.store(places, to, simd.load(places, j, 0))
    for j in range(min(k, count)):
        simd.store(keys, j, simd.load(keys, spare + j, 0))
        simd.store(places, j, simd.load(places, spare + j, 0))


@kernel
def select(
    start: int,
    stop: int,
    x: np.ndarray,
    pieces: int,
    order: KeyOrder,
    values: np.ndarray,
    indices: np.ndarray,
) -> None:
    """The k greatest keys in each of the `pieces` of each row of `x`, of which none is shorter than k."""
    length, k = x.shape[1], values.shape[1]
    like, worst = simd.zeros(x, _LANES), ~order[1]
    width, groups = simd.width(like), -(-2 * k // _LANES) * _LANES
    keys, places = np.zeros((3, groups + 2 * _LANES), x.dtype), np.zeros((2, groups + 2 * _LANES), np.int64)
    row, piece = divmod(start, pieces)
    for item in range(start, stop):
        base, begin, end = row * length, 0, length
        if pieces > 1:
            begin, end = piece * length // pieces, (piece + 1) * length // pieces
        bound = worst
        if end - begin >= 2 * groups:
            for group in range(0, groups, width):
                best = simd.splat(worst, like)
                for i in range(base + begin + group, base + end - width + 1, groups):
                    best = simd.larger(_key(simd.load(x, i, like), order), best)
                simd.store(keys, group, best)
            _keep_best(keys, places, groups, k)
            bound = simd.load(keys, k - 1, 0)
        count = 0
        for i in range(begin, end, width):
            if i + width <= end:
                found = _key(simd.load(x, base + i, like), order)
            else:
                found = _key(simd.load(x, base + i, like, end - i), order)
            reaches = found >= bound
            if simd.any_lane(reaches):
                pending = lane_bits(reaches) & ((1 << min(width, end - i)) - 1)
                simd.store(keys, keys.shape[1], found)
                while pending:
                    lane, pending = next_lane(pending)
                    simd.store(keys, count, simd.load(keys, keys.shape[1] + lane, 0))
                    simd.store(places, count, i + lane)
                    count += 1
                if count > groups:
                    _keep_best(keys, places, count, k)
                    count, bound = k, simd.load(keys, k - 1, 0)
                    if bound == order[1]:
                        break
                    bound += 1  # a later tie loses
        _keep_best(keys, places, count, k)
        for j in range(k):
            place = simd.load(places, j, 0)
            simd.store(indices, item * k + j, place)
            simd.store(values, item * k + j, simd.load(x, base + place, 0))
        row, piece = (row + 1, 0) if piece + 1 == pieces else (row, piece + 1)
