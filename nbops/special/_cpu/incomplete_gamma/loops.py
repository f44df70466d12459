"""The loops for the value, the gradient and the Hessian of every form of the incomplete gamma function.

Their inputs are a, x and the form: a sum of the flags below. One compiled loop so serves them all.
Derivatives take x as a variable times a fourth input, its unit, and are by that variable.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Arrays, Formula, inline, kernel, load_operands, simd, store_results
from nbops._backend.simd import Value, all_lanes, where
from nbops.special._cpu import jet
from nbops.special._cpu.extended import nearest_positive
from nbops.special._cpu.incomplete_gamma.limits import gradient_limits, hessian_limits, value_limits
from nbops.special._cpu.incomplete_gamma.results import Request, gradient, hessian, value
from nbops.special._cpu.incomplete_gamma.tail import is_central, tail_at
from nbops.special._cpu.two_passes import in_two_passes, put_off

#: The upper tail; its log.
UPPER, LOG = 1, 2
# Values alone leave the multipliers idle unless they fill two registers. Derivatives keep them busy.
JET_LANES = 8
LANES = max(JET_LANES, 2 * simd.REGISTER_BYTES // 8)


@inline
def side_of(form: Value) -> Value:
    """1 for the upper tail, and -1 for the lower one."""
    return simd.muladd(2.0, where(form >= LOG, form - LOG, form), -1.0)


def central_first(function: Callable[..., Any], choose: Callable[..., Any], lanes: int) -> Formula:
    """The formula that leaves for a second pass the few lanes that need more than Temme's expansion.

    `choose` takes the inputs. It says which lanes are central, and gives inputs in which all of them are.
    """

    @kernel
    def sweep(start: int, stop: int, inputs: Arrays, outputs: Arrays, pending: np.ndarray) -> int:
        like, count = simd.zeros(np.float64, lanes), 0
        for i in range(start, stop, lanes):
            operands = load_operands(inputs, i, like, stop - i)
            if len(pending) and i + lanes <= stop:
                central, stand_ins = choose(operands)
                if 2 * simd.count_lanes(central) >= lanes:
                    operands, count = stand_ins, put_off(pending, count, i, ~central)
            store_results(outputs, i, function(*operands), stop - i)
        return count

    return Formula(in_two_passes(sweep), function, sweep=sweep)


@inline
def _central_points(operands: tuple[Value, ...]) -> tuple[Value, tuple[Value, ...]]:
    central = is_central(operands[0], operands[1])
    return central, (where(central, operands[0], 100.0), where(central, operands[1], 100.0)) + operands[2:]


def _evaluator(order: int, finish: Callable[..., Any], limits: Callable[..., Any]) -> Callable[..., Any]:
    @inline
    def evaluate(a: Value, variable: Value, form: Value, unit: Value) -> Any:
        zero, side, log, x = jet.zero(a, order), side_of(form), form >= LOG, variable * unit
        inner = Request(nearest_positive(a), nearest_positive(x), side, log, variable)
        results = finish(tail_at(inner.a, inner.x, zero), inner)
        if not all_lanes((inner.a == a) & (inner.x == x)):
            results = limits(results, Request(a, x, side, log, variable))
        return results

    return evaluate


_evaluate_value = _evaluator(0, value, value_limits)


@inline
def _value(a: Value, x: Value, form: Value) -> Value:
    return _evaluate_value(a, x, form, 1.0)[0]


VALUE = central_first(_value, _central_points, LANES)
GRADIENT = central_first(_evaluator(1, gradient, gradient_limits), _central_points, JET_LANES)
HESSIAN = central_first(_evaluator(2, hessian, hessian_limits), _central_points, JET_LANES)
