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
from nbops._gpu import dense, full, on_device
from nbops._gpu.memory import index_input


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
    ids: Any,
    segments: int,
    dtype: np.dtype,
    parameters: State = (),
) -> list[Array]:
    """As on the CPU."""
    ids, bounds = index_input(ids).reshape(-1), full(segments + 1, 1, np.int64).cumsum() - 1
    if ids.size and int(ids.max()) >= segments:
        raise IndexError(segments)
    arrays: list[Any] = [on_device(x) for x in inputs]
    if (ids[1:] < ids[:-1]).any():
        # A radix sort takes one pass for each byte of its keys. Every row that is dropped has the key 0.
        keys = (np.maximum(ids, -1) + 1).astype(np.min_scalar_type(segments))
        order = np.argsort(keys, kind="stable")
        ids, *arrays = (x[order] for x in (ids, *arrays))
    return reduce_rows(reduction, arrays, Runs(np.searchsorted(ids, bounds), ids.size), dtype, parameters)
