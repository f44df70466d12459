"""Ops that follow or find the order within each row of flat values."""

import itertools
import math
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Spec, Wanted
from nbops.ragged._cpu.order import LONGEST_RANKED, rank_short_rows, running_sums
from nbops.ragged._cpu.work import run_rows
from nbops.ragged._row_reductions import accumulator, as_real_pairs, flat_operand, rounded, sum_dtype
from nbops.ragged._rows import Rows

_SUM_NS, _RANK_NS = 1.0, 4.0


def _cumsum(x: np.ndarray, rows: Rows, reverse: bool = False) -> np.ndarray:
    work, dtype = accumulator(x.dtype), sum_dtype(x.dtype)
    if x.dtype.char in "FD":
        return _cumsum(as_real_pairs(x), rows, reverse).view(dtype)[..., 0]
    out = np.empty(x.shape, np.float32 if dtype.char == "e" else dtype)
    if work is None:
        step = -1 if reverse else 1
        for start, stop in itertools.pairwise(rows.splits.tolist()):
            np.cumsum(x[start:stop][::step], axis=0, out=out[start:stop][::step])
    elif out.size:
        inner = math.prod(x.shape[1:])
        arguments = flat_operand(x, rows), work.type(0), inner, reverse, out.reshape(-1)
        run_rows(running_sums, rows.splits, _SUM_NS * inner, *arguments)
    return rounded(out, dtype)


def _cumsum_adjoint(
    g: Array, out: Any, wanted: Wanted, x: Any, rows: Rows, reverse: bool = False
) -> Gradients:
    return (row_cumsum(g, rows=rows, reverse=not reverse),)


def _sorting_positions(x: np.ndarray, rows: Rows) -> np.ndarray:
    """For each column, the flat positions that sort each row, stably."""
    if x.size == 0:
        return np.empty(x.shape, np.intp)
    columns = x.reshape(len(x), -1).T
    order, left_over = np.zeros(columns.shape, np.intp), rows.lengths > 0
    if accumulator(x.dtype) is not None:
        left_over = rows.lengths > LONGEST_RANKED
        for column, positions in zip(columns, order):
            run_rows(rank_short_rows, rows.splits, _RANK_NS, flat_operand(column, rows), positions)
    for start, stop in zip(rows.starts[left_over].tolist(), rows.splits[1:][left_over].tolist()):
        order[:, start:stop] = columns[:, start:stop].argsort(kind="stable") + start
    return order.T.reshape(x.shape)


row_cumsum = Op(
    "ragged_cumsum",
    _cumsum,
    _cumsum_adjoint,
    lambda x, **params: Spec(x.shape, sum_dtype(x.dtype)),
    "segmented",
    "neither",
)
sorting_positions = Op(
    "ragged_sorting_positions",
    _sorting_positions,
    None,
    lambda x, rows: Spec(x.shape, np.dtype(np.intp)),
    "segmented",
)
