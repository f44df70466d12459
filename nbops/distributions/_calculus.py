"""Differentiable pieces of formulas, each arranged so that neither it nor its derivatives cancel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Numeric, Op, Wanted
from nbops._families.elementwise import VectorFunction, chain_rule, elementwise
from nbops.distributions._arrays import where
from nbops.distributions._cpu import digamma_gap as gap
from nbops.distributions._cpu import log_densities
from nbops.special._stirling import log1pmx_slope, stirling_curvature, stirling_error, stirling_slope

# B₂ₙ / (2n · (2n)!). Up to this hazard, the next term is under an ulp of the log.
_LOG_SINHC = (1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600, -691 / 15692092416000)
_SMALL_HAZARD = 0.25


def log_density_op(name: str, function: VectorFunction, partials: Callable[..., Gradients]) -> Op:
    """The op of a function in `_cpu.log_densities`, from `partials(wanted, *inputs)`."""
    return elementwise(
        f"{name}_log_prob", function, adjoint=chain_rule(partials), cost_ns=12, only_double=True
    )


def shares(first: Array, second: Numeric) -> tuple[Array, Array]:
    """Each of two parts over their sum."""
    first_is_smaller = first < second
    small = where(first_is_smaller, first, second) / (first + second)
    return where(first_is_smaller, small, 1 - small), where(first_is_smaller, 1 - small, small)


#: `log1pmx_of_ratio(change, ratio)` is log(ratio) - change, for ratio = 1 + change with all its digits.
log1pmx_of_ratio = elementwise(
    "log1pmx_of_ratio",
    log_densities.log1pmx_of_ratio,
    lambda change, ratio: where(change > -0.5, log1pmx_slope(change), -1.0),
    lambda change, ratio: where(change > -0.5, 0.0, 1 / ratio),
    cost_ns=3,
    only_double=True,
)


#: `log_of_ratio(top, bottom)`. Its derivatives are those of a difference of logs, so the mixed ones are 0.
log_of_ratio = elementwise(
    "log_of_ratio",
    log_densities.log_of_ratio,
    lambda top, bottom: 1 / top,
    lambda top, bottom: -1 / bottom,
    cost_ns=2,
    only_double=True,
)


def digamma_minus_log(x: Numeric) -> Array:
    """ψ(x) - log x."""
    return stirling_slope(x) - 0.5 / x


def _digamma_gap_partials(wanted: Wanted, x: Array, step: Array) -> Gradients:
    u, v, curvature = 1 / x, 1 / (x + step), stirling_curvature(x + step)
    return (
        (curvature - stirling_curvature(x)) - 0.5 * (step * v * u) * (u + v) if wanted[0] else None,
        curvature + 0.5 * v * v if wanted[1] else None,
    )


#: `digamma_gap(x, step)` is `digamma_minus_log(x + step) - digamma_minus_log(x)`, without cancellation.
digamma_gap = elementwise(
    "digamma_gap", gap.digamma_gap, adjoint=chain_rule(_digamma_gap_partials), cost_ns=4, only_double=True
)


def logit_beta_entropy(a: Numeric, b: Array) -> Array:
    """The entropy of log(X / (1 - X)) for X ~ Beta(a, b): log B(a, b) - aψ(a) - bψ(b) + (a + b)ψ(a + b)."""

    def correction(x: Numeric) -> Array:
        return stirling_error(x) - x * stirling_slope(x)

    return normal_entropy(1 / a + 1 / b) + (correction(a) + (correction(b) - correction(a + b)))


def normal_entropy(variance: Numeric) -> Array:
    return 0.5 * (np.log(variance) + math.log(2 * math.pi * math.e))


def gamma_entropy(a: Array) -> Array:
    """For a scale of 1: a + log Γ(a) + (1 - a)ψ(a)."""
    return normal_entropy(a) + (stirling_error(a) - a * stirling_slope(a)) + digamma_minus_log(a)


def tail_from_hazard(hazard: Array, log_hazard: Callable[[], Array], upper: bool, log: bool) -> Array:
    """exp(-hazard), or its complement, or the log of either. The hazard is cumulative, and may underflow."""
    if upper or not log:
        return tail_from_log(0.0 - hazard, not upper, log)
    # log((1 - exp(-h)) / h) = -h / 2 + log(sinh(h / 2) / (h / 2)), whose series is even.
    is_small = hazard < _SMALL_HAZARD
    small, large = where(is_small, hazard, 0.0), where(is_small, 1.0, hazard)
    square = small * small
    rest = square * polynomial(square, _LOG_SINHC) - small / 2
    return where(is_small, log_hazard() + rest, np.log1p(-np.exp(-large)))


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """By Horner's rule. The constant term comes first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def tail_from_log(log_mass: Array, other_side: bool, log: bool) -> Array:
    """A mass, or 1 - mass, or the log of either."""
    if not other_side:
        return log_mass if log else np.exp(log_mass)
    rest = 0.0 - np.expm1(log_mass)
    return where(rest < 0.5, np.log(rest), np.log1p(-np.exp(log_mass))) if log else rest


def integral_from_zero(function: Callable[..., Array], end: Array, *parameters: Array) -> Array:
    """The integral of `function(t, *parameters)`, which has no singularity within 4·|end| of the range."""
    nodes, weights = _legendre_rule()
    values = function(end[..., None] * nodes, *(x[..., None] for x in parameters))
    return end * np.sum(values * weights, axis=-1)


@functools.cache
def _legendre_rule() -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre on [0, 1]. For such a function, 7 nodes leave an error of about 18**-14."""
    nodes, weights = np.polynomial.legendre.leggauss(7)
    return (nodes + 1) / 2, weights / 2
