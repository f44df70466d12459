"""The rules for reading, writing and adding at an index, any part of which may be mapped."""

from typing import Any, NamedTuple

import numpy as np

from nbops._array.indexing.subscript import Index, added_at, items, with_items
from nbops._core import Array, Op, Shape, all_members, shape_of, untraced
from nbops.autodiff.batching.batch import Batch, Member, batch_outermost
from nbops.autodiff.batching.rules import batches


class _Selection(NamedTuple):
    """An index for the whole batch. It gives the axes of its arrays at `found`, and a member has them at
    `wanted`. A member's selection has `ndim` axes."""

    whole: Index
    ndim: int
    found: range = range(0)
    wanted: range = range(0)

    def arranged(self, batch: Batch, values: Any) -> Any:
        """Values for a member's selection, as the whole index takes them."""
        if self.found == self.wanted:
            return batch.aligned(values, self.ndim)
        values = batch.aligned(batch.wrap(batch.whole(values)), self.ndim)
        return np.moveaxis(values, self.wanted, self.found)


def _selection(batch: Batch, ndim: int, index: Index, is_shared: bool = False) -> _Selection:
    """For an array of `ndim` axes. One that `is_shared` by the members gets a batch axis of length 1."""
    # The shape of what a mask selects depends on its values, so the members must agree on them.
    index = tuple([np.array(x) if batch.owns(x) and x.dtype == bool else x for x in index])
    arrays = [x for x in index if hasattr(x, "dtype")]
    taken = [x.ndim if _is_mask(x) else int(x is not None and x is not ...) for x in index]
    kept = [ndim - sum(taken) if x is ... else int(x is None or type(x) is slice) for x in index]
    rank = max([1 if _is_mask(x) else x.ndim for x in arrays], default=0)
    selected = rank + sum(kept) + (0 if any(x is ... for x in index) else ndim - sum(taken))
    # NumPy puts the arrays' axes in their place if they are neighbours, and else first. Integers count too.
    places = [i for i, x in enumerate(index) if type(x) is int or hasattr(x, "dtype")]
    are_neighbours = not arrays or places[-1] - places[0] < len(places)
    if are_neighbours and not (is_shared or any(map(batch.owns, arrays))):
        return _Selection((slice(None), *index), selected)
    members = np.arange(1 if is_shared else batch.size).reshape(-1, *[1] * rank)
    start = 1 + (sum(kept[: places[0]]) if arrays and are_neighbours else 0)
    whole = (members, *(batch.aligned(x, rank) for x in index))
    return _Selection(whole, selected, range(1, 1 + rank), range(start, start + rank))


def _is_mask(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype == bool


@batches(items)
def _items(op: Op, batch: Batch, x: Member, index: Index) -> Array:
    if any(batch.owns(part) and _is_mask(part) for part in index):
        agreed = tuple([np.array(part) if _is_mask(part) else part for part in index])
        return batch.whole(op(x, index=agreed)).copy()
    at = _selection(batch, x.ndim, index, not batch.owns(x))
    found = op(x.value if batch.owns(x) else x[None], index=at.whole)
    if at.found != at.wanted:
        found = np.moveaxis(found, at.found, at.wanted)
    # A scalar is no view. After an array in the index, NumPy may have put the batch's axis innermost.
    is_scalar = not at.ndim and not any(part is ... for part in index)
    # A member's integer picks a view, of which the batch's array of them picks a copy.
    if not is_scalar and any(map(batch.owns, index)) and not any(getattr(part, "ndim", 0) for part in index):
        batch.untied += [all_members(untraced(array)) for array in (x, found)]
    is_fancy = at.whole[0].__class__ is slice and any(hasattr(part, "dtype") for part in index)
    return batch_outermost(found) if is_fancy else found.copy() if is_scalar else found


@batches(added_at)
def _added_at(op: Op, batch: Batch, values: Member, index: Index, shape: Shape) -> Array:
    at = _selection(batch, len(shape), index)
    return op(at.arranged(batch, batch.wrap(batch.whole(values))), index=at.whole, shape=(batch.size, *shape))


@batches(with_items)
def _with_items(op: Op, batch: Batch, x: Member, values: Member, index: Index) -> Any:
    if _is_masked_fill(batch, x, index, values):
        mask = index[0][(..., *[None] * (x.ndim - index[0].ndim))]
        return batch.whole(np.where(mask, op(x, values, index=(...,)), x))
    at = _selection(batch, x.ndim, index)
    if len(shape_of(values)) > at.ndim:
        return NotImplemented
    # A copy of a broadcast array would have the batch's axis innermost.
    target = x.value if batch.owns(x) else batch.whole(x).copy()
    return op(target, at.arranged(batch, values), index=at.whole)


def _is_masked_fill(batch: Batch, x: Member, index: Index, values: Member) -> bool:
    """Whether this is `x[mask] = number`, for which the members need not agree on the mask."""
    is_mask = len(index) == 1 and batch.owns(index[0]) and _is_mask(index[0])
    return is_mask and not shape_of(values) and index[0].shape == x.shape[: index[0].ndim]


def assign(_: object, batch: Batch, x: Any, index: Index, values: Member) -> None:
    """The rule for `x[index] = values`, which writes in place."""
    if not _is_masked_fill(batch, x, index, values):
        at = _selection(batch, x.ndim, index)
        if len(shape_of(values)) <= at.ndim:
            x.value[at.whole] = at.arranged(batch, values)
            return
    x.value[...] = batch.whole(with_items(x, values, index=index))
