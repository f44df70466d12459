"""The mean, the variance and the entropy of a truncated family, by quadrature on each side of the median.

Measured from there, the second moment is at most twice the variance, so that nothing cancels.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, untraced
from nbops.distributions._arrays import anywhere, is_traced, masked_update, recompute_where, where
from nbops.distributions._quadrature import FAR, TINY, cuts_of, integrals
from nbops.distributions._truncated.rounding import LEAST_LOG, without_slopes

# Beyond a cut, a tail that still matters must be a power law. The power is measured again so much further in.
# If its change moves a moment by more than this, that is NaN.
_NEARER, _TOLERANCE = 2.0**-8, 1e-9
# The log of a share of an integral that does not count.
_NEGLIGIBLE = -45.0


class Moments(NamedTuple):
    mean: Array
    variance: Array
    entropy: Array


def of_counts(family: Any, median: Array, low: Array, high: Array, *parameters: Array) -> Moments:
    # In units of the median's own probability, which is left out of the sums and may be nearly all.
    operands = median, family._log_prob_inside(median, *parameters), *parameters
    sides = (
        integrals(family, low, median - 1, *operands),
        integrals(family, median, np.minimum(high, FAR), *operands),
    )
    rest, *others = map(np.add, *sides)
    found = _normalised(median, operands[1], 1 + rest, np.log1p(rest), *others)
    # Where a parameter leaves only one count, the others have no part in the sums, but would in the slopes.
    is_certain = np.equal(*family._extremes(*map(untraced, parameters))) & (high - low > 1)
    if not anywhere(is_certain):
        return found
    unknown = where(is_certain, np.nan * sum(parameters), 0.0)
    return Moments(*(with_value(x + unknown, untraced(x)) for x in found))


def of_reals(family: Any, median: Array, low: Array, high: Array, *parameters: Array) -> Moments:
    (first, last), cuts = family._SUPPORT, cuts_of(family)
    is_cut = untraced(low) <= first, untraced(high) >= last
    left, right = where(is_cut[0], cuts[0], low), where(is_cut[1], cuts[1], high)
    centre = np.clip(median, untraced(left), untraced(right))
    operands = centre, untraced(family._between(low, high, *parameters)), *parameters
    sides = integrals(family, left, centre, *operands), integrals(family, centre, right, *operands)
    sums = list(map(np.add, *sides))
    for upper in (False, True):
        sums = _with_remainder(family, sums, is_cut[upper], cuts[upper], upper, *operands)
        sums = _with_moving_edge(family, sums, high if upper else low, upper, *operands)
    mean, variance, entropy = _normalised(centre, operands[1], sums[0], np.log(sums[0]), *sums[1:])

    # A moment that the whole family lacks diverges on each unbounded side.
    below, above = where(untraced(low) == -np.inf, -np.inf, 0.0), where(untraced(high) == np.inf, np.inf, 0.0)
    is_open, plain = (below < 0) | (above > 0), list(map(untraced, parameters))
    mean = masked_update(mean, is_open & ~np.isfinite(family._mean(*plain)), below + above)
    diverges = is_open & ~np.isfinite(family._variance(*plain))
    return Moments(mean, masked_update(variance, diverges, np.inf + abs(untraced(mean))), entropy)


def _normalised(
    centre: Array, log_unit: Array, mass: Array, log_mass: Array, first: Array, second: Array, logs: Array
) -> Moments:
    shift = first / mass
    variance = masked_update(second / mass - shift * shift, second == np.inf, np.inf)
    is_lost = untraced(log_unit) < LEAST_LOG
    spreads = (x * where(is_lost, np.nan, 1.0) for x in (variance, log_mass - logs / mass))
    return Moments(without_slopes(centre + shift, is_lost), *spreads)


def _with_moving_edge(
    family: Any, sums: list[Array], bound: Array, upper: bool, centre: Array, *others: Array
) -> list[Array]:
    """Take off what lies between an end of the support and a bound on it: nothing, but it has derivatives."""
    end, sign = family._SUPPORT[upper], -1.0 if upper else 1.0
    if not (is_traced(bound) and abs(end) < np.inf and anywhere(is_on_edge := bound == end)):
        return sums

    def sliver(which: int, width: Array, centre: Array, log_unit: Array, *parameters: Array) -> Array:
        """By midpoints against the tail, which knows the derivatives at an edge, and Richardson's step."""

        def weight(t: Array) -> Any:
            if which == 3:
                return family._log_prob_beside(np.float64(end), sign * (t + TINY), *parameters) - log_unit
            return math.prod([(end - centre) + sign * t] * which)

        half, whole = (
            family._tail(end + sign * t, *parameters, upper=upper, log=False) for t in (width / 2, width)
        )
        halves = half * weight(width / 4) + (whole - half) * weight(3 * width / 4)
        return (4 * halves - whole * weight(width / 2)) / 3 * np.exp(-log_unit)

    density, width = family._prob(np.float64(end), *map(untraced, others[1:])), sign * (bound - end)
    moved = []
    for which, total in enumerate(sums):
        part = recompute_where(0.0, is_on_edge, functools.partial(sliver, which), width, centre, *others)
        if which == 3:
            # Where w vanishes, the integral of w · log w has a slope of 0. The next one is NaN, as inf - inf.
            part = recompute_where(part, is_on_edge & (density == 0), lambda t: t**1.5 - t**1.5, width)
        moved.append(with_value(total - part, untraced(total)))
    return moved


