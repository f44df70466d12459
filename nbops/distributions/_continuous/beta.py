"""The beta distribution."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Shape, Wanted, untraced
from nbops.distributions._arrays import is_traced, ratio_or_zero, where
from nbops.distributions._base import parameter
from nbops.distributions._calculus import log_density_op, logit_beta_entropy, shares
from nbops.distributions._cpu import log_densities
from nbops.distributions._domains import SHAPE
from nbops.distributions._edges import Edge, prob_with_edges
from nbops.distributions._factors import Factor
from nbops.distributions._implicit import Law
from nbops.distributions._scalar import Continuous
from nbops.special import betaincinv, digamma
from nbops.special._gamma import digamma_difference
from nbops.special._incomplete_beta import beta_tail


class Beta(Continuous):
    """On [0, 1], with a density proportional to x^(a - 1) (1 - x)^(b - 1).

    Parameters
    ----------
    a, b : array_like
        The positive shapes.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> Beta(1, 8).prob([0.0, 0.5, 1.0]).round(12)
    array([8.    , 0.0625, 0.    ])
    """

    _DOMAINS: ClassVar = {"a": SHAPE, "b": SHAPE}
    _SUPPORT = 0.0, 1.0

    a, b = parameter("a"), parameter("b")

    def __init__(self, a: ArrayLike, b: ArrayLike, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, a=a, b=b)

    def _log_prob_inside(self, x: Array, a: Array, b: Array) -> Array:
        return _log_prob(x, a, b)

    def _log_prob_beside(self, anchor: Array, offset: Array, *shapes: Array) -> Array:
        # Beside 1, only the distance from 1 has the digits of the offset.
        (a, b), mirrored = shapes, anchor >= 0.5
        nearer = where(mirrored, (1 - anchor) - offset, anchor + offset)
        return _log_prob(nearer, where(mirrored, b, a), where(mirrored, a, b))

    def _factors(self) -> list[Factor]:
        def own_slope(a: Array, b: Array) -> Array:
            return digamma(a + b) - digamma(a + 1)

        # A shape has a factor if it is tiny, and also beside the other shape's end.
        by_a, by_b = (lambda x, a, b: np.log(x)), (lambda x, a, b: np.log1p(-x))
        return [
            Factor(0, lambda low, high, a, b: where(low > 0, a, 1.0), by_a, own_slope),
            Factor(1, lambda low, high, a, b: where(high < 1, b, 1.0), by_b, lambda a, b: own_slope(b, a)),
            Factor(0, lambda low, high, a, b: (1 - low) * (a + 1), by_a),
            Factor(1, lambda low, high, a, b: high * (b + 1), by_b),
        ]

    def _prob_inside(self, x: Array, a: Array, b: Array) -> Array:
        if not is_traced(x):
            return self._exp_log_prob(x, a, b)
        return prob_with_edges(self._exp_log_prob, (x, a, b), _edge(x, a, b), _edge(1 - x, b, a))

    def _tail_inside(self, x: Array, a: Array, b: Array, upper: bool, log: bool) -> Array:
        return beta_tail(a, b, x, 1 - x, upper=upper, log=log)

    def _quantile(self, p: Array, *shapes: Array, precision: np.dtype) -> Array:
        a, b = shapes
        return betaincinv(a, b, p)

    def _mean(self, a: Array, b: Array) -> Array:
        return shares(a, b)[0]

    def _variance(self, a: Array, b: Array) -> Array:
        return np.multiply(*shares(a, b)) / (a + b + 1)

    def _entropy(self, a: Array, b: Array) -> Array:
        # The logit's entropy, plus the mean of log x + log(1 - x).
        return logit_beta_entropy(a, b) - digamma_difference(a, b) - digamma_difference(b, a)

    def _draw(self, generator: np.random.Generator, size: Shape, a: Array, b: Array) -> Array:
        return _LAW.draws(generator.beta(untraced(a), untraced(b), size), a, b)


def _edge(x: Array, a: Array, b: Array) -> Edge:
    return Edge(_log_prob, lambda a, b: (a - 1, 1.0, b - 1), x, (a, b))


def _partials(wanted: Wanted, x: Array, a: Array, b: Array) -> Gradients:
    return (
        ratio_or_zero(a - 1, x) - ratio_or_zero(b - 1, 1 - x) if wanted[0] else None,
        np.log(x) + digamma_difference(a, b) if wanted[1] else None,
        np.log1p(-x) + digamma_difference(b, a) if wanted[2] else None,
    )


_log_prob = log_density_op("beta", log_densities.beta, _partials)
_LAW = Law(lambda x, a, b: beta_tail(a, b, x, 1 - x, upper=False, log=True), _log_prob)
