"""Derivatives at and beside a point where a probability vanishes, which its logarithm cannot give."""

from collections.abc import Callable

import numpy as np

from nbops._core import Array, untraced
from nbops.distributions._arrays import anywhere, is_traced, patched, where
from nbops.special._monomial import monomial

#: From a distribution's arguments, (power, pole, exponent) such that its probability is a multiple of
#: t^power · (1 - t / pole)^exponent, at a distance t from the edge.
Powers = Callable[..., tuple[Array, Array, Array]]

# Through the log, a derivative of order j beyond the power is what is left of terms t^-j times as large.
# From this t on, a third derivative keeps 9 digits.
_NEAR = 1e-3
# Beside 0, a higher power neither cancels nor underflows long before its first three derivatives do.
_HIGHEST_POWER = 16


def prob_beside_edge(
    prob: Array, log_prob: Callable[..., Array], powers: Powers, t: Array, *others: Array
) -> Array:
    """`prob`, which is exp(log_prob(t, *others)), but differentiated as a power of t where t is small."""

    def unit_of(pole: Array, exponent: Array) -> Array:
        """A distance over which all but the power of t changes little."""
        return np.minimum(abs(untraced(pole)) / np.maximum(abs(untraced(exponent)), 1), 1) / 2

    def as_power(prob: Array, t: Array, *others: Array) -> Array:
        power, pole, exponent = powers(*others)
        unit = unit_of(pole, exponent)
        anchor = where(t > 0, untraced(t), unit)
        log_rest = log_prob(anchor, *others) - power * np.log(anchor / unit)
        log_rest = log_rest + exponent * np.log1p((anchor - t) / (pole - anchor))
        product = monomial(np.exp(log_rest), t / unit, power)
        return prob + (product - untraced(product))

    if not (is_traced(t) and anywhere(untraced(t) < _NEAR)):
        return prob
    power, pole, exponent = powers(*map(untraced, others))
    is_near = (t == 0) | (t < _NEAR * unit_of(pole, exponent)) & (power <= _HIGHEST_POWER)
    return patched(prob, is_near & (power > 0), as_power, untraced(prob), t, *others)


def entropy_at_edge(entropy: Array, t: Array, rate: Array, *others: Array) -> Array:
    """The entropy of a count whose mean is about rate · t, with its infinite slope where t is 0."""

    def expansion(t: Array, rate: Array, *others: Array) -> Array:
        # Only the order of the rest is known. Its log makes each derivative that sees it infinite.
        remainder = monomial(sum(others, rate), t, 2.0, logs=1)
        return monomial(rate * (1 - np.log(rate)), t, 1.0) - monomial(rate, t, 1.0, logs=1) + remainder

    return patched(entropy, is_traced(t) and (t == 0) & (rate > 0), expansion, t, rate, *others)
