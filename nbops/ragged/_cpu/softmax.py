"""The sums and maps over rows that make up softmax, its log and their pullbacks.

An item of -inf is masked: its probability and its gradient are 0, and its cotangent is ignored. An item
with more than half of the probability is dominant; the usual formulas cancel there.
"""

import math

from nbops._jit import simd
from nbops._jit.compile import inline
from nbops._jit.simd import Value, where
from nbops.ragged._cpu.folds import mapping, sum_of

_LOG_HALF = math.log(0.5)


@inline
def _exponential(x: Value, y: Value, peak: Value, position: Value) -> Value:
    return where(x == peak, 1, simd.exp(x - peak))


@inline
def _exponential_below(x: Value, y: Value, peak: Value, position: Value) -> Value:
    return where(x == peak, 0, simd.exp(x - peak))


@inline
def _scaled_exponential(x: Value, y: Value, peak: Value, factor: Value) -> Value:
    return _exponential(x, y, peak, factor) * factor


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
def _unmasked(g: Value, log_p: Value, center: Value, position: Value) -> Value:
    return where(log_p == -math.inf, 0, g)


@inline
def _minor(g: Value, log_p: Value, center: Value, position: Value) -> Value:
    return where((log_p == -math.inf) | (log_p > _LOG_HALF), 0, g)


@inline
def _log_pullback(g: Value, log_p: Value, total: Value, minor: Value) -> Value:
    p = simd.exp(log_p)
    gradient = where(log_p == -math.inf, 0, g - _times(p, total))
    if simd.any_lane((log_p > _LOG_HALF) & (g != 0)):
        gradient = where((log_p > _LOG_HALF) & (g != 0), -g * simd.expm1(log_p) - p * minor, gradient)
    return gradient


#: Σ exp(x - peak).
EXPONENTIALS = sum_of(_exponential, 0.8)
#: The same without the peaks, whose 1 would round the others away.
EXPONENTIALS_BELOW = sum_of(_exponential_below, 0.8)
SCALED_EXPONENTIAL = mapping(_scaled_exponential, 0.9)
SHIFTED_TWICE = mapping(_shifted_twice, 0.4)

#: p · (g - Σ g · p), with g measured from that of the dominant item.
PULLBACK = mapping(_pullback, 0.5)
DOMINANT = sum_of(_dominant, 0.3)
WEIGHTED_MEAN = sum_of(_weighted, 0.3)

#: g - p · Σ g, or for the dominant item g · (1 - p) - p · Σ g of the others.
LOG_PULLBACK = mapping(_log_pullback, 1.2)
UNMASKED = sum_of(_unmasked, 0.3)
MINOR = sum_of(_minor, 0.3)
