"""The segmented family: a `Reduction` over the rows that share an id, or over rows that splits cut out.

`ids` and `rows` are the drivers on the CPU, and `cuda` is that on a GPU.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Spec,
    as_array,
    as_integer,
    is_device_array,
    is_symbol,
    on_first_use,
    untraced,
)
from nbops._core.indices import as_indices, greatest_index, index_input
from nbops._core.op import Example, Kink, Reads
from nbops._families.reduction.record import Reduction
from nbops._families.segmented.ids import reduce_by_id

BY_ID = Signature("data(...), segment_ids(...) -> (num_segments, ...)")
_on_gpu = on_first_use("nbops._families.segmented.cuda:reduce_by_id")


def segmented(
    name: str,
    kinds: str,
    dtype_rule: Callable[[np.dtype], np.dtype],
    reduction: Reduction,
    adjoint: Callable[..., Gradients],
    reads: Reads = "inputs",
    kink: Kink | None = None,
) -> Op:
    """The op `op(data, ids, segments=count)`, for a reduction of one input to one result.

    It takes data of these `kinds` of dtype, from which `dtype_rule` gives the result's.
    """

    @functools.cache
    def result_dtype(dtype: np.dtype) -> np.dtype:
        if dtype.kind not in kinds:
            raise TypeError(f"{name} cannot take data of dtype {dtype}")
        return dtype_rule(dtype)

    def result(x: Array, ids: Array, segments: int) -> Spec:
        return Spec((segments, *x.shape[ids.ndim :]), result_dtype(x.dtype))

    def run(x: Array, ids: Array, segments: int) -> Array:
        return reduce_segments(reduction, x, ids, segments, result_dtype(x.dtype))[0].reshape(
            segments, *x.shape[ids.ndim :]
        )

    return Op(
        name,
        run,
        adjoint,
        result,
        BY_ID,
        reads,
        run,
        kink=kink,
        njit=on_first_use(f"{__name__}.njit:run", reduction, result_dtype),
        dask=on_first_use(f"{__name__}.dask:run", reduction, result_dtype),
        examples=lambda dtype: _examples(dtype) if dtype.kind in kinds else (),
    )


def reduce_segments(
    reduction: Reduction, x: Array, ids: Array, segments: int, dtype: np.dtype
) -> Sequence[Array]:
    """The results as matrices, on the host or on a GPU, for data whose shape begins with that of `ids`."""
    matrix = x.reshape(ids.size, math.prod(x.shape[ids.ndim :]))
    try:
        if type(matrix) is np.ndarray and not is_device_array(ids):
            return reduce_by_id(reduction, (matrix,), index_input(ids).ravel(), segments, dtype)
        return _on_gpu(reduction, (matrix,), ids, segments, dtype)
    except IndexError:  # the loops see a uint64 cut down to int64, and perhaps not all the ids
        raise IndexError(f"segment_ids holds {ids.max()}, but num_segments is {segments}") from None


def apply_segmented(op: Op, data: Any, segment_ids: Any, num_segments: Any) -> Array:
    """The body of a public function. Compiled code checks the shapes and counts the segments for itself."""
    x, ids = as_array(data, "data"), as_indices(segment_ids, "segment_ids")
    if not is_symbol(x):
        if x.shape[: ids.ndim] != ids.shape:
            raise ValueError(
                f"the shape of data, {x.shape}, must begin with that of segment_ids, {ids.shape}"
            )
        if num_segments is None:
            num_segments = greatest_index(untraced(ids)) + 1
    return op(x, ids, segments=None if num_segments is None else as_integer(num_segments, "num_segments", 0))


def _examples(dtype: np.dtype) -> Iterator[Example]:
    """Of scalars and of vectors; with few segments, whose states are merged, and with one for each row."""
    ids = np.arange(2**19)
    for x in (np.ones(ids.size, dtype), np.ones((ids.size, 2), dtype)):
        for segments in (7, ids.size):
            yield (x, ids % segments), {"segments": segments}
