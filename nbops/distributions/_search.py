"""The quantile of a count, by bisection."""

from collections.abc import Callable

import numpy as np

from nbops._core import Array
from nbops.distributions._arrays import chosen

# A quantile beyond this count is reported as infinite. The sum of two such counts does not overflow.
_LAST_COUNT = 8e307
# A bracket whose ends are further apart than this factor is halved in the logarithm.
_WIDE = 1024


def first_count_reaching(
    cdf: Callable[..., Array], p: Array, mean: Array, variance: Array, last: Array, *parameters: Array
) -> Array:
    """The least count up to `last` with `cdf(count, *parameters)` ≥ p, for 0 < p < 1 and plain arrays.

    It takes about log2(standard deviation) + 3 evaluations, and never more than 75.
    """
    # Cantelli's inequality brackets the quantile. Twice its reach is safe from rounding.
    reach, skew = 2 * np.sqrt(variance) + 1 + 1e-14 * mean, np.sqrt(p) / np.sqrt(1 - p)
    low = np.fmax(np.floor(mean - reach / skew) - 1, -1)
    high = np.fmin(np.ceil(mean + reach * skew) + 1, np.minimum(last, _LAST_COUNT))
    shape = np.shape(high)
    low, high = np.array(np.broadcast_to(low, shape), ndmin=1), np.array(high, ndmin=1)
    while True:
        geometric = np.sqrt(low + 2) * np.sqrt(high)
        middle = np.floor(np.where(high > _WIDE * (low + 2), geometric, (low + high) / 2))
        is_open = (low < middle) & (middle < high)
        if not is_open.any():
            return np.where(high == _LAST_COUNT, np.inf, high).reshape(shape)
        level, counts, *theirs = chosen(is_open, p, middle, *parameters)
        reached = cdf(counts, *theirs) >= level
        high[is_open] = np.where(reached, counts, high[is_open])
        low[is_open] = np.where(reached, low[is_open], counts)
