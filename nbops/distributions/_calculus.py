"""Differentiable pieces of formulas, each arranged so that neither it nor its derivatives cancel."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nbops._core import Array, Gradients, Numeric, Op, Wanted
from nbops._families.elementwise import VectorFunction, chain_rule, elementwise
from nbops.distributions._arrays import where
from nbops.distributions._cpu import digamma_gap as gap
from nbops.distributions._cpu import log_densities
from nbops.special._stirling import log1pmx_slope, stirling_curvature, stirling_error, stirling_slope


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
