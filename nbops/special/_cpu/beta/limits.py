"""Results at the edges of the domain, as in SciPy 1.17, and NaN outside it.

A shape of 0 or inf is evaluated at the nearest positive, finite number, which gives the limits of the
derivatives; only the value is replaced. At x = 0 or 1 the derivatives are written out, from the tail
that vanishes there: V = t**p / (p B(p, q)) · (1 + O(t)), with t the distance to that end.
"""

from math import inf, nan

from nbops._backend import inline
from nbops._backend.simd import Value, where
from nbops.special._cpu.beta.results import Request
from nbops.special._cpu.extended import swapped

Results = tuple[Value, ...]


@inline
def _valid(a: Value, b: Value, t: Value) -> Value:
    """Two shapes at the same limit leave the mass anywhere."""
    return (a >= 0.0) & (b >= 0.0) & (t >= 0.0) & ((a > 0.0) | (b > 0.0)) & ((a < inf) | (b < inf))


@inline
def value_limits(results: Results, a: Value, b: Value, request: Request) -> Results:
    at_end, all_left = request.t == 0.0, (a == 0.0) | (b == inf)
    certain = where(at_end, request.mirrored, all_left) ^ request.upper
    limit = where(request.log, where(certain, 0.0, -inf), where(certain, 1.0, 0.0))
    result = where(at_end | all_left | (b == 0.0) | (a == inf), limit, results[0])
    return (where(_valid(a, b, request.t), result, nan),)


@inline
def _at_end(a: Value, b: Value, request: Request) -> tuple[Value, Value, Value, Value]:
    """p, q, the derivative of the result by V, and whether it is log V instead."""
    p, q = swapped(request.mirrored, a, b)
    other = request.mirrored ^ request.upper
    return p, q, where(other, -1.0, 1.0), request.log & ~other


@inline
def _replaced(result: Value, limit: Value, a: Value, b: Value, t: Value) -> Value:
    return where(_valid(a, b, t), where(t == 0.0, limit, result), nan)


@inline
def gradient_limits(results: Results, a: Value, b: Value, request: Request) -> Results:
    p, q, sign, log_v = _at_end(a, b, request)
    dt = where(log_v, inf, sign * where(p < 1.0, inf, where(p == 1.0, q, 0.0)))
    t = request.t
    return (
        value_limits(results, a, b, request)[0],
        _replaced(results[1], 0.0, a, b, t),
        _replaced(results[2], 0.0, a, b, t),
        _replaced(results[3], where(request.mirrored ^ request.by_y, -dt, dt), a, b, t),
    )


@inline
def hessian_limits(results: Results, a: Value, b: Value, request: Request) -> Results:
    p, q, sign, log_v = _at_end(a, b, request)
    dpt = where(log_v, inf, sign * where(p <= 1.0, -inf, 0.0))
    dqt = where(log_v, -p / (p + 1.0), sign * where(p < 1.0, inf, where(p == 1.0, 1.0, 0.0)))
    at_one = where(request.log, q, q * (1.0 - q))
    above_one = where(p < 2.0, inf, where(p == 2.0, q * (q + 1.0), 0.0))
    dtt = where(log_v, -inf, sign * where(p < 1.0, -inf, where(p == 1.0, at_one, above_one)))
    t = request.t
    dat, dbt = swapped(request.mirrored, dpt, dqt)
    direction = where(request.mirrored ^ request.by_y, -1.0, 1.0)
    return (
        _replaced(results[0], 0.0, a, b, t),
        _replaced(results[1], 0.0, a, b, t),
        _replaced(results[2], 0.0, a, b, t),
        _replaced(results[3], direction * dat, a, b, t),
        _replaced(results[4], direction * dbt, a, b, t),
        _replaced(results[5], dtt, a, b, t),
    )
