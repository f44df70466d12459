"""A ragged array from nested lists."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbops._core import ARRAY_TYPES, as_array, as_exact_array, as_integer
from nbops.ragged._construction.join import end_to_end
from nbops.ragged._ragged import Ragged, assemble, for_user
from nbops.ragged._rows import INT64, Rows, as_splits_dtype

# NumPy's limit. It also ends the descent into a list that holds itself.
_MOST_AXES = 64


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
        If the scalars lie at several depths, the lists do not fit `ragged_rank`, or with no `dtype` an
        integer would be rounded.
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
    values = as_exact_array(items, "lists")
    if dtype is None and values.dtype == object and as_array(items, "lists").dtype != object:
        raise ValueError(
            "lists holds integers that float64, NumPy's choice for it, would round; pass a dtype"
        )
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
