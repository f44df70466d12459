"""Student's t distribution."""

import math
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._core import Array, Gradients, Shape, Wanted, untraced
from nbops._families.elementwise import elementwise
from nbops.distributions._arrays import anywhere, is_traced, maybe_anywhere, recompute_where, where
from nbops.distributions._base import parameter
from nbops.distributions._beta_tails import ratio_tail, root_odds_quantile
from nbops.distributions._calculus import (
    digamma_gap,
    digamma_minus_log,
    integral_from_zero,
    log_density_op,
    logit_beta_entropy,
    tail_from_log,
)
from nbops.distributions._continuous.f import draw_log_mean_square
from nbops.distributions._cpu.log_densities import share_minus_log, student_t
from nbops.distributions._domains import FINITE, POSITIVE, SHAPE_OR_INFINITE
from nbops.distributions._factors import Factor
from nbops.distributions._implicit import Law
from nbops.distributions._scalar import Continuous, finite_shape, standardised
from nbops.special import betaln
from nbops.special._gamma import digamma_difference
from nbops.special._stirling import log1pmx

# The cdf goes through z², so its derivatives are 0 / 0 at z = 0 and lose digits like 1 / z near it. Within
# this distance, for df ≥ 1, the density is integrated instead.
_CENTRE = 0.01
# Through z, a derivative in both x and the scale is what is left of terms z² / df times as large.
_FAR = 1e3
# From there on, the terms of the tail's series after these are under an ulp of the first.
_FAR_TERMS = 3
# Up to this z² / df, no power of it that a third derivative needs is out of range.
_HUGE_ODDS = 1e30


