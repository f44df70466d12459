"""Running sums and sorts within rows, and the ranks of keys, all made of CuPy's functions."""

import math

import numpy as np

from nbops._core import Array
from nbops._families.segmented.dtypes import rounded, sum_dtype, widest
from nbops._families.segmented.rows import per_row
from nbops.ragged._rows import Rows, arange_like


def cumsum(x: Array, rows: Rows, reverse: bool = False) -> Array:
    """By doubling the reach at each step. Differences of one long running sum would lose the small rows."""
    sums, reach = x.astype(np.complex128 if x.dtype.kind == "c" else widest(x.dtype)), 1
    before = rows.positions()
    neighbours = (
        per_row(rows.spread(rows.lengths) - 1 - before if reverse else before, x) if x.size else before
    )
    while x.size and reach < rows.longest:
        own, other = (slice(-reach), slice(reach, None))[:: 1 if reverse else -1]
        sums[own] = np.where(neighbours[own] >= reach, sums[own] + sums[other], sums[own])
        reach *= 2
    return rounded(sums, sum_dtype(x.dtype))


def sorting_positions(x: Array, rows: Rows) -> Array:
    """A stable sort by value, and then one by row."""
    if x.size == 0:
        return np.empty_like(x, np.intp)
    by_value = np.argsort(x, axis=0, kind="stable")
    by_row = np.argsort(rows.row_ids()[by_value], axis=0, kind="stable")
    return np.take_along_axis(by_value, by_row, axis=0)


def ranks(keys: Array) -> Array:
    """Each key's place among the distinct ones, of which NaN is one."""
    table, order = keys.reshape(len(keys), math.prod(keys.shape[1:])), arange_like(len(keys), keys)
    places = np.zeros_like(order)
    if table.size:
        for column in reversed(range(table.shape[1])):
            order = order[np.argsort(table[order, column], kind="stable")]
        later, earlier = table[order[1:]], table[order[:-1]]
        is_new = (later != earlier) & ((later == later) | (earlier == earlier))
        places[order[1:]] = np.cumsum(is_new.any(axis=1))
    return places
