"""Distributions with scalar parameters: bad parameters and the ends of the support, handled once.

A subclass's formulas see float64 arguments, all valid, and values inside the support.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from nbops._core import (
    ARRAY_TYPES,
    Array,
    Numeric,
    lies_on_gpu,
    on_device_of,
    shape_of,
    untraced,
)
from nbops.autodiff.batching import across_members, is_in_batch
from nbops.distributions._arrays import (
    as_float64,
    detached_where,
    everywhere,
    in_blocks,
    is_traced,
    masked_update,
    maybe_anywhere,
    recompute_where,
    where,
)
from nbops.distributions._cpu.log_densities import HUGE_SCALE
from nbops.distributions._discrete.search import bracket, first_count_reaching
from nbops.distributions._domains import Domain
from nbops.distributions._factors import Factor, without_factors
from nbops.distributions._intervals import log_prob_between
from nbops.distributions._univariate import Univariate
from nbops.special import ndtri

_LARGEST = sys.float_info.max
# Stands for an infinite shape. Results differ from the limit's by at most value**4 / shape.
_NEARLY_INFINITE = 1e100
# A cdf that falls short of a level by this share of the smaller tail has reached it. Exact ties, such as the
# median of a fair binomial, are computed up to 7 eps short.
_TIE = 16 * sys.float_info.epsilon


def finite_shape(shape: Array) -> Array:
    """`shape`, with a huge number in place of inf."""
    infinite = shape == np.inf
    # The reciprocal is 0, but keeps the result from looking flat in an `a` for which the shape is 1 / a.
    return where(infinite, _NEARLY_INFINITE + 1 / shape, shape) if maybe_anywhere(infinite) else shape


def standardised(x: Array, loc: Array, scale: Array) -> Array:
    """(x - loc) / scale, also where the difference overflows."""
    if maybe_anywhere(huge := scale > HUGE_SCALE):
        shrink = where(huge, 0.5, 1.0)
        x, loc, scale = x * shrink, loc * shrink, scale * shrink
    return (x - loc) / scale


def _as_limit(result: Array, x: Array, low: float, high: float) -> Array:
    """`result`, whose slope at an infinite end of the support is a computed 0, and not that of a mask.

    It is a limit there, not a constant: the cdf at ndtri(u) has a slope at u = 0.
    """
    if not is_traced(x):
        return result
    at_end = (abs(untraced(x)) == np.inf) & (x >= low) & (x <= high)
    return result - 1 / where(at_end, x, np.inf) if maybe_anywhere(at_end) else result


def _with_valid(method: Callable[..., Array], pairs: Iterable[tuple[Array, Domain]], options: Any) -> Array:
    """The method of the operands, and NaN where one of them is outside its domain."""
    operands, invalid = [], []
    for x, domain in pairs:
        x = as_float64(x)
        if not everywhere(valid := domain.contains(untraced(x) if type(x) in ARRAY_TYPES else x)):
            invalid.append((x, valid))
            x = np.where(valid, x, domain.placeholder)
        operands.append(x)
    if any(map(lies_on_gpu, operands)):
        # Numbers stay on the host, where their work is done with no launch.
        together = (on_device_of(x, *operands) if shape_of(x) else x for x in operands)
        result = on_device_of(method(*together, **options), *operands)
    else:
        result = method(*operands, **options)
    for x, valid in invalid:
        # Through exp, so that every derivative is NaN too.
        result = np.where(valid, result, np.exp(np.nan + x + result))
    return result


class _Scalar(Univariate):
    #: The ends of the support. A family whose ends depend on its parameters overrides `_support`.
    _SUPPORT: tuple[float, float]
    #: A point at which the formulas are harmless. It takes the place of a value outside the support.
    _INSIDE: float
    _log_prob_inside: Callable[..., Array]
    _tail_inside: Callable[..., Array]
    #: The quantile for a level of 0 or 1.
    _quantile_at_end: Callable[..., Array]
    #: The mask of the values that are not in the support.
    _outside: Callable[..., Array]
    #: The masks of the values at which the cdf is exactly 0, and exactly 1.
    _beyond: Callable[..., tuple[Array, Array]]

    def _call(self, method: Callable[..., Array], *arguments: tuple[Array, Domain], **options: Any) -> Array:
        def on_values(*values: Array) -> Array:
            return _with_valid(method, zip(values, domains), options)

        values, domains = zip(*arguments, *self._parameters_and_domains)
        if is_in_batch():
            result = across_members(on_values, *values)
        else:
            result = in_blocks(on_values, *values) if arguments else on_values(*values)
        if not arguments and shape_of(result) != self._batch_shape:
            result = result + np.broadcast_to(0.0, self._batch_shape)
        return result

    def _support(self, *parameters: Array) -> tuple[Any, Any]:
        return self._SUPPORT

    def _formulas(self) -> Self:
        """This family without its parameters, which a tape that holds it would keep alive."""
        bare = object.__new__(type(self))
        vars(bare).update(vars(self), _parameters={}, _parameters_and_domains=[], _promoted=[])
        return bare

    def _log_prob_beside(self, anchor: Array, offset: Array, *parameters: Array) -> Array:
        """At anchor + offset, which may lie between two counts."""
        return self._log_prob_inside(anchor + offset, *parameters)

    def _exp_log_prob(self, value: Array, *parameters: Array) -> Array:
        log_prob = self._log_prob_inside(value, *parameters)
        # At a probability of 0 the log's slope is infinite, and would make second derivatives NaN.
        return np.exp(detached_where(log_prob, log_prob == -np.inf))

    _prob_inside: Callable[..., Array] = _exp_log_prob

    def _density(
        self, formula: Callable[..., Array], elsewhere: float, value: Array, *parameters: Array
    ) -> Array:
        support = self._support(*parameters)
        outside = self._outside(untraced(value), *support)
        if not maybe_anywhere(outside):
            return formula(value, *parameters)
        inside = formula(np.where(outside, self._INSIDE, value), *parameters)
        return _as_limit(np.where(outside, elsewhere, inside), value, *support)

    def _log_prob(self, value: Array, *parameters: Array) -> Array:
        return self._density(self._log_prob_inside, -np.inf, value, *parameters)

    def _prob(self, value: Array, *parameters: Array) -> Array:
        def prob(family: Any, _: Array, x: Array, *parameters: Array) -> Array:
            if family is self:
                return self._density(self._prob_inside, 0.0, x, *parameters)
            return family._prob(x, *parameters) * family.released(*parameters)

        if not any(map(is_traced, parameters)):
            return prob(self, value, value, *parameters)
        vanishing = [factor for factor in self._factors() if factor.own_slope]
        return without_factors(prob, self, vanishing, untraced(value) - self._DISCRETE, value, *parameters)

    def _tail(self, value: Array, *parameters: Array, upper: bool, log: bool) -> Array:
        value = np.floor(value) if self._DISCRETE else value
        support = self._support(*parameters)
        below, above = self._beyond(untraced(value), *support)
        if not maybe_anywhere(beyond := below | above):
            return self._tail_inside(value, *parameters, upper=upper, log=log)
        mass = self._tail_inside(where(beyond, self._INSIDE, value), *parameters, upper=upper, log=log)
        empty, full = (above, below) if upper else (below, above)
        mass = masked_update(masked_update(mass, empty, -np.inf if log else 0.0), full, 0.0 if log else 1.0)
        return _as_limit(mass, value, *support)

    def _between(self, low: Array, high: Array, *parameters: Array) -> Array:
        def between(family: Any, low: Array, high: Array, *parameters: Array) -> Array:
            if family is self:
                return log_prob_between(self, low, high, *parameters)
            # The factor is the same at any point.
            left, right = (np.clip(untraced(end), *self._SUPPORT) for end in (low, high))
            x = where(abs(left) < np.inf, left, right) / 2 + where(abs(right) < np.inf, right, left) / 2
            log_factor = self._log_prob_inside(x, *parameters) - family._log_prob_inside(x, *parameters)
            return family._between(low, high, *parameters) + log_factor

        factors = self._factors() if is_traced(low) or is_traced(high) else ()
        return without_factors(between, self, factors, low, high, *parameters)

    def _factors(self) -> Sequence[Factor]:
        return ()

    def _quantile_with(self, inside: Callable[..., Array], p: Array, *parameters: Array) -> Array:
        at_end = (p == 0) | (p == 1)
        found = inside(masked_update(p, at_end, 0.5), *parameters)
        return recompute_where(found, at_end, self._quantile_at_end, p, *parameters)


class Continuous(_Scalar):
    _DISCRETE = False
    _SUPPORT = -np.inf, np.inf
    _INSIDE = 0.5
    _quantile_inside: Callable[..., Array]

    def _beyond(self, x: Array, low: float, high: float) -> tuple[Array, Array]:
        return x < max(low, -_LARGEST), x > min(high, _LARGEST)

    def _outside(self, x: Array, low: float, high: float) -> Array:
        below, above = self._beyond(x, low, high)
        return below | above

    def _quantile(self, p: Array, *parameters: Array, precision: np.dtype) -> Array:
        return self._quantile_with(self._quantile_inside, p, *parameters)

    def _quantile_at_end(self, p: Array, *parameters: Array) -> Array:
        """At an infinite end it has the infinite slopes of `ndtri`. A lower end of 0 is the formula's job."""
        if self._SUPPORT[0] == -np.inf:
            return ndtri(p)
        return where(p == 0, self._quantile_inside(where(p == 0, p, 0.0), *parameters), ndtri(p))


