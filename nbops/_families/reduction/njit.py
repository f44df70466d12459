"""The reductions that skip NaN, along axes that may be known only at run time."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from nbops._array._cpu.statistics import NANMIN, NANPROD, NANSUM, NANVAR
from nbops._backend import inline
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.cpu import _MOST_LANES, _NARROW_COLUMNS, _TILE_RESULTS
from nbops._families.reduction.loops import Reducer
from nbops._njit.arguments import (
    FLOAT64,
    INT64,
    as_array,
    as_constant,
    as_numpy_dtype,
    as_real,
    delivered,
    empty,
    shape_of,
    values_of,
)
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Argument, Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, item, view
from nbops._njit.operands import ZERO, compact, fill, joined, kept, normalized

# For floats: the reducer, its variant, and the result for no elements.
_REDUCERS = {
    "nansum": (NANSUM, False, 0.0),
    "nanprod": (NANPROD, False, 1.0),
    "nanmean": (NANSUM, True, math.nan),
    "nanvar": (NANVAR, False, math.nan),
    "nanstd": (NANVAR, True, math.nan),
    "nanmin": (NANMIN, False, math.nan),
    "nanmax": (NANMIN, True, math.nan),
}
_ON_INTEGERS = {"nansum": operator.add, "nanprod": operator.mul, "nanmin": min, "nanmax": max}


def translate(
    name: str,
    a: Argument,
    axis: Argument | None = None,
    dtype: Argument | None = None,
    out: Argument | None = None,
    keepdims: Any = False,
    ddof: Any = 0.0,
) -> Expression:
    reducer, variant, of_nothing = _REDUCERS[name]
    x, keepdims = as_array(a, "biuf"), bool(as_constant(keepdims))
    axes, count = _axes(axis, x.ndim)
    result = getattr(np, name)(np.ones(1, x.dtype)).dtype
    if dtype is not None and (wanted := as_numpy_dtype(dtype)) != result:
        if wanted != FLOAT64:
            raise TypeError(f"dtype must be float64 or {result}, not {wanted}")
        result = wanted
    # As in NumPy, the dtype of `out` may widen the sums.
    is_widened = out is not None and getattr(out.kind, "dtype", None) == types.float64 and dtype is None
    result = FLOAT64 if is_widened and reducer is not NANMIN else result
    is_exact = result.kind != "f"
    work = x.dtype if is_exact or x.dtype.kind == "f" else FLOAT64
    operand = x.operand(work)
    folded = Call(
        _folded, shape_of(operand), Call(item, operand, 2), axes, axis is None, keepdims, reducer is NANMIN
    )
    shape, lengths, *reordered = (Call(item, folded, i) for i in range(4))
    if x.ndim > 3 and axis is not None and count > 1:
        operand = Call(compact, Call(Operand, values_of(operand), *reordered), work, True, 0)
    results = empty(shape, result)
    arguments = values_of(operand), lengths, values_of(results)
    if is_exact:
        done = Call(_exact(_ON_INTEGERS[name]), *arguments, int(name == "nanprod"))
    else:
        done = Call(_accumulator(reducer), *arguments, variant, as_real(ddof), of_nothing)
    return delivered(Call(after, done, results), result, x.ndim if keepdims else x.ndim - count, out)


def _axes(axis: Argument | None, ndim: int) -> tuple[Expression, int]:
    """The axes as an array, and how many of them there are."""
    if axis is None:
        return values_of(Call(described, (), INT64)), ndim
    kinds = axis.kind if isinstance(axis.kind, types.BaseTuple) else [axis.kind]
    if not all(isinstance(kind, types.Integer) for kind in kinds):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis.kind}")
    if len(kinds) > ndim:
        raise TypeError(f"axis names {len(kinds)} axes, but the array has {ndim}")
    return values_of(as_array(axis).operand(INT64)), len(kinds)


@entry
def _folded(
    shape: np.ndarray,
    strides: np.ndarray,
    axes: np.ndarray,
    is_whole: bool,
    keepdims: bool,
    needs_elements: bool,
) -> tuple[np.ndarray, ...]:
    """The result's shape; the lengths (reduced, kept, reduced, kept); the shape and strides that fold so."""
    ndim, reduced = len(shape), -1 if is_whole else 0  # a bit for each axis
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
    if slot >= 0:
        return result[:count], lengths, shape, strides
    # The axes alternate too often, so a copy has the reduced ones last.
    new_shape, new_strides, at = kept(shape), kept(strides), 0
    for last in rolled(0, 2):
        for axis in rolled(0, ndim):
            if reduced >> axis & 1 == last:
                new_shape[at], new_strides[at], at = shape[axis], strides[axis], at + 1
    lengths = joined(shape[:0], (1, lengths[1] * lengths[3], lengths[0] * lengths[2], 1))
    return result[:count], lengths, new_shape, new_strides


