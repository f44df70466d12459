"""The exponential distribution."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape
from nbops.distributions._calculus import log_of_ratio, tail_from_hazard
from nbops.distributions._continuous.rate import WaitingTime
from nbops.distributions._factors import Factor


class Exponential(WaitingTime):
    """The time until an event whose hazard is constant.

    Parameters
    ----------
    rate : array_like
        The positive hazard.
    scale : array_like
        The mean, which is 1 / rate. Give either `rate` or `scale`, by name.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> Exponential(scale=2.0).log_sf([1, 5000])
    array([-5.0e-01, -2.5e+03])
    """

    def __init__(
        self, *, rate: ArrayLike | None = None, scale: ArrayLike | None = None, validate_args: bool = False
    ) -> None:
        super().__init__(validate_args, rate, scale)

    def _log_prob_inside(self, x: Array, unit: Array) -> Array:
        return (np.log(unit) if self._from_rate else -np.log(unit)) - self._standardised(x, unit)

    def _factors(self) -> list[Factor]:
        return [x._replace(own_slope=lambda rate: 0.0) if self._from_rate else x for x in super()._factors()]

    def _tail_inside(self, x: Array, unit: Array, upper: bool, log: bool) -> Array:
        hazard = self._standardised(x, unit)
        return tail_from_hazard(hazard, lambda: log_of_ratio(x, self._as_scale(unit)), upper, log)

    def _quantile_inside(self, p: Array, unit: Array) -> Array:
        return self._scaled(0.0 - np.log1p(-p), unit)

    def _mean(self, unit: Array) -> Array:
        return np.positive(self._as_scale(unit))

    def _variance(self, unit: Array) -> Array:
        return self._as_scale(unit) ** 2

    def _entropy(self, unit: Array) -> Array:
        return 1 + np.log(self._as_scale(unit))

    def _draw(self, generator: np.random.Generator, size: Shape, unit: Array) -> Array:
        return self._scaled(generator.standard_exponential(size), unit)
