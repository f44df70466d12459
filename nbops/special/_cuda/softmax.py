"""logsumexp, softmax, log_softmax and their pullbacks on a GPU, with the summaries that the CPU uses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import larger, muladd, where
from nbops._backend.simd.decay import decay
from nbops._core import OPS, Axes, broadcast_shape
from nbops._gpu import DeviceArray, Kernel, empty, full, kernel_factory
from nbops._gpu.slices import State, across_team
from nbops.special._cpu.softmax import finish_logsumexp, finish_weighted, log_total, merge_peaks, rebalanced
from nbops.special._cpu.softmax_pullback import merge_sums, product, split
from nbops.special._cuda.slicewise import Method, run, slicewise_kernel

# Exponentials are taken so many at a time, which share their constants. A short slice skips the other groups.
_GROUP = 4


@inline
def _higher(a: State, b: State) -> State:
    return (larger(a[0], b[0]),)


@inline
def _add_two(a: State, b: State) -> State:
    return a[0] + b[0], a[1] + b[1]


@inline
def _add_three(a: State, b: State) -> State:
    return _add_two(a, b) + (a[2] + b[2],)


_team_peak, _team_pair, _team_triple = (
    across_team(merge, planes) for planes, merge in enumerate((_higher, _add_two, _add_three), 1)
)


def _summariser(
    keeps_shares: bool = False, in_double: bool = False, weighted: bool = False
) -> Callable[..., Any]:
    """For the summary (peak, ties, rest), with Σ weight · exp(x) = exp(peak) · (ties + rest)."""

    @inline
    def summarise(teams: Any, xs: Any, weights: Any, count: int) -> State:
        highest = xs.dtype.type(-math.inf)
        for k in range(len(xs)):
            if weighted:
                xs[k], weights[k] = rebalanced(np.float64(xs[k]), np.float64(weights[k]))
            highest = max(highest, xs[k])  # a NaN is passed over here, and spoils the rest
        (peak,) = _team_peak(teams, (np.float64(highest),))
        highest, ties, rest = xs.dtype.type(peak), np.float64(0), np.float64(0)
        for group in range(len(xs) // _GROUP):
            for k in range(group * _GROUP, (group + 1) * _GROUP):
                is_top, weight = xs[k] == highest, np.float64(weights[k]) if weighted else 1.0
                share = decay(xs[k] - peak, 0.0) if in_double else decay(xs[k] - peak, highest)
                ties += where(is_top, weight, 0.0)
                rest += where(is_top, 0.0, weight * share)
                if keeps_shares:
                    xs[k] = where(is_top, xs.dtype.type(1), xs.dtype.type(share))
            if np.int32((group + 1) * _GROUP) >= count:
                break
        return (peak,) + _team_pair(teams, (ties, rest))

    return summarise


@inline
def _shares(xs: Any, ys: Any, summary: State) -> None:
    for k in range(len(xs)):
        xs[k] = where(xs[k] == summary[0], 1.0, decay(xs[k] - summary[0], xs[k]))


@inline
def _factor(summary: State, is_slope: bool) -> Any:
    peak, ties, rest = summary
    whole = where(peak == -math.inf, 0.0, 1.0) if is_slope else where(abs(peak) == math.inf, math.nan, 1.0)
    return whole / (ties + rest)


@inline
def _probability(share: Any, y: Any, factor: Any) -> Any:
    """In float64: a third rounding could put float32 more than 2 ulp off."""
    return share * factor


@inline
def _peak_and_log(summary: State, unused: bool) -> State:
    return summary[0], log_total(summary)


@inline
def _log_probability(x: Any, y: Any, peak_and_log: State) -> Any:
    return x - peak_and_log[0] - peak_and_log[1]


@inline
def _size(summary: State, unused: bool) -> State:
    return finish_logsumexp(summary)


@inline
def _size_and_sign(summary: State, unused: bool) -> State:
    return finish_weighted(summary)


@inline
def _summarise_softmax(teams: Any, gs: Any, ps: Any, count: int) -> State:
    sums = (np.float64(0), np.float64(0), np.float64(0))
    for k in range(len(gs)):
        g, p = np.float64(gs[k]), np.float64(ps[k])
        sums = _add_three(sums, split(g, p, product(g, p)))
    return _team_triple(teams, sums)


@inline
def _dominant_and_mean(summary: State, unused: bool) -> State:
    dominant, weighted, others = summary
    return dominant, weighted - product(dominant, others)


@inline
def _softmax_slope(g: Any, p: Any, dominant_and_mean: State) -> Any:
    return product(g - dominant_and_mean[0] - dominant_and_mean[1], p)


@inline
def _exponentiate(gs: Any, ps: Any, summary: Any) -> None:
    """A masked element gets -1, unlike one that underflows."""
    for k in range(len(gs)):
        ps[k] = where(ps[k] == -math.inf, -1.0, decay(np.float64(ps[k]), ps[k]))


@inline
def _summarise_log_softmax(teams: Any, gs: Any, ps: Any, count: int) -> State:
    sums = (np.float64(0), np.float64(0), np.float64(0))
    _exponentiate(gs, ps, sums)
    for k in range(len(gs)):
        sums = _add_three(sums, split(np.float64(gs[k]), larger(0.0, np.float64(ps[k])), np.float64(gs[k])))
    return _team_triple(teams, sums)


@inline
def _totals(summary: State, unused: bool) -> State:
    dominant, rest, others = summary
    return dominant + rest, rest, product(dominant, others)


@inline
def _log_softmax_slope(g: Any, p: Any, totals: State) -> Any:
    total, rest, kept = totals
    return where(p < 0.0, 0.0, where(p > 0.5, muladd(-p, rest, kept), g - product(total, p)))


_MASKED = (-math.inf,)
_METHODS = {
    "logsumexp": Method(_MASKED, _summariser(in_double=True), _size, merge_peaks),
    "weighted_logsumexp": Method(
        (-math.inf, 0.0), _summariser(in_double=True, weighted=True), _size_and_sign, merge_peaks
    ),
    "softmax": Method(_MASKED, _summariser(keeps_shares=True), _factor, merge_peaks, _probability, _shares),
    "log_softmax": Method(_MASKED, _summariser(), _peak_and_log, merge_peaks, _log_probability),
    "softmax_pullback": Method(
        (0.0, 0.0), _summarise_softmax, _dominant_and_mean, merge_sums, _softmax_slope
    ),
    "log_softmax_pullback": Method(
        (0.0, -math.inf), _summarise_log_softmax, _totals, merge_sums, _log_softmax_slope, _exponentiate
    ),
}


@kernel_factory
def _kernel(name: str, dtype: type) -> Kernel:
    return slicewise_kernel(_METHODS[name], dtype)


def _run(name: str, *args: Any) -> list[DeviceArray]:
    return run(_METHODS[name], lambda dtype: _kernel(name, dtype), *args)


def normalise(name: str, *inputs: Any, axes: Axes) -> DeviceArray:
    """The op of this name, whose result has the shape of its last input."""
    shape, dtype = OPS[name].result(*inputs, axes=axes)  # type: ignore[misc]
    if 0 in shape:
        return empty(shape, dtype)
    is_slope = name == "logsumexp_slope"
    return _run("softmax" if is_slope else name, inputs, shape, dtype, axes, is_slope)[0]


def logsumexp(*operands: Any, axes: Axes, keepdims: bool) -> Any:
    """The log of each sum's size and, if there are weights, its sign."""
    reduced, dtype = OPS["logsumexp"].result(*operands, axes=axes, keepdims=keepdims)  # type: ignore[misc]
    shape, is_weighted = broadcast_shape("logsumexp", operands), len(operands) == 2
    if 0 in shape:
        results = [full(reduced, -math.inf, dtype), full(reduced, 0, dtype)]
    else:
        name = "weighted_logsumexp" if is_weighted else "logsumexp"
        results = [y.reshape(reduced) for y in _run(name, operands, shape, dtype, axes)]
    return tuple(results) if is_weighted else results[0]
