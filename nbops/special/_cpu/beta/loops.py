"""The loops for the value, the gradient and the Hessian of every form of the incomplete beta function.

Their inputs are a, b, x and the form: a sum of the flags below. One compiled loop so serves them all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Arrays, Formula, inline, kernel, load_operands, simd, store_results
from nbops._backend.simd import Value, all_lanes, where
from nbops.special._cpu import jet
from nbops.special._cpu.beta.density import Shapes, prepare_shapes
from nbops.special._cpu.beta.limits import gradient_limits, hessian_limits, value_limits
from nbops.special._cpu.beta.results import Request, gradient, hessian, value
from nbops.special._cpu.beta.tail import DOUBLE_TOLERANCE, JET_LANES, LANES, SINGLE_TOLERANCE, tail_at
from nbops.special._cpu.extended import ldexp, nearest_positive
from nbops.special._cpu.two_passes import in_two_passes, put_off

#: The upper tail; its log; the third input is 1 - x; it has been doubled (this flag may count many times).
UPPER, LOG, MIRRORED, DOUBLED = 1, 2, 4, 8


@inline
def _request(x: Value, flags: Value) -> Request:
    by_y, doublings = (flags & MIRRORED) != 0, flags >> 3
    if simd.any_lane(doublings != 0):
        x = ldexp(x, -doublings)
    t, upper, log = where(x > 0.5, 1.0 - x, x), (flags & UPPER) != 0, (flags & LOG) != 0
    return Request(t, by_y ^ (x > 0.5), upper, log, by_y, doublings)


def _formula(order: int, finish: Callable[..., Any], limits: Callable[..., Any]) -> Formula:
    lanes = JET_LANES if order else LANES

    @inline
    def evaluate(
        shapes: Shapes, a: Value, b: Value, x: Value, form: Value, tolerance: float, may_defer: bool
    ) -> tuple[Any, Value]:
        """The results, and the lanes that are left pending."""
        request = _request(x, simd.convert(form, np.int64))
        t, zero = request.t, jet.zero(x, order)
        tail = tail_at(shapes, where(t > 0.0, t, 0.25), request.mirrored, tolerance, may_defer, zero)
        results = finish(shapes, tail, request)
        if not all_lanes((nearest_positive(a) == a) & (nearest_positive(b) == b) & (t > 0.0)):
            results = limits(results, a, b, request)
        return results, tail.pending

    @kernel
    def sweep(start: int, stop: int, inputs: Arrays, outputs: Arrays, pending: np.ndarray) -> int:
        """Fill the outputs. If `pending` has room, list there the few that need a rare method instead."""
        like = simd.zeros(np.float64, lanes)
        zero, count = jet.zero(like, order), 0
        tolerance = simd.by_precision(outputs[0], SINGLE_TOLERANCE, DOUBLE_TOLERANCE)
        shapes = Shapes(like, like, like, like, zero)
        for i in range(start, stop, simd.width(like)):
            a, b, x, form = load_operands(inputs, i, like, stop - i)
            # Shapes that are constant, or broadcast along the last axis, do their share of the work once.
            if not all_lanes((nearest_positive(a) == shapes.a) & (nearest_positive(b) == shapes.b)):
                shapes = prepare_shapes(nearest_positive(a), nearest_positive(b), zero)
            may_defer = len(pending) > 0 and i + simd.width(like) <= stop
            results, waiting = evaluate(shapes, a, b, x, form, tolerance, may_defer)
            store_results(outputs, i, results, stop - i)
            count = put_off(pending, count, i, waiting)
        return count

    def with_tolerance(tolerance: float) -> Callable[..., Any]:
        @inline
        def single_pass(a: Value, b: Value, x: Value, form: Value) -> Any:
            shapes = prepare_shapes(nearest_positive(a), nearest_positive(b), jet.zero(x, order))
            return evaluate(shapes, a, b, x, form, tolerance, False)[0]

        return single_pass

    double, rough = with_tolerance(DOUBLE_TOLERANCE), with_tolerance(SINGLE_TOLERANCE)
    return Formula(in_two_passes(sweep), double, rough=rough, sweep=sweep)


VALUE = _formula(0, value, value_limits)
GRADIENT = _formula(1, gradient, gradient_limits)
HESSIAN = _formula(2, hessian, hessian_limits)
