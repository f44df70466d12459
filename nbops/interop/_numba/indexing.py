"""sequence_mask and segment_sum."""

import functools
import sys
from collections.abc import Callable

import numpy as np

from nbops._backend import simd
from nbops._njit.arguments import (
    FLOAT64,
    INT64,
    as_array,
    as_integer,
    delivered,
    empty,
    shape_of,
    values_of,
)
from nbops._njit.errors import BadIndex, BadValue
from nbops._njit.expressions import Argument, Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, view
from nbops._njit.operands import ZERO, are_equal, fill, joined, kept
from nbops.indexing._cpu import segment

_INT32, _UINT64 = np.dtype(np.int32), np.dtype(np.uint64)
_LARGEST = sys.maxsize


@entry
def _greatest(x: np.ndarray, least: int) -> int:
    for i in range(x.size):
        least = max(least, simd.load(x, i, 0))
    return least


def segment_sum(data: Argument, segment_ids: Argument, num_segments: Argument | None = None) -> Expression:
    x, given = as_array(data, "biufc"), as_array(segment_ids, "iu")
    if given.ndim > x.ndim:
        raise TypeError(f"segment_ids has {given.ndim} axes, but data only {x.ndim}")
    if given.dtype == _UINT64:
        ids = Call(_saturated, given.operand())
    else:
        ids = given.operand(_INT32 if np.can_cast(given.dtype, _INT32) else INT64)
    segments = (
        as_integer(num_segments) if num_segments else Call(_one_more, Call(_greatest, values_of(ids), -1))
    )
    dtype = {"b": INT64, "i": INT64, "u": _UINT64}.get(x.dtype.kind, x.dtype)
    rows = x.operand(dtype)
    out = empty(Call(_sums_shape, shape_of(rows), shape_of(ids), segments), dtype)
    greatest = Call(_summer(np.empty(0, dtype).real.dtype), rows, values_of(ids), out)
    return delivered(Call(after, Call(_check_ids, greatest, segments), out), dtype, 1 + x.ndim - given.ndim)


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
def _sums_shape(data: np.ndarray, ids: np.ndarray, segments: int) -> np.ndarray:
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
def _summer(real: np.dtype) -> Callable[..., int]:
    """A complex number is two columns of `real`. Integers add up in the result, and floats in a state."""
    in_place, part, part_bytes = real.kind != "f", real.type, real.itemsize
    method = (
        segment.EXACT_SUM if in_place else segment.COMPENSATED_MEAN if real == FLOAT64 else segment.WIDE_MEAN
    )
    planes, add_scalars, add_rows, finish = method

    @entry
    def sum_rows(x: Operand, ids: np.ndarray, out: Operand) -> int:
        """Returns the greatest id. The loops pass over one that is too large."""
        if not out.values.size:
            return _greatest(ids, ZERO - 1)
        segments, tally = out.shape[0], view(ids, np.int64, (0,))
        inner = out.values.nbytes // (segments * part_bytes)
        matrix, sums = view(x.values, part, (ids.size, inner)), view(out.values, part, (segments, inner))
        space = out.values if in_place else np.empty(planes * sums.size, np.float64)
        fill(space, 0)
        args = (
            ZERO,
            ids.size,
            matrix,
            ids,
            ZERO,
            view(space, space, (segments, planes, inner)),
            tally,
            sums,
        )
        greatest = add_scalars(*args) if inner == 1 else add_rows(*args)
        if not in_place:
            finish(view(space, space, (1, segments, planes, inner)), tally, sums)
        return greatest

    return sum_rows
