"""A reduction by segment ids across chunks.

Each chunk gives the states of all the segments, and a tree merges those. The result is not cut by segment.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nbops._core import as_array, as_integer
from nbops._core.indices import as_indices, greatest_index
from nbops._dask import (
    advice,
    as_lazy,
    as_lazy_indices,
    assemble,
    each_block,
    fold,
    holds_lazy,
    same_shape,
    widened,
)
from nbops._families.reduction.common.sums import MEAN, SUM
from nbops._families.reduction.record import Reduction
from nbops._families.reduction.runs import Runs, of_states
from nbops._families.segmented import reduce_segments
from nbops._families.segmented.dtypes import UFUNCS
from nbops._families.segmented.rows import per_row, reduce_rows

Planes = tuple[np.ndarray, ...]


def run(
    reduction: Reduction,
    dtype_rule: Callable[[np.dtype], np.dtype],
    function: Callable[..., Any],
    data: Any,
    segment_ids: Any,
    num_segments: Any = None,
) -> da.Array:
    name, x = function.__name__, da.asarray(as_lazy(data, "data"))
    if num_segments is None:
        if holds_lazy(segment_ids):
            raise TypeError(
                f"{name} needs num_segments when segment_ids is a Dask array: the result's shape cannot wait "
                "for its values; segment_ids.max().compute() + 1 finds it"
            )
        num_segments = greatest_index(as_indices(segment_ids, "segment_ids")) + 1
    ids, count = as_lazy_indices(segment_ids, "segment_ids"), as_integer(num_segments, "num_segments", 0)
    if not same_shape(x.shape[: ids.ndim], ids.shape):
        raise ValueError(
            f"the shape of data, {x.shape}, must begin with that of segment_ids, {ids.shape}"
            + advice(x.shape, ids.shape)
        )
    dtype, labels = dtype_rule(x.dtype), tuple(range(x.ndim))
    rows, inner = labels[: ids.ndim], labels[ids.ndim :]
    states = each_block(name, partial(_states, reduction, count, widened(dtype)), [(x, labels), (ids, rows)])
    merged = fold(states, rows, partial(_merge, reduction))
    return assemble(merged, partial(_finish, reduction), (x.ndim, *inner), dtype, {x.ndim: count})


# A reduction that has a ufunc is merged by it, which serves every dtype.


def _states(reduction: Reduction, count: int, dtype: np.dtype, data: Any, segment_ids: Any) -> Planes:
    x, ids = as_array(data, "data"), as_indices(segment_ids, "segment_ids")
    step = SUM if reduction == MEAN else reduction if reduction in UFUNCS else reduction.unfinished
    planes = [y.reshape(count, *x.shape[ids.ndim :]) for y in reduce_segments(step, x, ids, count, dtype)]
    if reduction == MEAN:
        planes += reduce_segments(SUM, np.ones(ids.shape, np.int64), ids, count, np.dtype(np.int64))
    return tuple(planes)


def _merge(reduction: Reduction, earlier: Planes, later: Planes) -> Planes:
    if reduction in UFUNCS:
        return tuple(map(UFUNCS[reduction], earlier, later))
    return _as_one_row(of_states(reduction).unfinished, earlier, later)


def _finish(reduction: Reduction, state: Planes) -> np.ndarray:
    if reduction in UFUNCS:
        return state[0] / per_row(state[1], state[0]) if reduction == MEAN else state[0]
    return _as_one_row(of_states(reduction), state)[0]


def _as_one_row(reduction: Reduction, *states: Planes) -> Planes:
    planes, row = list(map(np.stack, zip(*states))), Runs(np.array([0, len(states)]), len(states))
    return tuple(result[0] for result in reduce_rows(reduction, planes, row, planes[0].dtype))
