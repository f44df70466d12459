"""The elementwise family inside `@njit`: on scalars, and on arrays by the loops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem

from nbops._backend import Arrays, Formula, helper, inline, locate, on_scalars, simd
from nbops._backend.simd.packs import flat
from nbops._backend.simd.rolled import rolled
from nbops._core import OPS, Op, Spec
from nbops._njit.arguments import (
    FLOAT64,
    as_array,
    as_output,
    delivered,
    empty,
    for_promotion,
    rounded,
    shape_of,
)
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, each_values, item
from nbops._njit.operands import ZERO, are_equal, broadcast, kept, members
from nbops._njit.symbols import Symbol

# Elements that are computed at a time: the buffers of broadcast operands stay in the L2 cache.
_BLOCK = 8192


def run(name: str, *given: Any, out: Symbol | None = None) -> Expression:
    """The op of this name, on symbols and Python's numbers."""
    op, inputs = OPS[name], [as_array(x, "biuf") for x in given]
    specs = op.result(*for_promotion(inputs))  # type: ignore[misc]
    dtype, count = (specs.dtype, 1) if isinstance(specs, Spec) else (specs[0].dtype, len(specs))
    if dtype.char not in "fd":
        raise TypeError(f"{dtype} is not supported")
    if out is not None or any(isinstance(x.kind, types.Array) or x.ndim for x in inputs):
        results = _on_arrays(op, inputs, dtype, count, out)
    else:
        real: Any = dtype.type
        function = (on_scalars if any(x.on_gpu for x in inputs) else _scalar_kernel)(op.kernel, real)
        numbers = Call(function, tuple(Call(real, x.source) for x in inputs))
        results = tuple(Call(item, numbers, i) for i in range(count))
    return results if count > 1 else results[0]


@functools.cache
def _scalar_kernel(formula: Formula, dtype: type) -> Callable[..., Any]:
    function = on_scalars(formula, dtype)

    @entry
    def scalar(numbers: tuple[Any, ...]) -> tuple[Any, ...]:
        return function(numbers)

    return scalar


def _on_arrays(
    op: Op, inputs: list[Symbol], dtype: np.dtype, count: int, out: Symbol | None
) -> tuple[Call, ...]:
    work = FLOAT64 if op.kernel.only_double else dtype
    operands = tuple(x.operand(work, 0) for x in inputs)
    shapes = tuple(map(shape_of, operands))
    run, shape, ndim = _runner(op.kernel, work), Call(_common_shape, shapes), max(x.ndim for x in inputs)
    if out is not None:
        target = as_output(out, dtype)
        whole = Call(described, out.source, target.dtype)
        shape = Call(_shape_of_output, shape_of(whole), shape)
        if target.dtype == work and target.kind.layout == "C" and target.kind.aligned:
            apart = tuple(Call(_apart_from, x, whole) for x in operands)
            return (Call(after, Call(run, apart, (whole,), shape), out.source),)
    outputs = tuple(empty(shape, work) for _ in range(count))
    done = Call(run, operands, outputs, shape)
    kind = dtype if out is None else work
    return tuple(delivered(rounded(Call(after, done, y), work, kind), dtype, ndim, out) for y in outputs)


@entry
def _common_shape(shapes: Arrays) -> np.ndarray:
    shape = shapes[0]
    for i in rolled(1, len(shapes)):
        if len(shapes[i]):
            shape = broadcast(shape, shapes[i])
    return shape


@entry
def _shape_of_output(out: np.ndarray, shape: np.ndarray) -> np.ndarray:
    if not are_equal(out, shape) and not are_equal(out, broadcast(out, shape)):
        raise BadValue("out has shape {}, but the result has shape {}", kept(out), kept(shape))
    return out


@entry
def _apart_from(x: Operand, out: Operand) -> Operand:
    """A loop may come back to an input after it has written the output."""
    source, target = x.values, out.values
    gap = np.int64(source.ctypes.data) - np.int64(target.ctypes.data)
    if not -source.nbytes < gap < target.nbytes:
        return x
    values = np.empty(source.size, source.dtype)
    for i in range(values.size):
        values[i] = source[i]
    return Operand(values, x.shape, x.strides)


@helper
def _broadcast_into(buffer: np.ndarray, x: Operand, shape: np.ndarray, start: int) -> None:
    """Fill the buffer with elements from `start` on of `x`, as it is broadcast to `shape`."""
    steps, values, done = members(x[1:], 0, shape)[1], x.values, 0
    length, zero = steps[0, 0], values.dtype.type(0)
    while done < buffer.size:
        at, count = locate(steps, start + done), min(length - (start + done) % length, buffer.size - done)
        if steps[0, 1]:
            for i in range(count):
                simd.store(buffer, done + i, simd.load(values, at + i, zero))
        else:
            for i in range(count):
                simd.store(buffer, done + i, simd.load(values, at, zero))
        done += count


@functools.cache
def _runner(formula: Formula, dtype: np.dtype) -> Callable[..., None]:
    loop = formula.loop_for(dtype)

    # `tuple_setitem` counts no references, so the tuples hold views that own nothing.
    @entry
    def run(inputs: tuple[Operand, ...], outputs: tuple[Operand, ...], shape: np.ndarray) -> None:
        size, xs, ys = outputs[0].values.size, each_values(inputs), each_values(outputs)
        block, is_broadcast = min(size, _BLOCK), False
        for x in xs:
            is_broadcast |= 1 < x.size < size
        buffers = np.empty(len(xs) * block, xs[0].dtype) if is_broadcast else xs[0]
        for start in rolled(0, size, _BLOCK):
            count = min(_BLOCK, size - start)
            for i in rolled(0, len(xs)):
                if inputs[i].values.size == size:
                    xs = tuple_setitem(xs, i, _window(inputs[i].values, start, count))
                elif inputs[i].values.size > 1:
                    xs = tuple_setitem(xs, i, _window(buffers, i * block, count))
                    _broadcast_into(xs[i], inputs[i], shape, start)
            for i in rolled(0, len(ys)):
                ys = tuple_setitem(ys, i, _window(outputs[i].values, start, count))
            loop(ZERO, count, xs, ys)

    return run


@inline
def _window(values: np.ndarray, start: int, count: int) -> np.ndarray:
    return flat(values[start : start + count])
