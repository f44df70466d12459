"""Segments across chunks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nbops import indexing
from nbops._core import as_integer
from nbops._dask import (
    advice,
    as_lazy,
    assemble,
    each_block,
    fold,
    holds_lazy,
    pick,
    same_shape,
)
from nbops.indexing._dask import as_lazy_indices
from nbops.indexing._integers import as_indices
from nbops.indexing._segment import _greatest
from nbops.interop._dask.reduce import add, widened

_first = partial(pick, 0)


def segment(function: Callable[..., Any], data: Any, segment_ids: Any, num_segments: Any = None) -> da.Array:
    """A table of all the segments for each chunk, and then their merger: the result is not cut by segment."""
    name, x = function.__name__, da.asarray(as_lazy(data, "data"))
    if num_segments is None:
        if holds_lazy(segment_ids):
            raise TypeError(
                f"{name} needs num_segments when segment_ids is a Dask array: the result's shape cannot wait "
                "for its values; segment_ids.max().compute() + 1 finds it"
            )
        num_segments = _greatest(as_indices(segment_ids, "segment_ids")) + 1
    ids, count = as_lazy_indices(segment_ids, "segment_ids"), as_integer(num_segments, "num_segments", 0)
    if not same_shape(x.shape[: ids.ndim], ids.shape):
        raise ValueError(
            f"the shape of data, {x.shape}, must begin with that of segment_ids, {ids.shape}"
            + advice(x.shape, ids.shape)
        )
    dtype = function(np.empty(0, x.dtype), np.empty(0, ids.dtype), 0).dtype
    summarise, merge = _SEGMENTED[name]
    work = dtype if merge in (np.minimum, np.maximum) else widened(dtype)
    labels = tuple(range(x.ndim))
    rows, inner = labels[: ids.ndim], labels[ids.ndim :]
    tables = each_block(name, partial(_table, summarise, work, count), [(x, labels), (ids, rows)])
    finish = _mean_of_segments if function is indexing.segment_mean else _first
    return assemble(fold(tables, rows, merge), finish, (x.ndim, *inner), dtype, {x.ndim: count})


def _table(summarise: Callable[..., Any], work: np.dtype, count: int, x: Any, ids: Any) -> Any:
    return summarise(np.asanyarray(x, work), ids, count)


def _sums_and_sizes(x: np.ndarray, ids: np.ndarray, count: int) -> tuple[Any, Any]:
    return indexing.segment_sum(x, ids, count), indexing.segment_sum(np.ones_like(ids), ids, count)


def _mean_of_segments(state: tuple[Any, Any]) -> Any:
    return (state[0].T / state[1]).T


_SEGMENTED: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "segment_sum": (indexing.segment_sum, np.add),
    "segment_mean": (_sums_and_sizes, add),
    "segment_min": (indexing.segment_min, np.minimum),
    "segment_max": (indexing.segment_max, np.maximum),
    "segment_logsumexp": (indexing.segment_logsumexp, np.logaddexp),
}
