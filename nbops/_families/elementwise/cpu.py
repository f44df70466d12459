"""The elementwise family in Python: broadcasting, dtypes and threads around a formula's loop."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from nbops._backend import Arrays, Formula, Loop, run_chunks
from nbops._core import Array, broadcast_shape, kernel_input, real_result_type

# Elements that NumPy's iterator converts at a time: a few such buffers fit in the L2 cache.
_BUFFER_SIZE = 8192
# A multiple of every vector's width, so that only an array's last chunk has a tail.
_GRAIN = 64
_FLOAT64 = np.dtype(np.float64)
# Any mix of these gives a float64 scalar.
_NUMBERS = frozenset((float, int, np.float64))


def driver(name: str, formula: Formula, cost_ns: float, results: int) -> Callable[..., Any]:
    def cpu(*inputs: Array, out: np.ndarray | None = None) -> Any:
        if out is None and _NUMBERS.issuperset(map(type, inputs)):
            return _on_numbers(formula.loop, inputs, results)
        shape, dtype = broadcast_shape(name, inputs), real_result_type(name, *inputs)
        outputs = [np.empty(shape, dtype) if out is None else out]
        while len(outputs) < results:
            outputs.append(np.empty(shape, dtype))
        work = _FLOAT64 if formula.only_double or dtype.char == "e" else dtype
        _run(formula.loop_for(work), cost_ns, inputs, outputs, work)
        if out is None and not shape:
            outputs = [output[()] for output in outputs]
        return outputs[0] if results == 1 else tuple(outputs)

    return cpu


def _on_numbers(loop: Loop, inputs: tuple[Any, ...], results: int) -> Any:
    """One small array holds them all, which takes a third of the time of the general way."""
    count, numbers = len(inputs), np.array(inputs + (0.0,) * results, _FLOAT64)
    cells = _slicer(count + results)(numbers)
    loop(0, 1, cells[:count], cells[count:])
    return numbers[-1] if results == 1 else tuple([cell[0] for cell in cells[count:]])


@cache
def _slicer(length: int) -> Callable[[np.ndarray], Arrays]:
    """Cuts an array into views of one element each, faster than a loop in Python would."""
    return itemgetter(*[slice(i, i + 1) for i in range(length)])


def _run(
    loop: Loop, cost_ns: float, inputs: Sequence[Array], outputs: list[np.ndarray], work: np.dtype
) -> None:
    size, flat = outputs[0].size, []
    for x in inputs:
        if type(x) is not np.ndarray or x.size == 1:
            flat.append(np.array(x, work).ravel())
        elif x.size == size and x.dtype == work and x.flags.c_contiguous:
            flat.append(kernel_input(x).ravel())
    if size == 0:
        return
    if len(flat) == len(inputs) and outputs[0].dtype == work and outputs[0].flags.carray:
        run_chunks(loop, size, cost_ns, tuple(flat), tuple(map(np.ndarray.ravel, outputs)), grain=_GRAIN)
        return
    operands = [np.asarray(x, None if type(x) is np.ndarray else work) for x in inputs]
    access: Any = [["readonly"]] * len(inputs) + [["writeonly", "contig", "aligned"]] * len(outputs)
    iterator = np.nditer(
        operands + outputs,
        ["buffered", "delay_bufalloc", "external_loop", "ranged"],
        access,
        [work] * (len(inputs) + len(outputs)),
        casting="unsafe",
        buffersize=_BUFFER_SIZE,
    )
    constants = [np.array(x, work).ravel() if x.size == 1 else None for x in operands]
    run_chunks(partial(_run_buffered, loop, iterator, constants), size, cost_ns, grain=_GRAIN)


def _run_buffered(loop: Loop, template: Any, constants: list[Any], start: int, stop: int) -> None:
    """Broadcast, strided and other-typed operands pass through small buffers, never a full copy."""
    # A float64 result that is too large for its float32 output is rightly inf.
    with copy.copy(template) as iterator, np.errstate(over="ignore", under="ignore", invalid="ignore"):
        iterator.iterrange = (start, stop)
        iterator.reset()
        for pieces in iterator:
            inputs = tuple(
                kernel_input(piece if piece.strides[0] else piece[:1]) if constant is None else constant
                for piece, constant in zip(pieces, constants)
            )
            loop(0, len(pieces[-1]), inputs, pieces[len(constants) :])
