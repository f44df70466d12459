"""Log-densities that keep their digits when the parameters are huge, for float64.

A difference of log-gammas loses as many digits as they have before the point. Here their leading terms
cancel analytically, which leaves Stirling's errors δ and deviances, none larger than the result: the
saddle-point form of Loader's binomial. Counts need not be whole, and parameters are taken to be valid.
"""

import math
from typing import TypeAlias

from nbops._backend import helper, inline, simd
from nbops._backend.simd import Value, any_lane, where
from nbops.special._cpu.coefficients import ATANH
from nbops.special._cpu.gamma import LOG_SQRT_2PI, log1pmx, log1pmx_series, log_gamma, stirling_error
from nbops.special._cpu.log_beta import log_beta

#: x, y = 1 - x, log x and log y, each with all its digits. A log stays finite where its share underflows.
Shares: TypeAlias = tuple[Value, Value, Value, Value]

#: x - loc can overflow beside a smaller scale only if the square of their ratio does too.
HUGE_SCALE = 1e150
_TINY = 1e-300
# Up to this shape nothing large cancels in the textbook formula, which is exact at the support's ends.
_SMALL_SHAPE = 2.0


@helper
def _log(x: Value) -> Value:
    return simd.log(x)


@helper
def _log1p(x: Value) -> Value:
    return simd.log1p(x)


@helper
def _stirling_error(x: Value) -> Value:
    return stirling_error(x)


@inline
def _times(count: Value, log: Value) -> Value:
    return where(count == 0, 0.0, count * log)


@inline
def _shares_of_probability(p: Value) -> Shares:
    return p, 1.0 - p, _log(p), _log1p(-p)


@inline
def _shares_of_smaller_odds(x_is_smaller: Value, odds: Value, log_odds: Value) -> Shares:
    large, log_large = 1.0 / (1.0 + odds), -_log1p(odds)
    small, log_small = odds * large, log_odds + log_large
    return (
        where(x_is_smaller, small, large),
        where(x_is_smaller, large, small),
        where(x_is_smaller, log_small, log_large),
        where(x_is_smaller, log_large, log_small),
    )


@inline
def _shares_of_parts(first: Value, second: Value) -> Shares:
    small, large = simd.smaller(first, second), simd.larger(first, second)
    odds = small / large
    log_odds = _log(odds)
    if any_lane(odds < _TINY):
        log_odds = where(odds < _TINY, _log(small) - _log(large), log_odds)
    return _shares_of_smaller_odds(first < second, odds, log_odds)


@inline
def _log_ratio(count: Value, total: Value, share: Value, log_share: Value) -> Value:
    """log(total · share / count)."""
    ratio = share * (total / count)
    result, extreme = _log(ratio), (share < _TINY) | ~(ratio < 1 / _TINY)
    if any_lane(extreme):
        result = where(extreme, log_share + (_log(total) - _log(count)), result)
    return result


@helper
def _deviance(count: Value, total: Value, excess: Value, share: Value, log_share: Value) -> Value:
    """excess - count · log(expected / count), where expected = total · share = count + excess."""
    t = excess / count
    far = ~((t >= -0.5) & (t <= 1.0))
    result = -count * log1pmx_series(t)
    if any_lane(far):
        result = where(far, excess - _times(count, _log_ratio(count, total, share, log_share)), result)
    return result


@helper
def _log_peak(a: Value, b: Value) -> Value:
    """The log of x^a y^b / B(a, b) at x = a / (a + b), where it is greatest."""
    harmonic = simd.smaller(a, b) * (simd.larger(a, b) / (a + b))
    errors = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
    return 0.5 * _log(harmonic) - LOG_SQRT_2PI + errors


@inline
def _log_powers(a: Value, b: Value, shares: Shares, excess: Value) -> Value:
    """log(x^a y^b / B(a, b)), given excess = b·x - a·y."""
    x, y, log_x, log_y = shares
    return _log_peak(a, b) - (_deviance(a, a + b, excess, x, log_x) + _deviance(b, a + b, -excess, y, log_y))


