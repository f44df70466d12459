"""The formulas of a truncated scalar family, from those of the whole.

Their parameters are the two bounds and then the family's. The bounds lie within the support, and stand for
the interval (low, high], so for counts `low` is the one before the first.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, untraced
from nbops.distributions._arrays import (
    Mask,
    anywhere,
    detached_where,
    is_traced,
    masked_update,
    maybe_anywhere,
    recompute_where,
    where,
)
from nbops.distributions._calculus import integral_from_zero
from nbops.distributions._discrete.search import bracket
from nbops.distributions._domains import NUMBER, Domain
from nbops.distributions._factors import without_factors
from nbops.distributions._implicit import Law
from nbops.distributions._one_step import as_one_step
from nbops.distributions._scalar import Continuous, Discrete, _Scalar
from nbops.distributions._truncated import inverse, moments, steep
from nbops.distributions._truncated.rounding import log_ratio, resolved
from nbops.special import expit, log_expit

# A log-probability above this is a difference that has lost two digits. It is found from what it leaves out.
_NEARLY_CERTAIN = -0.01


class _Restriction(_Scalar):
    def __init__(self, dist: _Scalar, low: Array, high: Array) -> None:
        self._family: Any = dist._formulas()
        super().__init__(False, low=low, high=high, **dist._parameters)

    def _domain(self, name: str) -> Domain:
        return NUMBER if name in ("low", "high") else self._family._domain(name)

    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        def under(family: Any, *operands: Array) -> Array:
            if family is self._family:
                return method(*operands, **options)
            formulas = self._formulas()
            formulas._family = family
            return getattr(formulas, method.__name__)(*operands, **options)

        def evaluated(*operands: Array) -> Array:
            return without_factors(
                under, self._family, self._family._factors(), *operands, values=len(arguments)
            )

        def within_support(*operands: Array) -> Array:
            values, (low, high, *parameters) = operands[: len(arguments)], operands[len(arguments) :]
            (first, last), (low, high) = self._family._support(*parameters), self._half_open(low, high)
            first = first - self._DISCRETE
            low, high = where(low < first, first, low), where(high > last, last, high)
            if not maybe_anywhere(is_empty := self._is_empty(low, high, *parameters)):
                return evaluated(*values, low, high, *parameters)
            whole = where(is_empty, first, low), where(is_empty, last, high)
            result = evaluated(*values, *whole, *parameters)
            # Through exp, so that every derivative is NaN too.
            return where(is_empty, np.exp(np.nan + sum(operands) + result), result)

        return super()._call(within_support, *arguments)

    def _half_open(self, low: Array, high: Array) -> tuple[Array, Array]:
        return low, high

    def _is_empty(self, low: Array, high: Array, *parameters: Array) -> Mask:
        return low >= high

    def _support(self, *parameters: Array) -> tuple[Array, Array]:
        return parameters[0] + self._DISCRETE, parameters[1]

    def _log_prob(self, x: Array, *all_parameters: Array) -> Array:
        inside = log_ratio(
            self._family._log_prob(x, *all_parameters[2:]), self._family._between(*all_parameters)
        )
        return where(self._outside(x, *self._support(*all_parameters)), -np.inf, inside)

    def _prob(self, x: Array, *all_parameters: Array) -> Array:
        def as_ratio(x: Array, *all_parameters: Array) -> Array:
            return family._prob(x, *all_parameters[2:]) * np.exp(-family._between(*all_parameters))

        # Where the probability vanishes, only the family knows its derivatives.
        family, log_prob = self._family, self._log_prob(x, *all_parameters)
        result = np.exp(detached_where(log_prob, log_prob == -np.inf))
        if not is_traced(log_prob):
            return result
        vanishes = (log_prob == -np.inf) & ~self._outside(x, *self._support(*all_parameters))
        return with_value(recompute_where(result, vanishes, as_ratio, x, *all_parameters), untraced(result))

    def _tail(self, x: Array, *all_parameters: Array, upper: bool, log: bool) -> Array:
        (low, high, *parameters), x = all_parameters, np.floor(x) if self._DISCRETE else x
        log_odds = log_ratio(
            self._family._between(low, x, *parameters), self._family._between(x, high, *parameters)
        )
        log_odds = where(x <= low, -np.inf, where(x >= high, np.inf, log_odds))
        return (log_expit if log else expit)(-log_odds if upper else log_odds) + 0.0

    def _between(self, start: Array, stop: Array, *all_parameters: Array) -> Array:
        def from_the_rest(start: Array, stop: Array, low: Array, high: Array, *parameters: Array) -> Array:
            whole, pairs = between(low, high, *parameters), ((low, start), (stop, high))
            return np.log1p(
                0.0 - sum(np.exp(log_ratio(between(*ends, *parameters), whole)) for ends in pairs)
            )

        between, (low, high, *parameters) = self._family._between, all_parameters
        start, stop = where(start < low, low, start), where(stop > high, high, stop)
        part, whole, is_empty = between(start, stop, *parameters), between(*all_parameters), start >= stop
        result = masked_update(log_ratio(part, whole), is_empty, -np.inf)
        is_most = (untraced(part) - untraced(whole) > _NEARLY_CERTAIN) & ~is_empty
        return recompute_where(result, is_most, from_the_rest, start, stop, *all_parameters)

    def _moments(self, *all_parameters: Array) -> moments.Moments:
        formulas, about_median = self._formulas(), moments.of_counts if self._DISCRETE else moments.of_reals

        def by_quadrature(*operands: Array) -> moments.Moments:
            median = formulas._quantile(np.float64(0.5), *map(untraced, operands), precision=np.dtype(float))
            return about_median(formulas._family, median, *operands)

        return moments.Moments(*as_one_step(by_quadrature, *all_parameters))

    def _mean(self, *all_parameters: Array) -> Array:
        return self._moments(*all_parameters).mean

    def _variance(self, *all_parameters: Array) -> Array:
        return self._moments(*all_parameters).variance

    def _entropy(self, *all_parameters: Array) -> Array:
        return self._moments(*all_parameters).entropy


class OfCounts(_Restriction, Discrete):
    def _half_open(self, low: Array, high: Array) -> tuple[Array, Array]:
        return np.ceil(low) - 1, np.floor(high)

    def _extremes(self, *all_parameters: Array) -> tuple[Array, Array]:
        (low, high), (least, greatest) = all_parameters[:2], self._family._extremes(*all_parameters[2:])
        return np.maximum(low + 1, least), np.minimum(high, greatest)

    def _is_empty(self, low: Array, high: Array, *parameters: Array) -> Mask:
        least, greatest = self._extremes(low, high, *map(untraced, parameters))
        return (least > greatest) | (low >= high)

    def _log_prob(self, k: Array, *all_parameters: Array) -> Array:
        result = super()._log_prob(k, *all_parameters)
        return recompute_where(result, result > _NEARLY_CERTAIN, self._between, k - 1, k, *all_parameters)

    def _prob(self, k: Array, *all_parameters: Array) -> Array:
        result, start = super()._prob(k, *all_parameters), np.ceil(k) - 1
        return steep.with_share(self._family, result, start, k, *all_parameters, log=False)

    def _mean(self, *all_parameters: Array) -> Array:
        return steep.with_moment(self._family, super()._mean(*all_parameters), *all_parameters, is_mean=True)

    def _variance(self, *all_parameters: Array) -> Array:
        return steep.with_moment(
            self._family, super()._variance(*all_parameters), *all_parameters, is_mean=False
        )

    def _is_certain(self, *all_parameters: Array) -> Mask:
        """Whether moving parameters leave the family one count. The others' logs then give no derivatives."""
        parameters = all_parameters[2:]
        return any(map(is_traced, parameters)) and np.equal(
            *self._family._extremes(*map(untraced, parameters))
        )

    def _between(self, start: Array, stop: Array, *all_parameters: Array) -> Array:
        def as_difference(start: Array, stop: Array, low: Array, high: Array, *parameters: Array) -> Array:
            ends = np.maximum(start, low), np.minimum(stop, high)
            return self._family._between(*ends, *parameters) - self._family._between(low, high, *parameters)

        result = super()._between(start, stop, *all_parameters)
        result = steep.with_share(self._family, result, start, stop, *all_parameters, log=True)
        if not anywhere(is_certain := self._is_certain(*all_parameters)):
            return result
        return recompute_where(
            result, is_certain & (result == 0), as_difference, start, stop, *all_parameters
        )

    def _tail(self, x: Array, *all_parameters: Array, upper: bool, log: bool) -> Array:
        def from_certain_side(x: Array, low: Array, high: Array, *parameters: Array) -> Array:
            is_above = self._family._extremes(*map(untraced, parameters))[0] > x
            ends = where(is_above, x, low), where(is_above, high, x)
            log_mass, is_full = self._between(*ends, low, high, *parameters), is_above == upper
            if log:
                return where(is_full, log_mass, np.log(0.0 - np.expm1(log_mass)))
            return where(is_full, np.exp(log_mass), 0.0 - np.expm1(log_mass))

        result = super()._tail(x, *all_parameters, upper=upper, log=log)
        ends = (x, np.float64(np.inf)) if upper else (np.float64(-np.inf), x)
        result = steep.with_share(self._family, result, *ends, *all_parameters, log=log)
        if not anywhere(is_certain := self._is_certain(*all_parameters)):
            return result
        is_inside = (x >= all_parameters[0] + 1) & (x < all_parameters[1])
        return recompute_where(result, is_certain & is_inside, from_certain_side, x, *all_parameters)

    _tail_inside = _Restriction._tail

    def _search(self, p: Array, *all_parameters: Array, precision: np.dtype) -> Array:
        return resolved(
            self._family, super()._search(p, *all_parameters, precision=precision), *all_parameters
        )

    def _bracket(self, p: Array, *all_parameters: Array) -> tuple[Array, Array, Array]:
        family, (low, high, *parameters) = self._family, all_parameters
        mass = np.exp(family._between(*all_parameters))
        level = family._tail(low, *parameters, upper=False, log=False) + p * mass
        # At least this much of the whole lies above the quantile.
        rest = (1 - p) * mass
        _, bound, guess = bracket(level, rest, family._mean(*parameters), family._variance(*parameters))
        high = np.fmin(np.where(level > 0, bound, np.inf), high)
        nearer_end = where(level > 0.5, low, high)
        return low, high, np.where(abs(guess) < np.inf, np.clip(guess, low + 1, high), nearer_end)


