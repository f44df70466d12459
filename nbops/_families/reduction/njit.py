"""Reductions inside `@njit`, along axes that may be known only at run time."""

import functools
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nbops._backend import Arrays, inline
from nbops._backend.simd.rolled import rolled
from nbops._core import Shape
from nbops._families.reduction.lines import Strides
from nbops._families.reduction.loops import (
    along_rows,
    concluding,
    down_columns,
    normalising_elements,
    normalising_rows,
)
from nbops._families.reduction.plan import dense_strides, tile_shape
from nbops._families.reduction.record import Reduction
from nbops._families.reduction.states import each, spaced
from nbops._families.reduction.task import Task, work_dtype
from nbops._njit.arguments import (
    INT64,
    as_array,
    as_real,
    delivered,
    empty,
    for_promotion,
    shape_of,
    values_of,
)
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, item, view
from nbops._njit.operands import (
    ZERO,
    allocate,
    are_equal,
    assign,
    broadcast,
    compact,
    copy,
    joined,
    kept,
    normalized,
)
from nbops._njit.symbols import Symbol


def run(
    name: str, kernel: Reduction, dtype: Callable[..., np.dtype], *given: Any, **params: Any
) -> Expression:
    inputs = [as_array(x, "biuf") for x in given]
    result = dtype(name, *for_promotion(inputs))
    parameters: Any = tuple(
        x if isinstance(x, Symbol) else float(x) for x in map(params.get, kernel.parameters, repeat(0))
    )
    task = Task(name, kernel.for_dtype(result), work_dtype(result), result, parameters)
    operands = [x.operand(task.work) for x in inputs]
    return reduce(task, operands, max(x.ndim for x in inputs), params["axes"], params.get("keepdims", True))


class Folded(NamedTuple):
    """Expressions for the inputs' values, and for the lengths (runs, outer, length, inner) that they fill."""

    values: tuple[Call, ...]
    lengths: Call
    #: The shape of the inputs and of the results, and the number of axes that the results have.
    shape: Call
    result_shape: Call
    ndim: int
    #: A bit for each axis that was moved to the end; None if there can be none.
    moved: Call | None


def fold(operands: Sequence[Call], ndim: int, axes: Any, keepdims: bool, needs_elements: bool) -> Folded:
    """For operands that broadcast to `ndim` axes. A lone one must be compact."""
    shape = functools.reduce(functools.partial(Call, _broadcast), map(shape_of, operands))
    if len(operands) > 1:
        operands = [Call(_expanded, x, shape) for x in operands]
    (numbers, count), keepdims = axis_numbers(axes, ndim), bool(keepdims)
    found = Call(_folded, shape, numbers, keepdims, needs_elements)
    result_shape, lengths, moved = (Call(item, found, i) for i in range(3))
    may_move = ndim > 3 and 1 < count < ndim
    if may_move:
        operands = [Call(_expanded, x, shape_of(x)) for x in (Call(_moved_last, x, moved) for x in operands)]
    values, result_ndim = tuple(map(values_of, operands)), ndim if keepdims else ndim - count
    return Folded(values, lengths, shape, result_shape, result_ndim, moved if may_move else None)


def reduce(
    task: Task, operands: Sequence[Call], ndim: int, axes: Any, keepdims: bool, out: Any = None
) -> Expression:
    """The results of a task, whose parameters may be symbols. Its `on_flag` is an `entry` of the flag."""
    reduction = task.reduction
    if task.dtype.char not in "fd":
        raise TypeError(f"{task.dtype} is not supported")
    folded = fold(operands, ndim, axes, keepdims, reduction.needs_elements)
    shape = folded.shape if reduction.element else folded.result_shape
    outputs = [empty(shape, task.dtype) for _ in range(reduction.outputs)]
    parameters, targets = tuple(map(as_real, task.parameters)), tuple(map(values_of, outputs))
    done = Call(_driver(reduction, task.state_dtype), folded.values, folded.lengths, parameters, targets)
    done = Call(task.on_flag, done) if task.on_flag else done
    outputs = [Call(after, done, y) for y in outputs]
    if reduction.element and folded.moved:
        outputs = [Call(_moved_back, outputs[0], folded.moved)]
    results = tuple(delivered(y, task.dtype, folded.ndim, out) for y in outputs)
    return results if len(results) > 1 else results[0]


def axis_numbers(axes: Symbol | tuple[int, ...], ndim: int) -> tuple[Expression, int]:
    """The axes as an array, and how many of them there are."""
    if not isinstance(axes, Symbol):
        return values_of(Call(described, axes, INT64)), len(axes)
    kinds = axes.kind if isinstance(axes.kind, types.BaseTuple) else [axes.kind]
    if not all(isinstance(kind, types.Integer) for kind in kinds):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axes.kind}")
    if len(kinds) > ndim:
        raise TypeError(f"axis names {len(kinds)} axes, but the array has {ndim}")
    return values_of(axes.operand(INT64)), len(kinds)


