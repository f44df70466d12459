"""The F distribution. Its formulas are in the gamma shapes a = dfn / 2 and b = dfd / 2."""

import functools
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Shape, Wanted, untraced
from nbops.distributions._arrays import detached_where, is_traced, ratio_or_zero, recompute_where, where
from nbops.distributions._base import parameter
from nbops.distributions._beta_tails import LOPSIDED, ratio_tail, root_odds_quantile
from nbops.distributions._calculus import (
    digamma_gap,
    digamma_minus_log,
    log1pmx_of_ratio,
    log_density_op,
    logit_beta_entropy,
    shares,
)
from nbops.distributions._cpu.log_densities import gamma_ratio
from nbops.distributions._domains import SHAPE
from nbops.distributions._edges import Edge, prob_with_edges
from nbops.distributions._factors import Factor
from nbops.distributions._implicit import Law
from nbops.distributions._scalar import Continuous
from nbops.special import betaincinv, betaln, digamma, ndtri
from nbops.special._monomial import monomial


class F(Continuous):
    """The ratio of two independent chi-squared variables, each divided by its degrees of freedom.

    Parameters
    ----------
    dfn, dfd : array_like
        The degrees of freedom of the numerator and of the denominator: any positive reals.
    validate_args : bool
        Raise `ValueError` for a bad parameter or value.

    Examples
    --------
    >>> round(float(F(3, 20).quantile(0.95)), 4)
    3.0984
    """

    _DOMAINS: ClassVar = {"dfn": SHAPE, "dfd": SHAPE}
    _SUPPORT = 0.0, np.inf

    dfn, dfd = parameter("dfn"), parameter("dfd")

    def __init__(self, dfn: ArrayLike, dfd: ArrayLike, *, validate_args: bool = False) -> None:
        super().__init__(validate_args, dfn=dfn, dfd=dfd)

    def _log_prob_inside(self, r: Array, dfn: Array, dfd: Array) -> Array:
        return _log_prob(r, dfn / 2, dfd / 2)

    def _factors(self) -> list[Factor]:
        def of_dfn(low: Array, high: Array, dfn: Array, dfd: Array) -> Array:
            return where((low > 0) & (high < np.inf), dfn, 1.0)

        def of_dfd(low: Array, high: Array, dfn: Array, dfd: Array) -> Array:
            return where(high < np.inf, dfd, 1.0)

        def slope(r: Array, other: Array, own: Array) -> Array:
            return (np.log(own + other * r) + (own + other) / (own + other * r)) / -2

        def own_slope(other: Array, own: Array) -> Array:
            return (1 + np.log(own) + digamma((own + other) / 2) - digamma(own / 2 + 1)) / 2

        return [
            Factor(0, of_dfn, lambda r, *dfs: slope(1 / r, *dfs[::-1]), lambda *dfs: own_slope(*dfs[::-1])),
            Factor(1, of_dfd, slope, own_slope),
        ]

    def _prob_inside(self, r: Array, dfn: Array, dfd: Array) -> Array:
        if not is_traced(r):
            return self._exp_log_prob(r, dfn, dfd)
        edge = Edge(_log_prob, lambda a, b: (a - 1, -b / a, -a - b), r, (dfn / 2, dfd / 2))
        return prob_with_edges(self._exp_log_prob, (r, dfn, dfd), edge)

    def _tail_inside(self, r: Array, dfn: Array, dfd: Array, upper: bool, log: bool) -> Array:
        def at_zero(r: Array, a: Array, b: Array) -> Array:
            # Three terms of the series, which are all that three derivatives see.
            leading, fall = np.exp(a * np.log(a / b) - betaln(a, b)), a * (1 + a / b) * r
            series = 1 / a - fall * (1 / (a + 1) - (fall + a / b * r) / (2 * a + 4))
            mass = monomial(leading * series, r, a)
            return np.log1p(0.0 - mass) if log else 1 - mass if upper else mass

        # At 0 no shape matters, but the chain rule would multiply that 0 by an infinite density.
        a, b = dfn / 2, dfd / 2
        result = _tail(r, detached_where(a, r == 0), detached_where(b, r == 0), upper, log)
        # They do matter to the density there, unless it is 0.
        has_density = is_traced(r) and (r == 0) & (a <= 1) & (upper or not log)
        return recompute_where(result, has_density, at_zero, r, a, b)

    def _quantile_inside(self, p: Array, dfn: Array, dfd: Array) -> Array:
        return _LAW.quantile(_solve, p, dfn / 2, dfd / 2)

    def _quantile_at_end(self, p: Array, *dfs: Array) -> Array:
        (dfn, dfd), is_zero = dfs, p == 0
        x = betaincinv(dfn / 2, dfd / 2, where(is_zero, p, 0.0))
        return where(is_zero, dfd * (x / (1 - x)) / dfn, ndtri(p))

    def _mean(self, dfn: Array, dfd: Array) -> Array:
        return where(dfd > 2, 1 + 2 / (dfd - 2), np.inf)

    def _variance(self, dfn: Array, dfd: Array) -> Array:
        spread = 2 / (dfd - 4) + 2 / dfn * (1 + 2 / (dfd - 4))
        return where(dfd > 4, self._mean(dfn, dfd) ** 2 * spread, np.inf)

    def _entropy(self, dfn: Array, dfd: Array) -> Array:
        # The entropy of log r, plus its mean.
        a, b = dfn / 2, dfd / 2
        return logit_beta_entropy(a, b) + (digamma_minus_log(a) - digamma_minus_log(b))

    def _draw(self, generator: np.random.Generator, size: Shape, dfn: Array, dfd: Array) -> Array:
        top, bottom = (draw_log_mean_square(generator, size, untraced(df)) for df in (dfn, dfd))
        return _LAW.draws(np.exp(top - bottom), dfn / 2, dfd / 2)


def draw_log_mean_square(generator: np.random.Generator, size: Shape, df: Array) -> Array:
    """log(χ² / df), finite also where a draw of χ² underflows: Gamma(a) is Gamma(a + 1) · U^(1/a)."""
    a = df / 2
    return np.log(generator.standard_gamma(a + 1, size) / a) - generator.standard_exponential(size) / a


def _tail(r: Array, a: Array, b: Array, upper: bool, log: bool) -> Array:
    def of_reciprocal(r: Array, a: Array, b: Array) -> Array:
        return ratio_tail(b, a, b / r, np.sqrt(b) / np.sqrt(r), not upper, log)

    # `ratio_tail` is made for a large second shape.
    result = ratio_tail(a, b, a * r, np.sqrt(a) * np.sqrt(r), upper, log)
    return recompute_where(result, a * np.minimum(r, 1) > LOPSIDED * np.maximum(b, 1), of_reciprocal, r, a, b)


def _solve(p: Array, a: Array, b: Array) -> Array:
    return (root_odds_quantile(a, b, p) * np.sqrt(b / a)) ** 2


def _partials(wanted: Wanted, r: Array, a: Array, b: Array) -> Gradients:
    (x, y), total = shares(r, b / a), r + b / a
    return (
        ratio_or_zero(a - 1, r) * y - (b + 1) / total if wanted[0] else None,
        digamma_gap(a, b) + log1pmx_of_ratio((r - 1) * y, x * (1 + b / a)) if wanted[1] else None,
        digamma_gap(b, a) + log1pmx_of_ratio((1 - r) / total, (1 + b / a) / total) if wanted[2] else None,
    )


_log_prob = log_density_op("f", gamma_ratio, _partials)
_LAW = Law(functools.partial(_tail, upper=False, log=True), _log_prob)
