"""Broadcasting. Axes are matched from the last, and a uniform axis of length 1 stretches to any row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import Array, as_array, as_integer, as_operand, on_device_of, portable, shape_of
from nbops.ragged._indexing.take import expand_dims, take
from nbops.ragged._ragged import Ragged, assemble, parts, peel, together
from nbops.ragged._rows import Rows, as_vector, check_same_rows


def aligned(operands: Sequence[Any]) -> tuple[list[Array], Sequence[Rows]]:
    """Dense operands that broadcast to the flat values of the result, and the result's partitions."""
    flat, partitions = parts(next(x for x in operands if isinstance(x, Ragged)))
    if all(_fits(x, flat, partitions) for x in operands):
        return [parts(x)[0] for x in operands], partitions
    # A number for each row, as a reduction with keepdims gives, is common enough to skip the walk.
    rows, is_plain = partitions[0], len(partitions) == 1 and type(flat) is np.ndarray
    per_row = [type(x) is np.ndarray and x.shape == (rows.count, 1, *flat.shape[1:]) for x in operands]
    if is_plain and all(spreads or _fits(x, flat, partitions) for x, spreads in zip(operands, per_row)):
        return [
            rows.spread(x[:, 0]) if spreads else parts(x)[0] for x, spreads in zip(operands, per_row)
        ], partitions
    try:
        return _align(operands)
    except ValueError as error:
        shapes = " and ".join(str(shape_of(x)) for x in operands)
        raise ValueError(f"cannot broadcast the shapes {shapes}: {error}") from None


def _fits(x: Array, flat: Array, partitions: tuple[Rows, ...]) -> bool:
    if isinstance(x, Ragged):
        return parts(x)[1] == partitions and parts(x)[0].ndim == flat.ndim
    return len(shape_of(x)) < flat.ndim


def _align(operands: Sequence[Array]) -> tuple[list[Array], list[Rows]]:
    """Walk inwards. Each array has one entry for each of the result's, or is dense and has one for all."""
    ndim = max(len(shape_of(x)) for x in operands)
    arrays = {i: x for i, x in enumerate(operands) if shape_of(x)}
    arrays = dict(zip(arrays, together(*arrays.values())))
    for i in arrays:
        while arrays[i].ndim < ndim:
            arrays[i] = expand_dims(arrays[i], 0)
    (count,) = np.broadcast_shapes(*((len(x),) for x in arrays.values()))
    for i, x in arrays.items():
        if isinstance(x, Ragged) and len(x) != count:
            arrays[i] = take(x, np.zeros(count, np.intp))
    partitions = []
    while any(isinstance(x, Ragged) for x in arrays.values()):
        rows = _common_rows(list(arrays.values()), count)
        arrays = {i: _items_in(x, rows) for i, x in arrays.items()}
        partitions.append(rows)
        count = rows.total
    return [arrays.get(i, x) for i, x in enumerate(operands)], partitions


def _common_rows(arrays: Sequence[Array], count: int) -> Rows:
    candidates = [parts(x)[1][0] for x in arrays if isinstance(x, Ragged) and x.shape[1] != 1]
    candidates.sort(key=lambda rows: rows.uniform is not None)
    like = parts(arrays[0])[0]
    candidates += [
        Rows.of_length(x.shape[1], count, like=like)
        for x in arrays
        if not isinstance(x, Ragged) and x.shape[1] != 1
    ]
    for rows in candidates[1:]:
        check_same_rows(candidates[0], rows, "they")
    return candidates[0] if candidates else Rows.of_length(1, count, like=like)


def _items_in(x: Array, rows: Rows) -> Array:
    if x.shape[1] != 1:
        return peel(x if len(x) == rows.count else np.broadcast_to(x, (rows.count, *x.shape[1:])))[0]
    if isinstance(x, Ragged):
        return peel(x)[0] if rows.uniform == 1 else take(peel(x)[0], rows.row_ids())
    return x[:, 0] if len(x) == 1 else rows.spread(x[:, 0])


def map_flat(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """An elementwise function of inputs among which is a `Ragged`."""
    flats, partitions = aligned([as_operand(x, "an operand") for x in inputs])
    out = function(*flats, **options)
    return tuple(assemble(y, partitions) for y in out) if type(out) is tuple else assemble(out, partitions)


@portable(None)
def broadcast_to(x: Any, shape: Any) -> Array:
    """`x` broadcast to a shape that may be ragged.

    Parameters
    ----------
    x
        Ragged or dense.
    shape
        A `Ragged`, whose shape is meant; or a sequence with, for each axis, its length, a vector of
        the lengths of its rows, or None where `x` is ragged already.

    Returns
    -------
    Ragged or ndarray
        Dense if neither argument has a ragged axis.

    Raises
    ------
    ValueError
        If `x` does not broadcast to `shape`.

    Examples
    --------
    >>> broadcast_to([[1], [2]], (2, [3, 1]))
    Ragged([[1, 1, 1], [2]], dtype=int64)
    """
    array = as_array(x, "x")
    if isinstance(shape, Ragged):
        template: Any = shape.with_flat_values(np.broadcast_to(False, shape.flat_values.shape))
    else:
        template = _template(array, shape if hasattr(shape, "__len__") else (shape,))
    if not isinstance(array, Ragged) and not isinstance(template, Ragged):
        return np.broadcast_to(array, template.shape)
    (values, blank), partitions = aligned([array, template])
    items = (partitions[-1].total, *np.broadcast_shapes(values.shape[1:], blank.shape[1:]))
    result = assemble(np.broadcast_to(values, items), partitions)
    wanted = shape.shape if isinstance(shape, Ragged) else [n if np.ndim(n) == 0 else None for n in shape]
    # Only x may stretch.
    if result.ndim != len(wanted) or any(n == 1 != length for n, length in zip(wanted, result.shape)):
        raise ValueError(f"cannot broadcast the shape {array.shape} to {tuple(wanted)}")
    return result


def _template(x: Array, shape: Sequence[Any]) -> Array:
    """An array of this shape that takes no memory, with length 1 where the shape has None."""
    own = (1,) * (len(shape) - x.ndim) + x.shape
    partitions, count = [], 1
    for axis, length in enumerate(shape):
        name = f"shape[{axis}]"
        if length is None and own[axis] is not None:
            raise ValueError(
                f"{name} is None, but x, of shape {x.shape}, is not ragged there; give the lengths"
            )
        if axis == 0 or np.ndim(length) == 0:
            rows = Rows.of_length(1 if length is None else as_integer(length, name, 0), count)
        else:
            rows = Rows.from_lengths(*as_vector(length, name))
            if rows.count != count:
                raise ValueError(f"{name} has {rows.count} lengths, but the axes before it make {count} rows")
        partitions.append(rows)
        count = rows.total
    blank = on_device_of(np.broadcast_to(False, count), *(rows.splits for rows in partitions))
    return assemble(blank, partitions[1:]) if partitions else np.asarray(False)
