"""The normal distribution."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape
from nbops.distributions._base import parameter
from nbops.distributions._calculus import normal_entropy
from nbops.distributions._domains import FINITE, POSITIVE
from nbops.distributions._scalar import Continuous, standardised
from nbops.special import log_ndtr, ndtr, ndtri
from nbops.special._cpu.gamma import LOG_SQRT_2PI


class Normal(Continuous):
    """The Gaussian distribution.

    Parameters
    ----------
    loc, scale : array_like
        The mean, and the positive standard deviation.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(Normal(100, 15).log_sf(1000)), 6)
    -1805.013561
    """

    _DOMAINS: ClassVar = {"loc": FINITE, "scale": POSITIVE}

    loc, scale = parameter("loc"), parameter("scale")

    def __init__(self, loc: ArrayLike = 0, scale: ArrayLike = 1, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _log_prob_inside(self, x: Array, loc: Array, scale: Array) -> Array:
        z = standardised(x, loc, scale)
        return -0.5 * z * z - (np.log(scale) + LOG_SQRT_2PI)

    def _tail_inside(self, x: Array, loc: Array, scale: Array, upper: bool, log: bool) -> Array:
        return (log_ndtr if log else ndtr)(standardised(*((loc, x) if upper else (x, loc)), scale))

    def _quantile_inside(self, p: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * ndtri(p)

    def _mean(self, loc: Array, scale: Array) -> Array:
        return np.positive(loc)

    def _variance(self, loc: Array, scale: Array) -> Array:
        return scale * scale

    def _entropy(self, loc: Array, scale: Array) -> Array:
        return normal_entropy(1.0) + np.log(scale)

    def _draw(self, generator: np.random.Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return loc + scale * generator.standard_normal(size)