@inline
def _exact_excess(a: Value, b: Value, x: Value) -> Value:
    """(a + b)·x - a, free of the rounding of the sum and of the product."""
    total = a + b
    return simd.fma(total, x, -a) + (simd.smaller(a, b) - (total - simd.larger(a, b))) * x


@inline
def _binomial(k: Value, m: Value, shares: Shares, excess: Value) -> Value:
    """k successes and m failures."""
    at_end = (k == 0) | (m == 0)
    inner_k, inner_m = where(at_end, 1.0, k), where(at_end, 1.0, m)
    inside = _log_powers(inner_k, inner_m, shares, excess) + _log(1.0 / inner_k + 1.0 / inner_m)
    return where(at_end, _times(k, shares[2]) + _times(m, shares[3]), inside)


@inline
def binomial_from_prob(k: Value, m: Value, p: Value) -> Value:
    return _binomial(k, m, _shares_of_probability(p), _exact_excess(k, m, p))


@inline
def binomial_from_logit(k: Value, m: Value, logit: Value) -> Value:
    shares = _shares_of_smaller_odds(logit < 0, simd.exp(-abs(logit)), -abs(logit))
    return _binomial(k, m, shares, m * shares[0] - k * shares[1])


@inline
def _negative_binomial(k: Value, n: Value, shares: Shares, excess: Value) -> Value:
    inner_k = where(k == 0, 1.0, k)
    return where(k == 0, n * shares[2] + 0.0, _log_powers(n, inner_k, shares, excess) - _log(inner_k))


@inline
def negative_binomial_from_prob(k: Value, n: Value, p: Value) -> Value:
    return _negative_binomial(k, n, _shares_of_probability(p), _exact_excess(n, k, p))


@inline
def negative_binomial_from_mean(k: Value, n: Value, mean: Value) -> Value:
    shares = _shares_of_parts(n, mean)
    result = _negative_binomial(k, n, shares, (k - mean) * shares[0])
    # The probability of 0 is (1 + mean / n)^-n, and mean / n may underflow.
    return where((k == 0) & (shares[1] < _TINY), 0.0 - mean, result)


@inline
def beta_binomial(k: Value, m: Value, a: Value, b: Value) -> Value:
    """By Bayes's rule, likelihood · prior / posterior, at the posterior's mean."""
    shares, total = _shares_of_parts(a + k, b + m), (a + k) + (b + m)
    excess = a / total * m - b / total * k
    return _binomial(k, m, shares, excess) + (_log_powers(a, b, shares, -excess) - _log_peak(a + k, b + m))


@inline
def beta(x: Value, a: Value, b: Value) -> Value:
    shares = _shares_of_probability(x)
    direct = (simd.smaller(a, b) <= _SMALL_SHAPE) | (x == 0) | (x == 1)
    result = _times(a - 1.0, shares[2]) + _times(b - 1.0, shares[3])
    if any_lane(direct):
        result -= log_beta(a, b)
    if any_lane(~direct):
        powers = _log_powers(a, b, shares, _exact_excess(a, b, x))
        result = where(direct, result, powers - (shares[2] + shares[3]))
    return result


@inline
def gamma_ratio(r: Value, a: Value, b: Value) -> Value:
    """The F distribution with 2a and 2b degrees of freedom."""
    shares, log_r = _shares_of_parts(r, b / a), _log(r)
    result = _log_powers(a, b, shares, a * ((r - 1.0) * shares[1])) - log_r
    direct = (r == 0) | ((a <= _SMALL_SHAPE) & (r < 0.5))
    if any_lane(direct):
        rest = _log_peak(a, b) + (a + b) * _log1p((1.0 - r) / (b / a + r))
        result = where(direct, _times(a - 1.0, log_r) + rest, result)
    return result


@inline
def _poisson(k: Value, mean: Value, excess: Value, log_mean: Value) -> Value:
    """For k > 0, given excess = mean - k."""
    deviance = _deviance(k, simd.splat(1.0, k), excess, mean, log_mean)
    return -(deviance + _stirling_error(k) + (0.5 * _log(k) + LOG_SQRT_2PI))


