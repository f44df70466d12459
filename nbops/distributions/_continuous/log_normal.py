"""The log-normal distribution."""

import sys
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape
from nbops.distributions._base import parameter
from nbops.distributions._continuous.normal import Normal
from nbops.distributions._domains import FINITE, POSITIVE
from nbops.distributions._scalar import Continuous

_NORMAL = Normal()


class LogNormal(Continuous):
    """The distribution of exp(Y), where Y is normal.

    Parameters
    ----------
    loc, scale : array_like
        The mean and the positive standard deviation of Y. SciPy's `lognorm` has s = scale and
        scale = exp(loc).
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(LogNormal(0, 2).quantile(0.975)), 4)
    50.3968
    """

    _DOMAINS: ClassVar = {"loc": FINITE, "scale": POSITIVE}
    _SUPPORT = 0.0, np.inf

    loc, scale = parameter("loc"), parameter("scale")

    def __init__(self, loc: ArrayLike = 0, scale: ArrayLike = 1, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _beyond(self, x: Array, low: float, high: float) -> tuple[Array, Array]:
        """At 0 the density vanishes with all its derivatives, as it does outside."""
        return x <= 0, x > sys.float_info.max

    def _log_prob_inside(self, x: Array, loc: Array, scale: Array) -> Array:
        y = np.log(x)
        return _NORMAL._log_prob_inside(y, loc, scale) - y

    def _tail_inside(self, x: Array, loc: Array, scale: Array, upper: bool, log: bool) -> Array:
        return _NORMAL._tail_inside(np.log(x), loc, scale, upper, log)

    def _quantile_inside(self, p: Array, loc: Array, scale: Array) -> Array:
        return np.exp(_NORMAL._quantile_inside(p, loc, scale))

    def _mean(self, loc: Array, scale: Array) -> Array:
        return np.exp(loc + scale * scale / 2)

    def _variance(self, loc: Array, scale: Array) -> Array:
        return np.exp(2 * (loc + scale * scale)) * -np.expm1(-scale * scale)

    def _entropy(self, loc: Array, scale: Array) -> Array:
        return _NORMAL._entropy(loc, scale) + loc

    def _draw(self, generator: np.random.Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return np.exp(_NORMAL._draw(generator, size, loc, scale))
