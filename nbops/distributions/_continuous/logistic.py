"""The logistic distribution."""

import math
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape
from nbops.distributions._base import parameter
from nbops.distributions._calculus import log_density_op
from nbops.distributions._cpu import log_densities
from nbops.distributions._domains import FINITE, POSITIVE
from nbops.distributions._scalar import Continuous, standardised
from nbops.special import expit, log_expit, logit


class Logistic(Continuous):
    """The distribution whose cdf is `expit((x - loc) / scale)`, as in ordinal regression.

    Parameters
    ----------
    loc, scale : array_like
        The mean, and a positive width.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> np.exp(Logistic().log_prob_between([-np.inf, -1, 1], [-1, 1, np.inf])).round(4)
    array([0.2689, 0.4621, 0.2689])
    """

    _DOMAINS: ClassVar = {"loc": FINITE, "scale": POSITIVE}

    loc, scale = parameter("loc"), parameter("scale")

    def __init__(self, loc: ArrayLike = 0, scale: ArrayLike = 1, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _log_prob_inside(self, x: Array, loc: Array, scale: Array) -> Array:
        return _log_prob(standardised(x, loc, scale)) - np.log(scale)

    def _tail_inside(self, x: Array, loc: Array, scale: Array, upper: bool, log: bool) -> Array:
        return (log_expit if log else expit)(standardised(*((loc, x) if upper else (x, loc)), scale))

    def _quantile_inside(self, p: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * logit(p)

    def _mean(self, loc: Array, scale: Array) -> Array:
        return np.positive(loc)

    def _variance(self, loc: Array, scale: Array) -> Array:
        return scale * scale * (math.pi**2 / 3)

    def _entropy(self, loc: Array, scale: Array) -> Array:
        return np.log(scale) + 2

    def _draw(self, generator: np.random.Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return loc + scale * generator.logistic(size=size)


_log_prob = log_density_op("logistic", log_densities.logistic, lambda wanted, z: (np.tanh(-0.5 * z),))
