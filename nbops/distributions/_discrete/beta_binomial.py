"""The beta-binomial distribution."""

import functools
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._core import Array, Gradients, Shape, Wanted, untraced
from nbops.distributions._arrays import anywhere, recompute_where, where
from nbops.distributions._base import parameter
from nbops.distributions._calculus import (
    digamma_gap,
    integral_from_zero,
    log_density_op,
    shares,
    tail_from_log,
)
from nbops.distributions._cpu.log_densities import beta_binomial
from nbops.distributions._discrete import summation
from nbops.distributions._discrete.binomial import draw_binomial
from nbops.distributions._domains import SHAPE, TRIALS
from nbops.distributions._factors import Factor, Held
from nbops.distributions._scalar import Discrete
from nbops.special import digamma
from nbops.special._gamma import digamma_difference

# The kernel's error is a few eps however small the log is. A log above this needs a / b < 0.23.
_NEARLY_CERTAIN = -0.2


class BetaBinomial(Discrete):
    """The number of successes in `n` trials that share one chance of success, drawn from Beta(a, b).

    The cdf has no closed form. It is a sum of at most about 2000 terms, however large `n` is.

    Parameters
    ----------
    n : array_like
        The number of trials: a whole number, of any dtype, from 0 to 2**53.
    a, b : array_like
        The positive shapes of the beta distribution.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> BetaBinomial(3, 1.0, 1.0).prob([0, 1, 2, 3]).round(12)
    array([0.25, 0.25, 0.25, 0.25])
    """

    _DOMAINS: ClassVar = {"n": TRIALS, "a": SHAPE, "b": SHAPE}

    n, a, b = parameter("n"), parameter("a"), parameter("b")

    def __init__(self, n: ArrayLike, a: ArrayLike, b: ArrayLike, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, n=n, a=a, b=b)

    def _support(self, *parameters: Array) -> tuple[float, Array]:
        return 0.0, parameters[0]

    def _log_prob_inside(self, k: Array, n: Array, a: Array, b: Array) -> Array:
        return _log_prob(k, n - k, a, b)

    def _factors(self) -> list[Factor]:
        def own_slope(n: Array, a: Array, b: Array) -> Array:
            return -digamma(a + 1) - digamma_difference(a + b, n)

        return [
            Factor(
                1,
                lambda low, high, n, a, b: where(low >= 0, a, 1.0),
                lambda k, n, a, b: digamma(a + k),
                own_slope,
            ),
            Factor(
                2,
                lambda low, high, n, a, b: where(high < n, b, 1.0),
                lambda k, n, a, b: digamma(b + (n - k)),
                lambda n, a, b: own_slope(n, b, a),
            ),
        ]

    def _tail_inside(self, k: Array, n: Array, a: Array, b: Array, upper: bool, log: bool) -> Array:
        def from_small_side(factor: Factor, k: Array, *parameters: Array) -> Array:
            held, is_upper = Held(self, factor), factor.place == 1
            ends = (k, parameters[0]) if is_upper else (np.float64(-1), k)
            mass = np.exp(held._between(*ends, *parameters)) * held.released(*parameters)
            return mass if is_upper == upper else np.log1p(-mass) if log else 1 - mass

        result = self._summed_tail(k, n, a, b, upper, log)
        for factor, is_small in zip(self._factors(), (a < b, b < a)):
            is_own_log = log and upper == (factor.place == 1)
            if not is_own_log and anywhere(applies := factor.dominates(0.0, 0.0, n, a, b)):
                by_side = functools.partial(from_small_side, factor)
                moving = recompute_where(result, applies & is_small & (k < n), by_side, k, n, a, b)
                result = with_value(moving, untraced(result))
        return result

    def _summed_tail(self, k: Array, n: Array, a: Array, b: Array, upper: bool, log: bool) -> Array:
        if np.size(k) > 1 and np.ndim(n) == np.ndim(a) == np.ndim(b) == 0:
            distinct, places = np.unique(k, return_inverse=True)
            return _tail(distinct, n, a, b, upper, log)[places.reshape(k.shape)]
        return _tail(k, n, a, b, upper, log)

    def _mean(self, n: Array, a: Array, b: Array) -> Array:
        return n * shares(a, b)[0]

    def _variance(self, n: Array, a: Array, b: Array) -> Array:
        return n * np.multiply(*shares(a, b)) * (1 + (n - 1) / (a + b + 1))

    def _entropy(self, n: Array, a: Array, b: Array) -> Array:
        (x, y), total, variance = shares(a, b), a + b, self._variance(n, a, b)
        r, u = n / total, 1 / total
        fourth = 1 - u + 6 * r * (1 + r) + 3 * x * y * (n - 2 - r * (6 - n) - 6 * r * r)
        skew = ((y - x) * (1 + 2 * r) / (1 + 2 * u)) ** 2 / variance
        cumulants = variance, skew, fourth / (variance * (1 + 2 * u) * (1 + 3 * u)) - 3
        size = np.minimum(n, total) * np.minimum(x, y)
        return summation.entropy(_log_prob, size, cumulants, _mode(n, a, b), n, a, b)

    def _draw(self, generator: np.random.Generator, size: Shape, n: Array, a: Array, b: Array) -> Array:
        small = generator.beta(np.minimum(a, b), np.maximum(a, b), size)
        x, y = np.where(a <= b, small, 1 - small), np.where(a <= b, 1 - small, small)
        return draw_binomial(generator, size, n, x, y)


