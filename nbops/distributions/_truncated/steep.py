"""Derivatives of a truncated count that is nearly always on a bound, such as 1 at a small rate.

Every probability then has the same power of a small parameter. The derivatives of that power would cancel in
a difference of logs. Ratios of neighbouring probabilities do not have it.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, Numeric, untraced
from nbops.distributions._arrays import Mask, anywhere, is_traced, recompute_where, where

# Under this ratio of neighbours, so many counts give three derivatives to rounding.
_STEEP, _COUNTS = 1e-3, 10
# A probability so many steps from the bound is a power whose first three derivatives do not cancel.
_FAR_STEPS = 4


def with_share(
    family: Any, result: Array, start: Array, stop: Array, *all_parameters: Array, log: bool
) -> Array:
    """`result`, which is P(start < X ≤ stop) or its log, with better derivatives."""

    def share(counts: list[Array], probs: list[Array], start: Array, stop: Array) -> Array:
        first, *others = ((start < k) & (k <= stop) for k in counts)
        minor = sum(where(is_in != first, p, 0.0) for is_in, p in zip(others, probs[1:]))
        return np.log1p(-minor) if log else where(first, 1 - minor, minor)

    def applies(bound: Array, step: int) -> Array:
        first, *others = ((start < k) & (k <= stop) for k in (bound + j * step for j in range(_FAR_STEPS)))
        return functools.reduce(np.logical_or, (x != first for x in others)) & (first | (not log))

    return _with_series(family, result, share, applies, (start, stop), *all_parameters)


def with_moment(family: Any, result: Array, *all_parameters: Array, is_mean: bool) -> Array:
    """`result`, which is the mean or the variance, with better derivatives."""

    def moment(counts: list[Array], probs: list[Array]) -> Numeric:
        steps = [k - counts[0] for k in counts[1:]]
        shift, square = (sum(d**power * p for d, p in zip(steps, probs[1:])) for power in (1, 2))
        return counts[0] + shift if is_mean else square - shift * shift

    return _with_series(family, result, moment, lambda *_: np.True_, (), *all_parameters)


def _with_series(
    family: Any,
    result: Array,
    statistic: Callable[..., Any],
    applies: Callable[[Array, int], Mask],
    values: tuple[Array, ...],
    *all_parameters: Array,
) -> Array:
    """The derivatives are those of `statistic(counts, probs, *values)`, for the counts from the bound on."""

    def ratio(k: Array, step: int, *parameters: Array) -> Array:
        return np.divide(*family._ratio_to_next(k + min(step, 0), *parameters)[::step])

    def by_series(step: int, bound: Array, *operands: Array) -> Array:
        low, high, *parameters = operands[len(values) :]
        counts, weights = [bound + j * step for j in range(_COUNTS)], [np.float64(1)]
        for k, following in itertools.pairwise(counts):
            is_inside = (low < following) & (following <= high)
            weights.append(
                where(is_inside, weights[-1] * ratio(where(is_inside, k, bound), step, *parameters), 0.0)
            )
        total = sum(weights)
        return statistic(counts, [w / total for w in weights], *operands[: len(values)])

    if family._ratio_to_next is None or not any(map(is_traced, all_parameters[2:])):
        return result
    low, high, *plain = map(untraced, all_parameters)
    for bound, step, is_cut in (low + 1, 1, low >= 0), (high, -1, high < family._support(*plain)[1]):
        if anywhere(is_cut) and anywhere(is_steep := is_cut & (ratio(bound, step, *plain) < _STEEP)):
            series, mask = (
                functools.partial(by_series, step),
                is_steep & (high - low > 1) & applies(bound, step),
            )
            moving = recompute_where(result, mask, series, bound, *values, *all_parameters)
            result = with_value(moving, untraced(result))
    return result
