"""The quantile of a truncated continuous family, by Newton's method inside a bracket. For plain arrays."""

import itertools
import sys
from typing import Any

import numpy as np

from nbops._core import Array, on_device_of, shape_of
from nbops.distributions._arrays import anywhere, mask_to_index, take_broadcast
from nbops.distributions._quadrature import midpoint

_LARGEST = sys.float_info.max
# From this error in the log of the mass, one more step leaves less than an ulp.
_LAST_STEP = 1e-9
# After so many steps only the bracket is halved, which ends within 70 more.
_NEWTON_STEPS = 20


def solve(family: Any, p: Array, low: Array, high: Array, *parameters: Array) -> Array:
    """The x with P(low < X ≤ x) = p · P(low < X ≤ high), for 0 < p < 1."""
    whole = family._between(low, high, *parameters)
    guess = _guess(family, p, whole, low, high, *parameters)
    shape, starts = shape_of(guess), (guess, np.maximum(low, -_LARGEST), np.minimum(high, _LARGEST))
    x, left, right = (np.broadcast_to(on_device_of(y, guess), shape or (1,)).copy() for y in starts)
    is_open = (left < x) & (x < right)
    for step in itertools.count():
        if not anywhere(is_open):
            break
        at = mask_to_index(is_open)
        operands = take_broadcast(x.shape, at, p, whole, low, high, *parameters)
        trial, is_above, is_last = _newton_step(family, x[at], *operands)
        left[at], right[at] = np.where(is_above, left[at], x[at]), np.where(is_above, x[at], right[at])
        below, above = left[at], right[at]
        middle = midpoint(below, above)
        is_usable = (below <= trial) & (trial <= above) & (is_last | (step < _NEWTON_STEPS))
        is_closed = ~((below < middle) & (middle < above))
        inside = np.clip(trial, np.nextafter(below, above), np.nextafter(above, below))
        stays = (is_last & (trial == x[at])) | is_closed
        x[at] = np.where(stays, x[at], np.where(is_usable, inside, middle))
        is_open[at] = ~((is_last & is_usable) | is_closed)
    x = np.where(abs(x) >= np.nextafter(_LARGEST, 0), x * np.inf, x).reshape(shape)
    return np.where(whole > -np.inf, x, np.nan)


def _guess(family: Any, p: Array, whole: Array, low: Array, high: Array, *parameters: Array) -> Array:
    """The quantile of the whole family; or where its level is lost, that of an exponential tail."""
    level = np.minimum(family._tail(low, *parameters, upper=False, log=False) + p * np.exp(whole), 1)
    guess = family._quantile(level, *parameters, precision=np.dtype(np.float64))
    if not anywhere(is_lost := ~((low < guess) & (guess < high))):
        return guess
    bound = np.where(level > 0.5, low, high)
    reach = np.exp(whole - family._log_prob(bound, *parameters))
    exponential = bound + reach * np.where(level > 0.5, -np.log1p(-p), np.log(p))
    middle = midpoint(np.maximum(low, -_LARGEST), np.minimum(high, _LARGEST))
    return np.where(is_lost, np.where((low < exponential) & (exponential < high), exponential, middle), guess)


def _newton_step(
    family: Any, x: Array, p: Array, whole: Array, low: Array, high: Array, *parameters: Array
) -> tuple[Array, Array, Array]:
    """The next x, whether x is above the root, and whether the step is the last one.

    The equation is for the log of the smaller mass. Beside a finite bound, that is nearly linear in the log
    of the distance from the bound.
    """
    upper = p > 0.5
    part = family._between(np.where(upper, x, low), np.where(upper, high, x), *parameters)
    excess = (part - whole) - np.where(upper, np.log1p(-p), np.log(p))
    step = np.where(upper, excess, -excess) * np.exp(part - family._log_prob_inside(x, *parameters))
    bound = np.where(upper, high, low)
    distance = x - bound
    growth = step / distance
    curved = np.where(growth < -1, bound + distance * np.exp(growth), x + distance * np.expm1(growth))
    trial = np.where(abs(distance) < np.inf, curved, x + step)
    return trial, (excess > 0) != upper, (abs(excess) < _LAST_STEP) | ((trial == x) & (step != 0))
