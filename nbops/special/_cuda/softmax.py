"""logsumexp, softmax, log_softmax and their pullbacks on a GPU, with the summaries that the CPU uses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import OPS, Axes, broadcast_shape
from nbops._gpu import DeviceArray, Kernel, empty, family, full
from nbops._gpu.slices import State, across_team
from nbops._jit import inline
from nbops._jit.simd import larger, muladd, where
from nbops.special._cpu.decay import decay
from nbops.special._cpu.softmax import finish_logsumexp, finish_weighted, log_total, merge_peaks
from nbops.special._cpu.softmax_pullback import merge_sums, product, split
from nbops.special._cuda.slicewise import Method, run, slicewise_kernel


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
    def summarise(teams: Any, xs: Any, weights: Any, count: int, like: Any) -> State:
        peak = np.float64(-math.inf)
        for k in range(len(xs)):
            is_absent = weights[k] == 0.0 if weighted else k >= count
            xs[k] = where(is_absent, -math.inf, xs[k])
            peak = larger(xs[k], peak)  # a NaN is passed over here, and spoils the rest
        (peak,) = _team_peak(teams, (peak,), (-math.inf,))
        ties = rest = np.float64(0)
        for k in range(len(xs)):
            if k < count:
                share = decay(xs[k] - peak, 0.0) if in_double else decay(xs[k] - peak, like)
                is_top, weight = xs[k] == peak, weights[k] if weighted else 1.0
                ties, rest = where(is_top, ties + weight, ties), where(is_top, rest, rest + weight * share)
                if keeps_shares:
                    xs[k] = where(is_top, 1.0, share)
        return (peak,) + _team_pair(teams, (ties, rest), (0.0, 0.0))

    return summarise


@inline
def _shares(xs: Any, ys: Any, count: int, summary: State, like: Any) -> None:
    for k in range(len(xs)):
        xs[k] = where(xs[k] == summary[0], 1.0, decay(xs[k] - summary[0], like))


@inline
def _factor(summary: State, is_slope: bool) -> Any:
    peak, ties, rest = summary
    whole = where(peak == -math.inf, 0.0, 1.0) if is_slope else where(abs(peak) == math.inf, math.nan, 1.0)
    return whole / (ties + rest)


@inline
def _probability(share: Any, y: Any, factor: Any) -> Any:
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
def _summarise_softmax(teams: Any, gs: Any, ps: Any, count: int, like: Any) -> State:
    sums = nothing = (np.float64(0), np.float64(0), np.float64(0))
    for k in range(len(gs)):
        sums = _add_three(sums, split(gs[k], ps[k], product(gs[k], ps[k])))
    return _team_triple(teams, sums, nothing)


@inline
def _dominant_and_mean(summary: State, unused: bool) -> State:
    dominant, weighted, others = summary
    return dominant, weighted - product(dominant, others)


@inline
def _softmax_slope(g: Any, p: Any, dominant_and_mean: State) -> Any:
    return product(g - dominant_and_mean[0] - dominant_and_mean[1], p)


@inline
def _exponentiate(gs: Any, ps: Any, count: int, summary: Any, like: Any) -> None:
    """A masked element gets -1, unlike one that underflows."""
    for k in range(len(gs)):
        ps[k] = where((k >= count) | (ps[k] == -math.inf), -1.0, decay(ps[k], like))


@inline
def _summarise_log_softmax(teams: Any, gs: Any, ps: Any, count: int, like: Any) -> State:
    sums = nothing = (np.float64(0), np.float64(0), np.float64(0))
    _exponentiate(gs, ps, count, nothing, like)
    for k in range(len(gs)):
        sums = _add_three(sums, split(gs[k], larger(0.0, ps[k]), gs[k]))
    return _team_triple(teams, sums, nothing)


@inline
def _totals(summary: State, unused: bool) -> State:
    dominant, rest, others = summary
    return dominant + rest, rest, product(dominant, others)


@inline
def _log_softmax_slope(g: Any, p: Any, totals: State) -> Any:
    total, rest, kept = totals
    return where(p < 0.0, 0.0, where(p > 0.5, muladd(-p, rest, kept), g - product(total, p)))


_METHODS = {
    "logsumexp": Method(1, _summariser(in_double=True), _size, merge_peaks),
    "weighted_logsumexp": Method(2, _summariser(in_double=True, weighted=True), _size_and_sign, merge_peaks),
    "softmax": Method(1, _summariser(keeps_shares=True), _factor, merge_peaks, _probability, _shares),
    "log_softmax": Method(1, _summariser(), _peak_and_log, merge_peaks, _log_probability),
    "softmax_pullback": Method(2, _summarise_softmax, _dominant_and_mean, merge_sums, _softmax_slope),
    "log_softmax_pullback": Method(
        2, _summarise_log_softmax, _totals, merge_sums, _log_softmax_slope, _exponentiate
    ),
}


@family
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
