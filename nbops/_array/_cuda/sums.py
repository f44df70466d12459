"""The adjoint of `repeat` on a GPU: accurate sums over runs of rows."""

from typing import Any

from nbops._array._cuda.repeat import checked_splits, equal_count
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.runs import Runs
from nbops._families.segmented.rows import reduce_rows
from nbops._gpu import arange, on_device


def sum_runs(x: Any, counts: Any, axis: int, length: int) -> Any:
    count = equal_count(counts, length)
    runs = Runs(checked_splits(counts)[0] if count is None else arange(length + 1) * count, x.shape[axis])
    return reduce_rows(SUM, (on_device(x).swapaxes(0, axis),), runs, x.dtype)[0].swapaxes(0, axis)