def _mode(n: Array, a: Array, b: Array) -> Array:
    """The likeliest count. With both shapes under 1, each end is a peak and no term is negligible."""
    a, b = np.maximum(untraced(a) - 1, 0), np.maximum(untraced(b) - 1, 0)
    return np.floor((n + 1) * np.where(a > 0, a / (a + b), 0))


def _tail(k: Array, n: Array, a: Array, b: Array, upper: bool, log: bool) -> Array:
    def summed(k: Array, n: Array, a: Array, b: Array, side: bool) -> Array:
        ends = (np.minimum(k + 1, n), n) if side else (0.0, k)
        return summation.log_mass(_log_prob, *ends, _mode(n, a, b), n, a, b)

    def from_other_side(k: Array, n: Array, a: Array, b: Array) -> Array:
        return tail_from_log(summed(k, n, a, b, not upper), True, log)

    log_mass = summed(k, n, a, b, upper)
    return recompute_where(
        tail_from_log(log_mass, False, log), log_mass > _NEARLY_CERTAIN, from_other_side, k, n, a, b
    )


def _log_prob(k: Array, m: Array, a: Array, b: Array) -> Array:
    result = _by_saddle_point(k, m, a, b)
    if anywhere(nearly_certain := result > _NEARLY_CERTAIN):
        result = recompute_where(result, nearly_certain & (k == 0), _log_prob_of_none, a, b, m)
        result = recompute_where(result, nearly_certain & (m == 0), _log_prob_of_none, b, a, k)
    return result


def _log_prob_of_none(a: Array, b: Array, n: Array) -> Array:
    """log((b)ₙ / (a + b)ₙ), as the integral of its slope in a."""

    def slope(t: Array, b: Array, n: Array) -> Array:
        # Not digamma_difference, whose second derivative is a difference that cancels for large b.
        return 0.0 - np.log1p(n / (b + t)) - digamma_gap(b + t, n)

    return integral_from_zero(slope, a, b, n)


def _partials(wanted: Wanted, k: Array, m: Array, a: Array, b: Array) -> Gradients:
    both = digamma_difference(a + b, k + m)
    return (
        None,
        None,
        *(
            digamma_difference(*pair) - both if want else None
            for want, pair in zip(wanted[2:], ((a, k), (b, m)))
        ),
    )


_by_saddle_point = log_density_op("beta_binomial", beta_binomial, _partials)
