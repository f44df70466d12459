"""The incomplete beta function in the forms that distributions need: by the odds x / (1 - x)."""

import functools
import math

import numpy as np

from nbops._backend import lanewise
from nbops._core import Array, untraced
from nbops._families.elementwise import elementwise
from nbops.distributions._arrays import anywhere, is_traced, patched
from nbops.distributions._calculus import shares, tail_from_log
from nbops.distributions._cpu.gamma_limit import slope_in_b
from nbops.special._incomplete_beta import beta_tail
from nbops.special._inverse_beta import beta_tail_inverse

# Below x = _ROOT_FAR², I_x(a, b) is a constant times x^a, unless b is huge (see `_root_of_far`). The power
# takes over there, well before x, or a factor of a second derivative, underflows.
_ROOT_FAR = 2.0**-100
# The root of the least positive float.
_ROOT_LEAST = 2.0**-537
#: A shape this many times the other and the argument would cost the chain rule two digits or more.
LOPSIDED = 64
# The least a for which the quadrature in `slope_in_b` is long enough.
_LEAST_LIMIT_SHAPE = 0.25


def odds_tail(
    a: Array, b: Array, x: Array, y: Array, root: Array, log_root: Array, upper: bool, log: bool
) -> Array:
    """`beta_tail`, also where x or y underflows. `root` is √(x / y), and `log_root` is its log."""
    result = beta_tail(a, b, x, y, upper=upper, log=log)
    far = (abs(log_root) > -math.log(_ROOT_FAR)) & (abs(log_root) < np.inf)
    if anywhere(far):
        for sign, shapes, root_of_small in ((1, (a, b), root), (-1, (b, a), 1 / root)):
            by_power = functools.partial(_power_tail, other_side=upper == (sign > 0), log=log)
            applies = far & (sign * log_root < np.log(_root_of_far(shapes[1])))
            result = patched(result, applies, by_power, *shapes, root_of_small, sign * log_root)
    return result


def _root_of_far(b: Array) -> Array:
    """The root of an x so small that b·x is under an ulp: a power of 2, whose square is exact."""
    return np.clip(np.exp2(np.ceil(-0.5 * np.log2(untraced(b))) - 28), _ROOT_LEAST, _ROOT_FAR)


def _power_tail(a: Array, b: Array, root: Array, log_root: Array, other_side: bool, log: bool) -> Array:
    anchor, as_log = _root_of_far(b), other_side or log
    at_anchor = beta_tail(a, b, anchor * anchor, 1.0, upper=False, log=as_log)
    if as_log:
        return tail_from_log(at_anchor + 2 * a * (log_root - np.log(anchor)), other_side, log)
    return at_anchor * (root / anchor) ** (2 * a)


def ratio_tail(a: Array, b: Array, m: Array, root_m: Array, upper: bool, log: bool) -> Array:
    """P(b · Gamma(a) / Gamma(b) ≤ m), which is I_x(a, b) at x = m / (m + b), or the other tail.

    `root_m` is √m, finite also where m is not. The derivatives keep their digits as b goes to infinity.
    """

    def tail(a: Array, b: Array, m: Array, root_m: Array, log: bool) -> Array:
        root = root_m / np.sqrt(b)
        return odds_tail(a, b, *shares(m, b), root, np.log(root), upper, log)

    def change_of_log(a: Array, b: Array, m: Array, root_m: Array, result: Array) -> Array:
        # Each step is 0, but traced: this is the Taylor polynomial of the change, to second order.
        points = [untraced(x) for x in (a, b, m)]
        slope, by_a, by_b, by_m = _slope_in_b(*points)
        step_a, step_b, step_m = (x - point for x, point in zip((a, b, m), points))
        of_short_tail = step_b * (slope + by_a * step_a + by_b * step_b / 2 + by_m * step_m)
        log_mass = result if log else tail(a, untraced(b), m, root_m, True)
        of_long_tail = np.log1p(-np.expm1(-log_mass) * np.expm1(of_short_tail))
        return np.where((m < a) != upper, of_short_tail, of_long_tail)

    near_limit = is_traced(b) and (b > LOPSIDED * np.maximum(np.maximum(a, m), 1)) & (a >= _LEAST_LIMIT_SHAPE)
    if not anywhere(near_limit):
        return tail(a, b, m, root_m, log)
    result = tail(a, np.where(near_limit, untraced(b), b), m, root_m, log)
    change = patched(0.0, near_limit, change_of_log, a, b, m, root_m, result)
    return result + change if log else result * np.exp(change)


_slope_in_b = elementwise(
    "gamma_limit_slope", lanewise(slope_in_b, registers=1), cost_ns=300, results=4, only_double=True
)


def root_odds_quantile(a: Array, b: Array, p: Array) -> Array:
    """The √(x / y) at which I_x(a, b) = p, also where x or y underflows. For plain arrays."""

    def by_power(a: Array, b: Array, mass: Array) -> Array:
        anchor = _root_of_far(b)
        return anchor * (mass / beta_tail(a, b, anchor * anchor, 1.0, upper=False, log=False)) ** (0.5 / a)

    x, y = beta_tail_inverse(a, b, p, upper=False)
    root = patched(np.sqrt(x) / np.sqrt(y), x < _underflow(b), by_power, a, b, p)
    return patched(root, y < _underflow(a), lambda *args: 1 / by_power(*args), b, a, 1 - p)


def _underflow(b: Array) -> Array:
    """The x under which the inverse, which may be subnormal, gives way to the power."""
    return np.minimum(1e-290, _root_of_far(b) ** 2)
