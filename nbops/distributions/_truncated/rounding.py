"""NaN for what rounding has hidden, in an interval so unlikely that its logs have lost their digits."""

from typing import Any

import numpy as np

from nbops._array.cotangent import with_value
from nbops._core import Array, untraced
from nbops.distributions._arrays import is_traced, maybe_anywhere, where

#: Under this, a log has fewer than six digits after the point.
LEAST_LOG = -1e10
# A point's relative error is a few eps times the log density, over the log density's slope in log x. It is
# under 1e-9 if this relative step changes that log by this share.
_STEP, _LEAST_CHANGE = 1e-6, 1e-12


def log_ratio(top: Array, bottom: Array) -> Array:
    """The difference of two logs, or NaN if that has fewer than six digits."""
    result, plain = top - bottom, untraced(bottom)
    if not maybe_anywhere(plain < LEAST_LOG):
        return result
    return result * where(plain < LEAST_LOG * np.maximum(abs(untraced(result)), 1), np.nan, 1.0)


def resolved(family: Any, x: Array, *all_parameters: Array) -> Array:
    """A quantile `x`, or NaN if the error in its distance from a bound would show."""
    plain = list(map(untraced, all_parameters))
    if not maybe_anywhere(is_far := family._between(*plain) < LEAST_LOG):
        return x
    here, beside = (family._log_prob_inside(untraced(x) * s, *plain[2:]) for s in (1.0, 1 - _STEP))
    is_steep = abs(here - beside) > _LEAST_CHANGE * abs(here)
    return without_slopes(x * where(is_far & ~is_steep, np.nan, 1.0), is_far)


def without_slopes(x: Array, is_far: Array) -> Array:
    """`x`, with derivatives of NaN where they would be ratios of such probabilities."""
    return with_value(x * where(is_far, np.nan, 1.0), untraced(x)) if is_traced(x) else x
