"""Sums over a range of counts, at a cost that does not grow with its length.

A short range is summed term by term. A long one is first cut to where its terms matter. Then, as the
terms f(j) are smooth away from the ends, Σ f(j) = Σ f(φ(t)) φ'(t) over whole t, for a smooth φ that takes
steps of 1 near both ends and long steps between them: by Poisson's summation formula, both sides are the
same integral wherever the steps differ. Here φ is t plus a multiple of a logistic function.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import Array, Numeric, lies_on_gpu, on_device_of, on_host, shape_of, untraced
from nbops.distributions._arrays import masked_update, recompute_where
from nbops.distributions._calculus import normal_entropy
from nbops.special import logsumexp

#: `log_prob(k, m, *parameters)` for k successes and m failures, which need not be whole.
LogProb = Callable[..., Array]

# Finding where the terms matter costs 36 of them, so a range this short is not worth cutting.
_SHORT = 64
# The log of a term that is too small to count beside another: e**-38 is a third of an ulp.
_NEGLIGIBLE = -38.0
# Enough to find a distance up to 1e308 within a factor of 2, and then within 4%.
_COARSE_HALVINGS, _FINE_HALVINGS = 10, 6
# A bell fades at about 12 standard deviations, so its bulk is this much nearer, in the logarithm.
_BULK = 2.5
# The logistic's argument runs over ±(log(stretch) + _MARGIN), so that at the ends the steps are 1 to 15
# digits. With _NODES_PER_UNIT nodes to each unit of it, a Gaussian that fills the range is summed to 1e-14.
_MARGIN, _NODES_PER_UNIT = 33.0, 7.4
_MIN_NODES = 4
# The nodes that are evaluated at once: their arrays stay in the cache. On a GPU, a pass over them takes
# longer than its launch.
_BLOCK, _GPU_BLOCK = 2**16, 2**23
# From this size on, the first term that the Edgeworth series leaves out, about 0.05 / size³, is under an ulp.
_NEARLY_NORMAL = 5e4


def log_mass(
    log_prob: LogProb, first: Numeric, last: Array, mode: Array, n: Array, *parameters: Array
) -> Array:
    """The log of the probability of `first` to `last` successes in `n` trials."""

    def total(logs: Array, weights: np.ndarray) -> Array:
        return logsumexp(logs + np.log(weights), axis=-1)

    return _sum_over_range(total, log_prob, first, last, mode, n, *parameters)


def entropy(
    log_prob: LogProb,
    size: Array,
    cumulants: tuple[Array, Array, Array],
    mode: Array,
    last: Array,
    *parameters: Array,
) -> Array:
    """The entropy of a distribution on 0 to `last` that is like a sum of `size` independent terms.

    `cumulants` are its variance, squared skewness and excess kurtosis.
    """

    def total(logs: Array, weights: np.ndarray) -> Array:
        masses = np.exp(logs + np.log(weights))
        result = 0.0 - np.sum(masses * masked_update(logs, logs == -np.inf, 0.0), axis=-1)
        # The total mass is constant. This multiple of it takes the mean of the logs out of the gradient,
        # where it would only magnify the rounding of the scores.
        mass = np.sum(masses, axis=-1)
        return result + (1 - untraced(result)) * (mass - untraced(mass))

    def by_sum(mode: Array, last: Array, *parameters: Array) -> Array:
        return _sum_over_range(total, log_prob, 0.0, last, mode, last, *parameters)

    variance, skew, kurtosis = cumulants
    series = normal_entropy(variance) - skew / 12 - (kurtosis - 3 * skew) ** 2 / 48 + skew**2 / 24
    return recompute_where(series, ~(size >= _NEARLY_NORMAL), by_sum, mode, last, *parameters)


def _sum_over_range(total: Callable[..., Array], log_prob: LogProb, *operands: Any) -> Array:
    """`total(logs, weights)` for each element. Its nodes depend on that element alone."""
    shape, place = np.broadcast_shapes(*map(shape_of, operands)), next(filter(lies_on_gpu, operands), None)
    first, last, mode, n, *parameters = (
        np.broadcast_to(on_device_of(x, place), shape).reshape(-1, 1) for x in operands
    )
    first, last = _significant_range(log_prob, first, last, untraced(mode), n, *map(untraced, parameters))
    counts = _node_counts(last - first + 1).ravel()
    order, pieces, stop = np.argsort(counts, kind="stable"), [], 0
    for count, size in zip(*(on_host(x).tolist() for x in np.unique(counts, return_counts=True))):
        rows, stop = order[stop : stop + size], stop + size
        rows_per_block = max(1, (_BLOCK if place is None else _GPU_BLOCK) // count)
        for start in range(0, size, rows_per_block):
            block = rows[start : start + rows_per_block]
            from_first, from_last, weights = _nodes(last[block] - first[block] + 1, count)
            k, m = first[block] + from_first, (n[block] - last[block]) + from_last
            pieces.append(total(log_prob(k, m, *(x[block] for x in parameters)), weights))
    return np.concatenate(pieces)[np.argsort(order)].reshape(shape) if pieces else np.zeros(shape)


def _significant_range(
    log_prob: LogProb, first: Array, last: Array, mode: Array, n: Array, *parameters: Array
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the part of each range in which the terms matter. They fall away from the mode."""
    ends = np.hstack([first, last])
    long = np.flatnonzero(last - first > _SHORT)
    if long.size:
        peak, sides = np.clip(mode, first, last)[long], on_device_of(np.array([-1.0, 1.0]), mode)
        room, n, selected = abs(ends[long] - peak), n[long], [x[long] for x in parameters]

        def log_area(log_distance: Numeric) -> Array:
            """A term times its distance from the peak: a lower bound on the sum of the terms between."""
            k = peak + sides * np.minimum(np.exp(log_distance), room)
            return log_prob(k, n - k, *selected) + log_distance

        def fades_at(reference: Array, near: Numeric, far: Array, halvings: int) -> Array:
            for _ in range(halvings):
                middle = (near + far) / 2
                matters = log_area(middle) > reference + _NEGLIGIBLE
                near, far = np.where(matters, middle, near), np.where(matters, far, middle)
            return far

        # First beside the peak's neighbour, since with nearly all the mass at the peak the entropy is
        # elsewhere. Then beside the bulk, lest a wide bell be given more room than the nodes can resolve.
        neighbour = log_area(0.0)
        far = fades_at(neighbour, 0.0, np.log(room + 1), _COARSE_HALVINGS)
        bulk = np.maximum(far - _BULK, 0)
        far = fades_at(np.maximum(neighbour, log_area(bulk)), bulk, far, _FINE_HALVINGS)
        ends[long] = peak + sides * np.minimum(np.ceil(np.exp(far)) + 1, room)
    return ends[:, :1], ends[:, 1:]


