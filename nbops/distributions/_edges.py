"""Derivatives at and beside a point where a probability vanishes, which its logarithm cannot give."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, Numeric, untraced
from nbops.distributions._arrays import Mask, anywhere, is_traced, recompute_where, where
from nbops.special._monomial import monomial

# Through the log, a derivative of order j beyond the power is what is left of terms t^-j times as large.
# From this t on, a third derivative keeps 9 digits.
_NEAR = 1e-3
# Beside 0, a higher power neither cancels nor underflows long before its first three derivatives do.
_HIGHEST_POWER = 16
_HUGE_EXPONENT = 1e30


class Edge(NamedTuple):
    """A point at which a probability vanishes.

    At a `distance` t from it, the probability is exp(log_prob(t, *others)). That is a multiple of
    t^power · (1 - t / pole)^exponent, where `powers(*others)` is (power, pole, exponent).
    """

    log_prob: Callable[..., Array]
    powers: Callable[..., tuple[Array, Numeric, Any]]
    distance: Array
    others: tuple[Array, ...]

    def is_near(self) -> Mask:
        t = untraced(self.distance)
        if not anywhere(t < _NEAR):
            return False
        power, pole, exponent = self.powers(*map(untraced, self.others))
        return (power > 0) & ((t == 0) | (t < _NEAR * _unit(pole, exponent)) & (power <= _HIGHEST_POWER))

    def as_power(self, prob: Array, t: Array, *others: Array) -> Array:
        """The plain `prob`, with the derivatives of the product."""
        power, pole, exponent = self.powers(*others)
        unit = _unit(untraced(pole), untraced(exponent))
        anchor = where(t > 0, untraced(t), unit)
        log_rest = self.log_prob(anchor, *others) - power * np.log(anchor / unit)
        log_rest = log_rest + exponent * np.log1p((anchor - t) / (pole - anchor))
        product = monomial(np.exp(log_rest), t / unit, power)
        return with_value(product, prob)


def exponential_factor(rate: Numeric) -> tuple[Numeric, float]:
    """The pole and the exponent for which an edge's last factor is exp(-rate · t), to rounding."""
    return _HUGE_EXPONENT / rate, _HUGE_EXPONENT


def _unit(pole: Numeric, exponent: Array) -> Array:
    """A distance over which all but the power of t changes little."""
    return np.minimum(abs(pole) / np.maximum(abs(exponent), 1), 1) / 2


def prob_with_edges(prob: Callable[..., Array], operands: Sequence[Array], *edges: Edge) -> Array:
    """`prob(*operands)`, but differentiated as a power of the distance to an edge that is near."""
    masks = [edge.is_near() for edge in edges]
    if not any(map(anywhere, masks)):
        return prob(*operands)
    value = prob(*map(untraced, operands))
    result = recompute_where(value, np.logical_not(reduce(or_, masks)), prob, *operands)
    for edge, is_near in zip(edges, masks):
        result = recompute_where(result, is_near, edge.as_power, value, edge.distance, *edge.others)
    return result


def entropy_at_edge(entropy: Array, t: Array, rate: Numeric, *others: Array) -> Array:
    """The entropy of a count whose mean is about rate · t, with its infinite slope where t is 0."""

    def expansion(t: Array, rate: Array, *others: Array) -> Array:
        # Only the order of the rest is known. Its log makes each derivative that sees it infinite.
        remainder = monomial(sum(others, rate), t, 2.0, logs=1)
        return monomial(rate * (1 - np.log(rate)), t, 1.0) - monomial(rate, t, 1.0, logs=1) + remainder

    return recompute_where(entropy, is_traced(t) and (t == 0) & (rate > 0), expansion, t, rate, *others)
