"""From a batch of tables of classes, and values that broadcast against it, to the matrices of `class_ops`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import (
    Array,
    as_array,
    is_device_array,
    is_wrapper,
    on_device_of,
    on_host,
    shape_of,
    unrepeated,
)
from nbops.distributions._arrays import as_float64
from nbops.distributions._discrete.class_ops import every_class
from nbops.ragged._ragged import parts

#: The longest axis that `jit` unrolls.
MOST_UNROLLED = 32
# Elements in a block of rows: enough for a kernel to use the threads.
_BLOCK = 200_000


def row_by_row(function: Callable[..., Array], table: Array, *values: Array) -> Array:
    """`function(*values, table)` with a row for each distinct distribution, and its values side by side."""
    shape = table.shape[:-1]
    if not values:
        return function(table.reshape(-1, table.shape[-1])).reshape(shape)
    for x in values:
        if shape_of(x) and x.shape != shape:
            shape = np.broadcast_shapes(shape, x.shape)
    if not is_wrapper(table):
        table = unrepeated(table, table.ndim - 1)
    table = on_device_of(table, *values)
    spread = [_as_values(x, shape, table) for x in values]
    rows = (1,) * (len(shape) + 1 - table.ndim) + table.shape[:-1]
    table = table.reshape(-1, table.shape[-1])
    if rows == shape:
        return function(*[x.reshape(-1, 1) for x in spread], table).reshape(shape)
    order = sorted(range(len(shape)), key=lambda axis: rows[axis] == 1)
    repeats = math.prod(length for length, count in zip(shape, rows) if count == 1)
    result = function(*[x.transpose(order).reshape(len(table), repeats) for x in spread], table)
    restored = [order.index(axis) for axis in range(len(shape))]
    return result.reshape([shape[axis] for axis in order]).transpose(restored)


def in_row_blocks(function: Callable[..., Array], with_classes: bool, *matrices: Array) -> Array:
    """Bounds the temporaries, which are as wide as the values, or `with_classes` as the table."""
    count, width = len(matrices[0]), matrices[0].shape[1] + matrices[-1].shape[1] * with_classes
    if count * width <= _BLOCK or count == 1 or any(type(x) is not np.ndarray for x in matrices):
        return function(*matrices)
    rows = max(_BLOCK // width, 1)
    for start in range(0, count, rows):
        part = function(*[x[start : start + rows] for x in matrices])
        if not start:
            result = np.empty((count, *part.shape[1:]), part.dtype)
        result[start : start + rows] = part
    return result


def _as_values(x: Array, shape: tuple[int, ...], table: Array) -> Array:
    if is_device_array(x):
        x = x if x.dtype == np.int64 else as_float64(x)
    else:
        x = on_device_of(as_array(x, "value").astype(np.float64, copy=False), table)
    return x if x.shape == shape else np.broadcast_to(x, shape)


def ragged_row_by_row(function: Callable[..., Array], table: Array, fill: float, *values: Array) -> Array:
    """As `row_by_row`, for a table with a ragged last axis.

    Rows are padded with `fill` to the next power of 2, so a few long ones do not widen all the others.
    """
    flat, (*_, rows) = parts(table)
    starts, lengths = on_host(rows.starts), on_host(rows.lengths)
    widths = 2 ** np.frexp(lengths - 1)[1].astype(np.int64)
    order = np.argsort(widths, kind="stable")
    distinct, firsts = np.unique(widths[order], return_index=True)

    def by_width(*arguments: Array) -> Array:
        *matrices, ids = arguments
        results = []
        for width, members in zip(distinct.tolist() or [1], np.split(order, firsts[1:])):
            classes, here = np.arange(width), on_device_of(members, ids)
            is_class = classes < lengths[members, None]
            padded = np.where(
                is_class, flat[on_device_of(starts[members, None] + classes * is_class, flat)], fill
            )
            results.append(function(*(x[here] for x in matrices), on_device_of(padded, ids)))
        return np.concatenate(results)[on_device_of(np.argsort(order), ids)]

    # A table of one class stands for the rows, while the values are lined up with them.
    return row_by_row(
        by_width, on_device_of(np.arange(rows.count).reshape(*table.shape[:-1], 1), flat), *values
    )


def row_sums_between(table: Array, starts: Array, stops: Array) -> Array:
    """The sums of `table[row, start:stop]`, with no subtraction. The ends are whole floats."""
    if table.shape[1] <= MOST_UNROLLED:
        classes = every_class(table)[:1]
        is_inside = (classes >= starts[..., None]) & (classes < stops[..., None])
        return np.sum(np.where(is_inside, table[:, None], 0.0), axis=-1)
    # A range is made of aligned blocks, at most two of each power of 2.
    total: Any = 0.0
    starts, stops = starts.astype(np.int64), stops.astype(np.int64)
    while table.shape[1]:
        takes_first, takes_last = ((end % 2 == 1) & (starts < stops) for end in (starts, stops))
        for takes, at in (takes_first, starts), (takes_last, stops - 1):
            total = total + np.where(takes, np.take_along_axis(table, at * takes, axis=1), 0.0)
        starts, stops, table = (starts + 1) // 2, stops // 2, table[:, :-1:2] + table[:, 1::2]
    return total
