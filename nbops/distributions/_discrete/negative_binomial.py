"""The negative binomial distribution."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Numeric, Shape, Wanted, takes, untraced
from nbops.distributions._arrays import is_traced, masked_update, ratio_or_zero, recompute_where, where
from nbops.distributions._base import parameter
from nbops.distributions._beta_tails import ratio_tail
from nbops.distributions._calculus import digamma_gap, log1pmx_of_ratio, log_density_op, tail_from_log
from nbops.distributions._cpu.log_densities import negative_binomial_from_mean, negative_binomial_from_prob
from nbops.distributions._discrete import summation
from nbops.distributions._discrete.poisson import draw_poisson
from nbops.distributions._domains import NONNEGATIVE, SHAPE, SHAPE_OR_INFINITE, Domain, one_of, require
from nbops.distributions._edges import Edge, entropy_at_edge, prob_with_edges
from nbops.distributions._factors import Factor
from nbops.distributions._ragged import takes_ragged
from nbops.distributions._scalar import Discrete, finite_shape
from nbops.special import digamma
from nbops.special._gamma import digamma_difference
from nbops.special._incomplete_beta import beta_tail

_POSITIVE_PROBABILITY = Domain("above 0 and at most 1", lambda p: (p > 0) & (p <= 1), 0.5)
# Between these means, the tails beside 0 come from its probability. Under the second, mean / n may underflow.
_RARE, _TOO_RARE = 1e-2, 1e-100


class NegativeBinomial(Discrete):
    """The number of failures before the `n`-th success; a Poisson count whose rate has a gamma distribution.

    Parameters
    ----------
    n : array_like
        Any positive real. With `mean` it may be infinite, which gives the Poisson distribution.
    probs : array_like
        The probability of success, as in `scipy.stats.nbinom`.
    mean : array_like
        The mean. The variance is then mean + mean² / n. Give either `probs` or `mean`.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> visits = NegativeBinomial(2, mean=3.0)
    >>> float(visits.variance()), round(float(visits.sf(10 - 1)), 6)
    (7.5, 0.030233)
    """

    _DOMAINS: ClassVar = {"n": SHAPE_OR_INFINITE, "probs": _POSITIVE_PROBABILITY, "mean": NONNEGATIVE}

    n = parameter("n")

    def __init__(
        self,
        n: ArrayLike,
        probs: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        *,
        validate_args: bool = False,
    ) -> None:
        self._from_mean = mean is not None
        super().__init__(validate_args, n=n, **one_of("NegativeBinomial", probs=probs, mean=mean))

    @property
    @takes("-> ()")
    def probs(self) -> Array:
        """The probability of success."""
        return self._probs_from_mean() if self._from_mean else self._parameters["probs"]

    @takes_ragged
    def _probs_from_mean(self) -> Array:
        return self._evaluate(lambda n, mean: 1 / (1 + mean / n), self._result_dtype([]))

    def _domain(self, name: str) -> Domain:
        return SHAPE if name == "n" and not self._from_mean else self._DOMAINS[name]

    def _extremes(self, *parameters: Array) -> tuple[float, Array]:
        return 0.0, where(parameters[1] == (0 if self._from_mean else 1), 0.0, np.inf)

    def _log_prob_inside(self, k: Numeric, n: Array, given: Array) -> Array:
        return _from_mean(k, finite_shape(n), given) if self._from_mean else _from_probs(k, n, given)

    def _ratio_to_next(self, k: Array, n: Array, given: Array) -> tuple[Array, Array]:
        if not self._from_mean:
            return (n + k) * (1 - given), k + 1
        # Each side is divided by a large n, lest the derivatives in n cancel.
        n = finite_shape(n)
        small, large = where(n < 1, n, 1.0), where(n < 1, 1.0, n)
        return (small + k / large) * given, (k + 1) * (small + given / large)

    def _factors(self) -> list[Factor]:
        def effect(low: Array, high: Array, n: Array, given: Array) -> Array:
            # At a fixed mean, the length of the tail goes as 1 / n.
            return where((low >= 0) & ((high < np.inf) | (not self._from_mean)), n, 1.0)

        def slope(k: Array, n: Array, given: Array) -> Array:
            return digamma(n + k) - k / (n + given) if self._from_mean else digamma(n + k)

        def own_slope(n: Array, given: Array) -> Array:
            return (
                given / (n + given) - np.log1p(given / n) if self._from_mean else np.log(given)
            ) - digamma(n + 1)

        return [Factor(0, effect, slope, own_slope)]

    def _prob_inside(self, k: Array, n: Array, given: Array) -> Array:
        def by_mean(mean: Array, k: Array, n: Array) -> Array:
            return _from_mean(k, n, mean)

        def by_failure(q: Array, k: Array, n: Array) -> Array:
            return _from_mean(k, n, n * q / (1 - q))  # 1 - q alone would lose a small q

        if not is_traced(given):
            return self._exp_log_prob(k, n, given)
        if self._from_mean:
            edge = Edge(by_mean, lambda k, n: (k, -n, -n - k), given, (k, finite_shape(n)))
        else:
            edge = Edge(by_failure, lambda k, n: (k, 1.0, n), 1 - given, (k, n))
        return prob_with_edges(self._exp_log_prob, (k, n, given), edge)

    def _tail_inside(self, k: Array, n: Array, given: Array, upper: bool, log: bool) -> Array:
        def beside_zero(n: Array, mean: Array) -> Array:
            return tail_from_log(self._log_prob_inside(0.0, n, mean), upper, log)

        if not self._from_mean:
            return beta_tail(n, k + 1, given, 1 - given, upper=upper, log=log)
        result = ratio_tail(k + 1, finite_shape(n), given, np.sqrt(given), not upper, log)
        # There the slope in n has a further factor of the mean, which only the closed form keeps apart.
        is_rare = (given < _RARE) & (given > _TOO_RARE) & (k == 0)
        return recompute_where(result, is_rare, beside_zero, n, given)

    def _odds(self, n: Array, given: Array) -> Array:
        """The odds of failure: mean / n."""
        return given / n if self._from_mean else (1 - given) / given

    def _mean(self, n: Array, given: Array) -> Array:
        return np.positive(given) if self._from_mean else n * self._odds(n, given)

    def _variance(self, n: Array, given: Array) -> Array:
        return self._mean(n, given) * (1 + self._odds(n, given))

    def _entropy(self, n: Array, given: Array) -> Array:
        mean, odds, variance = self._mean(n, given), self._odds(n, given), self._variance(n, given)
        cumulants = variance, (1 + 2 * odds) ** 2 / variance, 6 / n + 1 / variance
        size, mode = np.minimum(n, mean), np.floor(untraced(mean - odds))
        # This many standard deviations, and e-foldings of the geometric tail, leave out less than 1e-40.
        last = np.ceil(200 * untraced(mean + odds + 1))
        require(last < np.inf, mean + odds, "for the entropy, mean + mean / n", "under 8e305")
        series_holds = masked_update(size, variance == np.inf, 0.0)
        result = summation.entropy(
            lambda k, m, *both: self._log_prob_inside(k, *both), series_holds, cumulants, mode, last, n, given
        )
        return entropy_at_edge(result, *((given, 1.0, n) if self._from_mean else (1 - given, n)))

    def _draw(self, generator: np.random.Generator, size: Shape, n: Array, given: Array) -> Array:
        n = finite_shape(n)
        return draw_poisson(generator, size, generator.standard_gamma(n, size) * self._odds(n, given))


def _partials_from_probs(wanted: Wanted, k: Array, n: Array, p: Array) -> Gradients:
    return (
        None,
        digamma_difference(n, k) + np.log(p) if wanted[1] else None,
        n / p - ratio_or_zero(k, 1 - p) if wanted[2] else None,
    )


def _partials_from_mean(wanted: Wanted, k: Array, n: Array, mean: Array) -> Gradients:
    by_n = None
    if wanted[1]:
        # Each term is of order 1 / n², as their sum is: the Poisson limit costs no digits. At k = 1 the
        # terms would still cancel for a small mean, so that case is a step up from k = 0.
        total, j = n + mean, np.where(k == 1, 0.0, k)
        by_n = digamma_gap(n, j) + log1pmx_of_ratio((j - mean) / total, (n + j) / total)
        by_n = by_n + (k - j) * (mean / total) / n
    return None, by_n, (ratio_or_zero(k, mean) - 1) / (1 + mean / n) if wanted[2] else None


_from_probs = log_density_op("negative_binomial_probs", negative_binomial_from_prob, _partials_from_probs)
_from_mean = log_density_op("negative_binomial_mean", negative_binomial_from_mean, _partials_from_mean)
