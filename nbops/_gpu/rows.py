"""Kernels with a thread for each element of the rows, so that stores coalesce however the rows are cut."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu import DeviceArray, Kernel, dense, kernel, kernel_factory
from nbops._gpu.threads import WARP, first_item, item_step

# The elements of a thread. It searches all the splits for the first, and then only a few rows ahead.
_TURNS = 16


def in_elements(items: Any, inner: int) -> DeviceArray:
    """Positions of items as those of their first elements, so that a kernel need not divide."""
    items = dense(items, np.int64)
    return items if inner == 1 else items * inner


def fill_rows(element: Callable[..., Any], splits: DeviceArray, operands: Any, out: DeviceArray) -> None:
    """`out[at] = element(operands, row, at)`. The splits count elements, and end at the size of `out`."""
    _filling(element).over(threads_for(out, _TURNS), splits, operands, out)


def threads_for(x: DeviceArray, turns: int) -> int:
    return -(-x.size // (turns * WARP)) * WARP


@inline
def first_element(task: int, turns: int) -> int:
    """Of a thread that takes `turns` elements. The others follow a warp apart."""
    return (task & -WARP) * turns + (task & (WARP - 1))


@inline
def _row_between(splits: Any, item: int, low: int, high: int) -> int:
    """The last row from `low`, and before `high`, that starts at or before `item`; else `low`."""
    while high - low > 1:
        middle = (low + high) >> 1
        if splits[np.uint64(middle)] <= item:
            low = middle
        else:
            high = middle
    return low


@inline
def _row_from(splits: Any, at: int, row: int) -> int:
    """Steps that double cross a million empty rows in forty."""
    reach, count = 1, len(splits) - 1
    while splits[np.uint64(min(row + reach, count))] <= at:
        row, reach = row + reach, 2 * reach
    return _row_between(splits, at, row, min(row + reach, count))


@kernel_factory
def _filling(element: Callable[..., Any]) -> Kernel:
    @kernel()
    def fill_elements(splits: Any, operands: Any, out: Any) -> None:
        task = first_item()
        while first_element(task, _TURNS) < out.size:
            at = first_element(task, _TURNS)
            row, stop = _row_between(splits, at, 0, len(splits) - 1), min(at + _TURNS * WARP, out.size)
            while at < stop:
                row = _row_from(splits, at, row)
                out[np.uint64(at)] = element(operands, row, at)
                at += WARP
            task += item_step()

    return fill_elements
