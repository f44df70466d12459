"""The segment reductions on a GPU: a stable sort of the ids, and then a reduction of each run.

Atomic additions would give other bits on each run, and an error that grows with the number of terms.
These functions are as those of `_segmented`.
"""

from typing import Any

import numpy as np

from nbops._array._cuda.rows import take_rows
from nbops._array._cuda.sums import add_up_rows, partwise, widest
from nbops._gpu import DeviceArray, dense, empty, full, kernel, on_device
from nbops._gpu.folds import EXPONENTIALS_BELOW, MAXIMUM, MINIMUM, TIES, fold_rows
from nbops._gpu.threads import first_item, item_step
from nbops.indexing._cuda.integers import index_input
from nbops.indexing._segmented import extremum_identity


def _runs(ids: Any, segments: int) -> tuple[DeviceArray, Any]:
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


def sum_rows(x: Any, ids: Any, segments: int, dtype: np.dtype, mean: bool = False) -> DeviceArray:
    splits, order = _runs(ids, segments)
    if not mean:
        return add_up_rows(on_device(x), splits, order).astype(dtype, copy=False)
    # Integers are added up as floats, which cannot wrap around.
    sums, counts = add_up_rows(dense(x, dtype), splits, order), splits[1:] - splits[:-1]
    means = partwise(lambda sums: sums / counts.reshape(-1, *[1] * (sums.ndim - 1)), sums)
    return means.astype(dtype, copy=False)


def mean_rows(x: Any, ids: Any, segments: int, dtype: np.dtype) -> DeviceArray:
    return sum_rows(x, ids, segments, dtype, mean=True)


def _extreme_rows(x: Any, splits: Any, order: Any, largest: bool) -> DeviceArray:
    identity = widest(x.dtype)(extremum_identity(x.dtype, largest))
    return fold_rows(MAXIMUM if largest else MINIMUM, x, splits, identity, order=order)


def min_rows(x: Any, ids: Any, segments: int, dtype: np.dtype) -> DeviceArray:
    return _extreme_rows(dense(x), *_runs(ids, segments), largest=False).astype(dtype, copy=False)


def max_rows(x: Any, ids: Any, segments: int, dtype: np.dtype) -> DeviceArray:
    return _extreme_rows(dense(x), *_runs(ids, segments), largest=True).astype(dtype, copy=False)


def logsumexp_rows(x: Any, ids: Any, segments: int, dtype: np.dtype) -> Any:
    (splits, order), x = _runs(ids, segments), dense(x, np.promote_types(dtype, np.float32))
    # Three passes follow, so the rows are gathered once.
    x = x if order is None else take_rows(x, order)
    peaks = _extreme_rows(x, splits, None, largest=True)
    ties, rest = (fold_rows(fold, x, splits, np.float64(0), peaks) for fold in (TIES, EXPONENTIALS_BELOW))
    return np.where(np.isfinite(peaks), peaks + np.log1p(ties - 1 + rest), peaks).astype(dtype, copy=False)
