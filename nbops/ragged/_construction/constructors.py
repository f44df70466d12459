"""Ragged arrays from flat values and a description of their rows."""

from typing import Any

from numpy.typing import ArrayLike

from nbops._core import as_integer, portable
from nbops.ragged._ragged import Ragged, as_items, nest
from nbops.ragged._rows import Rows, as_vector, check_sorted, rows_of_sorted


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


@portable(None)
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


@portable(None)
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
