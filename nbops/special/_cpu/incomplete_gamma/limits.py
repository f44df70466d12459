"""Results at the edges of the domain, as in SciPy 1.17, and NaN outside it.

A shape of 0 or inf is evaluated at the nearest positive, finite number, which gives the limits of the
derivatives; only the value is replaced. At the ends of x the derivatives are written out, from
P = x**a / Γ(a + 1) · (1 - a x / (a + 1) + ...) at 0, and log Q = -x + O(log x) at inf.
"""

from math import inf, nan

from nbops._backend import inline
from nbops._backend.simd import Value, where
from nbops.special._cpu.extended import swapped
from nbops.special._cpu.incomplete_gamma.results import Request

Results = tuple[Value, ...]


@inline
def _replaced(result: Value, at_zero: Value, at_infinity: Value, request: Request) -> Value:
    a, x = request.a, request.x
    valid = (a >= 0.0) & (x >= 0.0) & ((a > 0.0) | (x > 0.0)) & ((a < inf) | (x < inf))
    return where(valid, where(x == 0.0, at_zero, where(x == inf, at_infinity, result)), nan)


@inline
def value_limits(results: Results, request: Request) -> Results:
    certain, impossible = where(request.log, 0.0, 1.0), where(request.log, -inf, 0.0)
    left, right = swapped(request.side > 0.0, impossible, certain)
    result = where(request.a == 0.0, right, where(request.a == inf, left, results[0]))
    return (_replaced(result, left, right, request),)


@inline
def gradient_limits(results: Results, request: Request) -> Results:
    density = where(request.a < 1.0, inf, where(request.a == 1.0, 1.0, 0.0))
    at_zero = where(request.side > 0.0, -density, where(request.log, inf, density))
    return (
        value_limits(results, request)[0],
        _replaced(results[1], 0.0, 0.0, request),
        _replaced(results[2], at_zero, where((request.side > 0.0) & request.log, -1.0, 0.0), request),
    )


@inline
def hessian_limits(results: Results, request: Request) -> Results:
    a, sign, log_p = request.a, -request.side, request.log & (request.side < 0.0)
    above_one = where(a < 2.0, inf, where(a == 2.0, 1.0, 0.0))
    dxx = where(a < 1.0, -inf, where(a == 1.0, where(request.log, 0.0, -1.0), above_one))
    return (
        _replaced(results[0], 0.0, 0.0, request),
        _replaced(results[1], where(log_p, inf, sign * where(a <= 1.0, -inf, 0.0)), 0.0, request),
        _replaced(results[2], where(log_p, -inf, sign * dxx), 0.0, request),
    )