@inline
def poisson(k: Value, rate: Value) -> Value:
    return where(k == 0, 0.0 - rate, _poisson(where(k == 0, 1.0, k), rate, rate - k, _log(rate)))


@inline
def gamma(x: Value, a: Value, rate: Value) -> Value:
    m, log_rate = x * rate, _log(rate)
    log_m, direct = _log(m), (a <= _SMALL_SHAPE) | (x == 0)
    if any_lane(~((m > _TINY) & (m < math.inf))):
        log_m = where((m > _TINY) & (m < math.inf), log_m, _log(x) + log_rate)
    result = (_times(a - 1.0, log_m) - m) + log_rate
    if any_lane(direct):
        result -= log_gamma(a)
    if any_lane(~direct):
        powers = _poisson(a, m, simd.fma(x, rate, -a), log_m)
        result = where(direct, result, powers + (log_rate - (log_m - _log(a))))
    return result


@inline
def normal(x: Value, loc: Value, scale: Value) -> Value:
    """NaN for a scale at which the difference, or the reciprocal in the slopes, may overflow."""
    z, is_moderate = (x - loc) / scale, (scale <= HUGE_SCALE) & (scale >= 1 / HUGE_SCALE)
    return -0.5 * z * z - where(is_moderate, simd.log(scale) + LOG_SQRT_2PI, math.nan)


@inline
def normal_pullback(g: Value, x: Value, loc: Value, scale: Value) -> tuple[Value, Value]:
    """To `loc` and to `scale`."""
    z, reciprocal = (x - loc) / scale, 1.0 / scale
    return g * (z * reciprocal), g * ((z * z - 1.0) * reciprocal)


@inline
def logistic(z: Value) -> Value:
    return -abs(z) - 2.0 * _log1p(simd.exp(-abs(z)))


@inline
def log_of_ratio(top: Value, bottom: Value) -> Value:
    """With what the rounding of the ratio lost, and also where the ratio is out of range."""
    ratio = top / bottom
    result, extreme = (
        _log(ratio) + simd.fma(-ratio, bottom, top) / top,
        ~((ratio > _TINY) & (ratio < math.inf)),
    )
    if any_lane(extreme):
        result = where(extreme, _log(top) - _log(bottom), result)
    return result


@inline
def weibull(x: Value, k: Value, scale: Value) -> Value:
    log_z = log_of_ratio(x, scale)
    hazard = simd.exp(k * log_z)
    return where(hazard == math.inf, -math.inf, log_of_ratio(k, scale) + _times(k - 1.0, log_z) - hazard)


@inline
def log1pmx_of_ratio(change: Value, ratio: Value) -> Value:
    log = _log(where(change > 0.0, 1.0 + simd.smaller(1 / _TINY, change), ratio))
    return where((change > -0.5) & (change <= 1.0), log1pmx_series(change), log - change)


@inline
def share_minus_log(odds: Value) -> Value:
    """odds / (1 + odds) - log(1 + odds), for finite odds that are not negative."""
    # log1p(odds) = 2 atanh(s), and the series' first term has share - 2s = -share · s.
    share, s = odds * (1.0 / (1.0 + odds)), odds / (2.0 + odds)
    series = -s * simd.muladd(s * s, simd.polynomial(s * s, ATANH), share)
    return where(odds <= 1.0, series, share - _log1p(odds))


@inline
def student_t(z: Value, df: Value) -> Value:
    half, spread = 0.5 * df, z * (z / df)
    log_spread = _log1p(spread)
    if any_lane(spread == math.inf):
        log_spread = where(spread == math.inf, 2.0 * _log(abs(z)) - _log(df), log_spread)
    errors = _stirling_error(half + 0.5) - _stirling_error(half)
    return (
        half * log1pmx(simd.smaller(1.0 / df, 1 / _TINY)) + errors - LOG_SQRT_2PI - (half + 0.5) * log_spread
    )
