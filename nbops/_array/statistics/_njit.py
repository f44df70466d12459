"""The statistics inside `@njit`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from nbops._array.statistics.average import NO_WEIGHT
from nbops._backend.simd.rolled import rolled
from nbops._core import OPS
from nbops._families.reduction.common.sums import COUNTED_MEAN, MEAN, WEIGHTED_MEAN
from nbops._families.reduction.njit import axis_numbers, fold, reduce
from nbops._families.reduction.task import FLOAT64, Task, work_dtype
from nbops._njit.arguments import as_array, delivered, empty, shape_of, values_of
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, view
from nbops._njit.operands import are_equal, kept, normalized
from nbops._njit.symbols import Symbol

_ON_INTEGERS = {"nansum": operator.add, "nanprod": operator.mul, "nanmin": min, "nanmax": max}


def skipping_nan(
    name: str, a: Symbol, *second: Any, axes: Any, keepdims: bool, dtype: Any = None, ddof: Any = 0.0,
    out: Any = None, where: Any = None,
) -> Expression:  # fmt: skip
    if second or where is not None:
        raise TypeError("where, initial and mean are not supported there")
    x, kernel = as_array(a, "biuf"), OPS[name].kernel
    result = getattr(np, name)(np.ones(1, x.dtype)).dtype
    if dtype is not None and dtype not in (result, FLOAT64):
        raise TypeError(f"dtype must be float64 or {result}, not {dtype}")
    # As in NumPy, the dtype of `out` may widen the sums.
    is_widened = out is not None and getattr(out.kind, "dtype", None) == types.float64 and kernel.wide
    result = dtype if dtype is not None else FLOAT64 if is_widened else result
    if result.kind == "f":
        task = Task(name, kernel, work_dtype(x.dtype), result, (ddof,) * len(kernel.parameters))
        return reduce(task, [x.operand(task.work)], x.ndim, axes, keepdims, out)
    folded = fold([x.operand()], x.ndim, axes, keepdims, kernel.needs_elements)
    results, identity = empty(folded.result_shape, result), int(name == "nanprod")
    done = Call(_exact(_ON_INTEGERS[name]), *folded.values, folded.lengths, values_of(results), identity)
    return delivered(Call(after, done, results), result, folded.ndim, out)


@functools.cache
def _exact(combine: Callable[[Any, Any], Any]) -> Callable[..., None]:
    is_extreme = combine in (min, max)

    @entry
    def reduce(values: np.ndarray, lengths: np.ndarray, out: np.ndarray, identity: int) -> None:
        """Integers have no NaN and no rounding."""
        runs, outer, length, inner = lengths[0], lengths[1], lengths[2], lengths[3]
        x, results = view(values, values, (runs, outer, length, inner)), view(out, out, (outer, inner))
        for row in rolled(0, outer if out.size else 0):
            for c in range(inner):
                results[row, c] = x[0, row, 0, c] if is_extreme else identity
            for run in rolled(0, runs if length else 0):
                if inner == 1:
                    total = results[row, 0]
                    for i in range(length):
                        total = combine(total, x[run, row, i, 0])
                    results[row, 0] = total
                    continue
                for i in range(length):
                    for c in range(inner):
                        results[row, c] = combine(results[row, c], x[run, row, i, c])

    return reduce


def average(a: Any, weights: Any = None, *, axes: Any, keepdims: bool, counted: bool = False) -> Expression:
    x, w = as_array(a), None if weights is None else as_array(weights)
    dtype = np.result_type(x.dtype, *[] if w is None else [w.dtype], *[FLOAT64] * (x.dtype.kind in "biu"))
    if dtype.kind != "f" and not isinstance(axes, Symbol) and not (keepdims or counted):
        mean = Call(np.average, x.source, None, None if w is None else w.source)  # Numba's own
        return mean if w is None else (mean, Call(np.sum, w.source))
    operand = as_array(x, "biuf").operand(dtype)
    if w is None:
        task = Task("average", COUNTED_MEAN if counted else MEAN, dtype, dtype)
        return reduce(task, [operand], x.ndim, axes, keepdims)
    if w.ndim != x.ndim and not isinstance(axes, Symbol):
        raise TypeError(f"axis must be given, since a has {x.ndim} axes and weights {w.ndim}")
    aligned = Call(
        _aligned, as_array(w, "biuf").operand(dtype), shape_of(operand), axis_numbers(axes, x.ndim)[0]
    )
    task = Task("average", WEIGHTED_MEAN, dtype, dtype, on_flag=_refuse_no_weight)  # type: ignore[arg-type]
    return reduce(task, [operand, aligned], x.ndim, axes, keepdims)


@entry
def _aligned(weights: Operand, shape: np.ndarray, axes: np.ndarray) -> Operand:
    """The weights, repeated along the axes that are kept."""
    if are_equal(weights.shape, shape):
        return weights
    lengths, strides, fits = kept(shape), kept(shape), len(axes) == len(weights.shape)
    for axis in rolled(0, len(shape)):
        lengths[axis] = 1
    for i in rolled(0, len(axes) if fits else 0):
        axis = normalized(axes[i], len(shape))
        lengths[axis], strides[axis] = weights.shape[i], weights.strides[i]
        fits &= lengths[axis] == shape[axis]
    if not fits:
        raise BadValue(
            "weights has shape {}, which is not that of a, {}, along axis", kept(weights.shape), kept(shape)
        )
    return Operand(weights.values, lengths, strides)


@entry
def _refuse_no_weight(has_zero: bool) -> None:
    if has_zero:
        raise ZeroDivisionError(NO_WEIGHT)