@inline
def _in_four_axes(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return view(values, values, (lengths[0], lengths[1], lengths[2], lengths[3]))


@functools.cache
def _exact(combine: Callable[[Any, Any], Any]) -> Callable[..., None]:
    is_extreme = combine in (min, max)

    @entry
    def reduce(values: np.ndarray, lengths: np.ndarray, out: np.ndarray, identity: int) -> None:
        """Integers have no NaN and no rounding."""
        x = _in_four_axes(values, lengths)
        sheets, outer, length, inner = x.shape
        results = view(out, out, (outer, inner))
        for row in rolled(0, outer if out.size else 0):
            for c in range(inner):
                results[row, c] = x[0, row, 0, c] if is_extreme else identity
            for sheet in rolled(0, sheets if length else 0):
                if inner == 1:
                    total = results[row, 0]
                    for i in range(length):
                        total = combine(total, x[sheet, row, i, 0])
                    results[row, 0] = total
                    continue
                for i in range(length):
                    for c in range(inner):
                        results[row, c] = combine(results[row, c], x[sheet, row, i, c])

    return reduce


@functools.cache
def _accumulator(reducer: Reducer) -> Callable[..., None]:
    planes, wide, along_rows, down_columns, finish, *_ = reducer
    is_centred = reducer is NANVAR
    first_planes, _, first_rows, first_columns, first_finish, *_ = NANSUM if is_centred else reducer

    @entry
    def reduce(
        values: np.ndarray,
        lengths: np.ndarray,
        out: np.ndarray,
        variant: bool,
        ddof: float,
        of_nothing: float,
    ) -> None:
        """Tile by tile, so that the states stay in the cache. A variance first takes the means."""
        x = _in_four_axes(values, lengths)
        _, outer, length, inner = x.shape
        if not x.size:
            fill(out, of_nothing)
            return
        # Rows that fill their last vector badly are taken several at a time.
        rows_as_one = _MOST_LANES // min(inner & -inner, _MOST_LANES)
        if not 1 < inner < _NARROW_COLUMNS or length < 8 * rows_as_one:
            rows_as_one = 1
        most_columns = min(inner, _TILE_RESULTS)
        most_rows = min(outer, _TILE_RESULTS // (most_columns * rows_as_one))
        most = most_rows * most_columns * rows_as_one
        space = np.empty(planes * most, np.float64 if wide else x.dtype)
        centres = np.empty(most if is_centred else 0, np.float64)
        nothing = view(x, x, (0,))
        for row in rolled(0, outer, most_rows):
            for column in rolled(0, inner, most_columns):
                rows, columns = min(most_rows, outer - row), min(most_columns, inner - column)
                states = view(space, space, (first_planes, rows, 1, rows_as_one * columns))
                args = ZERO, rows, x, row, column, nothing, np.False_, states
                if inner == 1:
                    first_rows(*args)
                else:
                    first_columns(*args)
                if is_centred:
                    first_finish(states, columns, np.True_, 0.0, centres, centres, ZERO)
                    for i in range(rows * rows_as_one * columns - 1 if rows_as_one > 1 else 0, 0, -1):
                        centres[i] = centres[i // (rows_as_one * columns) * columns + i % columns]
                    states = view(space, space, (planes, rows, 1, rows_as_one * columns))
                    again = ZERO, rows, x, row, column, centres, np.False_, states
                    if inner == 1:
                        along_rows(*again)
                    else:
                        down_columns(*again)
                finish(states, columns, variant, ddof, out, out, row * inner + column)

    return reduce
