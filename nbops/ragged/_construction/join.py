"""Joining arrays into a ragged one, and parting it into rows."""

import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from nbops._core import Array, as_array, as_axis, on_host, portable
from nbops.indexing._cast import checked_cast
from nbops.ragged._indexing.take import take_ranges, take_span
from nbops.ragged._ragged import Ragged, as_items, assemble, for_user, nest, parts, peel
from nbops.ragged._rows import INT64, Rows, check_same_rows, common_dtype


def stack(rows: Iterable[Any]) -> Ragged:
    """The ragged array that has these rows: the inverse of `unstack`.

    Parameters
    ----------
    rows
        Dense or ragged arrays. An empty list is an empty row of any dtype and inner shape.

    Returns
    -------
    Ragged
        The rows' first axis is ragged, and so is any other on which they differ.

    Raises
    ------
    ValueError
        If the rows differ in their number of axes.

    Examples
    --------
    >>> stack([np.ones((2, 3)), np.ones((5, 3)), []]).shape
    (3, None, 3)
    """
    given = list(rows)
    filled = [as_items(row, "each row") for row in given if not isinstance(row, list | tuple) or row]
    values = end_to_end(filled) if filled else np.zeros(0)
    lengths = np.fromiter(map(len, given), INT64, len(given))
    return for_user(nest(values, Rows.from_lengths(lengths, common_dtype(parts(values)[1]))))


@portable(None)
def unstack(r: Any) -> list[Array]:
    """The rows of an array, in a list.

    Parameters
    ----------
    r
        Ragged or dense.

    Returns
    -------
    list
        Views of its values.

    Examples
    --------
    >>> unstack(Ragged([9, 8, 7], [0, 2, 3]))
    [array([9, 8]), array([7])]
    """
    flat, partitions = parts(as_items(r, "r"))
    if not partitions:
        return list(flat)
    spans = itertools.pairwise(on_host(partitions[0].splits).tolist())
    if len(partitions) == 1:
        return [flat[start:stop] for start, stop in spans]
    values = assemble(flat, partitions[1:])
    return [take_span(values, start, stop) for start, stop in spans]


def concatenate(arrays: Iterable[Any], axis: int | None = 0) -> Array:
    """`numpy.concatenate` for ragged and dense arrays."""
    operands = [as_array(x, "each array") for x in arrays]
    if axis is None:
        return np.concatenate([parts(x)[0].reshape(-1) for x in operands])
    _check_same_ndim(operands)
    return _concatenate(operands, as_axis(axis, operands[0].ndim))


def _check_same_ndim(arrays: Sequence[Array]) -> None:
    if len({x.ndim for x in arrays}) > 1:
        other = next(x for x in arrays if x.ndim != arrays[0].ndim)
        raise ValueError(f"cannot join the shapes {arrays[0].shape} and {other.shape}: their ndim differs")


def end_to_end(arrays: Sequence[Array]) -> Array:
    """Concatenation along the first axis, after which any axis on which the arrays differ is ragged."""
    shapes = {x.shape[1:] for x in arrays}
    if len(shapes) == 1 and None not in shapes.pop():
        return _joined_exactly(arrays)
    _check_same_ndim(arrays)
    values, partitions = zip(*map(peel, arrays))
    lengths, uniform = np.concatenate([rows.lengths for rows in partitions]), {p.uniform for p in partitions}
    rows = Rows.from_lengths(lengths, common_dtype(partitions), uniform.pop() if len(uniform) == 1 else None)
    return nest(end_to_end(values), rows)


def _joined_exactly(arrays: Sequence[Array]) -> Array:
    """Beside floats, even an empty array of them, large integers would be rounded and ids would merge."""
    joined = np.concatenate(arrays)
    if joined.dtype.kind in "fc" and any(d.kind in "iu" for d in set(map(attrgetter("dtype"), arrays))):
        integers = (x for x in arrays if x.dtype.kind in "iu")
        for _, run in itertools.groupby(integers, attrgetter("dtype")):
            checked_cast(np.concatenate(list(run)), joined.dtype, name="to stand beside floats, integers")
    return joined


def _concatenate(arrays: Sequence[Array], axis: int) -> Array:
    if not any(isinstance(x, Ragged) for x in arrays):
        return np.concatenate(arrays, axis)
    for i, lengths in enumerate(zip(*(x.shape for x in arrays))):
        if i != axis and None not in lengths and len(set(lengths)) > 1:
            shapes = " and ".join(str(x.shape) for x in arrays)
            raise ValueError(f"concatenate needs shapes that agree off its axis, not {shapes}")
    if axis == 0:
        return end_to_end(arrays)
    values, partitions = zip(*map(peel, arrays))
    if axis > 1:
        for rows in partitions[1:]:
            check_same_rows(partitions[0], rows, "the arrays to concatenate")
        return nest(
            _concatenate(values, axis - 1), min(partitions, key=lambda rows: rows.uniform is not None)
        )
    # Row i is row i of each array in turn.
    offsets = itertools.accumulate((rows.total for rows in partitions), initial=0)
    starts = np.stack([rows.starts + offset for rows, offset in zip(partitions, offsets)], axis=1).ravel()
    pieces = Rows.from_lengths(np.stack([rows.lengths for rows in partitions], axis=1).ravel())
    widths = [rows.uniform for rows in partitions]
    joined = Rows(
        pieces.splits[:: len(arrays)].copy(),
        common_dtype(partitions),
        None if None in widths else sum(widths),
        pieces.total,
    )
    return nest(take_ranges(end_to_end(values), starts, pieces), joined)
