"""Ragged arrays from nested lists, from flat values with a description of their rows, and from ranges."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._core import (
    ARRAY_TYPES,
    Array,
    as_array,
    as_integer,
    as_operand,
    dtype_of,
    is_device_array,
    on_first_use,
    portable,
    shape_of,
    untraced,
)
from nbops.indexing._cast import checked_cast
from nbops.ragged._join import end_to_end
from nbops.ragged._ragged import Ragged, as_items, assemble, for_user, nest
from nbops.ragged._rows import (
    INT64,
    Rows,
    as_splits_dtype,
    as_vector,
    check_sorted,
    grouped,
    most,
    rows_of_sorted,
)
from nbops.ragged._take import take

# NumPy's limit. It also ends the descent into a list that holds itself.
_MOST_AXES = 64
_ranks_on_gpu = on_first_use("nbops.ragged._cuda.order:ranks")


def constant(
    lists: Any,
    dtype: DTypeLike | None = None,
    ragged_rank: int | None = None,
    row_splits_dtype: DTypeLike = np.int64,
) -> Any:
    """A ragged array from nested lists.

    Parameters
    ----------
    lists
        Nested lists, tuples or arrays, all of whose scalars lie at one depth.
    dtype
        By default what NumPy would choose for the scalars.
    ragged_rank
        The number of ragged axes after the first; the rest must be uniform. By default all are ragged.
    row_splits_dtype
        int32 or int64.

    Returns
    -------
    Ragged or ndarray
        Dense for a flat list, or a `ragged_rank` of 0.

    Raises
    ------
    ValueError
        If the scalars lie at several depths, or the lists do not fit `ragged_rank`.
    TypeError
        If `lists` is a scalar.

    Examples
    --------
    >>> constant([[1, 2], [], [3]]).shape
    (3, None)
    >>> constant([[[1, 2], [3, 4]], []], ragged_rank=1).shape
    (2, None, 2)
    """
    splits_dtype = as_splits_dtype(row_splits_dtype)
    wanted = None if ragged_rank is None else as_integer(ragged_rank, "ragged_rank", 0)
    if (wanted or 0) >= _MOST_AXES:
        raise ValueError(f"ragged_rank must be less than {_MOST_AXES}, not {wanted}")
    if not _is_row(lists):
        raise TypeError(f"lists must be a list, a tuple or an array, not {lists!r}")
    partitions: list[Rows] = []
    items = lists if isinstance(lists, list | tuple) else as_array(lists, "lists")
    fewest = 1 if wanted is None else wanted
    while len(partitions) != wanted and (_holds_rows(items) if len(items) else len(partitions) < fewest):
        partitions.append(Rows.from_lengths(np.fromiter(map(len, items), INT64, len(items)), splits_dtype))
        if len(partitions) == _MOST_AXES:
            raise ValueError(f"lists is nested more than {_MOST_AXES} deep")
        items = _items_of(items)
    if wanted is not None and len(partitions) < wanted:
        raise ValueError(f"ragged_rank is {wanted}, but lists has only {len(partitions) + 1} axes")
    if dtype is not None and isinstance(items, list | tuple) and not _holds_arrays(items):
        items = np.array(items, dtype)  # straight from Python's numbers, which may not fit any other dtype
    values = as_array(items, "lists")
    return for_user(assemble(values if dtype is None else values.astype(dtype, copy=False), partitions))


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) or type(x) in ARRAY_TYPES


def _holds_arrays(x: Any) -> bool:
    return any(map(_holds_arrays, x)) if isinstance(x, list | tuple) else _is_array(x)


def _is_row(x: Any) -> bool:
    return hasattr(x, "__len__") and not isinstance(x, str | bytes | dict | set) and getattr(x, "ndim", 1) > 0


def _holds_rows(items: Any) -> bool:
    if _is_array(items) and items.dtype != object:
        return items.ndim > 1
    # One of each type tells, except for arrays, which may be 0-d.
    samples = {type(item): item for item in items}.values()
    kinds = set(map(_is_row, items if any(map(_is_array, samples)) else samples))
    if len(kinds) > 1:
        scalar = next(item for item in items if not _is_row(item))
        raise ValueError(f"lists must have all its scalars at one depth, but has {scalar!r} beside a list")
    return kinds.pop()


def _items_of(rows: Any) -> Any:
    """The items of all the rows. Vectors are joined whole, which is faster and keeps their dtype."""
    if _is_array(rows) and rows.ndim > 1 and not isinstance(rows, Ragged):
        return rows.reshape(math.prod(rows.shape[:2]), *rows.shape[2:])
    filled: list[Any] = [row if isinstance(row, list | tuple) else as_array(row, "lists") for row in rows]
    filled = [row for row in filled if _is_array(row) or row]
    if filled and all(map(_is_array, filled)) and len({row.shape[1:] for row in filled}) == 1:
        return end_to_end(filled)
    return list(itertools.chain.from_iterable(filled))


def from_row_splits(values: Any, row_splits: ArrayLike) -> Ragged:
    """The array whose row i is `values[row_splits[i]:row_splits[i + 1]]`.

    Parameters
    ----------
    values
        The items of all rows, end to end: dense or ragged. They are not copied.
    row_splits
        Integers, one more than there are rows. They are copied.

    Returns
    -------
    Ragged

    Raises
    ------
    ValueError
        Unless the splits start at 0, never decrease and end at `len(values)`.
    """
    return Ragged(values, row_splits)


@portable
def from_row_lengths(values: Any, lengths: ArrayLike) -> Ragged:
    """`values` cut into rows of these lengths.

    Parameters
    ----------
    values
        The items of all rows, end to end: dense or ragged. They are not copied.
    lengths
        An integer for each row.

    Returns
    -------
    Ragged

    Raises
    ------
    ValueError
        If a length is negative, or they do not add up to `len(values)`.

    Examples
    --------
    >>> from_row_lengths([9, 8, 7], [2, 0, 1])
    Ragged([[9, 8], [], [7]], dtype=int64)
    """
    items, rows = as_items(values, "values"), Rows.from_lengths(*as_vector(lengths, "lengths"))
    if rows.total != len(items):
        raise ValueError(f"lengths add up to {rows.total}, but there are {len(items)} values")
    return nest(items, rows)


@portable
def from_row_ids(values: Any, row_ids: ArrayLike, nrows: int | None = None) -> Ragged:
    """The array in whose row `row_ids[i]` lies `values[i]`.

    Parameters
    ----------
    values
        The items of all rows, end to end: dense or ragged. They are not copied.
    row_ids
        Sorted integers from 0. For ids in any order, see `group_by`.
    nrows
        The number of rows, which allows for empty ones at the end.

    Returns
    -------
    Ragged

    Raises
    ------
    ValueError
        If the ids are not sorted, not as many as the values, or outside the rows.

    Examples
    --------
    >>> from_row_ids([9, 8, 7], [0, 0, 2], nrows=4)
    Ragged([[9, 8], [], [7], []], dtype=int64)
    """
    items, (ids, dtype) = as_items(values, "values"), as_vector(row_ids, "row_ids")
    if len(ids) != len(items):
        raise ValueError(f"there are {len(ids)} row_ids, but {len(items)} values")
    check_sorted(ids, "row_ids")
    needed = int(ids[-1]) + 1 if len(ids) else 0
    count = needed if nrows is None else as_integer(nrows, "nrows", needed)
    return nest(items, rows_of_sorted(ids, count, dtype))


@portable
def group_by(values: Any, keys: ArrayLike) -> tuple[np.ndarray, Ragged]:
    """Gather values into a row for each distinct key.

    Parameters
    ----------
    values
        Ragged or dense, with an item for each key.
    keys
        Of any dtype that sorts; NaNs form one group. Each row of 2-D keys is one key.

    Returns
    -------
    unique_keys : ndarray
        Sorted.
    groups : Ragged
        For each of those, its values in their original order.

    Raises
    ------
    ValueError
        If there are not as many keys as values.

    Examples
    --------
    >>> keys, groups = group_by([1, 2, 3], ["b", "a", "b"])
    >>> keys.tolist(), groups.to_list()
    (['a', 'b'], [[2], [1, 3]])
    """
    items, labels = as_items(values, "values"), untraced(as_items(keys, "keys"))
    labels = labels if is_device_array(labels) else np.asarray(labels)
    if len(labels) != len(items):
        raise ValueError(f"there are {len(labels)} keys, but {len(items)} values")
    ranks = _ranks(labels)
    order, rows = grouped(ranks, most(ranks, -1) + 1)
    return labels[order[rows.starts]], nest(take(items, order), rows)


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Each key's place among the distinct ones. `np.unique` parts equal keys at a NaN in a row or object."""
    if is_device_array(keys):
        return _ranks_on_gpu(keys)
    if keys.ndim > 1:
        table = keys.reshape(len(keys), math.prod(keys.shape[1:]))
        ranks = np.empty(table.shape, INT64)
        for column, out in zip(table.T, ranks.T):
            out[:] = _ranks(column)
        return np.unique(ranks, return_inverse=True, axis=0)[1].reshape(-1)
    if keys.dtype != object or (present := keys == keys).all():
        return np.unique(keys, return_inverse=True)[1]
    known = _ranks(keys[present])
    with_nan = np.full(len(keys), known.max(initial=-1) + 1)
    with_nan[present] = known
    return with_nan


@portable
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
    return np.zeros(0, INT64) if isinstance(x, list | tuple) and not x else as_operand(x, name)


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