@entry
def _broadcast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return broadcast(first, second)


@entry
def _expanded(x: Operand, shape: np.ndarray) -> Operand:
    if are_equal(x.shape, shape):
        return compact(x, x.values.dtype, True, ZERO)
    out = allocate(shape, x.values.dtype)
    copy(out, x)
    return out


@entry
def _folded(shape: np.ndarray, axes: np.ndarray, keepdims: bool, needs_elements: bool) -> tuple[Any, ...]:
    """The result's shape, the four lengths, and the axes that must be moved to the end to fold so."""
    ndim, reduced = len(shape), 0  # a bit for each axis
    for i in rolled(0, len(axes)):
        bit = 1 << normalized(axes[i], ndim)
        if reduced & bit:
            raise BadValue("axis {} is repeated", axes[i])
        reduced |= bit
    result, count = kept(shape), 0
    for axis in rolled(0, ndim):
        if reduced >> axis & 1 and needs_elements and not shape[axis]:
            raise BadValue("a has shape {}, so there is no extreme along axis {}", kept(shape), axis)
        result[count] = 1 if reduced >> axis & 1 else shape[axis]
        count += keepdims or not reduced >> axis & 1
    lengths, slot = joined(shape[:0], (1, 1, 1, 1)), 3
    for back in rolled(0, ndim):
        axis = ndim - 1 - back
        if shape[axis] != 1:
            slot -= (reduced >> axis & 1) == slot % 2
            lengths[slot % 4] *= shape[axis]
    if slot >= 0 and lengths[0] * lengths[2]:
        return result[:count], lengths, 0
    lengths = joined(shape[:0], (1, lengths[1] * lengths[3], lengths[0] * lengths[2], 1))
    return result[:count], lengths, reduced


@entry
def _moved_last(x: Operand, axes: int) -> Operand:
    shape, strides, at = kept(x.shape), kept(x.strides), 0
    for last in rolled(0, 2):
        for axis in rolled(0, len(shape)):
            if axes >> axis & 1 == last:
                shape[at], strides[at], at = x.shape[axis], x.strides[axis], at + 1
    return Operand(x.values, shape, strides)


@entry
def _moved_back(x: Operand, axes: int) -> Operand:
    """`x` has its own shape, but its values in the order that `_moved_last` gives."""
    out = allocate(x.shape, x.values.dtype)
    target = _moved_last(out, axes)
    assign(target, Operand(x.values, target.shape, allocate(target.shape, x.values.dtype).strides))
    return out


@inline
def _strides(array: np.ndarray, runs: int, outer: int, length: int, inner: int) -> Strides:
    return dense_strides((runs, outer, length, inner))


@inline
def _new(size: int, unused: int) -> np.ndarray:
    return np.empty(size)


@functools.cache
def _driver(reduction: Reduction, state_dtype: np.dtype) -> Callable[..., bool]:
    dtype: Any = state_dtype.type
    maps, space, count = reduction.element is not None, reduction.space, reduction.results
    columns, finish = down_columns(reduction.unfinished), concluding(reduction)
    rows: Any = normalising_rows(reduction) if maps else along_rows(reduction.unfinished)
    normalise = normalising_elements(reduction) if maps else rows

    @entry
    def reduce(inputs: Arrays, lengths: np.ndarray, parameters: tuple[float, ...], outputs: Arrays) -> bool:
        """Tile by tile, so that the states stay in the cache."""
        shape: Shape = (lengths[0], lengths[1], lengths[2], lengths[3])
        (runs, outer, length, inner), strides, flagged = shape, each(_strides, inputs, *shape), False
        if not outputs[0].size:
            return False
        if maps and inner == 1:
            return rows(ZERO, outer, inputs, strides, shape, parameters, outputs, np.empty(runs * length))
        results = each(_new, outer * inner, spaced(0, 0, count)) if maps else outputs
        most_rows, most_columns, rows_as_one = tile_shape(outer, length, inner, True)
        memory = np.empty(space * most_rows * most_columns * rows_as_one, dtype)
        nothing = view(lengths, np.float64, (0,))
        for row in rolled(0, outer, most_rows):
            for column in rolled(0, inner, most_columns):
                height, width = min(most_rows, outer - row), min(most_columns, inner - column)
                states = view(memory, memory, (space, height, 1, rows_as_one * width))
                if not maps and inner == 1:
                    rows(ZERO, height, inputs, strides, shape, row, column, states, nothing)
                else:
                    columns(ZERO, height, inputs, strides, shape, row, column, states, nothing)
                flagged |= finish(states, width, parameters, results, row * inner + column)
        if maps:
            strides_of_all = each(_strides, results, 1, outer, 1, inner) + strides
            normalise(ZERO, outputs[0].size, results + inputs, strides_of_all, shape, ZERO + 1, outputs[0])
        return flagged

    return reduce
