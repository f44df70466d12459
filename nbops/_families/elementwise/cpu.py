"""The elementwise family in Python: broadcasting, dtypes and threads around a formula's loop."""

import copy
import functools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nbops._backend import Arrays, Formula, Loop, run_chunks
from nbops._core import Array, Shape, Spec, broadcast_shape, kernel_input, real_result_type

# Elements that NumPy's iterator converts at a time: a few such buffers fit in the L2 cache.
_BUFFER_SIZE = 8192
# The most elements in a block of rows, and the time to expand one.
_BLOCK_SIZE, _COPY_NS = 2**15, 1
# A multiple of every vector's width, so that only an array's last chunk has a tail.
_GRAIN = 64
_FLOAT64 = np.dtype(np.float64)
_NUMBERS = frozenset((float, int, np.float64))
# For a call on numbers: what writes them into an array, that array, and its views for the inputs and results.
_Cells = tuple[Callable[..., None], np.ndarray, Arrays, Arrays]


def are_numbers(inputs: Iterable[object]) -> bool:
    """Whether the result is a float64 scalar. For so few, a loop takes half the time of `all` or a set."""
    for x in inputs:  # noqa: SIM110
        if type(x) not in _NUMBERS:
            return False
    return True


def driver(name: str, formula: Formula, cost_ns: float, results: int) -> Callable[..., Any]:
    idle: list[_Cells] = []  # a call takes one out, so that no two threads share it

    @functools.lru_cache(maxsize=64)
    def planned(*kinds: Any) -> tuple[Shape, np.dtype, np.dtype]:
        """The result's shape and dtype, and the loop's dtype. Each kind is a `Spec` or a type of number."""
        inputs: list[Any] = [Spec(*kind) if type(kind) is tuple else kind() for kind in kinds]
        shape, dtype = broadcast_shape(name, inputs), real_result_type(name, *inputs)
        return shape, dtype, _FLOAT64 if formula.only_double or dtype.char == "e" else dtype

    def cpu(*inputs: Array, out: np.ndarray | None = None) -> Any:
        if out is None and are_numbers(inputs):
            try:
                cells = idle.pop()
            except IndexError:
                cells = _new_cells(len(inputs), results)
            fill, numbers, sources, targets = cells
            try:
                fill(*inputs)
            except struct.error:
                raise OverflowError(f"an integer is too large for {name} to convert it to a float") from None
            formula.loop(0, 1, sources, targets)
            found = numbers[-1] if results == 1 else tuple([cell[0] for cell in targets])
            idle.append(cells)
            return found
        kinds: list[Any] = [(x.shape, x.dtype) if hasattr(x, "dtype") else type(x) for x in inputs]
        shape, dtype, work = planned(*kinds)
        outputs = [np.empty(shape, dtype) if out is None else out]
        while len(outputs) < results:
            outputs.append(np.empty(shape, dtype))
        _run(formula.loop_for(work), cost_ns, inputs, outputs, work)
        if out is None and not shape:
            outputs = [output[()] for output in outputs]
        return outputs[0] if results == 1 else tuple(outputs)

    return cpu


def _new_cells(inputs: int, results: int) -> _Cells:
    numbers = np.zeros(inputs + results)
    views = tuple(numbers[:, None])
    fill = functools.partial(struct.Struct(f"{inputs}d").pack_into, numbers.data, 0)
    return fill, numbers, views[:inputs], views[inputs:]


def _run(
    loop: Loop, cost_ns: float, inputs: Sequence[Array], outputs: list[np.ndarray], work: np.dtype
) -> None:
    size, flat = outputs[0].size, []
    if size == 0:
        return
    for x in inputs:
        if type(x) is not np.ndarray or x.size == 1:
            flat.append(np.array(x, work).ravel())
        elif x.size == size and x.dtype == work and (flags := x.flags).c_contiguous:
            flat.append((x if flags.behaved else kernel_input(x)).ravel())
        elif not any(x.strides):
            flat.append(np.array([x.flat[0]], work))
        elif size <= _BLOCK_SIZE:
            flat.append(_expanded(x, outputs[0].shape, work))
    if outputs[0].dtype == work and outputs[0].flags.carray:
        if len(flat) == len(inputs):
            run_chunks(loop, size, cost_ns, tuple(flat), tuple(map(np.ndarray.ravel, outputs)), grain=_GRAIN)
            return
        if size <= _BLOCK_SIZE * len(outputs[0]):
            _run_blocks(loop, cost_ns, inputs, outputs, work)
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
    run_chunks(functools.partial(_run_buffered, loop, iterator, constants), size, cost_ns, grain=_GRAIN)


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


def _run_blocks(
    loop: Loop, cost_ns: float, inputs: Sequence[Array], outputs: list[np.ndarray], work: np.dtype
) -> None:
    """Some rows at a time. Unlike NumPy's iterator, this expands only once what all the rows share."""
    length, *inner = outputs[0].shape
    width = math.prod(inner)
    most = min(length, _BLOCK_SIZE // width)

    shared: list[Any] = []
    for x in inputs:
        if type(x) is not np.ndarray or x.size == 1:
            shared.append(np.array(x, work).ravel())
        else:
            shared.append(_expanded(x, (most, *inner), work) if x.ndim <= len(inner) or len(x) == 1 else None)

    def run(start: int, stop: int) -> None:
        for first in range(start, stop, most):
            rows = min(most, stop - first)
            block, size = slice(first, first + rows), rows * width
            sources = [
                _expanded(x[block], (rows, *inner), work) if y is None else y[:size]
                for x, y in zip(inputs, shared)
            ]
            loop(0, size, tuple(sources), tuple([y[block].ravel() for y in outputs]))

    run_chunks(run, length, (cost_ns + _COPY_NS) * width)


def _expanded(x: np.ndarray, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """`x` broadcast and flat. On short rows, `repeat` is several times as fast as an assignment."""
    x = np.asarray(x, dtype).reshape((1,) * (len(shape) - x.ndim) + x.shape)
    for axis in reversed(range(len(shape))):
        if x.shape[axis] != shape[axis]:
            x = x.repeat(shape[axis], axis)
    return kernel_input(x).ravel()
