"""Steps that no single loop can take, as scans. They serve where a call would need Python: in a scan's body,
and in a native program."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.linalg.matmul import product
from nbops._compiler.loops.body import Scan
from nbops._compiler.rules.rearranging import moved, reshaped
from nbops._compiler.trace import Step, Variable
from nbops._compiler.values import Value, Values
from nbops._core import Shape, reduction_axes
from nbops._families.reduction.record import Reduction

#: `lower(scan, v, results, *inputs)`
Lower = Callable[..., list[Value] | None]

# Beyond so many multiplications, BLAS gains more on a product of matrices than a call costs.
_MOST_PRODUCTS = 100_000


def by_rows(lower: Lower, step: Step, v: Values, *args: Any, **kwargs: Any) -> list[Value] | None:
    function, (result, *_) = step.function, step.results
    if function is np.cumsum:
        return _running_sum(lower, v, result, *args, **kwargs)
    if not all(type(x) is Value for x in args):
        return None
    if function is product:
        (a, b), ndim = (x.shape for x in args), len(result.shape)
        if min(*a[-2:], b[-1]) > 1 and math.prod(result.shape) * a[-1] > _MOST_PRODUCTS:
            return None
        axis = max(range(ndim), key=result.shape.__getitem__) - ndim
        return _mapped(
            lower, step, v, args, [None if axis == -1 else axis, None if axis == -2 else axis], axis
        )
    is_family = type(getattr(function, "kernel", None)) is Reduction
    if not (is_family or function is np.mean or getattr(function, "__name__", "") == "reduce"):
        return None
    shape = np.broadcast_shapes(*(x.shape for x in args))
    given = kwargs["axes"] if is_family else kwargs.get("axis", None if function is np.mean else 0)
    if type(given) is Value or not (
        kept := set(v.long_axes(shape)) - set(axes := reduction_axes(given, len(shape)))
    ):
        return None
    axis = min(kept)
    place = axis if len(result.shape) == len(shape) else axis - sum(n < axis for n in axes)
    return _mapped(lower, step, v, args, [axis - len(shape)] * len(args), place - len(result.shape))


def _mapped(
    lower: Lower, step: Step, v: Values, args: Sequence[Value], axes: Sequence[int | None], place: int
) -> list[Value] | None:
    """The step for each index along these axes, which count from the last. It keeps them, with length 1."""
    if (length := step.results[0].shape[place]) == 1:
        return None
    rows: dict[Variable, Value] = {}
    shared: dict[Variable, Value] = {}
    variables = []
    for x, axis in zip(args, axes):
        if axis is None or -axis > len(x.shape) or x.shape[axis] == 1:
            shared[variable := Variable(x.shape, x.dtype, np.ndarray)] = x
        else:
            variable = Variable(_one_along(x.shape, axis), x.dtype, np.ndarray)
            rows[variable] = reshaped(v, _with_axis_moved(v, x, axis, 0), (length, *variable.shape))
        variables.append(variable)
    parts = [dataclasses.replace(y, shape=_one_along(y.shape, place)) for y in step.results]
    body = step._replace(args=tuple(variables), results=tuple(parts))
    scan = Scan([body], [], list(rows), list(shared), parts, length, False)
    found = lower(scan, v, (), *rows.values(), *shared.values())
    return found and [
        _with_axis_moved(v, reshaped(v, y, (length, *np.delete(part.shape, place).tolist())), 0, place)
        for y, part in zip(found, parts)
    ]


def _running_sum(
    lower: Lower, v: Values, result: Variable, a: Any, axis: Any = None, *rest: Any, **options: Any
) -> list[Value] | None:
    if type(a) is not Value or a.dtype != result.dtype or type(axis := axis or 0) is not int:
        return None
    x = _with_axis_moved(v, reshaped(v, a, result.shape), axis, 0)
    before, row, after = (Variable(x.shape[1:], x.dtype, np.ndarray) for _ in range(3))
    scan = Scan(
        [Step(np.add, (before, row), {}, (after,), "")], [before], [row], [], [after] * 2, x.shape[0], False
    )
    found = lower(scan, v, (), v.of_terms(before.shape, v.t.constant(-0.0, x.dtype)), x)
    return found and [_with_axis_moved(v, found[1], 0, axis)]


def _one_along(shape: Shape, axis: int) -> Shape:
    return tuple(1 if i == axis else n for i, n in enumerate(shape, -len(shape)))


def _with_axis_moved(v: Values, x: Value, source: int, target: int) -> Value:
    shape = np.moveaxis(np.broadcast_to(0, x.shape), source, target).shape
    return moved(v, x, lambda array: np.moveaxis(array, source, target), shape)
