"""The sums and maps over rows that make up softmax, its log and their pullbacks.

An item of -inf is masked: its probability and its gradient are 0. An item with more than half of the
probability is dominant; the usual formulas cancel there.
"""

import math

import numpy as np

from nbops._backend import simd
from nbops._backend.compile import inline, kernel
from nbops._backend.simd import Value, load, store, where
from nbops._backend.simd.decay import decay
from nbops.ragged._cpu.folds import first_lanes, mapping, sum_of
from nbops.ragged._cpu.work import rows_of

#: The longest row for `normalize_short_rows`. A block and its input fill the L1 cache.
BLOCK = 2048
_LOG_HALF = math.log(0.5)


@kernel
def normalize_short_rows(
    start: int, stop: int, splits: np.ndarray, x: np.ndarray, at_infinity: tuple[float, float],
    peaks: np.ndarray, rests: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Each row's peak and Σ exp(x - peak) - 1; and its softmax, unless `out` is empty.

    The softmax of a row whose peak is -inf or inf is multiplied by that entry of `at_infinity`.
    Rows are taken a block at a time, so that exp runs on full vectors however short they are.
    """
    like = simd.registers(peaks, 4)
    block = np.zeros(BLOCK + simd.width(like))
    first, last = rows_of(splits, start, stop)
    while first < last:
        origin, after = load(splits, first, 0), first
        while after < last and load(splits, after + 1, 0) - origin <= BLOCK:
            begin, end = load(splits, after, 0), load(splits, after + 1, 0)
            store(peaks, after, _store_gaps(x, begin, end, block, origin, like))
            after += 1
        for at in range(0, load(splits, after, 0) - origin, simd.width(like)):
            store(block, at, decay(load(block, at, like), like))
        for row in range(first, after):
            at, end = load(splits, row, 0), load(splits, row + 1, 0)
            rest, peak = _sum_less_one(block, at - origin, end - origin, like), load(peaks, row, 0.0)
            store(rests, row, rest)
            if len(out):
                factor = (1.0 if abs(peak) < math.inf else at_infinity[int(peak > 0)]) / (1 + rest)
                while at < end:
                    store(out, at, load(block, at - origin, like) * factor, end - at)
                    at += simd.width(like)
        first = after


# These loops seldom repeat. As `for` loops LLVM would unroll them, at a cost to every row.
@inline
def _store_gaps(x: np.ndarray, begin: int, end: int, block: np.ndarray, origin: int, like: Value) -> float:
    """Return the row's peak. It passes over NaN, which spoils the sum anyway."""
    highest, at = simd.splat(-math.inf, like), begin
    while at < end:
        highest = where(
            first_lanes(like, end - at), simd.larger(load(x, at, like, end - at), highest), highest
        )
        at += simd.width(like)
    peak, at = simd.max_lanes(highest), begin
    while at < end:
        store(block, at - origin, _gap(load(x, at, like, end - at), peak))
        at += simd.width(like)
    return peak


@inline
def _sum_less_one(block: np.ndarray, at: int, end: int, like: Value) -> float:
    below, ties = like, 0
    while at < end:
        terms = load(block, at, like, end - at)
        below, ties = where(terms == 1, below, below + terms), ties + simd.count_lanes(terms == 1)
        at += simd.width(like)
    return simd.sum_lanes(below) + max(ties - 1, 0)


@inline
def _gap(x: Value, peak: Value) -> Value:
    """x - peak, and 0 at an infinite peak too."""
    return where(x == peak, 0, x - peak)


@inline
def _exponential_below(x: Value, y: Value, peak: Value, position: Value) -> Value:
    return where(x == peak, 0, decay(x - peak, x))


@inline
def _scaled_exponential(x: Value, y: Value, peak: Value, factor: Value) -> Value:
    return decay(_gap(x, peak), x) * factor


@inline
def _shifted_twice(x: Value, y: Value, peak: Value, offset: Value) -> Value:
    return (x - peak) - offset


@inline
def _times(x: Value, y: Value) -> Value:
    """A product in which zero beats inf and NaN."""
    return where((x == 0) | (y == 0), 0, x * y)


@inline
def _dominant(g: Value, p: Value, center: Value, position: Value) -> Value:
    return where(p > 0.5, g, 0)


@inline
def _weighted(g: Value, p: Value, origin: Value, position: Value) -> Value:
    return _times(g - origin, p)


@inline
def _pullback(g: Value, p: Value, origin: Value, mean: Value) -> Value:
    return _times((g - origin) - mean, p)


@inline
def _minor(g: Value, log_p: Value, center: Value, position: Value) -> Value:
    return where(log_p > _LOG_HALF, 0, g)


@inline
def _log_pullback(g: Value, log_p: Value, total: Value, minor: Value) -> Value:
    p = decay(log_p, g)
    gradient = where(log_p == -math.inf, 0, g - _times(p, total))
    if simd.any_lane((log_p > _LOG_HALF) & (g != 0)):
        gradient = where((log_p > _LOG_HALF) & (g != 0), -g * simd.expm1(log_p) - p * minor, gradient)
    return gradient


#: Σ exp(x - peak) without the peaks, whose 1 would round the others away.
EXPONENTIALS_BELOW = sum_of(_exponential_below, 0.8)
SCALED_EXPONENTIAL = mapping(_scaled_exponential, 0.9)
SHIFTED_TWICE = mapping(_shifted_twice, 0.4)

#: p · (g - Σ g · p), with g measured from that of the dominant item.
PULLBACK = mapping(_pullback, 0.5)
DOMINANT = sum_of(_dominant, 0.3)
WEIGHTED_MEAN = sum_of(_weighted, 0.3)

#: g - p · Σ g, or for the dominant item g · (1 - p) - p · Σ g of the others.
LOG_PULLBACK = mapping(_log_pullback, 1.2)
MINOR = sum_of(_minor, 0.3)
