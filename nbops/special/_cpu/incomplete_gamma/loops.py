"""The loops for the value, the gradient and the Hessian of every form of the incomplete gamma function.

Their inputs are a, x and the form: a sum of the flags below. One compiled loop so serves them all.
Derivatives take x as a variable times a fourth input, its unit, and are by that variable.
"""

from typing import Any

from nbops._backend import Formula, inline, simd
from nbops._backend.simd import Value, all_lanes, where
from nbops.special._cpu import jet
from nbops.special._cpu.extended import nearest_positive
from nbops.special._cpu.grouped import JET_LANES, LANES, Shortcut, in_groups, one_or_other
from nbops.special._cpu.incomplete_gamma.limits import gradient_limits, hessian_limits, value_limits
from nbops.special._cpu.incomplete_gamma.results import Request, central_gradient, gradient, hessian, value
from nbops.special._cpu.incomplete_gamma.tail import (
    central_tail,
    group_of,
    is_central,
    outer_tail,
)

#: The upper tail; its log.
UPPER, LOG = 1, 2


@inline
def side_of(form: Value) -> Value:
    """1 for the upper tail, and -1 for the lower one."""
    return simd.muladd(2.0, where(form >= LOG, form - LOG, form), -1.0)


@inline
def _is_central(a: Value, variable: Value, form: Value, unit: Value = 1.0) -> Value:
    return is_central(a, variable * unit)


@inline
def _group(a: Value, variable: Value, form: Value, unit: Value = 1.0) -> Value:
    return group_of(a, variable * unit)


def _formula(order: int, finish: Any, limits: Any, finish_central: Any) -> Formula:
    """`finish` takes the tail and the request to the results, which `limits` corrects at the edges."""

    @inline
    def zero_like(a: Value) -> Value:
        return jet.expansion(jet.zero(a, order), 0.0, 0.0, None)

    @inline
    def central(a: Value, variable: Value, form: Value, unit: Value = 1.0) -> Any:
        request = Request(a, variable * unit, side_of(form), form >= LOG, variable)
        return finish_central(central_tail(a, request.x, zero_like(a)), request)

    @inline
    def outer(a: Value, variable: Value, form: Value, unit: Value = 1.0) -> Any:
        side, log, x = side_of(form), form >= LOG, variable * unit
        inner = Request(nearest_positive(a), nearest_positive(x), side, log, variable)
        results = finish(outer_tail(inner.a, inner.x, zero_like(a)), inner)
        if not all_lanes((inner.a == a) & (inner.x == x)):
            results = limits(results, Request(a, x, side, log, variable))
        return results

    shortcut = Shortcut(_is_central, central)
    evaluate = one_or_other(outer, shortcut, 3 if order else 1)

    @inline
    def values(a: Value, x: Value, form: Value) -> Any:
        return evaluate((a, x, form))

    @inline
    def slopes(a: Value, variable: Value, form: Value, unit: Value) -> Any:
        return evaluate((a, variable, form, unit))

    return Formula(
        in_groups(outer, _group, JET_LANES if order else LANES, shortcut), slopes if order else values
    )


VALUE = _formula(0, value, value_limits, value)
GRADIENT = _formula(1, gradient, gradient_limits, central_gradient)
HESSIAN = _formula(2, hessian, hessian_limits, hessian)
