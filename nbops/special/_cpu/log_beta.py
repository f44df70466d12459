"""The log of the beta function, in float64."""

import math

from nbops._backend import helper, inline, simd
from nbops._backend.simd import Value, all_lanes, any_lane, muladd, where
from nbops.special._cpu.gamma import LOG_SQRT_2PI, STIRLING_FROM, log_gamma, stirling_error, stirling_series
from nbops.special._cpu.reflection import offset, sine

# Below this, three log-gammas are small enough to add as they are, and their roots make B(1, 1) exact.
_MODERATE = 2.0


@inline
def ordered(a: Value, b: Value) -> tuple[Value, Value]:
    """The larger, or a NaN, and then the other."""
    swap = (a < b) | (b != b)
    return where(swap, b, a), where(swap, a, b)


@inline
def _by_stirling(large: Value, small: Value, log_gamma_small: Value) -> Value:
    """The huge terms of lgamma(large) and lgamma(large + small) cancel analytically."""
    ratio, log_large = small / large, simd.log(large)
    growth = simd.log1p(ratio)
    errors = stirling_error(large) - stirling_error(large + small)
    both_large, own = small >= STIRLING_FROM, muladd(small, 1.0 - log_large, log_gamma_small)
    if any_lane(both_large):
        rest = muladd(log_large, -0.5, stirling_series(1.0 / small) + LOG_SQRT_2PI)
        own = where(both_large, muladd(small - 0.5, simd.log(ratio), rest), own)
    result = own - muladd(large - 0.5, growth, muladd(small, growth, -errors))
    return where((large == math.inf) & (small < large), -math.inf, result)


@inline
def log_beta(a: Value, b: Value) -> Value:
    """log B(a, b) for a, b > 0."""
    large, small = ordered(a, b)
    moderate, result = large < _MODERATE, large
    own = small if all_lanes(small >= STIRLING_FROM) else log_gamma(small)
    if any_lane(moderate):
        result = log_gamma(large) - log_gamma(large + small) + own
    if not all_lanes(moderate):
        result = where(moderate, result, _by_stirling(large, small, own))
    return result


@helper
def _log_size(x: Value) -> Value:
    return simd.log(abs(x))


@inline
def reflected_arguments(large: Value, small: Value) -> tuple[Value, Value]:
    """Positive arguments, on whose B that for small ≤ 0 depends. With S(x) = sin(πx) / π:

    0 < sum:    B = 1 / (S(small) · large · B(1 - small, sum))
    0 < large:  B = S(sum) / S(small) · B(1 - sum, large)
    otherwise:  B = S(sum) / (S(small) · S(large) · (1 - sum) · B(1 - small, 1 - large))
    """
    total = large + small
    first = 1.0 - where((total > 0.0) | (large <= 0.0), small, total)
    second = where(total > 0.0, total, where(large > 0.0, large, 1.0 - large))
    return where(small <= 0.0, first, large), where(small <= 0.0, second, small)


@helper
def _reflected(large: Value, small: Value, mirror: Value) -> Value:
    """log |B| for small ≤ 0, from log B at `reflected_arguments`."""
    total, r_large, r_small = large + small, offset(large), offset(small)
    result = _log_size(where(total > 0.0, large, sine(r_large + r_small)))
    result = where(total > 0.0, -result - mirror, result + where(large > 0.0, mirror, -mirror))
    result -= _log_size(sine(r_small)) + _log_size(where(large > 0.0, 1.0, sine(r_large) * (1.0 - total)))
    infinite = (r_small == 0.0) | ((r_large == 0.0) & (large <= 0.0)) | (large == math.inf)
    # Two integers whose poles cancel.
    removable = (r_small == 0.0) & (r_large == 0.0) & (large > 0.0) & (total <= 0.0) & (total > -math.inf)
    return where(removable, mirror, where(infinite, math.inf, result))


@inline
def betaln(a: Value, b: Value) -> Value:
    """log |B(a, b)| for all real arguments."""
    large, small = ordered(a, b)
    negative = small <= 0.0
    if any_lane(negative):
        a, b = reflected_arguments(large, small)
    result = log_beta(a, b)
    if any_lane(negative):
        result = where(negative, _reflected(large, small, result), result)
    return result
