"""Running sums and sorts within rows, all made of CuPy's functions."""

import numpy as np

from nbops._core import Array
from nbops._families.reduction.task import widest
from nbops._families.segmented.dtypes import rounded, sum_dtype
from nbops._families.segmented.rows import per_row
from nbops.ragged._rows import Rows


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
