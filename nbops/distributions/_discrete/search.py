"""The quantile of a count, by bisection."""

from collections.abc import Callable

import numpy as np

from nbops._core import Array
from nbops.distributions._arrays import anywhere, recompute_where, where
from nbops.special import ndtri

# A quantile beyond this count is reported as infinite. The sum of two such counts does not overflow.
_MAX_COUNT = 8e307
# A bracket whose ends are further apart than this factor is halved in the logarithm.
_WIDE = 1024
# The first probes start at the normal quantile and stay this near each other: for a sum of many terms, it
# is off by a few counts however wide the distribution is.
_FIRST_STRIDES = (0, 1, 3)


def bracket(p: Array, rest: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """A count under the quantile at p = 1 - rest, one that is not under it, and the normal quantile."""
    # Cantelli's inequality. Doubling its bound makes it safe from rounding.
    reach, skew = 2 * np.sqrt(variance) + 1 + 1e-14 * mean, np.sqrt(p) / np.sqrt(rest)
    low, high = np.fmax(np.floor(mean - reach / skew) - 1, -1), np.ceil(mean + reach * skew) + 1
    return low, high, np.rint(mean + np.sqrt(variance) * ndtri(p))


def first_count_reaching(
    cdf: Callable[..., Array], p: Array, low: Array, high: Array, probe: Array, *parameters: Array
) -> Array:
    """The least count in (low, high] with `cdf(count, *parameters)` ≥ p, for 0 < p < 1 and plain arrays.

    It takes two or three evaluations if `probe` is near, else about log2(standard deviation) + 6.
    """
    high, strides = np.fmin(high, _MAX_COUNT), iter(_FIRST_STRIDES)
    while True:
        geometric = np.sqrt(low + 2) * np.sqrt(high)
        middle = np.floor(where(high > _WIDE * (low + 2), geometric, (low + high) / 2))
        is_open = (low < middle) & (middle < high)
        if not anywhere(is_open):
            return where(high == _MAX_COUNT, np.inf, high)
        if (stride := next(strides, None)) is not None:
            near = np.minimum(np.maximum(middle, probe - stride), probe + stride)
            middle = probe = where((low < near) & (near < high), near, middle)
        mass = recompute_where(0.0, is_open, cdf, middle, *parameters)
        is_short = mass < p
        low, high = (
            where(is_open & is_short, middle, low),
            where(is_open & ~is_short, middle + 0 * mass, high),
        )
