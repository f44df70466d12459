"""Taking items from the first axis of a ragged or dense array, at positions that are known to be valid."""

import math
from typing import Any

import numpy as np

from nbops._core import Array, on_host
from nbops.ragged._indexing.runs import RunCopies, take_runs
from nbops.ragged._ragged import Ragged, assemble, nest, parts, peel, together
from nbops.ragged._rows import Rows


def take(x: Array | Ragged, positions: np.ndarray, ordered: bool = False) -> Array:
    """`x[positions]` for a vector. `ordered` promises that it increases, which makes the adjoint cheaper."""
    if type(positions) is not np.ndarray:
        x, positions = together(x, positions)
    if not isinstance(x, Ragged):
        return np.take(x, positions, axis=0) if type(positions) is np.ndarray else x[positions]
    values, rows = peel(x)
    taken = Rows.from_lengths(rows.lengths[positions], rows.dtype, rows.uniform)
    return nest(take_ranges(values, rows.splits[positions], taken, ordered), taken)


def take_ranges(x: Array, starts: np.ndarray, rows: Rows, ordered: bool = False) -> Array:
    """For each of `rows`, its number of items of `x` from its start on, end to end."""
    if isinstance(x, Ragged):
        return take(x, rows.positions(starts), ordered)
    return take_runs(x, runs=RunCopies.filling(rows, starts, ordered))


def take_span(x: Array | Ragged, start: int, stop: int) -> Array:
    """`x[start:stop]`, which shares the values."""
    flat, partitions = parts(x)
    cut = []
    for rows in partitions:
        splits = rows.splits[start : stop + 1]
        start, stop = int(splits[0]), int(splits[-1])
        cut.append(Rows(splits - start, rows.dtype, rows.uniform, stop - start))
    return assemble(flat[start:stop], cut)


def unflatten(x: Array, shape: tuple[int, ...]) -> Array:
    """`x` with its first axis replaced by axes of this shape, of which there may be none."""
    if not shape:
        return x.reshape(x.shape[1:])[()] if not isinstance(x, Ragged) else peel(x)[0]
    if not isinstance(x, Ragged):
        return x if len(shape) == 1 else x.reshape(*shape, *x.shape[1:])
    like = parts(x)[0]
    return assemble(x, [Rows.of_length(n, math.prod(shape[:i]), like=like) for i, n in enumerate(shape) if i])


def expand_dims(x: Array, axis: int) -> Array:
    """`x` with a new axis of length 1 at a valid, non-negative position."""
    flat, partitions = parts(x)
    if axis > len(partitions) or not partitions:
        return assemble(np.expand_dims(flat, axis - len(partitions)), partitions)
    if axis == 0:
        return nest(x, Rows.of_length(len(x), 1, partitions[0].dtype))
    inside = partitions[axis - 1]
    new = Rows.of_length(1, inside.count, inside.dtype, flat)
    return assemble(flat, (*partitions[: axis - 1], new, *partitions[axis - 1 :]))


def in_range(indices: np.ndarray, lengths: Any) -> np.ndarray:
    """int64 indices counted from the front, after a check against the lengths that they broadcast with."""
    positions = np.where(indices < 0, indices + lengths, indices)
    outside = (positions < 0) | (positions >= lengths)
    if outside.any():
        outside = on_host(outside)
        index, length = (np.broadcast_to(on_host(x), outside.shape)[outside][0] for x in (indices, lengths))
        raise IndexError(f"index {index} is out of bounds for a length of {length}")
    return positions
