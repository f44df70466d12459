"""A rare method costs a whole vector's time for one lane, so those lanes are packed and done together."""

from collections.abc import Callable

import numpy as np

from nbops._backend import Arrays, Loop, inline, simd
from nbops._backend.simd import Value

# A second pass costs a few calls into NumPy, which a shorter run of elements would not earn back.
_SHORTEST_TWO_PASS = 2048
_NO_ROOM = np.empty(0, np.intp)


@inline
def put_off(pending: np.ndarray, count: int, first: int, mask: Value) -> int:
    """List the lanes in `mask`, of the vector at `first`, after `count` others. Give the total."""
    bits = simd.lane_bits(mask)
    while bits:
        lane, bits = simd.next_lane(bits)
        pending[count], count = first + lane, count + 1
    return count


def in_two_passes(sweep: Callable[..., int]) -> Loop:
    """The loop around the `sweep` of a `Formula`."""

    def loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
        pending = np.empty(stop - start, np.intp) if stop - start >= _SHORTEST_TWO_PASS else _NO_ROOM
        if count := sweep(start, stop, inputs, outputs, pending):
            deferred, results = pending[:count], tuple(np.empty(count, y.dtype) for y in outputs)
            sweep(0, count, tuple(x if x.size == 1 else x[deferred] for x in inputs), results, _NO_ROOM)
            for output, result in zip(outputs, results):
                output[deferred] = result

    return loop
