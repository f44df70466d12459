"""Integrals of a density over an interval (left, right], and sums of probabilities over the counts in it.

Both take Gauss and Legendre's nodes. A sum is the integral of the polynomial through them, corrected by
Euler and Maclaurin's formula, so its cost does not grow with the number of counts.
"""

import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from nbops._core import Array, Numeric, on_device_of, on_host, shape_of, untraced
from nbops.distributions._arrays import is_traced, masked_update
from nbops.distributions._calculus import polynomial
from nbops.indexing import segment_sum

#: The relative error of a panel that is accepted.
TOLERANCE = 1e-16
#: The least distance from 0 that panels are split down to.
TINY = 2.0**-1000
#: Quadrature stops here.
FAR = 1e200

_EPS = sys.float_info.epsilon
# With so many nodes, a panel may be this many times as wide as its distance from a pole.
_NODES, _REACH = 16, 2
# Rounding errors in the values reach their highest Legendre coefficients magnified by about this factor.
_NOISE_GAIN = 32
# A panel with less than this share of every integral is left out.
_NEGLIGIBLE = 1e-20
# The log of a share that underflows.
_UNDERFLOW = -750.0
# Members of a batch that are integrated at once. Each may need a thousand nodes or more.
_BLOCK = 1024
_POWERS = np.arange(3.0)


