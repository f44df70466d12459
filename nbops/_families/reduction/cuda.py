"""Reductions along any axes on a GPU: the slices are runs of one length."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import OPS, Array, Axes, broadcast_shape, reduced_shape, shape_of, unrepeated
from nbops._families.reduction import RUNS
from nbops._families.reduction.plan import best_order, layout_of
from nbops._families.reduction.runs import EvenRuns
from nbops._families.reduction.task import Target, Task, per_result
from nbops._families.reduction.teams import reduce_runs
from nbops._gpu import DeviceArray, full, on_device


def _reduce(task: Task, inputs: Sequence[Array], axes: Axes) -> list[Any]:
    shape = broadcast_shape(task.name, inputs)
    views: list[Any] = [np.broadcast_to(on_device(x), shape) for x in inputs]
    order, own, back = best_order(shape, axes, 1, *[x.strides for x in views])
    folded = layout_of(tuple(shape[axis] for axis in order), own)[1:]
    views = [x.transpose(order).reshape(folded) for x in views]
    # The kernel finds the number of columns in the inputs, so the first keeps them all.
    views = [unrepeated(x, 3 if i else 2).astype(task.work, "C", copy=False) for i, x in enumerate(views)]
    runs, flags = EvenRuns(folded[0], folded[1], 1, folded[1]), full(1, 0, np.int64) if task.on_flag else None
    outputs = reduce_runs(task.reduction, views, runs, task.stored_dtype, task.parameters, flags)
    if task.on_flag and flags:  # the host waits only if it must
        task.on_flag()
    shape = shape if task.reduction.element else reduced_shape(shape, axes, True)
    in_order = [shape[axis] for axis in order]
    return [y.astype(task.dtype, copy=False).reshape(in_order).transpose(back) for y in outputs]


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
    return per_result(on_device, result)


def _on_host(x: Any) -> Any:
    """Beside an empty array only a scalar's value counts."""
    if type(x) is not DeviceArray:
        return x
    return np.broadcast_to(np.ones((), x.dtype), x.shape) if x.ndim else x.to_host()
