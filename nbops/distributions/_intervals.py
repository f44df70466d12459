"""The log of the probability of an interval: a difference of tails, or where that cancels a quadrature."""

import functools
from typing import Any

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, untraced
from nbops.distributions._arrays import Mask, is_traced, masked_update, recompute_where, where
from nbops.distributions._calculus import tail_from_log
from nbops.distributions._one_step import as_one_step
from nbops.distributions._quadrature import TOLERANCE, integrals, noise_in, rule

# Beside 1, the log of the cdf has all the digits of the upper tail, and so serves on both sides. Under this
# tail the derivatives of its log would cancel, and then it would underflow.
_SMALL_TAIL = 1e-6
# An interval with less than this share of its tail is narrow. Its difference would lose two digits, and as
# many again in each derivative. Over it, the log of the density changes about as little.
_NARROW = 1 / 64
_NODES = 8


def log_prob_between(family: Any, low: Array, high: Array, *parameters: Array) -> Array:
    """log P(low < X ≤ high), for a scalar family and valid parameters."""
    if family._DISCRETE:
        low, high = np.floor(low), np.floor(high)
    first, last = family._support(*parameters)
    if type(low) is np.float64 and low <= first - family._DISCRETE:
        return family._tail(high, *parameters, upper=False, log=True)
    if type(high) is np.float64 and np.ndim(last) == 0 and high >= last:
        return family._tail(low, *parameters, upper=True, log=True)

    def from_above(low: Array, high: Array, *parameters: Array) -> Array:
        beyond = _log_tail_beyond(family, high, *parameters, upper=True)
        return _difference(family, beyond, np.True_, low, high, *parameters, upper=True)

    below, is_open = _log_tail_beyond(family, low, *parameters, upper=False), low < high
    is_far_up = (below > -_SMALL_TAIL) & is_open
    result = _difference(family, below, is_open & ~is_far_up, low, high, *parameters, upper=False)
    return recompute_where(result, is_far_up, from_above, low, high, *parameters)


def _is_at_edge(family: Any, end: Array, upper: bool) -> Mask:
    edge = family._SUPPORT[upper]
    return not family._DISCRETE and abs(edge) < np.inf and end == edge


def _log_tail_beyond(family: Any, end: Array, *parameters: Array, upper: bool) -> Array:
    """At an edge of the support this log has a pole, which a mask keeps out of the derivatives."""
    end = masked_update(end, _is_at_edge(family, end, upper), np.inf if upper else -np.inf)
    return family._tail(end, *parameters, upper=upper, log=True)


def _difference(
    family: Any, inner: Array, wanted: Mask, low: Array, high: Array, *parameters: Array, upper: bool
) -> Array:
    """From the log of the tail that holds the interval, and that of the `inner` tail beyond it."""

    def from_edge(result: Array, end: Array, *parameters: Array) -> Array:
        """The tail beyond `end` is 0, but has a slope that its log cannot give."""
        share = family._tail(end, *parameters, upper=upper, log=False) * np.exp(-result)
        return with_value(result + np.log1p(-share), untraced(result))

    outer_end, inner_end = (low, high) if upper else (high, low)
    outer = family._tail(outer_end, *parameters, upper=upper, log=True)
    gap, has_mass = inner - outer, wanted & (outer > -np.inf)
    is_narrow = has_mass & (gap > _NARROW * np.maximum(untraced(outer), -1))
    if family._DISCRETE:
        vanishes = is_traced(inner) and has_mass & (inner == -np.inf) & (inner_end >= 0) & (
            inner_end < np.inf
        )
    else:
        vanishes = is_traced(inner_end) and has_mass & _is_at_edge(family, inner_end, upper)
    result = outer + tail_from_log(where(has_mass & ~(is_narrow | vanishes), gap, -np.inf), True, True)
    by_quadrature = functools.partial(_by_quadrature, family)
    result = recompute_where(result, is_narrow, by_quadrature, untraced(outer), low, high, *parameters)
    return where(
        wanted, recompute_where(result, vanishes, from_edge, result, inner_end, *parameters), -np.inf
    )


def _by_quadrature(family: Any, log_tail: Array, low: Array, high: Array, *parameters: Array) -> Array:
    def on_panels(log_tail: Array, low: Array, high: Array, *parameters: Array) -> tuple[Array]:
        return (log_tail + np.log(integrals(formulas, low, high, untraced(low), log_tail, *parameters)[0]),)

    formulas = family._formulas()
    left, width = low[..., None], (high - low)[..., None]
    offsets, weights = rule(_NODES).place(width, family._DISCRETE)
    logs = family._log_prob_beside(left, offsets, *(x[..., None] for x in parameters))
    top = np.max(untraced(logs), axis=-1, keepdims=True)
    values = np.exp(logs - top)
    result = top[..., 0] + np.log(np.sum(values * weights, axis=-1)) + np.log(high - low)
    # With a tiny shape, an interval can hold little of its tail and yet reach close to a pole of the density.
    values, left, width = map(untraced, (values, left, width))
    error = rule(_NODES).error(values, noise_in(values, top, left, width), width, family._DISCRETE)
    is_rough, operands = error[..., 0] > TOLERANCE, (log_tail, low, high, *parameters)
    return recompute_where(result, is_rough, lambda *some: as_one_step(on_panels, *some)[0], *operands)
