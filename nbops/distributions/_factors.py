"""Derivatives in a parameter that acts on an interval almost only through a constant factor of the density.

A shape near 0 does, away from its pole, and so does a scale far above the interval. The factor's derivatives
are large, and would cancel in a ratio of probabilities, or in a derivative that is also in an end. So the
parameter is held fixed in the factor, and the probability of an interval comes from quadrature.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, Numeric, untraced
from nbops.autodiff.tape import ACTIVE, Tape
from nbops.distributions._arrays import Mask, anywhere, is_traced, recompute_where, where
from nbops.distributions._one_step import as_one_step
from nbops.distributions._quadrature import cuts_of, integrals

# From these sizes on of the parameter's other effect, a first derivative, and a second, keep 8 digits, or
# near 0 as many decimals. Quadrature takes hundreds of times as long.
_SLIGHT_FOR_FIRST, _SLIGHT = 1e-7, 1e-4
_GAUSS_NODES = 0.5 - 12**-0.5, 0.5 + 12**-0.5
# Distances at which an unbounded tail may end, and the log of a share of it that does not count.
_REACHES, _NEGLIGIBLE = (2**12, 2**9, 2**7, 2**5), -45
_LARGEST_LOG = 709


class Factor(NamedTuple):
    """For the parameter at `place`. Its effect beside the factor is about `effect(low, high, *parameters)`.

    `slope(x, *parameters)` is that of the log density without the factor. If the factor vanishes with the
    parameter, `own_slope(*parameters)` is that of the log of their ratio.
    """

    place: int
    effect: Callable[..., Array]
    slope: Callable[..., Array]
    own_slope: Callable[..., Numeric] | None = None

    def dominates(self, low: Numeric, high: Numeric, *parameters: Array) -> Mask:
        if not is_traced(parameters[self.place]):
            return False
        is_first = sum(type(x) is Tape for x in ACTIVE.get()) < 2
        return self.effect(*map(untraced, (low, high, *parameters))) < (
            _SLIGHT_FOR_FIRST if is_first else _SLIGHT
        )

    def fixed(self, *parameters: Array) -> list[Array]:
        return [untraced(x) if i == self.place % len(parameters) else x for i, x in enumerate(parameters)]

    def integral(self, slope: Callable[..., Numeric], *parameters: Array) -> Array:
        """Over a step of 0 that moves with the parameter. So it adds no rounding to other derivatives."""
        start, moved, total = untraced(parameters[self.place]), list(parameters), cast(Any, 0.0)
        step = parameters[self.place] - start
        for node in _GAUSS_NODES:
            moved[self.place] = start + node * step
            total = total + slope(*moved)
        return step * total / 2


def without_factors(
    function: Callable[..., Array], family: Any, factors: Sequence[Factor], *operands: Array, values: int = 0
) -> Array:
    """`function(family, *operands)`, for so many values and then the two ends and the family's parameters."""
    result = function(family, *operands)
    for i, factor in enumerate(factors):
        if anywhere(applies := factor.dominates(*operands[values:])):
            held = functools.partial(
                without_factors, function, Held(family, factor), factors[:i], values=values
            )
            plain = untraced(result)
            result = with_value(recompute_where(result, applies & (plain > -np.inf), held, *operands), plain)
    return result


class Held:
    """A scalar family with the same values, in which one factor is a constant."""

    def __init__(self, family: Any, factor: Factor) -> None:
        self._family, self._factor = family._formulas(), factor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._family, name)

    def _formulas(self) -> "Held":
        return self

    def released(self, *parameters: Array) -> Array:
        """1, with the derivatives of the factors that are held. Through their logs those would cancel."""
        factor, inner = cast(Any, self._factor), self._family
        ratio = parameters[factor.place] / untraced(parameters[factor.place])
        ratio = ratio * np.exp(factor.integral(factor.own_slope, *parameters))
        return ratio * inner.released(*factor.fixed(*parameters)) if isinstance(inner, Held) else ratio

    def _moved(
        self, function: Callable[..., Array], x: Array, *parameters: Array, is_log: bool = True
    ) -> Array:
        """`function(*parameters)`, which changes with the held parameter as the density does at x."""
        result = function(*(factor := self._factor).fixed(*parameters))
        if not is_traced(parameters[factor.place]):
            return result
        change = factor.integral(functools.partial(factor.slope, x), *parameters)
        return with_value(result + change if is_log else result * np.exp(change), untraced(result))

    def _log_prob_inside(self, x: Array, *parameters: Array) -> Array:
        return self._moved(functools.partial(self._family._log_prob_inside, x), x, *parameters)

    def _log_prob_beside(self, anchor: Array, offset: Array, *parameters: Array) -> Array:
        beside = functools.partial(self._family._log_prob_beside, anchor, offset)
        return self._moved(beside, anchor + offset, *parameters)

    def _log_prob(self, x: Array, *parameters: Array) -> Array:
        return self._family._density(self._log_prob_inside, -np.inf, x, *parameters)

    def _prob(self, x: Array, *parameters: Array) -> Array:
        return self._moved(functools.partial(self._family._prob, x), x, *parameters, is_log=False)

    def _tail(self, x: Array, *parameters: Array, upper: bool, log: bool) -> Array:
        """For a tail beyond a cut. The slope is constant over it, or else it is too small to count."""
        tail = functools.partial(self._family._tail, x, upper=upper, log=log)
        return self._moved(tail, x, *parameters, is_log=log)

    def _between(self, low: Array, high: Array, *parameters: Array) -> Array:
        def as_step(*operands: Array) -> Array:
            return as_one_step(lambda *some: (self._by_quadrature(*some),), *operands)[0]

        plain = self._family._between(*map(untraced, (low, high, *parameters)))
        return with_value(
            recompute_where(plain, plain > -np.inf, as_step, plain, low, high, *parameters), plain
        )

    def _by_quadrature(self, plain: Array, low: Array, high: Array, *parameters: Array) -> Array:
        cuts: Any = list(map(np.float64, cuts_of(self)))
        is_cut = low < cuts[0], high > cuts[1]
        left, right = map(where, is_cut, cuts, (low, high))
        for reach in _REACHES if anywhere(high == np.inf) else ():
            beyond = self._tail(untraced(left) + reach, *map(untraced, parameters), upper=True, log=True)
            right = where((high == np.inf) & (beyond - plain < _NEGLIGIBLE), untraced(left) + reach, right)
        mass = integrals(self, left, right, untraced(left), plain, *parameters)[0]
        for upper, end in () if self._DISCRETE else ((False, low), (True, high)):
            if anywhere(is_cut[upper]):
                beyond = self._tail(cuts[upper], *parameters, upper=upper, log=True)
                mass = mass + np.exp(where(is_cut[upper], beyond - plain, -np.inf))
            if is_traced(end) and anywhere(is_on_edge := (end == self._SUPPORT[upper]) & (abs(end) < np.inf)):
                # Beyond the end lies nothing, but it has derivatives.
                nothing = self._tail(where(is_on_edge, end, cuts[upper]), *parameters, upper=upper, log=False)
                mass = mass - where(is_on_edge, nothing, 0.0) * np.exp(np.minimum(-plain, _LARGEST_LOG))
        return plain + np.log(mass)
