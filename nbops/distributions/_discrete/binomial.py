"""The binomial distribution."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Shape, Wanted, untraced
from nbops.distributions._arrays import is_traced, masked_update, ratio_or_zero, recompute_where
from nbops.distributions._base import parameter
from nbops.distributions._beta_tails import odds_tail
from nbops.distributions._calculus import log_density_op
from nbops.distributions._cpu.log_densities import binomial_from_logit, binomial_from_prob
from nbops.distributions._discrete import summation
from nbops.distributions._discrete.chance import Trials
from nbops.distributions._edges import Edge, entropy_at_edge, prob_with_edges
from nbops.special import expit
from nbops.special._incomplete_beta import beta_tail

# NumPy's sampler accepts by a difference of logs that is off by about n·eps. Beyond this n,
# the cdf is inverted instead.
_MAX_NUMPY_TRIALS = 1e10


class Binomial(Trials):
    """The number of successes in `n` independent trials.

    Parameters
    ----------
    n : array_like
        The number of trials: a whole number, of any dtype, from 0 to 2**53.
    probs : array_like
        The probability of success in each.
    logits : array_like
        The log of the odds of success, which may be infinite. Give either `probs` or `logits`.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> Binomial(4, 0.5).cdf([0, 1, 2, 3, 4]).round(12)
    array([0.0625, 0.3125, 0.6875, 0.9375, 1.    ])
    """

    n = parameter("n")

    def __init__(
        self,
        n: ArrayLike,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        *,
        validate_args: bool = False,
    ) -> None:
        super().__init__(validate_args, probs, logits, n=n)

    def _support(self, *parameters: Array) -> tuple[float, Array]:
        return 0.0, parameters[0]

    def _log_prob_of_counts(self, k: Array, m: Array, chance: Array) -> Array:
        return (_from_logits if self._from_logits else _from_probs)(k, m, chance)

    def _log_prob_inside(self, k: Array, n: Array, chance: Array) -> Array:
        return self._log_prob_of_counts(k, n - k, chance)

    def _ratio_to_next(self, k: Array, n: Array, chance: Array) -> tuple[Array, Array]:
        success, failure = self._probabilities(chance)
        return (n - k) * success, (k + 1) * failure

    def _prob_inside(self, k: Array, n: Array, chance: Array) -> Array:
        if self._from_logits:
            return np.exp(self._log_prob_inside(k, n, chance))
        if not is_traced(chance):
            return self._exp_log_prob(k, n, chance)
        m = n - k
        return prob_with_edges(
            self._exp_log_prob, (k, n, chance), _edge(chance, k, m), _edge(1 - chance, m, k)
        )

    def _tail_inside(self, k: Array, n: Array, chance: Array, upper: bool, log: bool) -> Array:
        shapes, shares = (k + 1, masked_update(n - k, n == 0, 1.0)), self._probabilities(chance)
        if self._from_logits:
            return odds_tail(*shapes, *shares, np.exp(chance / 2), chance / 2, not upper, log)
        return beta_tail(*shapes, *shares, upper=not upper, log=log)

    def _mean(self, n: Array, chance: Array) -> Array:
        return n * self._probabilities(chance)[0]

    def _variance(self, n: Array, chance: Array) -> Array:
        return n * np.multiply(*self._probabilities(chance))

    def _entropy(self, n: Array, chance: Array) -> Array:
        x, y = self._probabilities(chance)
        variance, mode = n * x * y, np.floor((n + 1) * untraced(x))
        cumulants = variance, (y - x) ** 2 / variance, (1 - 6 * x * y) / variance
        result = summation.entropy(self._log_prob_of_counts, variance, cumulants, mode, n, chance)
        return result if self._from_logits else entropy_at_edge(entropy_at_edge(result, x, n), y, n)

    def _draw(self, generator: np.random.Generator, size: Shape, n: Array, chance: Array) -> Array:
        return draw_binomial(generator, size, n, *self._probabilities(chance))


def draw_binomial(generator: np.random.Generator, size: Shape, n: Array, x: Array, y: Array) -> Array:
    """Draws for the probabilities x of success and y of failure. The rarer outcome is counted."""

    def by_inversion(uniform: Array, n: Array, p: Array) -> Array:
        return Binomial(n, p).quantile(uniform)

    rarer, many = np.minimum(x, y), n > _MAX_NUMPY_TRIALS
    counts = generator.binomial(np.where(many, 0, n).astype(np.int64), rarer, size)
    if np.any(many):
        counts = recompute_where(counts, many, by_inversion, generator.random(size), n, rarer)
    return np.where(x <= y, counts, n - counts)


def _edge(p: Array, k: Array, m: Array) -> Edge:
    """Where an outcome that was seen k times has a probability of 0."""
    return Edge(lambda p, k, m: _from_probs(k, m, p), lambda k, m: (k, 1.0, m), p, (k, m))


def _partials_from_probs(wanted: Wanted, k: Array, m: Array, p: Array) -> Gradients:
    return None, None, ratio_or_zero(k, p) - ratio_or_zero(m, 1 - p)


def _partials_from_logits(wanted: Wanted, k: Array, m: Array, logits: Array) -> Gradients:
    return None, None, k * expit(-logits) - m * expit(logits)


_from_probs = log_density_op("binomial_probs", binomial_from_prob, _partials_from_probs)
_from_logits = log_density_op("binomial_logits", binomial_from_logit, _partials_from_logits)
