"""A ragged array of arithmetic progressions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._core import Array, as_array, as_exact_array, as_operand, dtype_of, portable, shape_of, untraced
from nbops.indexing._cast import checked_cast
from nbops.ragged._ragged import Ragged, nest
from nbops.ragged._rows import INT64, Rows, as_splits_dtype


@portable(None)
def range(
    starts: ArrayLike,
    limits: ArrayLike | None = None,
    deltas: ArrayLike = 1,
    row_splits_dtype: DTypeLike = np.int64,
) -> Ragged:
    """The array whose row i is `numpy.arange(starts[i], limits[i], deltas[i])`.

    Parameters
    ----------
    starts, limits, deltas
        Scalars or vectors, which broadcast. Without `limits`, the rows run from 0 to `starts`.
    row_splits_dtype
        int32 or int64.

    Returns
    -------
    Ragged
        With one row, if all three are scalars.

    Raises
    ------
    ValueError
        If a delta is 0, or the vectors differ in length.
    TypeError
        If they are not integers or floats.

    Examples
    --------
    >>> range([3, 0, 2])
    Ragged([[0, 1, 2], [], [0, 1]], dtype=int64)
    """
    given = {"starts": 0 if limits is None else starts, "limits": starts if limits is None else limits}
    operands = {name: _range_operand(x, name) for name, x in (given | {"deltas": deltas}).items()}
    dtype = np.result_type(*map(dtype_of, operands.values()))
    if dtype.kind == "f" and all(np.result_type(dtype_of(x)).kind in "iub" for x in operands.values()):
        dtype = INT64  # NumPy promotes uint64 and int64 to float64, which would merge large integers
    if dtype.kind not in "iuf":
        raise TypeError(f"starts, limits and deltas must be integers or floats, not {dtype}")
    shapes = [shape_of(x) for x in operands.values()]
    if max(map(len, shapes)) > 1 or len(set(shapes) - {(), (1,)}) > 1:
        raise ValueError(f"starts, limits and deltas must be scalars or vectors of one length, not {shapes}")
    first, limit, step = (
        np.broadcast_to(_widened(x, name, dtype), np.broadcast_shapes((1,), *shapes))
        for name, x in operands.items()
    )
    rows = Rows.from_lengths(_range_lengths(untraced(first), untraced(limit), untraced(step)))
    rows = Rows(rows.splits, as_splits_dtype(row_splits_dtype, rows.total), None, rows.total)
    values = rows.spread(first) + rows.positions() * rows.spread(step)
    if dtype.kind == "f" or dtype == INT64:
        return nest(values.astype(dtype, copy=False), rows)
    return nest(checked_cast(values, dtype, name="the range"), rows)


def _range_operand(x: Any, name: str) -> Array:
    if isinstance(x, list | tuple):
        return as_exact_array(x, name) if x else np.zeros(0, INT64)
    return as_operand(x, name)


def _widened(x: Array, name: str, dtype: np.dtype) -> Array:
    array = as_array(x, name)
    return array.astype(np.float64) if dtype.kind == "f" else checked_cast(array, INT64, name=name)


def _range_lengths(starts: np.ndarray, limits: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    if not deltas.all():
        raise ValueError(f"deltas[{np.argmin(deltas != 0)}] is 0")
    low, high = np.where(deltas > 0, starts, limits), np.where(deltas > 0, limits, starts)
    with np.errstate(all="ignore"):
        if deltas.dtype.kind == "f":
            lengths = np.where(np.isfinite(deltas), np.ceil(np.maximum(high - low, 0) / abs(deltas)), np.nan)
        else:  # a difference that overflows int64 is still right as a uint64
            lengths = np.where(
                high > low, (high - low - 1).view(np.uint64) // abs(deltas).view(np.uint64) + 1, 0
            )
    if not (lengths < 2**62).all():
        i = int(np.argmin(lengths < 2**62))
        raise ValueError(
            f"the range from {starts[i]} to {limits[i]} in steps of {deltas[i]} has no usable length"
        )
    return lengths.astype(INT64)