def _node_counts(length: np.ndarray) -> np.ndarray:
    """Powers of two, so that a batch falls into few groups: at most 1024 for a length up to 2**52."""
    enough = np.minimum(length, 2 * _NODES_PER_UNIT * (np.log(length) + _MARGIN))
    return 2 ** np.ceil(np.log2(np.maximum(enough, _MIN_NODES))).astype(np.int64)


def _nodes(length: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's distance from the range's first and last count, and its weight, which is 0 for padding."""
    t = on_device_of(np.arange(float(count)), length)
    from_first = np.minimum(t, length - 1)
    from_last, weights = length - 1 - from_first, (t < length).astype(np.float64)
    long = np.flatnonzero(length > count)
    if long.size:
        log_stretch = np.log(stretch := length[long] - count)
        rate = 2 * (log_stretch + _MARGIN) / (count - 1)
        # stretch · expit(u), in a form whose factors do not underflow.
        root_odds = np.exp(rate * (t - (count - 1) / 2) / 2)
        gained = stretch / (root_odds + 1 / root_odds) * root_odds
        gained[:, 0] = 0  # exactly at the end, beside which a tiny shape puts a pole
        from_first[long], from_last[long] = t + gained, (t + gained)[:, ::-1]
        weights[long] = 1 + rate * gained * (gained[:, ::-1] / stretch)
    return from_first, from_last, weights
