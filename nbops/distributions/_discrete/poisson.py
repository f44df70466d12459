"""The Poisson distribution."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._core import Array, Gradients, Shape, Wanted, as_array, untraced
from nbops.distributions._arrays import is_traced, masked_update, ratio_or_zero, where
from nbops.distributions._base import parameter
from nbops.distributions._calculus import log_density_op
from nbops.distributions._cpu import log_densities
from nbops.distributions._discrete import summation
from nbops.distributions._domains import NONNEGATIVE, require
from nbops.distributions._edges import Edge, entropy_at_edge, exponential_factor, prob_with_edges
from nbops.distributions._scalar import Discrete
from nbops.special._incomplete_gamma import gamma_tail

# NumPy's sampler accepts by a difference of logs that is off by rate·log(rate)·eps. Beyond this rate a
# normal draw, corrected for skewness, is closer: it is off by 1 / rate.
_MAX_NUMPY_RATE = 1e8


class Poisson(Discrete):
    """The number of events that occur independently, `rate` times on average.

    Parameters
    ----------
    rate : array_like
        The mean, which may be 0.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(Poisson(1e15).log_prob(10**15)), 10)
    -18.1883267307
    """

    _DOMAINS: ClassVar = {"rate": NONNEGATIVE}

    rate = parameter("rate")

    def __init__(self, rate: ArrayLike, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, rate=rate)

    def _extremes(self, *parameters: Array) -> tuple[float, Array]:
        return 0.0, where(parameters[0] == 0, 0.0, np.inf)

    def _log_prob_inside(self, k: Array, rate: Array) -> Array:
        return _log_prob(k, rate)

    def _ratio_to_next(self, k: Array, rate: Array) -> tuple[Array, Array]:
        return rate, k + 1

    def _prob_inside(self, k: Array, rate: Array) -> Array:
        if not is_traced(rate):
            return self._exp_log_prob(k, rate)
        edge = Edge(lambda rate, k: _log_prob(k, rate), lambda k: (k, *exponential_factor(1.0)), rate, (k,))
        return prob_with_edges(self._exp_log_prob, (k, rate), edge)

    def _tail_inside(self, k: Array, rate: Array, upper: bool, log: bool) -> Array:
        return gamma_tail(k + 1, rate, upper=not upper, log=log)

    def _mean(self, rate: Array) -> Array:
        return np.positive(rate)

    _variance = _mean

    def _entropy(self, rate: Array) -> Array:
        # Past the last count, less than 1e-26 is left out, by Bernstein's inequality.
        mode, last = np.floor(untraced(rate)), np.ceil(untraced(rate + 11 * np.sqrt(rate)) + 40)
        cumulants = rate, 1 / rate, 1 / rate
        result = summation.entropy(lambda k, m, rate: _log_prob(k, rate), rate, cumulants, mode, last, rate)
        return entropy_at_edge(result, rate, 1.0)

    def _draw(self, generator: np.random.Generator, size: Shape, rate: Array) -> Array:
        return draw_poisson(generator, size, rate)


def draw_poisson(generator: np.random.Generator, size: Shape, rate: Array) -> Array:
    require(rate < 2.0**62, rate, "for an int64 sample, the rate drawn", "under 2**62")
    rate = np.broadcast_to(rate, size)
    large = rate > _MAX_NUMPY_RATE
    counts = as_array(generator.poisson(np.where(large, 0, rate), size), "counts")
    if not large.any():
        return counts
    z = generator.standard_normal(np.count_nonzero(large))
    counts[large] = np.rint(rate[large] + np.sqrt(rate[large]) * z + (z * z - 1) / 6)
    return counts


def _partials(wanted: Wanted, k: Array, rate: Array) -> Gradients:
    # The value of this form keeps its digits beside the mode, and the derivatives of the other far above it.
    plain = untraced(rate)
    slope = masked_update((k - plain) / plain, (plain == 0) & (k == 0), -1.0)
    return None, with_value(ratio_or_zero(k, rate), slope) if is_traced(rate) else slope


_log_prob = log_density_op("poisson", log_densities.poisson, _partials)
