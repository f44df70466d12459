"""Reductions over rows on a GPU. By segment ids, a stable sort of the ids first brings the rows together.

Atomic additions would give other bits on each run, and an error that grows with the number of terms.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._core import Array
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.runs import Runs
from nbops._families.reduction.teams import reduce_runs
from nbops._families.segmented.rows import reduce_rows
from nbops._gpu import DeviceArray, dense, empty, full, kernel, on_device
from nbops._gpu.memory import index_input
from nbops._gpu.threads import first_item, item_step


def flat_operand(x: Any) -> Any:
    """The elements of `x` for a kernel, which has no float16."""
    return dense(x, np.float32 if x.dtype.char == "e" else None).reshape(-1)


def fold_rows(reduction: Reduction, inputs: Sequence[Any], rows: Runs, *args: Any) -> Sequence[Any]:
    """The GPU's part of `reduce_rows`, whose results are flat."""
    shape = 1, rows.total, math.prod(inputs[0].shape[1:])
    return reduce_runs(reduction, [flat_operand(x).reshape(shape) for x in inputs], rows, *args)


def reduce_by_id(
    reduction: Reduction,
    inputs: Sequence[Array],
    ids: Array | DeviceArray,
    segments: int,
    dtype: np.dtype,
    parameters: State = (),
) -> list[Array]:
    """As on the CPU."""
    splits, order = _runs(ids, segments)
    arrays: list[Any] = [on_device(x) if order is None else on_device(x)[order] for x in inputs]
    return reduce_rows(reduction, arrays, Runs(splits, ids.size), dtype, parameters)


def _runs(ids: Any, segments: int) -> tuple[Any, Any]:
    """Where each segment starts among the sorted rows; and their order, unless they are sorted already."""
    ids, splits = index_input(ids).reshape(-1), empty(segments + 1, np.int64)
    # A radix sort takes one pass for each byte of its keys.
    keys = empty(ids.size, np.uint16 if segments < 2**16 else np.uint32 if segments < 2**32 else np.int64)
    verdicts = full(2, 0, np.int64)
    _make_keys.over(ids.size, ids, segments, keys, verdicts)
    is_too_large, is_unsorted = verdicts.to_host()
    if is_too_large:
        raise IndexError(segments)
    order = np.argsort(keys, kind="stable") if is_unsorted else empty(0, np.int64)
    _find_starts.over(splits.size, keys, order, splits)
    return splits, order if is_unsorted else None


@kernel()
def _make_keys(ids: Any, segments: int, keys: Any, verdicts: Any) -> None:
    """A key is one more than its id, and 0 for every row that is dropped."""
    for i in range(first_item(), ids.size, item_step()):
        segment, before = max(ids[i], -1), ids[max(i - 1, 0)]
        if segment >= segments:
            verdicts[0] = 1
        else:
            keys[i] = segment + 1
        # Reading first spares the memory a queue of stores to one address.
        if before > segment and verdicts[1] == 0:
            verdicts[1] = 1


@kernel()
def _find_starts(keys: Any, order: Any, splits: Any) -> None:
    for segment in range(first_item(), splits.size, item_step()):
        low, high = 0, keys.size
        while low < high:
            middle = (low + high) >> 1
            is_before = np.int64(keys[order[middle] if order.size else middle]) <= segment
            low, high = (middle + 1, high) if is_before else (low, middle)
        splits[segment] = low
