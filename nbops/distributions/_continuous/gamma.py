"""The gamma distribution. In its formulas, m is x in units of the scale."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._core import Array, Gradients, Shape, Wanted, untraced
from nbops.distributions._arrays import is_traced, ratio_or_zero, recompute_where, where
from nbops.distributions._base import parameter
from nbops.distributions._calculus import (
    digamma_minus_log,
    gamma_entropy,
    log_density_op,
    log_of_ratio,
    tail_from_log,
)
from nbops.distributions._continuous.rate import WaitingTime
from nbops.distributions._cpu import log_densities
from nbops.distributions._edges import Edge, exponential_factor, prob_with_edges
from nbops.distributions._factors import Factor
from nbops.distributions._implicit import Law
from nbops.special import digamma, gammaincinv
from nbops.special._incomplete_gamma import gamma_tail

# Under this m the lower tail is a constant times m^a. The power takes over before m, or a factor of a third
# derivative, leaves the range.
_TINY = 1e-100
# Where (m - a)² / m is over the first of these, or m under the second, so many levels of a tail's continued
# fraction are exact to rounding.
_FAR, _SMALL, _LEVELS = 100, 0.05, 16
# Under this shape, the slopes of the lower fraction lose more than three digits.
_LEAST_SHAPE = 1e-3


class Gamma(WaitingTime):
    """On [0, ∞), with a density proportional to x^(a - 1) exp(-rate · x).

    Parameters
    ----------
    a : array_like
        The positive shape.
    rate, scale : array_like
        Positive, and each the reciprocal of the other. Give one of them, by name.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(Gamma(2.5, rate=2).log_sf(1000)), 6)
    -1988.882579
    """

    a = parameter("a")

    def __init__(
        self,
        a: ArrayLike,
        *,
        rate: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        validate_args: bool = False,
    ) -> None:
        super().__init__(validate_args, rate, scale, a=a)

    def _log_prob_inside(self, x: Array, a: Array, unit: Array) -> Array:
        return log_density(x, a, self._as_rate(unit))

    def _factors(self) -> list[Factor]:
        def slope(x: Array, a: Array, unit: Array) -> Array:
            return log_of_ratio(x, self._as_scale(unit))

        of_shape = Factor(
            0, lambda low, high, a, _: where(low > 0, a, 1.0), slope, lambda a, _: -digamma(a + 1)
        )
        return [of_shape, *super()._factors()]

    def _prob_inside(self, x: Array, a: Array, unit: Array) -> Array:
        if not is_traced(x):
            return self._exp_log_prob(x, a, unit)
        edge = Edge(
            log_density, lambda a, rate: (a - 1, *exponential_factor(rate)), x, (a, self._as_rate(unit))
        )
        return prob_with_edges(self._exp_log_prob, (x, a, unit), edge)

    def _tail_inside(self, x: Array, a: Array, unit: Array, upper: bool, log: bool) -> Array:
        def as_power(x: Array, a: Array, scale: Array) -> Array:
            log_mass = gamma_tail(a, _TINY, upper=False, log=True) + a * (
                log_of_ratio(x, scale) - math.log(_TINY)
            )
            return tail_from_log(log_mass, upper, log)

        def kept_apart(x: Array, a: Array, scale: Array, is_upper: bool) -> Array:
            log_mass = gamma_tail(untraced(a), untraced(x) / untraced(scale), upper=is_upper, log=True)
            by_fraction = (_log_upper_tail if is_upper else _log_lower_tail)(x, a, scale)
            return tail_from_log(with_value(by_fraction, log_mass), upper != is_upper, log)

        m, operands = self._standardised(x, unit), (x, a, self._as_scale(unit))
        result = gamma_tail(a, m, upper=upper, log=log)
        if is_traced(x) and is_traced(unit):
            # Through m, a derivative in both x and the scale is what is left of far larger terms.
            is_far, moving = ((m - a) ** 2 > _FAR * m) & (m < np.inf), result
            is_low = ((is_far & (m < a)) | (m < _SMALL)) & (a > _LEAST_SHAPE) & (m > 0)
            for mask, is_upper in (is_low, False), (is_far & (m > a + 1), True):
                moving = recompute_where(
                    moving, mask, functools.partial(kept_apart, is_upper=is_upper), *operands
                )
            result = with_value(moving, untraced(result))
        return recompute_where(result, (m < _TINY) & (x > 0), as_power, *operands)

    def _quantile_inside(self, p: Array, a: Array, unit: Array) -> Array:
        return self._scaled(gammaincinv(a, p), unit)

    def _mean(self, a: Array, unit: Array) -> Array:
        return self._scaled(a, unit)

    def _variance(self, a: Array, unit: Array) -> Array:
        return self._scaled(self._scaled(a, unit), unit)

    def _entropy(self, a: Array, unit: Array) -> Array:
        return gamma_entropy(a) + np.log(self._as_scale(unit))

    def _draw(self, generator: np.random.Generator, size: Shape, a: Array, unit: Array) -> Array:
        return self._scaled(draw_gamma(generator, size, a), unit)


def draw_gamma(generator: np.random.Generator, size: Shape, a: Array) -> Array:
    return _LAW.draws(generator.standard_gamma(untraced(a), size), a)


def _log_lower_tail(x: Array, a: Array, scale: Array) -> Array:
    """m^a e^-m / Γ(a), over a - m + m / (a - m + 1 + 2m / (a - m + 2 + ...))."""
    m, rest = x / scale, 0 * untraced(x)
    for n in range(_LEVELS, 0, -1):
        rest = n * m / (a - m + n + rest)
    return log_density(x, a, 1 / scale) + np.log(x) - np.log(a - m + rest)


def _log_upper_tail(x: Array, a: Array, scale: Array) -> Array:
    """m^a e^-m / Γ(a), over Legendre's m + 1 - a + (a - 1) / (m + 3 - a + 2 (a - 2) / (m + 5 - a + ...))."""
    m, rest = x / scale, 0 * untraced(x)
    for n in range(_LEVELS, 0, -1):
        rest = n * (a - n) / (m + (2 * n + 1) - a + rest)
    return log_density(x, a, 1 / scale) + np.log(scale) - np.log1p((1 - a + rest) / m)


def _partials(wanted: Wanted, x: Array, a: Array, rate: Array) -> Gradients:
    return (
        ratio_or_zero(a - 1, x) - rate if wanted[0] else None,
        log_of_ratio(x, a / rate) - digamma_minus_log(a) if wanted[1] else None,
        a / rate - x if wanted[2] else None,
    )


#: `log_density(x, a, rate)`
log_density = log_density_op("gamma", log_densities.gamma, _partials)
_LAW = Law(
    lambda m, a: gamma_tail(a, m, upper=False, log=True), lambda m, a: log_density(m, a, np.float64(1))
)
