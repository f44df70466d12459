"""Reductions along any axes on a GPU: the slices are runs of one length."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import OPS, Array, Axes, Shape, broadcast_shape, reduced_shape, shape_of, unrepeated
from nbops._families.reduction import RUNS
from nbops._families.reduction.runs import EvenRuns
from nbops._families.reduction.task import Target, Task
from nbops._families.reduction.teams import reduce_runs
from nbops._gpu import DeviceArray, full, on_device


def _reduce(task: Task, inputs: Sequence[Array], axes: Axes) -> list[Any]:
    shape = broadcast_shape(task.name, inputs)
    order, folded = _arranged(inputs, shape, axes)
    views = [np.broadcast_to(on_device(x), shape).transpose(order).reshape(folded) for x in inputs]
    # The kernel finds the number of columns in the inputs, so the first keeps them all.
    views = [unrepeated(x, 3 if i else 2).astype(task.work, "C", copy=False) for i, x in enumerate(views)]
    runs, flags = EvenRuns(folded[0], folded[1], 1, folded[1]), full(1, 0, np.int64) if task.on_flag else None
    outputs = reduce_runs(task.reduction, views, runs, task.stored_dtype, task.parameters, flags)
    if task.on_flag and flags:  # the host waits only if it must
        task.on_flag()
    shape = shape if task.reduction.element else reduced_shape(shape, axes, True)
    in_order, back = [shape[axis] for axis in order], np.argsort(order).tolist()
    return [y.astype(task.dtype, copy=False).reshape(in_order).transpose(back) for y in outputs]


def _arranged(operands: Sequence[Any], shape: Shape, axes: Axes) -> tuple[list[int], Shape]:
    """An order of the axes in which the reduced ones are neighbours, and (outer, length, inner) in it.

    It is the order in memory where it can be, so that a transposed array is not copied.
    """
    order = list(range(len(shape)))
    whole = [x for x in operands if type(x) is DeviceArray and x.shape == shape and 0 not in x.strides]
    if whole:
        order.sort(key=lambda axis: -abs(whole[0].strides[axis]))
    long = [axis for axis in order if shape[axis] != 1]
    reduced = [i for i, axis in enumerate(long) if axis in axes]
    apart = not reduced or reduced[-1] - reduced[0] >= len(reduced)
    after = [] if apart else long[reduced[-1] + 1 :]
    before = [axis for axis in order if axis not in axes and axis not in after]
    groups = before, [axis for axis in order if axis in axes], after
    folded = tuple(math.prod(shape[axis] for axis in group) for group in groups)
    return [axis for group in groups for axis in group], folded


def _fold(ufunc: np.ufunc, x: Array, axes: Axes, dtype: np.dtype, initial: Any = None) -> Array:
    if ufunc.identity is not None:
        return ufunc.reduce(on_device(x), axis=axes, dtype=dtype, keepdims=True)
    if x.dtype.kind == "c":
        raise NotImplementedError("on a GPU, complex numbers have no minimum or maximum")
    return (np.min if ufunc is np.fmin else np.max)(on_device(x), axes, keepdims=True)


def _apply(function: Callable[..., Array], dtype: np.dtype, first: Array, *others: Array) -> Array:
    return function(on_device(first), *others).astype(dtype, copy=False)


TARGET = Target(_reduce, _fold, _apply)


def run(name: str, *inputs: Array, **params: Any) -> Any:
    if all(0 not in shape_of(x) for x in inputs):
        return RUNS[name](TARGET, *inputs, **params)
    # There is no data, so the host says what that gives, warns of or raises.
    result = OPS[name].cpu(*map(_on_host, inputs), **{key: _on_host(x) for key, x in params.items()})
    return tuple(map(on_device, result)) if type(result) is tuple else on_device(result)


def _on_host(x: Any) -> Any:
    """Beside an empty array only a scalar's value counts."""
    if type(x) is not DeviceArray:
        return x
    return np.broadcast_to(np.ones((), x.dtype), x.shape) if x.ndim else x.to_host()
