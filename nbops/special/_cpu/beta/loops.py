"""The loops for the value, the gradient and the Hessian of every form of the incomplete beta function.

Their inputs are a, b, x and the form. One compiled loop so serves them all.
"""

from collections.abc import Callable
from typing import Any

from nbops._backend import Formula, inline
from nbops._backend.simd import Value, all_lanes, any_lane, where
from nbops.special._cpu import jet
from nbops.special._cpu.beta import ordinary
from nbops.special._cpu.beta.density import prepare_shapes
from nbops.special._cpu.beta.forms import DOUBLED, LOG, MIRRORED, UPPER
from nbops.special._cpu.beta.limits import gradient_limits, hessian_limits, value_limits
from nbops.special._cpu.beta.results import Request, gradient, hessian, value
from nbops.special._cpu.beta.tail import group_of, tail_at
from nbops.special._cpu.extended import as_integer, ldexp, nearest_positive
from nbops.special._cpu.grouped import JET_LANES, LANES, Shortcut, in_groups, one_or_other


@inline
def _request(x: Value, form: Value) -> Request:
    flags = as_integer(form)
    by_y, doublings = (flags & MIRRORED) != 0, flags >> 3
    if any_lane(form >= DOUBLED):
        x = ldexp(x, -doublings)
    t, upper, log = where(x > 0.5, 1.0 - x, x), (flags & UPPER) != 0, (flags & LOG) != 0
    return Request(t, by_y ^ (x > 0.5), upper, log, by_y, doublings)


@inline
def _group(a: Value, b: Value, x: Value, form: Value) -> Value:
    request = _request(x, form)
    return group_of(a, b, request.t, request.mirrored)


def _general(order: int, finish: Callable[..., Any], limits: Callable[..., Any], single: bool) -> Any:
    @inline
    def evaluate(a: Value, b: Value, x: Value, form: Value) -> Any:
        zero, request = jet.zero(x, order), _request(x, form)
        shapes, t = prepare_shapes(nearest_positive(a), nearest_positive(b), zero), request.t
        results = finish(
            shapes, tail_at(shapes, where(t > 0.0, t, 0.25), request.mirrored, single, zero), request
        )
        if not all_lanes((shapes.a == a) & (shapes.b == b) & (t > 0.0)):
            results = limits(results, a, b, request)
        return results

    return evaluate


def _formula(order: int, finish: Any, limits: Any, finish_ordinary: Any) -> Formula:
    def in_precision(single: bool) -> Formula:
        @inline
        def usual(a: Value, b: Value, x: Value, form: Value) -> Any:
            return finish_ordinary(ordinary.tail_at(a, b, x, form, single, jet.zero(x, order)), form)

        general, shortcut = _general(order, finish, limits, single), Shortcut(ordinary.is_ordinary, usual)
        evaluate = one_or_other(general, shortcut, 4 if order else 1)

        @inline
        def either(a: Value, b: Value, x: Value, form: Value) -> Any:
            return evaluate((a, b, x, form))

        return Formula(in_groups(general, _group, JET_LANES if order else LANES, shortcut), either)

    rough = in_precision(True)
    return in_precision(False)._replace(rough=rough.double, single_loop=rough.loop)


VALUE = _formula(0, value, value_limits, ordinary.value)
GRADIENT = _formula(1, gradient, gradient_limits, ordinary.gradient)
_hessian = _general(2, hessian, hessian_limits, False)
HESSIAN = Formula(in_groups(_hessian, _group, JET_LANES), _hessian)
