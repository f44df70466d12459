"""Ops that follow or find the order within each row of flat values."""

import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Wanted, on_first_use, untraced
from nbops._families.reduction.task import widest
from nbops._families.segmented.dtypes import as_real_pairs, from_real_pairs, is_real, rounded, sum_dtype
from nbops._families.segmented.rows import check_length, flat_operand, per_row, run_rows
from nbops.indexing._ranks import sortable
from nbops.ragged._cpu.order import LONGEST_RANKED, rank_short_rows, running_sums, sort_short_rows
from nbops.ragged._indexing.take import take
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.reductions import index_dtype, row_op

_SUM_NS, _RANK_NS = 1.0, 4.0


def _cumsum(x: np.ndarray, rows: Rows, reverse: bool = False) -> np.ndarray:
    check_length(x, rows)
    dtype = sum_dtype(x.dtype)
    if x.dtype.char in "FD":
        return from_real_pairs(_cumsum(as_real_pairs(x), rows, reverse))
    out = np.empty(x.shape, np.float32 if dtype.char == "e" else dtype)
    if not is_real(x.dtype):
        step = -1 if reverse else 1
        for start, stop in itertools.pairwise(rows.splits.tolist()):
            np.cumsum(x[start:stop][::step], axis=0, out=out[start:stop][::step])
    elif out.size:
        inner = math.prod(x.shape[1:])
        arguments = flat_operand(x), widest(x.dtype).type(0), inner, reverse, out.reshape(-1)
        run_rows(running_sums, rows.splits, _SUM_NS * inner, *arguments)
    return rounded(out, dtype)


def _cumsum_adjoint(
    g: Array, out: Any, wanted: Wanted, x: Any, rows: Rows, reverse: bool = False
) -> Gradients:
    return (row_cumsum(g, rows=rows, reverse=not reverse),)


def _rank(x: np.ndarray, rows: Rows) -> tuple[np.ndarray, Iterable[slice]]:
    """For each column, the flat positions that sort the rows that the kernel takes; and the other rows."""
    check_length(x, rows)
    if x.size == 0:
        return np.empty(x.shape, np.intp), ()
    columns = x.reshape(len(x), -1).T
    order, left_over = np.zeros(columns.shape, np.intp), rows.lengths > 0
    if is_real(x.dtype):
        left_over = rows.lengths > LONGEST_RANKED
        for column, positions in zip(columns, order):
            run_rows(rank_short_rows, rows.splits, _RANK_NS, flat_operand(column), positions)
    return order.T.reshape(x.shape), _slices(rows, left_over)


def _slices(rows: Rows, mask: np.ndarray) -> Iterable[slice]:
    return map(slice, rows.starts[mask].tolist(), rows.splits[1:][mask].tolist())


def _sorting_positions(x: np.ndarray, rows: Rows) -> np.ndarray:
    order, left_over = _rank(x, rows)
    for row in left_over:
        order[row] = sortable(x[row]).argsort(axis=0, kind="stable") + row.start
    return order


def _reordered(x: Array, positions: np.ndarray) -> Array:
    return take(x, positions) if x.ndim == 1 else np.take_along_axis(x, positions, axis=0)


def _sort(x: np.ndarray, rows: Rows) -> np.ndarray:
    if x.dtype.hasobject:
        return _reordered(x, _sorting_positions(x, rows))
    if x.ndim == 1 and x.dtype.kind in "iuf" and x.itemsize in (4, 8) and x.dtype.isnative:
        check_length(x, rows)
        out, left_over = np.zeros(len(x), x.dtype), _slices(rows, rows.lengths > LONGEST_RANKED)
        run_rows(sort_short_rows, rows.splits, _RANK_NS, flat_operand(x), out)
    else:
        order, left_over = _rank(x, rows)
        out = _reordered(x, order)
    for row in left_over:
        # NumPy's SIMD sort is much faster than its stable one, and equal numbers look alike.
        out[row] = np.sort(x[row], axis=0)
    return out


def _sort_on_gpu(x: Array, rows: Rows) -> Array:
    return _reordered(x, sorting_positions(x, rows=rows))


def _sort_adjoint(g: Array, out: Any, wanted: Wanted, x: Array, rows: Rows) -> Gradients:
    order = sorting_positions(untraced(x), rows=rows)
    if type(order) is not np.ndarray:
        return (_reordered(g, np.argsort(order, axis=0)),)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, per_row(np.arange(len(order)), order), axis=0)
    return (_reordered(g, ranks),)


_cumsum_on_gpu = on_first_use("nbops.ragged._cuda.order:cumsum")
_positions_on_gpu = on_first_use("nbops.ragged._cuda.order:sorting_positions")
_keeping_shape = partial(row_op, reduces=False)
row_cumsum = _keeping_shape("cumsum", _cumsum, sum_dtype, _cumsum_adjoint, "neither", cuda=_cumsum_on_gpu)
row_sort = _keeping_shape("sort", _sort, np.dtype, _sort_adjoint, "inputs", cuda=_sort_on_gpu)
sorting_positions = _keeping_shape(
    "sorting_positions", _sorting_positions, index_dtype, None, cuda=_positions_on_gpu
)
