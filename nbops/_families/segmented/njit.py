"""A reduction by segment ids inside `@njit`, on one thread."""

import functools
import sys
from collections.abc import Callable

import numpy as np

from nbops._backend import simd
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.record import Reduction
from nbops._families.segmented.ids import plan_for
from nbops._njit.arguments import FLOAT64, INT64, as_integer, delivered, empty, rounded, shape_of, values_of
from nbops._njit.errors import BadIndex, BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, view
from nbops._njit.operands import ZERO, are_equal, fill, joined, kept
from nbops._njit.symbols import Symbol

_INT32, _UINT64 = np.dtype(np.int32), np.dtype(np.uint64)
_LARGEST = sys.maxsize


def run(
    reduction: Reduction,
    dtype_rule: Callable[[np.dtype], np.dtype],
    x: Symbol,
    given: Symbol,
    segments: Symbol | None,
) -> Expression:
    dtype = dtype_rule(x.dtype)
    if dtype.kind not in "biufc":
        raise TypeError(f"data must hold numbers, not {x.dtype}")
    if given.ndim > x.ndim:
        raise TypeError(f"segment_ids has {given.ndim} axes, but data only {x.ndim}")
    if given.dtype == _UINT64:
        ids = Call(_saturated, given.operand())
    else:
        ids = given.operand(_INT32 if np.can_cast(given.dtype, _INT32) else INT64)
    count = Call(_one_more, Call(_greatest, values_of(ids))) if segments is None else as_integer(segments)
    work = dtype if dtype.kind == "c" else plan_for(reduction, dtype).dtype
    rows = x.operand(work)
    shape = Call(_result_shape, shape_of(rows), shape_of(ids), count)

    def reduced(step: Reduction, result_dtype: np.dtype) -> Call:
        out = empty(shape, result_dtype)
        centres = reduced(step.first, FLOAT64 if step.first.wide else work) if step.first else out
        reducer = _reducer(step, _real(work), _real(result_dtype))
        greatest = Call(reducer, values_of(rows), values_of(ids), values_of(centres), out)
        return Call(after, Call(_check_ids, greatest, count), out)

    return delivered(rounded(reduced(reduction, work), work, dtype), dtype, 1 + x.ndim - given.ndim)


def _real(dtype: np.dtype) -> np.dtype:
    """A complex number is two columns of this."""
    return np.empty(0, dtype).real.dtype


@entry
def _greatest(ids: np.ndarray) -> int:
    greatest = -1
    for i in range(ids.size):
        greatest = max(greatest, simd.load(ids, i, 0))
    return greatest


@entry
def _saturated(ids: Operand) -> Operand:
    """A uint64 that is too large stays too large, and does not turn negative."""
    values = np.empty(ids.values.size, np.int64)
    for i in range(values.size):
        values[i] = min(ids.values[i], np.uint64(_LARGEST))
    return Operand(values, ids.shape, ids.strides)


@entry
def _one_more(greatest: int) -> int:
    if greatest == _LARGEST:
        raise BadValue("segment_ids holds {} or more, which is too large", greatest)
    return greatest + 1


@entry
def _result_shape(data: np.ndarray, ids: np.ndarray, segments: int) -> np.ndarray:
    if not are_equal(data[: len(ids)], ids):
        raise BadValue(
            "the shape of data, {}, must begin with that of segment_ids, {}", kept(data), kept(ids)
        )
    if segments < 0:
        raise BadValue("num_segments must be at least 0, not {}", segments)
    shape = joined(np.empty(1, np.intp), data[len(ids) :])
    shape[0] = segments
    return shape


@entry
def _check_ids(greatest: int, segments: int) -> None:
    if greatest >= segments:
        raise BadIndex("segment_ids holds {}, but num_segments is {}", greatest, segments)


@functools.cache
def _reducer(reduction: Reduction, real: np.dtype, result_dtype: np.dtype) -> Callable[..., int]:
    plan = plan_for(reduction, real)
    (add_scalars, add_rows, finish), nothing, planes = plan.loops, plan.empty, len(plan.empty)
    part, part_bytes, in_place, averages = plan.dtype.type, plan.dtype.itemsize, plan.in_place, plan.averages
    work, is_centred = np.float64 if plan.reduction.wide else part, reduction.first is not None
    result, planes_differ = result_dtype.type, is_centred or len(set(nothing)) > 1

    @entry
    def reduce_by_id(x: np.ndarray, ids: np.ndarray, centres: np.ndarray, out: Operand) -> int:
        """Returns the greatest id. The loops pass over one that is too large."""
        if not out.values.size:
            return _greatest(ids)
        segments = out.shape[0]
        inner = out.values.size // segments * (x.itemsize // part_bytes)
        space = out.values if in_place else np.empty(segments * planes * inner, work)
        state, inputs = view(space, work, (segments, planes, inner)), (view(x, part, (ids.size, inner)),)
        tally = np.empty(segments, np.int64) if averages else view(ids, np.int64, (0,))
        fill(tally, 0)
        fill(space, nothing[0])
        if planes_differ:
            for at in rolled(0, segments * inner):
                segment, column = divmod(at, inner)
                for plane in range(1, planes):
                    state[segment, plane, column] = nothing[plane]
                if is_centred:
                    state[segment, 0, column] = centres[at]
        args = ZERO, ids.size, inputs, ids, ZERO, state, tally
        greatest = add_scalars(*args) if inner == 1 else add_rows(*args)
        if not in_place:
            results = view(out.values, result, (segments, inner))
            finish(view(space, work, (1, segments, planes, inner)), tally, (), (results,))
        return greatest

    return reduce_by_id
