"""Bernoulli's log-probability, and its adjoint, in one pass each."""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, convert, splat, where
from nbops.special._cpu.logistic import expit, log_expit


@inline
def _on_support(k: Value, result: Value) -> Value:
    outside = where((k == k) & (result == result), splat(-math.inf, k), splat(math.nan, k))
    return where((k == 0) | (k == 1), result, outside)


@inline
def _scaled(g: Value, k: Value, slope: Value) -> Value:
    return where((g != 0) & ((k == 0) | (k == 1)), g * slope, splat(0.0, g))


@inline
def _if_probability(p: Value, result: Value) -> Value:
    return where((p >= 0) & (p <= 1), result, splat(math.nan, p))


@inline
def log_prob_from_logit(k: Value, logit: Value) -> Value:
    return _on_support(k, convert(log_expit(where(k == 0, -logit, logit)), k) + splat(0.0, k))


@inline
def adjoint_from_logit(g: Value, k: Value, logit: Value) -> Value:
    """g · (k - expit(logit)), by the chance of the other outcome, so that nothing cancels."""
    other = expit(where(k == 0, logit, -logit))
    return _scaled(g, k, where(k == 0, -other, other))


@inline
def log_prob_from_prob(k: Value, p: Value) -> Value:
    # One log serves both outcomes: log1p(-p) is log(q) plus what the rounding of q = 1 - p lost.
    one = splat(1.0, k)
    q = one - p
    lost = where((k == 0) & (q > 0), (one - q - p) / q, splat(0.0, k))
    return _on_support(k, _if_probability(p, simd.log(where(k == 0, q, p)) + lost))


@inline
def adjoint_from_prob(g: Value, k: Value, p: Value) -> Value:
    one = splat(1.0, k)
    return _scaled(g, k, _if_probability(p, where(k == 0, -one, one) / where(k == 0, one - p, abs(p))))
