"""Segments, gathers, scatters, selection and repetition across chunks."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbops import indexing
from nbops._array.manipulation.repeat import _as_counts, check_counts
from nbops._array.manipulation.repeat import repeat as plain_repeat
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
    uncut,
)
from nbops.indexing._gather import _gathered_shape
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
    ids, count = _as_lazy_indices(segment_ids, "segment_ids"), as_integer(num_segments, "num_segments", 0)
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


def _as_lazy_indices(indices: Any, name: str) -> da.Array:
    lazy = as_lazy(indices if holds_lazy(indices) else as_indices(indices, name), name)
    as_indices(np.zeros(1, lazy.dtype), name)  # checks the dtype
    return lazy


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


def scatter_nd(indices: Any, updates: Any, shape: Any) -> da.Array:
    """As for segments, the result is one chunk."""
    tuples, x = _as_lazy_indices(indices, "indices"), da.asarray(as_lazy(updates, "updates"))
    lengths = shape if np.iterable(shape) else (shape,)
    shape = tuple(as_integer(length, "each length in shape", minimum=0) for length in lengths)
    dtype = indexing.scatter_nd(np.empty((0, 1), np.intp), np.empty(0, x.dtype), 1).dtype
    needed, rows = _gathered_shape(shape, tuples.shape, 0), tuple(range(tuples.ndim - 1))
    missing = len(needed) - x.ndim
    if missing < 0 or not all(n == 1 or same_shape(n, m) for n, m in zip(x.shape, needed[missing:])):
        raise ValueError(f"updates has shape {x.shape}, but these indices need {needed}")
    x = uncut("scatter_nd", x, range(max(len(rows) - missing, 0), x.ndim))
    tuples, free = uncut("scatter_nd", tuples, [len(rows)]), len(needed)
    operands = [(tuples, (*rows, free)), (x, tuple(range(missing, free)))]
    tables = each_block("scatter_nd", partial(_scattered, widened(dtype), shape), operands)
    new_axes = dict(enumerate(shape, free + 1))
    return assemble(fold(tables, rows, np.add), _first, tuple(new_axes), dtype, new_axes)


def _scattered(work: np.dtype, shape: Any, tuples: np.ndarray, x: np.ndarray) -> Any:
    return indexing.scatter_nd(tuples, np.asanyarray(x, work), shape)


def gather_nd(params: Any, indices: Any, batch_dims: Any = 0) -> da.Array:
    x, tuples = da.asarray(as_lazy(params, "params")), _as_lazy_indices(indices, "indices")
    shared = as_integer(batch_dims, "batch_dims", minimum=0)
    _gathered_shape(x.shape, tuples.shape, shared)
    last, of_params = shared + tuples.shape[-1], tuple(range(x.ndim))
    of_tuples = (*range(shared), *range(x.ndim, x.ndim + tuples.ndim - shared))
    x, tuples = uncut("gather_nd", x, range(shared, last)), uncut("gather_nd", tuples, [tuples.ndim - 1])
    gather = partial(indexing.gather_nd, batch_dims=shared)
    results = each_block("gather_nd", gather, [(x, of_params), (tuples, of_tuples)])
    return assemble(results, _first, of_tuples[:-1] + of_params[last:], x.dtype)


def top_k(x: Any, k: Any, axis: Any = -1, largest: bool = True) -> tuple[da.Array, ...]:
    """A state is (values, indices, length): the winners among so many elements, which may be fewer than k."""
    x, k = as_lazy(x, "x"), as_integer(k, "k", minimum=0)
    axis, labels = normalize_axis_index(as_integer(axis, "axis"), x.ndim), tuple(range(x.ndim))
    dtypes = [result.dtype for result in indexing.top_k(np.empty((0, 0), x.dtype), 0)]
    _check_length(k, x.shape[axis], axis)
    options = (k, axis, bool(largest))
    states = each_block("top_k", partial(_winners, *options), [(x, labels)])
    states = fold(states, (axis,), partial(_merge_winners, *options))
    labels = (*labels[:axis], x.ndim, *labels[axis + 1 :])
    return tuple(
        assemble(states, partial(_of_winners, k, axis, i), labels, dtype, {x.ndim: k})
        for i, dtype in enumerate(dtypes)
    )


def _check_length(k: int, length: int, axis: int) -> None:
    if k > length:
        raise ValueError(f"k is {k}, but x has only {length} elements along axis {axis}")


def _winners(k: int, axis: int, largest: bool, x: np.ndarray) -> tuple[Any, ...]:
    return *indexing.top_k(x, min(k, x.shape[axis]), axis, largest), x.shape[axis]


def _merge_winners(k: int, axis: int, largest: bool, earlier: Any, later: Any) -> tuple[Any, ...]:
    values, places, _ = _winners(k, axis, largest, np.concatenate((earlier[0], later[0]), axis))
    indices = np.concatenate((earlier[1], later[1] + earlier[2]), axis)
    return values, np.take_along_axis(indices, places, axis), earlier[2] + later[2]


def _of_winners(k: int, axis: int, index: int, state: tuple[Any, ...]) -> Any:
    _check_length(k, state[2], axis)
    return state[index]


def repeat(a: Any, repeats: Any, axis: Any = None) -> da.Array:
    """With counts in a Dask array, the result's length is unknown, as after a boolean index."""
    x = da.asarray(as_lazy(a, "a"))
    if axis is None and x.ndim > 1 and math.isnan(x.size):
        raise ValueError(f"repeat with no axis cannot flatten the shape {x.shape}{advice(x.shape)}")
    x = x.ravel() if axis is None or not x.ndim else x
    axis, labels = normalize_axis_index(operator.index(axis or 0), x.ndim), tuple(range(x.ndim))
    lengths: list[Any]
    if holds_lazy(repeats):
        counts = as_lazy(repeats, "repeats")
        counts = counts if counts.dtype == bool else _as_lazy_indices(counts, "repeats")
        if counts.shape not in ((), (1,)) and not same_shape(counts.shape, x.shape[axis : axis + 1]):
            raise ValueError(f"repeats has shape {counts.shape}, but the axis has {x.shape[axis]} elements")
    else:
        given = np.asarray(_as_counts(repeats))
        check_counts(given, given.size if math.isnan(x.shape[axis]) else x.shape[axis])
        counts = as_lazy(given, "repeats")
    operands = [(x, labels), (counts, (axis,) * counts.ndim)]
    results = each_block("repeat", partial(plain_repeat, axis=axis), operands)
    before = results.grid.chunks[axis]
    if holds_lazy(repeats):
        lengths = [np.nan] * len(before)
    elif given.size == 1:
        lengths = [length * int(given.item()) for length in before]
    else:
        lengths = [int(part.sum()) for part in np.split(given, np.cumsum(before)[:-1])]
    out = assemble(results, _first, labels, x.dtype)
    chunks = (*out.chunks[:axis], tuple(lengths), *out.chunks[axis + 1 :])
    return da.Array(out.dask, out.name, chunks, dtype=out.dtype)


def tile(A: Any, reps: Any) -> da.Array:
    listed = reps if np.iterable(reps) else (reps,)
    return da.tile(as_lazy(A, "A"), [as_integer(count, "each of reps", minimum=0) for count in listed])
