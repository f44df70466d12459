"""Reductions, softmax, sums and sorts along any axes, by first arranging what goes together into rows.

Along an axis that lies outside a ragged one, the items at the same position in their rows go together.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import Array, Axes, reduction_axes
from nbops.ragged._indexing.take import expand_dims, take, unflatten
from nbops.ragged._ragged import Ragged, assemble, parts
from nbops.ragged._rows import Rows, arange_like, grouped, merged
from nbops.ragged._rowwise.reductions import row_sum

Function = Callable[..., Array]


class Grouping:
    """The flat values of `r` as `values`, cut into `rows` that each run along `axes`."""

    def __init__(self, r: Ragged, axes: Axes) -> None:
        flat, self._partitions = parts(r)
        rank = len(self._partitions)
        # With one row around the whole array, axis i has partition i. Only axis 0 needs that row.
        self._levels: Sequence[Any] = (
            None if axes[0] else Rows.of_length(len(r), 1, like=flat),
            *self._partitions,
        )
        self._kept, self._order = list(self._levels[: axes[0]]), None
        if axes[0] > rank:
            self.rows = Rows.of_length(1, len(flat), like=flat)
        elif set(axes) >= set(range(axes[0], rank + 1)):
            self.rows = merged(self._levels[axes[0] :])
        else:
            self._order, self.rows = self._bring_together(axes)
            flat = take(flat, self._order)
        # Uniform axes join the rows from just behind the first.
        self._joined = [axis - rank for axis in axes if axis > rank]
        if self._joined:
            flat = np.moveaxis(flat, self._joined, range(1, len(self._joined) + 1))
            self._moved_shape, rest = flat.shape, flat.shape[len(self._joined) + 1 :]
            width = math.prod(flat.shape[1 : len(self._joined) + 1])
            flat = flat.reshape(len(flat) * width, *rest)
            self.rows = Rows(self.rows.splits * width, total=len(flat))
        self.values = flat

    def _bring_together(self, axes: Axes) -> tuple[np.ndarray, Rows]:
        """Follow each item inwards to its place in the result, whose rows are the longest that meet."""
        count = self._levels[axes[0]].count
        places = arange_like(count, self._levels[-1].splits)
        for axis, rows in enumerate(self._levels[axes[0] :], axes[0]):
            if axis in axes:
                places = rows.spread(places)
                continue
            lengths = np.full_like(places, rows.uniform or 0, shape=(count,))
            # CuPy has no maximum.at for int64.
            np.maximum.at(lengths.view(np.uint64), places, rows.lengths.view(np.uint64))
            kept = Rows.from_lengths(lengths, rows.dtype, rows.uniform)
            self._kept.append(kept)
            places, count = rows.positions(kept.splits[places]), kept.total
        return grouped(places, count)

    def reduced(self, per_row: Array) -> Array:
        """The reduced array, from an entry for each row."""
        return assemble(per_row, self._kept[1:]) if self._kept else unflatten(per_row, ())

    def restored(self, values: Array) -> Array:
        """An array shaped like the original, from values that are arranged like `self.values`."""
        if self._joined:
            values = np.moveaxis(
                values.reshape(self._moved_shape), range(1, len(self._joined) + 1), self._joined
            )
        if self._order is not None:
            inverse = np.empty_like(self._order)
            inverse[self._order] = arange_like(len(inverse), inverse)
            values = take(values, inverse)
        return assemble(values, self._partitions)

    def indices(self, positions: np.ndarray, axis: int) -> np.ndarray:
        """Indices along the one grouped axis, from positions in `values`."""
        indices = self._levels[axis].positions()
        for rows in self._levels[axis + 1 :]:
            indices = rows.spread(indices)
        return (indices if self._order is None else indices[self._order])[positions]


def inner_axes(r: Ragged, axes: Axes) -> Axes | None:
    """The same axes of the flat values, if all are inner ones. An empty one counts as an empty row."""
    if any(axis <= r.ragged_rank or r.shape[axis] == 0 for axis in axes):
        return None
    return tuple(axis - r.ragged_rank for axis in axes)


def _on_flat(function: Function, r: Ragged, axes: Axes, **options: Any) -> Any:
    if (own := inner_axes(r, axes)) is None:
        return None
    flat, partitions = parts(r)
    return assemble(function(flat, axis=own[0] if len(own) == 1 else own, **options), partitions)


def with_kept_axes(reduced: Array, axes: Axes) -> Array:
    for axis in axes:
        reduced = expand_dims(reduced, axis)
    return reduced


def reduce(dense: Function, by_row: Function, r: Ragged, axis: Any, keepdims: bool, **options: Any) -> Array:
    axes = reduction_axes(axis, r.ndim)
    out = _on_flat(dense, r, axes, **options)
    if out is None:
        grouping = Grouping(r, axes)
        out = grouping.reduced(by_row(grouping.values, rows=grouping.rows, **options))
    return with_kept_axes(out, axes) if keepdims else out


def skipping_nan(by_row: Function, needs_items: bool) -> Function:
    """`by_row` of the items that are not NaN. With `needs_items`, a row left with too few gives NaN."""

    def reduce_rest(x: Array, rows: Rows, **options: Any) -> Array:
        if x.size == 0:
            return by_row(x, rows=rows, **options)
        # Each column has its own NaNs, so it gets rows of its own.
        columns = x.reshape(len(x), -1).T.reshape(-1)
        whole, kept = Rows.from_lengths(np.tile(rows.lengths, x.size // len(x))), columns == columns
        rest = Rows.from_lengths(row_sum(kept, rows=whole))
        out = by_row(columns[kept], rows=rest, **options)
        if needs_items and x.dtype.kind in "fc":
            out = np.where((whole.lengths > 0) & (rest.lengths <= options.get("ddof", 0)), np.nan, out)
        return out.reshape(-1, rows.count).T.reshape(rows.count, *x.shape[1:])

    return reduce_rest


def transform(dense: Function, by_row: Function, r: Ragged, axis: Any) -> Any:
    """A function that keeps the shape, as a sort does."""
    axes = reduction_axes(axis, r.ndim)
    if (out := _on_flat(dense, r, axes)) is not None:
        return out
    grouping = Grouping(r, axes)
    return grouping.restored(by_row(grouping.values, rows=grouping.rows))