class Rule:
    """So many nodes on a panel. Arrays have them along a last axis, of which `left` and `width` have one."""

    def __init__(self, count: int) -> None:
        nodes, weights = legendre.leggauss(count)
        to_coefficients = legendre.legvander(nodes, count - 1) * weights[:, None] * (np.arange(count) + 0.5)
        self._count, self._fractions, self._highest = count, (nodes + 1) / 2, to_coefficients[:, -2:]
        # The mean of P over the midpoints of N equal steps is its mean over [-1, 1], plus the sum over r of
        # c[r] (2 / N)^(2r) times the mean of its 2r-th derivative. The c are the series of (t/2) / sinh(t/2).
        c = [1.0]
        for r in range(1, count // 2):
            c.append(-sum(c[r - j] / (4**j * math.factorial(2 * j + 1)) for j in range(1, r + 1)))
        means = [legendre.legder(np.eye(count), 2 * r)[0] for r in range(len(c))]
        self._weights = [to_coefficients @ (c[r] * 4**r * means[r]) for r in range(len(c))]

    def place(self, width: Array, is_discrete: bool) -> tuple[Array, Array]:
        """The nodes' offsets from the left end, and their weights, which add up to 1."""
        if not is_discrete:
            return width * self._fractions, self._weights[0]
        steps, are_few = np.arange(1.0, self._count + 1), width <= self._count
        offsets = np.where(are_few, np.minimum(steps, width), 0.5 + width * self._fractions)
        return offsets, np.where(are_few, (steps <= width) / width, polynomial(width**-2.0, self._weights))

    def error(self, values: Array, noise: Array, width: Array, is_discrete: bool) -> Array:
        """An estimate, from the highest terms of the polynomial through plain `values` of at most 1."""
        highest = np.sum(abs(values @ self._highest), axis=-1, keepdims=True)
        roughness = np.maximum(highest - _NOISE_GAIN * noise, 0)
        # Gauss's rule is exact to twice the degree, but the corrections to a sum are not.
        if not is_discrete:
            return roughness * roughness
        return np.where(width <= self._count, 0.0, roughness * (roughness + (self._count / width) ** 2))


rule = functools.cache(Rule)


def noise_in(values: Array, top: Array, left: Array, width: Array) -> Array:
    """The rounding error of `values` = exp(logs - top): that of the logs, and that of the nodes."""
    spread = 1 - np.min(values, axis=-1, keepdims=True)
    return _EPS * (2 + abs(top) + spread * (abs(left) / width))


def midpoint(left: Array, right: Array, unit: float = TINY) -> Array:
    """Halfway, but in the logarithm if the ends differ in size, and at 0 if they differ in sign."""
    small, large = np.minimum(abs(left), abs(right)) + unit, np.maximum(abs(left), abs(right))
    geometric = np.where(right > 0, 1.0, -1.0) * np.sqrt(small) * np.sqrt(large)
    middle = np.where(large > 4 * small, geometric, left / 2 + right / 2)
    return np.where((left < 0) & (right > 0), 0.0, middle)


def cuts_of(family: Any) -> tuple[float, float]:
    """The ends of the part of the support that quadrature can reach."""
    first, last = family._SUPPORT
    if family._DISCRETE:
        return first - 1, FAR
    return -FAR if first == -np.inf else first + TINY, FAR if last == np.inf else np.nextafter(last, 0)


def integrals(
    family: Any, left: Array, right: Array, centre: Array, log_unit: Array, *parameters: Array
) -> list[Array]:
    """The integrals of w, w · d, w · d² and w · log w, for w = exp(log_prob(x) - log_unit), d = x - centre.

    The interval is finite, and the density is smooth on it, with no peak far above both of its ends. The
    `centre` is a constant, and is not inside. The panels are chosen on the host.
    """
    operands = left, right, centre, log_unit, *parameters
    shape = np.broadcast_shapes(*map(shape_of, operands))
    flat = [np.broadcast_to(on_device_of(x, *operands), shape).reshape(-1, 1) for x in operands]
    blocks = (slice(first, first + _BLOCK) for first in range(0, max(math.prod(shape), 1), _BLOCK))
    sums = np.concatenate([_integrals_of_block(family, *(x[block] for x in flat)) for block in blocks])
    return [sums[:, i].reshape(shape) for i in range(sums.shape[1])]


def _integrals_of_block(family: Any, left: Array, right: Array, *others: Array) -> Array:
    def on_panels(
        start: Array, width: Array, size: Numeric, centre: Array, log_unit: Array, *parameters: Array
    ) -> Array:
        """The integrals are multiplied by `size` in place of the width. Only their roots may be in range."""
        offsets, weights = rule(_NODES).place(width, family._DISCRETE)
        logs = family._log_prob_beside(start, offsets, *parameters) - log_unit
        roots = np.exp((logs + np.log(size)) / 2)
        spreads = roots * ((start - centre) + offsets)
        terms = (
            roots * roots,
            roots * spreads,
            spreads * spreads,
            roots * roots * masked_update(logs, logs == -np.inf, 0.0),
        )
        return np.stack([np.sum(term * weights, axis=-1) for term in terms], axis=-1)

    plain = [np.asarray(on_host(untraced(x))) for x in (left, right, *others)]
    found = map(np.concatenate, zip(*_panels(family, *plain)))
    members, start, width = (on_device_of(x, left) for x in found)
    sums = segment_sum(on_panels(start, width, width, *(x[members] for x in others)), members, len(left))
    for end, sign in (left, -1), (right, 1):
        if is_traced(end):
            # An end moves by a panel of no width.
            step = end - untraced(end)
            sums = sums + sign * step * on_panels(untraced(end), step, 1.0, *others)
    return sums


def _panels(
    family: Any, left: np.ndarray, right: np.ndarray, *others: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Members, left ends and widths. A panel is split until its error is negligible beside each integral."""
    is_discrete, members = family._DISCRETE, np.flatnonzero(left < right)
    least = np.full((len(left), len(_POWERS)), -np.inf)
    left, right, is_geometric = left[members], right[members], True
    while True:
        (centre, *given), width = (x[members] for x in others), right - left
        lowest, highest, error = _survey(family, left, right, *given)
        # The integrals of w · |d|^power are about as large as the least, and gain at most the most here.
        log_sizes = np.log(width) + _POWERS * np.log(np.maximum(abs(left - centre), abs(right - centre)))
        np.maximum.at(least, members, lowest + log_sizes)
        most = highest + log_sizes
        share = np.exp(np.minimum(most - least[members], 0)).max(axis=1, keepdims=True)
        matters = (share > _NEGLIGIBLE) & (most.max(axis=1, keepdims=True) > _UNDERFLOW)

        # Splits in the logarithm reach any size quickly, and the others any place.
        middle = midpoint(left, right, 1.0 if is_discrete else TINY) if is_geometric else left / 2 + right / 2
        middle = np.floor(middle) if is_discrete else middle
        splits = (matters & (error * share > TOLERANCE) & (left < middle) & (middle < right)).ravel()
        kept = matters.ravel() & ~splits
        yield members[kept], left[kept], width[kept]
        if not splits.any():
            return
        members, is_geometric = np.tile(members[splits], 2), not is_geometric
        left, right = np.vstack([left[splits], middle[splits]]), np.vstack([middle[splits], right[splits]])


def _survey(
    family: Any, left: np.ndarray, right: np.ndarray, log_unit: np.ndarray, *parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each panel, the least and the greatest log w, and the relative error of the rule."""
    is_discrete, width, (first, last) = family._DISCRETE, right - left, family._support(*parameters)
    # The density may have a pole at an end of the support, which the nodes are slow to show.
    is_close = width > _REACH * np.minimum(left + is_discrete - first, last - right)
    is_close &= width > (_NODES if is_discrete else 0)
    at_ends = family._log_prob_inside(np.hstack([left + is_discrete, right]), *parameters)
    logs = family._log_prob_beside(left, rule(_NODES).place(width, is_discrete)[0], *parameters)
    if is_discrete:
        logs = np.where(is_close, at_ends[:, :1], logs)  # some of those nodes lie outside the support
    top, both = logs.max(axis=1, keepdims=True), np.hstack([logs, at_ends])
    values = np.exp(logs - top)
    noise, for_entropy = noise_in(values, top, left, width), np.where(values > 0, values * (logs - top), 0)
    error = sum(rule(_NODES).error(x, noise, width, is_discrete) for x in (values, for_entropy))
    misses_peak = ~(at_ends.max(axis=1, keepdims=True) <= top + 1 + _EPS * _NOISE_GAIN * abs(top))
    lowest, highest = both.min(axis=1, keepdims=True), both.max(axis=1, keepdims=True)
    return lowest - log_unit, highest - log_unit, np.where(is_close | misses_peak, 1, error)