class Discrete(_Scalar):
    """On the whole numbers from 0."""

    _DISCRETE = True
    _SUPPORT = 0.0, np.inf
    _INSIDE = 0.0
    #: P(k + 1) / P(k) as a numerator and a denominator, in a family where a parameter can make it tiny.
    _ratio_to_next: Callable[..., tuple[Array, Array]] | None = None

    def _beyond(self, k: Array, low: float, high: Array) -> tuple[Array, Array]:
        return k < low, k >= high

    def _outside(self, k: Array, low: float, high: Array) -> Array:
        return (k < low) | (k > high) | (k - np.floor(k) != 0)

    def _extremes(self, *parameters: Array) -> tuple[Numeric, Numeric]:
        """The least and the greatest count whose probability is not 0."""
        return self._support(*parameters)

    def _quantile_at_end(self, p: Array, *parameters: Array) -> Array:
        return where(p == 0, *self._extremes(*map(untraced, parameters)))

    def _quantile(self, p: Array, *parameters: Array, precision: np.dtype) -> Array:
        count = self._quantile_with(functools.partial(self._search, precision=precision), p, *parameters)
        if precision == np.float64:
            return count
        # The cdf does not reach p at a count that was rounded down.
        rounded = count.astype(precision)
        return np.where(rounded < count, np.nextafter(rounded, precision.type(np.inf)), rounded)

    def _search(self, p: Array, *parameters: Array, precision: np.dtype) -> Array:
        def cdf(k: Array, *parameters: Array) -> Array:
            # Rounded as `cdf` rounds it, so that quantile(cdf(k)) is k.
            return self._tail_inside(k, *parameters, upper=False, log=False).astype(precision)

        p, *plain = map(untraced, (p, *parameters))
        level = p - _TIE * np.minimum(p, 1 - p)
        return first_count_reaching(cdf, level, *self._bracket(level, *plain), *plain)

    def _bracket(self, p: Array, *parameters: Array) -> tuple[Array, Array, Array]:
        """A count under the quantile, one that is not under it, and a guess."""
        low, high, guess = bracket(p, 1 - p, self._mean(*parameters), self._variance(*parameters))
        return low, np.fmin(high, self._support(*parameters)[1]), guess
