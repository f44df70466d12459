"""The loops for the value, the gradient and the Hessian of every form of the incomplete beta function.

Their inputs are a, b, x and the form: a sum of the flags below. One compiled loop so serves them all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Arrays, Formula, Loop, inline, kernel, load_operands, simd, store_results
from nbops._backend.simd import Value, all_lanes, where
from nbops.special._cpu.beta import jet
from nbops.special._cpu.beta.density import Shapes, prepare_shapes
from nbops.special._cpu.beta.extended import LARGEST, TINIEST, ldexp
from nbops.special._cpu.beta.limits import gradient_limits, hessian_limits, value_limits
from nbops.special._cpu.beta.results import Request, gradient, hessian, value
from nbops.special._cpu.beta.tail import DOUBLE_TOLERANCE, JET_LANES, LANES, SINGLE_TOLERANCE, tail_at

#: The upper tail; its log; the third input is 1 - x; it has been doubled (this flag may count many times).
UPPER, LOG, MIRRORED, DOUBLED = 1, 2, 4, 8

# A second pass costs a few calls into NumPy, which a shorter run of elements would not earn back.
_SHORTEST_TWO_PASS = 2048
_NO_ROOM = np.empty(0, np.intp)


@inline
def _request(x: Value, flags: Value) -> Request:
    by_y, doublings = (flags & MIRRORED) != 0, flags >> 3
    if simd.any_lane(doublings != 0):
        x = ldexp(x, -doublings)
    t, upper, log = where(x > 0.5, 1.0 - x, x), (flags & UPPER) != 0, (flags & LOG) != 0
    return Request(t, by_y ^ (x > 0.5), upper, log, by_y, doublings)


@inline
def _finite(shape: Value) -> Value:
    return simd.smaller(simd.larger(shape, TINIEST), LARGEST)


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
        if not all_lanes((_finite(a) == a) & (_finite(b) == b) & (t > 0.0)):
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
            if not all_lanes((_finite(a) == shapes.a) & (_finite(b) == shapes.b)):
                shapes = prepare_shapes(_finite(a), _finite(b), zero)
            may_defer = len(pending) > 0 and i + simd.width(like) <= stop
            results, waiting = evaluate(shapes, a, b, x, form, tolerance, may_defer)
            store_results(outputs, i, results, stop - i)
            bits = simd.lane_bits(waiting)
            while bits:
                lane, bits = simd.next_lane(bits)
                pending[count], count = i + lane, count + 1
        return count

    def with_tolerance(tolerance: float) -> Callable[..., Any]:
        @inline
        def single_pass(a: Value, b: Value, x: Value, form: Value) -> Any:
            shapes = prepare_shapes(_finite(a), _finite(b), jet.zero(x, order))
            return evaluate(shapes, a, b, x, form, tolerance, False)[0]

        return single_pass

    double, rough = with_tolerance(DOUBLE_TOLERANCE), with_tolerance(SINGLE_TOLERANCE)
    return Formula(_in_two_passes(sweep), double, rough=rough, sweep=sweep)


def _in_two_passes(sweep: Callable[..., int]) -> Loop:
    """A rare method costs a whole vector's time for one lane, so those lanes are packed and done together."""

    def loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
        pending = np.empty(stop - start, np.intp) if stop - start >= _SHORTEST_TWO_PASS else _NO_ROOM
        if count := sweep(start, stop, inputs, outputs, pending):
            deferred, results = pending[:count], tuple(np.empty(count, y.dtype) for y in outputs)
            sweep(0, count, tuple(x if x.size == 1 else x[deferred] for x in inputs), results, _NO_ROOM)
            for output, result in zip(outputs, results):
                output[deferred] = result

    return loop


VALUE = _formula(0, value, value_limits)
GRADIENT = _formula(1, gradient, gradient_limits)
HESSIAN = _formula(2, hessian, hessian_limits)
