"""logsumexp, softmax and log_softmax of slices in panels.

A slice's summary is (peak, ties, rest), with Σ exp(x) = exp(peak) · (ties + rest). The elements equal to
the peak are counted apart, so that a tiny rest survives in log1p, and an infinite peak does no harm.
"""

import math
from collections.abc import Callable

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, load, store, where
from nbops._backend.simd.decay import decay
from nbops.special._cpu.panels import WIDTH, vector
from nbops.special._cpu.slicewise import Panels, Summary, slicewise, summing

#: Weights from 1 / `HEAVY` to `HEAVY` have a finite sum, in which a term whose exponential underflows is
#: negligible. A factor of `SHIFT` brings any other into that range.
HEAVY, SHIFT = 2.0**474, 2.0**600
LOG_SHIFT = math.log(SHIFT)


def merge_peaks(peak: np.ndarray, ties: np.ndarray, rest: np.ndarray) -> Summary:
    """One summary from those of blocks, which lie along the last axis."""
    highest = peak.max(-1, keepdims=True)
    top = peak == highest
    rest = np.where(top, rest, np.exp(peak - highest) * (ties + rest))
    return highest, np.where(top, ties, 0).sum(-1, keepdims=True), rest.sum(-1, keepdims=True)


def softmax_factors(peak: np.ndarray, ties: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """For each block, what turns exp(x - its own peak) into the softmax of the whole slice."""
    return np.where(np.isinf(peak.max(-1, keepdims=True)), np.nan, slope_factors(peak, ties, rest))


def slope_factors(peak: np.ndarray, ties: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The same for the gradient of logsumexp."""
    highest, ties, rest = merge_peaks(peak, ties, rest)
    return np.where(peak == highest, highest > -np.inf, np.exp(peak - highest)) / (ties + rest)


@inline
def _peak(panels: Panels) -> Value:
    """A NaN is passed over here, and spoils the rest later."""
    peak = simd.splat(-math.inf, vector())
    for k in range(0, panels.size, WIDTH):
        peak = simd.larger(load(panels.first, k, peak), peak)
    return simd.splat(simd.max_lanes(peak), peak) if panels.along else peak


def _summariser(keeps_shares: bool, in_double: bool) -> Callable[..., Summary]:
    @inline
    def terms(panels: Panels, k: int, peak: Value, like: Value) -> Summary:
        x = load(panels.first, k, peak)
        top, share = x == peak, decay(x - peak, 0.0) if in_double else decay(x - peak, like)
        if keeps_shares:
            store(panels.first, k, where(top, 1.0, share))
        return where(top, 1.0, vector()), where(top, 0.0, share), vector()

    sums = summing(terms)

    @inline
    def summarise(panels: Panels, like: Value) -> Summary:
        peak = _peak(panels)
        ties, rest, _ = sums(panels, peak, like)
        return peak, ties, rest

    return summarise


@inline
def log_total(summary: Summary) -> Value:
    return simd.log1p(summary[1] - 1.0 + summary[2])


@inline
def finish_logsumexp(summary: Summary) -> tuple[Value]:
    return (summary[0] + log_total(summary),)


@inline
def _finish_log_softmax(panels: Panels, summary: Summary, like: Value, fresh: bool) -> None:
    log_sum = log_total(summary)
    for k in range(0, panels.size, WIDTH):
        store(panels.first, k, load(panels.first, k, log_sum) - summary[0] - log_sum)


@inline
def _multiply(panels: Panels, factor: Value) -> None:
    for k in range(0, panels.size, WIDTH):
        store(panels.first, k, load(panels.first, k, factor) * factor)


@inline
def _finish_softmax(panels: Panels, summary: Summary, like: Value, fresh: bool) -> None:
    peak, ties, rest = summary
    _multiply(panels, where(abs(peak) == math.inf, math.nan, 1.0) / (ties + rest))


@inline
def _finish_logsumexp_slope(panels: Panels, summary: Summary, like: Value, fresh: bool) -> None:
    peak, ties, rest = summary
    _multiply(panels, where(peak == -math.inf, 0.0, 1.0) / (ties + rest))


@inline
def _weighted_terms(panels: Panels, k: int, peak: Value, like: Value) -> Summary:
    x, weight = load(panels.first, k, peak), load(panels.last, k, peak)
    return where(x == peak, weight, 0.0), where(x == peak, 0.0, weight * decay(x - peak, 0.0)), vector()


_weighted_sums = summing(_weighted_terms)


@inline
def rebalanced(x: Value, weight: Value) -> tuple[Value, Value]:
    """The same term weight · exp(x), with a weight that is not extreme. One of 0 masks its element."""
    heavy, light = abs(weight) > HEAVY, abs(weight) < 1 / HEAVY
    x = where(heavy, x + LOG_SHIFT, where(light, x - LOG_SHIFT, x))
    weight = where(heavy, weight * (1 / SHIFT), where(light, weight * SHIFT, weight))
    return where(weight == 0.0, -math.inf, x), weight


@inline
def _summarise_weighted(panels: Panels, like: Value) -> Summary:
    for k in range(0, panels.size, WIDTH):
        weight = load(panels.last, k, vector())
        if simd.any_lane((abs(weight) > HEAVY) | (abs(weight) < 1 / HEAVY)):
            x, weight = rebalanced(load(panels.first, k, vector()), weight)
            store(panels.first, k, x)
            store(panels.last, k, weight)
    peak = _peak(panels)
    ties, rest, _ = _weighted_sums(panels, peak, like)
    return peak, ties, rest


@inline
def finish_weighted(summary: Summary) -> tuple[Value, Value]:
    peak, ties, rest = summary
    total = ties + rest
    sign = simd.copysign(1.0, total)
    size = peak + where(abs(total) > 0.5, log_total((peak, sign * ties, sign * rest)), simd.log(abs(total)))
    return size, where(size > -math.inf, sign, where(size == size, 0.0, size))


_MASKED = (-math.inf,)
_summarise_keeping_shares = _summariser(keeps_shares=True, in_double=False)

# The peak and the log may cancel, as for log-probabilities: float32 needs the full series here too.
logsumexp = slicewise(_summariser(False, in_double=True), finish_logsumexp, _MASKED, "reduce")
weighted_logsumexp = slicewise(_summarise_weighted, finish_weighted, (-math.inf, 0.0), "reduce")
log_softmax = slicewise(_summariser(False, in_double=False), _finish_log_softmax, _MASKED, "map")
softmax = slicewise(_summarise_keeping_shares, _finish_softmax, _MASKED, "park")
logsumexp_slope = slicewise(_summarise_keeping_shares, _finish_logsumexp_slope, _MASKED, "park")
