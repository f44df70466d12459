"""The loops for the value, the gradient and the Hessian of every form of the incomplete beta function.

Their inputs are a, b, x and the form: a sum of the flags below. One compiled loop so serves them all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._jit import Arrays, Loop, inline, kernel, load_operands, simd, store_results
from nbops._jit.simd import Value, all_lanes, where
from nbops.special._cpu.beta import jet
from nbops.special._cpu.beta.density import Shapes, prepare_shapes
from nbops.special._cpu.beta.extended import LARGEST, TINIEST, ldexp
from nbops.special._cpu.beta.limits import gradient_limits, hessian_limits, value_limits
from nbops.special._cpu.beta.results import Request, gradient, hessian, value
from nbops.special._cpu.beta.tail import DOUBLE_TOLERANCE, LANES, SINGLE_TOLERANCE, tail_at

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


def _sweep(order: int, finish: Callable[..., Any], limits: Callable[..., Any]) -> Callable[..., int]:
    @kernel
    def sweep(start: int, stop: int, inputs: Arrays, outputs: Arrays, pending: np.ndarray) -> int:
        """Fill the outputs. If `pending` has room, list stray elements of a rare regime there instead."""
        like = simd.zeros(np.float64, LANES)
        zero, count = jet.zero(like, order), 0
        tolerance = simd.by_precision(outputs[0], SINGLE_TOLERANCE, DOUBLE_TOLERANCE)
        shapes = Shapes(like, like, like, like, zero)
        for i in range(start, stop, simd.width(like)):
            a, b, x, form = load_operands(inputs, i, like, stop - i)
            request = _request(x, simd.convert(form, np.int64))
            t = request.t
            finite_a = simd.smaller(simd.larger(a, TINIEST), LARGEST)
            finite_b = simd.smaller(simd.larger(b, TINIEST), LARGEST)
            # Shapes that are constant, or broadcast along the last axis, do their share of the work once.
            if not all_lanes((finite_a == shapes.a) & (finite_b == shapes.b)):
                shapes = prepare_shapes(finite_a, finite_b, zero)
            may_defer = len(pending) > 0 and i + simd.width(like) <= stop
            tail = tail_at(shapes, where(t > 0.0, t, 0.25), request.mirrored, tolerance, may_defer, zero)
            results = finish(shapes, tail, request)
            if not all_lanes((finite_a == a) & (finite_b == b) & (t > 0.0)):
                results = limits(results, a, b, request)
            store_results(outputs, i, results, stop - i)

            waiting = tail.pending
            while simd.any_lane(waiting):
                lane = simd.first_lane(waiting)
                pending[count], waiting, count = i + lane, simd.with_lane(waiting, lane, False), count + 1
        return count

    return sweep


def _in_two_passes(sweep: Callable[..., int]) -> Loop:
    """A rare method costs a whole vector's time for one lane, so its strays are packed and done together."""

    def loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
        pending = np.empty(stop - start, np.intp) if stop - start >= _SHORTEST_TWO_PASS else _NO_ROOM
        if count := sweep(start, stop, inputs, outputs, pending):
            strays, results = pending[:count], tuple(np.empty(count, y.dtype) for y in outputs)
            sweep(0, count, tuple(x if x.size == 1 else x[strays] for x in inputs), results, _NO_ROOM)
            for output, result in zip(outputs, results):
                output[strays] = result

    return loop


value_loop = _in_two_passes(_sweep(0, value, value_limits))
gradient_loop = _in_two_passes(_sweep(1, gradient, gradient_limits))
hessian_loop = _in_two_passes(_sweep(2, hessian, hessian_limits))
