"""Choosing items by index or by mask."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, as_axis, as_integer, portable
from nbops.ragged._indexing.take import expand_dims, in_range, take, unflatten
from nbops.ragged._ragged import Ragged, as_items, assemble, nest, parts, peel, together
from nbops.ragged._rows import Rows, arange_like, as_int64, check_same_rows, merged
from nbops.ragged._rowwise.reductions import row_sum


def as_ragged_indices(indices: Any) -> Array:
    flat, partitions = parts(indices)
    return assemble(as_int64(flat, "indices"), partitions)


def shared_rows(first: Array, second: Array, what: str) -> tuple[Array, Array, Rows]:
    """The values of two arrays that must have the same rows, and those rows: ragged if either's are."""
    (first_values, rows), (second_values, other) = peel(first), peel(second)
    check_same_rows(rows, other, what)
    return first_values, second_values, rows if rows.uniform is None else other


def check_same_length(first: Array, second: Array, what: str) -> None:
    if len(first) != len(second):
        raise ValueError(f"{what} must have the same length, not {len(first)} and {len(second)}")


@portable(None)
def gather(params: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Array:
    """The items of `params` at `indices` along an axis.

    Parameters
    ----------
    params
        Ragged or dense.
    indices
        Ragged or dense integers. A negative one counts from the end of its row.
    axis
        By default the first after the batch axes.
    batch_dims
        The number of leading axes that `params` and `indices` share. With 1, row i of `indices`
        chooses from row i of `params`.

    Returns
    -------
    Ragged or ndarray
        Of shape `params.shape[:axis] + indices.shape[batch_dims:] + params.shape[axis + 1:]`.

    Raises
    ------
    IndexError
        If an index is out of range.
    ValueError
        If `batch_dims` does not fit the shapes, or `axis` is a batch axis.

    Examples
    --------
    >>> r = Ragged([9, 8, 7], [0, 2, 3])
    >>> gather(r, [1, 0]), gather(r, [1, 0], batch_dims=1)
    (Ragged([[7], [9, 8]], dtype=int64), array([8, 7]))
    """
    source, chosen = together(as_items(params, "params"), as_ragged_indices(indices))
    batch = as_integer(batch_dims, "batch_dims")
    batch += chosen.ndim if batch < 0 else 0
    if not 0 <= batch <= min(chosen.ndim, source.ndim - 1):
        raise ValueError(f"batch_dims is {batch_dims}, but the shapes are {source.shape} and {chosen.shape}")
    along = batch if axis is None else as_axis(axis, source.ndim)
    if along < batch:
        raise ValueError(f"axis is {axis}, which is one of the {batch} batch axes")
    return _gather(source, chosen, along, batch)


def _gather(params: Array, indices: Array, axis: int, batch: int) -> Array:
    if axis == 0:
        return _take_shaped(params, indices, in_range(parts(indices)[0], len(params)))
    if batch == 0:  # every row gets the same indices
        zeros = np.zeros_like(parts(indices)[0], shape=(len(params),))
        indices, batch = take(expand_dims(indices, 0), zeros), 1
    check_same_length(params, indices, "params and indices")
    if batch > 1:
        values, indices, rows = shared_rows(params, indices, "params and indices")
        return nest(_gather(values, indices, axis - 1, batch - 1), rows)
    values, rows = peel(params)
    if axis > 1:
        return nest(_gather(values, take(indices, rows.row_ids()), axis - 1, 1), rows)
    flat, partitions = parts(indices)
    owners = merged(partitions).row_ids() if partitions else arange_like(len(flat), flat)
    owners = owners.reshape(-1, *[1] * (flat.ndim - 1))
    return _take_shaped(values, indices, rows.splits[owners] + in_range(flat, rows.lengths[owners]))


def _take_shaped(x: Array, like: Array, positions: np.ndarray) -> Array:
    return assemble(unflatten(take(x, positions.reshape(-1)), positions.shape), parts(like)[1])


@portable(None)
def boolean_mask(data: Any, mask: Any) -> Array:
    """`data` without the items where `mask` is false.

    Parameters
    ----------
    data
        Ragged or dense.
    mask
        Ragged or dense booleans, whose shape is the start of that of `data`. Items go from its last axis,
        which becomes ragged; the others stay.

    Returns
    -------
    Ragged or ndarray
        Dense if `data` is and `mask` has one axis.

    Raises
    ------
    ValueError
        If the shapes do not agree.
    TypeError
        If `mask` does not hold booleans.

    Examples
    --------
    >>> x = np.array([[1, 2, 3], [4, 5, 6]])
    >>> boolean_mask(x, x % 2 == 0)
    Ragged([[2], [4, 6]], dtype=int64)
    """
    source, chosen = together(as_items(data, "data"), as_items(mask, "mask"))
    if chosen.dtype != bool and chosen.size:
        raise TypeError(f"mask must hold booleans, not {chosen.dtype}")
    if chosen.ndim > source.ndim:
        raise ValueError(f"mask has shape {chosen.shape}, with more axes than data's {source.shape}")
    return _boolean_mask(source, chosen)


def _boolean_mask(data: Array, mask: Array) -> Array:
    check_same_length(data, mask, "data and mask")
    if mask.ndim == 1:
        return take(data, np.flatnonzero(mask), ordered=True)
    values, flags, rows = shared_rows(data, mask, "data and mask")
    if flags.ndim == 1:
        flags = flags.astype(bool)  # a copy, so that the counts and the positions agree whatever else runs
        rows = Rows.from_lengths(row_sum(flags, rows=rows), rows.dtype)
    return nest(_boolean_mask(values, flags), rows)


@portable(None)
def selection_mask(r: Any, num_to_select: ArrayLike, axis: int = -1) -> Ragged:
    """True for the first `num_to_select` items along `axis` of each outermost row.

    Parameters
    ----------
    r
        Ragged or dense. Only its shape counts.
    num_to_select
        One number, or one for each row. A row with fewer items has them all selected.
    axis
        The axes from 1 to this one are merged.

    Returns
    -------
    Ragged
        Booleans, with two axes.

    Raises
    ------
    ValueError
        If a number is negative, there is not one for each row, or `axis` is the outermost.

    Examples
    --------
    >>> words = Ragged(Ragged([1, 2, 3, 4], [0, 2, 3, 4]), [0, 2, 3])
    >>> selection_mask(words, 2).to_list(), selection_mask(words, 1, axis=1).to_list()
    ([[True, True, False], [True]], [[True, False], [True]])
    """
    items, counts = together(as_items(r, "r"), as_int64(num_to_select, "num_to_select"))
    depth, partitions = as_axis(axis, items.ndim), []
    if depth == 0:
        raise ValueError(f"axis must lie inside the rows, but {axis} is the outermost")
    if counts.size not in (1, len(items)) or counts.shape[1:] not in ((), (1,)):
        raise ValueError(f"num_to_select must be one number or {len(items)}, not of shape {counts.shape}")
    if counts.size and counts.min() < 0:
        raise ValueError(f"num_to_select must be at least 0, not {counts.min()}")
    for _ in range(depth):
        items, rows = peel(items)
        partitions.append(rows)
    rows = merged(partitions)
    limits = counts.reshape(-1) if counts.size == 1 else rows.spread(counts.reshape(-1))
    return nest(rows.positions() < limits, Rows(rows.splits, rows.dtype, None, rows.total))