def _with_remainder(
    family: Any, sums: list[Array], is_cut: Array, cut: float, upper: bool, centre: Array, *others: Array
) -> list[Array]:
    """Add the tail beyond `cut`. At a distance t from a finite end its mass is like t^rate, else t^-rate."""
    end = family._SUPPORT[upper]
    is_finite = abs(end) < np.inf

    def measured(x: float, log_unit: Array, *parameters: Array) -> tuple[Array, Array, Array]:
        """The logs of the mass beyond x and of the density there, and the rate."""
        log_mass = family._tail(np.float64(x), *parameters, upper=upper, log=True) - log_unit
        log_density = family._log_prob_inside(np.float64(x), *parameters) - log_unit
        distance = abs(x - end if is_finite else x)
        return log_mass, log_density, np.exp(log_density - log_mass + np.log(distance))

    def term(which: int, total: Array, centre: Array, *others: Array) -> Array:
        """The total of one of the four `integrals`, of which the last has the log."""
        log_mass, log_density, rate = measured(cut, *others)
        if which == 3:
            extra = np.exp(log_mass) * (log_density - 1 + (1 if is_finite else -1) / rate)
        elif is_finite:
            extra = np.exp(log_mass) * (cut - centre) ** which
        else:
            extra = np.exp(log_mass + which * np.log(FAR)) * np.sign(cut) ** which * (rate / (rate - which))
        inner = end + (cut - end) / _NEARER if is_finite else cut * _NEARER
        drift = abs(measured(inner, *map(untraced, others))[2] / untraced(rate) - 1)
        share = np.fmin(abs(untraced(extra / (total + extra))), 1)
        is_known = (which == 0) | (drift * share <= _TOLERANCE)
        return (total + extra) * where(is_known, 1.0, np.nan)

    log_mass = family._tail(np.float64(cut), *map(untraced, others[1:]), upper=upper, log=True) - others[0]
    log_share = log_mass if is_finite else log_mass + 2 * np.log(FAR) - np.log(untraced(sums[2]))
    matters = is_cut & ((log_share > _NEGLIGIBLE) | (log_mass > _NEGLIGIBLE))
    return [
        recompute_where(total, matters, functools.partial(term, which), total, centre, *others)
        for which, total in enumerate(sums)
    ]
