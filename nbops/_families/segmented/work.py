"""How rows are shared among threads: by their elements, so that uneven rows give even chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend.compile import helper, inline
from nbops._backend.threads import run_chunks

# An empty row takes about as long as this many items do.
_ROW_WORK = 8


def run_rows(loop: Callable[..., None], splits: np.ndarray, item_ns: float, *args: Any) -> None:
    """Call `loop(start, stop, splits, *args)` on chunks of work, which `rows_of` turns into rows."""
    run_chunks(loop, int(splits[-1]) + _ROW_WORK * (len(splits) - 1), item_ns, splits, *args)


@helper
def first_row_from(splits: np.ndarray, position: int, row_work: np.int64) -> int:
    """The first row that starts at or after `position`, if each row adds `row_work` to its length."""
    low, high = 0, len(splits) - 1
    while low < high:
        middle = (low + high) >> 1
        if splits[middle] + middle * row_work < position:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def rows_of(splits: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """The range of the rows that start in a chunk of work."""
    row_work = np.int64(_ROW_WORK)
    return first_row_from(splits, start, row_work), first_row_from(splits, stop, row_work)
