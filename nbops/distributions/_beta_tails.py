"""The incomplete beta function in the forms that distributions need: by the odds x / (1 - x)."""

import functools
import math

import numpy as np

from nbops._core import Array, elementwise, untraced
from nbops._jit import lanewise
from nbops.distributions._arrays import anywhere, is_traced, patched
from nbops.distributions._calculus import shares, tail_from_log
from nbops.distributions._cpu.gamma_limit import slope_in_b
from nbops.special._incomplete_beta import beta_tail
from nbops.special._inverse_beta import beta_tail_inverse

# Below _FAR, I_x(a, b) is a constant times x^a to the last digit for any b up to _FAR_SHAPE. The power
# takes over there, well before x, or a factor of a second derivative, underflows.
_FAR, _ROOT_FAR, _FAR_SHAPE = 2.0**-200, 2.0**-100, 1e40
_UNDERFLOWS = 1e-290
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
        by_power = functools.partial(_power_tail, other_side=upper, log=log)
        result = patched(result, far & (log_root < 0) & (b < _FAR_SHAPE), by_power, a, b, root, log_root)
        by_power = functools.partial(_power_tail, other_side=not upper, log=log)
        result = patched(result, far & (log_root > 0) & (a < _FAR_SHAPE), by_power, b, a, 1 / root, -log_root)
    return result


def _power_tail(a: Array, b: Array, root: Array, log_root: Array, other_side: bool, log: bool) -> Array:
    if not (other_side or log):
        return beta_tail(a, b, _FAR, 1.0, upper=False, log=False) * (root / _ROOT_FAR) ** (2 * a)
    log_mass = beta_tail(a, b, _FAR, 1.0, upper=False, log=True) + 2 * a * (log_root - math.log(_ROOT_FAR))
    return tail_from_log(log_mass, other_side, log)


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
    "gamma_limit_slope", lanewise(slope_in_b, registers=1), None, cost_ns=300, results=4, only_double=True
)


def root_odds_quantile(a: Array, b: Array, p: Array) -> Array:
    """The √(x / y) at which I_x(a, b) = p, also where x or y underflows. For plain arrays."""

    def by_power(a: Array, b: Array, mass: Array) -> Array:
        return _ROOT_FAR * (mass / beta_tail(a, b, _FAR, 1.0, upper=False, log=False)) ** (0.5 / a)

    x, y = beta_tail_inverse(a, b, p, upper=False)
    root = patched(np.sqrt(x) / np.sqrt(y), (x < _UNDERFLOWS) & (b < _FAR_SHAPE), by_power, a, b, p)
    return patched(root, (y < _UNDERFLOWS) & (a < _FAR_SHAPE), lambda *args: 1 / by_power(*args), b, a, 1 - p)
