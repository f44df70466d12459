"""Kernels with a thread for each element of the rows, so that stores coalesce however the rows are cut."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._gpu import SIMULATED, DeviceArray, Kernel, dense, family, kernel
from nbops._gpu.folds import row_between, row_of
from nbops._gpu.threads import WARP, first_item, item_step
from nbops._jit import inline

# The elements of a warp. Each lane searches all the splits once, and from there only a few rows ahead.
_TILE = WARP * (2 if SIMULATED else 16)


def in_elements(items: Any, inner: int) -> DeviceArray:
    """Positions of items as those of their first elements, so that a kernel need not divide."""
    items = dense(items, np.int64)
    return items if inner == 1 else items * inner


def fill_rows(element: Callable[..., Any], splits: DeviceArray, operands: Any, out: DeviceArray) -> None:
    """`out[at] = element(operands, row, at)`. The splits count elements, and end at the size of `out`."""
    _filling(element).over(-(-out.size // _TILE) * WARP, splits, operands, out)


@inline
def _row_from(splits: Any, at: int, row: int) -> int:
    """Steps that double cross a million empty rows in forty."""
    reach, count = 1, len(splits) - 1
    while splits[np.uint64(min(row + reach, count))] <= at:
        row, reach = row + reach, 2 * reach
    return row_between(splits, at, row, min(row + reach, count))


@family
def _filling(element: Callable[..., Any]) -> Kernel:
    @kernel()
    def fill_elements(splits: Any, operands: Any, out: Any) -> None:
        for task in range(first_item(), (out.size + _TILE - 1) // _TILE * WARP, item_step()):
            first = (task & -WARP) * (_TILE // WARP) + (task & (WARP - 1))
            at, row = first, row_of(splits, first)
            while at < min(first + _TILE, out.size):
                row = _row_from(splits, at, row)
                out[np.uint64(at)] = element(operands, row, at)
                at += WARP

    return fill_elements