class StudentT(Continuous):
    """Student's t distribution, shifted and scaled.

    Parameters
    ----------
    df : array_like
        The degrees of freedom: any positive real. Infinity gives the normal distribution.
    loc, scale : array_like
        The centre, and a positive width.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(StudentT(5).log_cdf(-1e9)), 9)
    -101.366072949
    """

    _DOMAINS: ClassVar = {"df": SHAPE_OR_INFINITE, "loc": FINITE, "scale": POSITIVE}

    df, loc, scale = parameter("df"), parameter("loc"), parameter("scale")

    def __init__(
        self, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1, *, validate_args: bool = False
    ) -> None:
        super().__init__(validate_args, df=df, loc=loc, scale=scale)

    def _log_prob_inside(self, x: Array, df: Array, loc: Array, scale: Array) -> Array:
        z, df = standardised(x, loc, scale), finite_shape(df)
        result = _log_prob(z, df) - np.log(scale)
        if not (is_traced(z) and anywhere(far := _is_far(z, df))):
            return result
        return recompute_where(result, far, _as_power_law, untraced(result), x, df, loc, scale)

    def _factors(self) -> list[Factor]:
        def by_df(x: Array, df: Array, loc: Array, scale: Array) -> Array:
            spread = df + standardised(x, loc, scale) ** 2
            return (np.log(spread) + (df + 1) / spread) / -2

        def own_slope(df: Array, *_: Array) -> Array:
            return (1 + np.log(df) - digamma_difference((df + 1) / 2, 0.5)) / 2

        def of_scale(low: Array, high: Array, df: Array, loc: Array, scale: Array) -> Array:
            return ((df + 1) * scale / np.maximum(np.maximum(low - loc, loc - high), 0)) ** 2

        def by_scale(x: Array, df: Array, loc: Array, scale: Array) -> Array:
            return -(df + 1) * df / scale / (df + standardised(x, loc, scale) ** 2)

        return [
            Factor(0, lambda low, high, df, *_: where(high - low < np.inf, df, 1.0), by_df, own_slope),
            Factor(2, of_scale, by_scale),
        ]

    def _tail_inside(self, x: Array, df: Array, loc: Array, scale: Array, upper: bool, log: bool) -> Array:
        def as_power_law(z: Array, x: Array, df: Array, loc: Array, scale: Array) -> Array:
            log_mass = with_value(_log_far_tail(x, df, loc, scale), _cdf(-abs(z), untraced(df), True))
            return where(z < 0, tail_from_log(log_mass, False, log), tail_from_log(log_mass, True, log))

        z, df = standardised(*((loc, x) if upper else (x, loc)), scale), finite_shape(df)
        result = _cdf(z, df, log)
        if not (is_traced(scale) and (is_traced(x) or is_traced(loc)) and anywhere(far := _is_far(z, df))):
            return result
        return with_value(
            recompute_where(result, far, as_power_law, untraced(z), x, df, loc, scale), untraced(result)
        )

    def _quantile_inside(self, p: Array, df: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * _LAW.quantile(_solve, p, finite_shape(df))

    def _mean(self, df: Array, loc: Array, scale: Array) -> Array:
        return where(df > 1, loc, np.nan)

    def _variance(self, df: Array, loc: Array, scale: Array) -> Array:
        return where(df > 2, scale * scale * (1 + 2 / (df - 2)), where(df > 1, np.inf, np.nan))

    def _entropy(self, df: Array, loc: Array, scale: Array) -> Array:
        # As for F(1, df), of which this is the signed root.
        half = finite_shape(df) / 2
        mean_log = (digamma_minus_log(0.5) - digamma_minus_log(half)) / 2
        return logit_beta_entropy(0.5, half) + mean_log + np.log(scale)

    def _draw(
        self, generator: np.random.Generator, size: Shape, df: Array, loc: Array, scale: Array
    ) -> Array:
        spread = np.exp(draw_log_mean_square(generator, size, finite_shape(untraced(df))) / -2)
        normal = generator.standard_normal(size)
        draws = loc + scale * normal * spread
        if not is_traced(df):
            return draws
        # The same product in another order, which would round in another way.
        return with_value(loc + scale * _LAW.draws(normal * spread, finite_shape(df)), untraced(draws))


def _is_far(z: Array, df: Array) -> Array:
    return abs(untraced(z)) > _FAR * untraced(df) ** 0.5


def _log_far_tail(x: Array, df: Array, loc: Array, scale: Array) -> Array:
    """The density · |x - loc| / df · ₂F₁(a + 1/2, 1; a + 1; y), for a = df / 2 and y = df / (df + z²)."""
    half_distance, a = abs(x / 2 - loc / 2), df / 2
    odds = df * (scale / 2 / half_distance) ** 2
    y, series = odds / (1 + odds), 0 * odds
    for n in range(_FAR_TERMS, 0, -1):
        series = (a + (n - 0.5)) / (a + n) * y * (1 + series)
    # For a tiny df, separate powers of the distance would cancel, and so would df and B(a, 1/2).
    power = df * (np.log(scale) + np.log(df) / 2 - np.log(half_distance) - math.log(2))
    return power - betaln(a + 1, 0.5) - np.log1p(df) - (df + 1) / 2 * np.log1p(odds) + np.log1p(series)


def _as_power_law(log_prob: Array, x: Array, df: Array, loc: Array, scale: Array) -> Array:
    """`log_prob`, with the derivatives of a formula in which the distance and the scale are kept apart."""
    half_distance = abs(x / 2 - loc / 2)
    log_kernel = np.log(half_distance) + math.log(2) + np.log1p(df * (scale / 2 / half_distance) ** 2) / 2
    apart = df * (np.log(scale) + np.log(df) / 2) - betaln(df / 2, 0.5) - (df + 1) * log_kernel
    return with_value(apart, log_prob)


def _cdf(z: Array, df: Array, log: bool) -> Array:
    def both_tails(z: Array, df: Array, log: bool = False) -> Array:
        return ratio_tail(0.5, df / 2, z * z / 2, abs(z) * math.sqrt(0.5), True, log)

    def near_centre(z: Array, df: Array) -> Array:
        mass = 0.5 + integral_from_zero(lambda t, df: np.exp(_log_prob(t, df)), z, df)
        return np.log(mass) if log else mass

    beyond = both_tails(z, df, log)
    if log:
        result = beyond - math.log(2)
        if maybe_anywhere(z > 0):
            result = where(z > 0, np.log1p(-np.exp(beyond) / 2), result)
    else:
        result = where(z > 0, 1 - beyond / 2, beyond / 2)
    return recompute_where(result, z * z < _CENTRE**2 * np.minimum(df, 1), near_centre, z, df)


def _solve(p: Array, df: Array) -> Array:
    size = np.sqrt(df) / root_odds_quantile(df / 2, 0.5, 2 * np.minimum(p, 1 - p))
    return where(p == 0.5, 0.0, np.copysign(size, p - 0.5))


def _partials(wanted: Wanted, z: Array, df: Array) -> Gradients:
    odds = z * (z / df)
    if maybe_anywhere(untraced(odds) > _HUGE_ODDS):
        return _partials_without_squares(wanted, z, df)
    rest, by_df = 1.0 / (1.0 + odds), None
    if wanted[1]:
        by_df = _by_df(_share_minus_log(odds) + odds * rest * (1 / df), df)
    return -(1 + 1 / df) * z * rest if wanted[0] else None, by_df


def _by_df(by_spread: Array, df: Array) -> Array:
    """Each term is of order 1 / df², as their sum is."""
    return (by_spread + (log1pmx(1 / df) + digamma_gap(df / 2, 0.5))) * 0.5


def _partials_without_squares(wanted: Wanted, z: Array, df: Array) -> Gradients:
    slope = z / np.sqrt(df)
    secant, by_df = np.hypot(1.0, slope), None
    if wanted[1]:
        # The share is z² / (df + z²).
        share = (slope / secant) ** 2
        by_spread = where(share < 0.5, log1pmx(-share), share - 2 * np.log(secant)) + share / df
        by_df = _by_df(by_spread, df)
    return -(1 + 1 / df) * (z / secant) / secant if wanted[0] else None, by_df


_share_minus_log = elementwise(
    "share_minus_log", share_minus_log, lambda odds: -odds / (1 + odds) ** 2, only_double=True
)
_log_prob = log_density_op("student_t", student_t, _partials)
_LAW = Law(lambda z, df: _cdf(z, df, True), _log_prob)