class OfReals(_Restriction, Continuous):
    def _outside(self, x: Array, low: Any, high: Any) -> Array:
        return (x < low) | (x > high) | self._family._outside(x, *self._family._SUPPORT)

    def _tail(self, x: Array, *all_parameters: Array, upper: bool, log: bool) -> Array:
        def beside(x: Array, bound: Array, *all_parameters: Array, is_high: bool) -> Array:
            """Between x and the bound there is no mass, but it has derivatives."""

            def density(t: Array, bound: Array, whole: Array, *parameters: Array) -> Array:
                return np.exp(self._family._log_prob(bound + t, *parameters) - whole)

            whole = self._family._between(*all_parameters)
            mass = integral_from_zero(density, x - bound, bound, whole, *all_parameters[2:])
            mass = -mass if is_high else mass
            if upper == is_high:
                return np.log(mass) if log else mass
            return np.log1p(-mass) if log else 1 - mass

        result = super()._tail(x, *all_parameters, upper=upper, log=log)
        for bound, is_high in zip(all_parameters, (False, True)):
            at_bound = (is_traced(x) or is_traced(bound)) and (x == bound) & (abs(bound) < np.inf)
            if maybe_anywhere(at_bound):
                by_integral = functools.partial(beside, is_high=is_high)
                moving = recompute_where(result, at_bound, by_integral, x, bound, *all_parameters)
                result = with_value(moving, untraced(result))
        return result

    def _quantile(self, p: Array, *all_parameters: Array, precision: np.dtype) -> Array:
        x = self._quantile_with(self._quantile_inside, p, *all_parameters)
        if precision == np.float64:
            return x
        # Rounding must not cross a bound, unless it has to.
        (low, high), rounded = map(untraced, all_parameters[:2]), untraced(x).astype(precision)
        inwards = np.where(rounded < low, np.inf, np.where(rounded > high, -np.inf, rounded))
        moved = np.nextafter(rounded, inwards.astype(precision)).astype(np.float64)
        return with_value(x, np.where((low <= moved) & (moved <= high), moved, untraced(x)))

    def _law(self, is_log: bool) -> Law:
        formulas = self._formulas()
        return Law(functools.partial(formulas._tail, upper=False, log=is_log), formulas._log_prob, is_log)

    def _quantile_inside(self, p: Array, *all_parameters: Array) -> Array:
        x = self._law(True).quantile(functools.partial(inverse.solve, self._family), p, *all_parameters)
        return resolved(self._family, x, *all_parameters)

    def _quantile_at_end(self, p: Array, *all_parameters: Array) -> Array:
        def at_bound(p: Array, *all_parameters: Array) -> Array:
            return self._law(False).quantile(_bound_at, p, *all_parameters)

        is_finite = abs(_bound_at(*map(untraced, (p, *all_parameters)))) < np.inf
        return recompute_where(super()._quantile_at_end(p), is_finite, at_bound, p, *all_parameters)


def _bound_at(p: Array, low: Array, high: Array, *parameters: Array) -> Array:
    """With the shape of all the operands."""
    return where(p == 0, low, high) + sum(0.0 * np.isnan(x) for x in parameters)
