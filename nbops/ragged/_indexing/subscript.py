"""`r[key]`: NumPy's indexing, in which an index on a ragged axis applies to each row by its own length."""

import operator
from typing import Any

import numpy as np

from nbops._core import ARRAY_TYPES, Array, as_array
from nbops.ragged._indexing.select import boolean_mask
from nbops.ragged._indexing.take import expand_dims, in_range, take, take_ranges, take_span, unflatten
from nbops.ragged._ragged import Ragged, for_user, nest, parts, peel, together
from nbops.ragged._rows import Rows, arange_like, as_int64

_ALL = slice(None)


def get_item(r: Ragged, key: Any) -> Array:
    if type(key) is int:
        return _row(r, key)
    if isinstance(key, Ragged) and key.dtype == bool:
        return boolean_mask(r, key)
    keys = [_as_key(part) for part in (key if isinstance(key, tuple) else (key,))]
    used = sum(part is not None and part is not ... for part in keys)
    if used > r.ndim:
        raise IndexError(f"too many indices: the array has {r.ndim} axes, but {used} were indexed")
    ellipses = [i for i, part in enumerate(keys) if part is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis")
    for i in ellipses:
        keys[i : i + 1] = [_ALL] * (r.ndim - used)
    for part in keys:
        if type(part) in ARRAY_TYPES and not parts(r)[1][0].on_gpu:  # no bridge has seen this GPU array
            return for_user(_index(together(r, part)[0], keys))
    return _index(r, keys)


def _is_array(key: Any) -> bool:
    """Of a key that `_as_key` gave."""
    return hasattr(key, "dtype")


def _as_key(key: Any) -> Any:
    if key is None or key is ... or isinstance(key, slice):
        return key
    if isinstance(key, Ragged):
        raise IndexError("a ragged index must be a boolean mask on its own; see nbops.ragged.gather")
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return int(key)
    array = as_array(key, "an index")
    if array.dtype == bool and array.ndim == 1:
        return array
    if array.dtype.kind not in "iu" and array.size:
        raise IndexError(f"an index must be a slice, integers or a boolean vector, not {key!r}")
    return int(array) if array.ndim == 0 else as_int64(array, "an index")


def _row(r: Ragged, index: int) -> Array:
    values, rows = peel(r)
    if not -rows.count <= index < rows.count:
        raise IndexError(f"index {index} is out of bounds for a length of {rows.count}")
    index %= rows.count
    return take_span(values, int(rows.splits[index]), int(rows.splits[index + 1]))


def _positions(key: int | np.ndarray, lengths: Any) -> np.ndarray:
    if isinstance(key, int) and abs(key) >= 2**63:
        raise IndexError(f"index {key} is out of bounds")
    indices = as_array(key, "an index")
    if indices.dtype != bool:
        return in_range(indices, lengths)
    if np.any(lengths != len(indices)):
        raise IndexError(f"a boolean index of length {len(indices)} does not match the length of its axis")
    return in_range(np.flatnonzero(indices), lengths)


def _index(x: Any, keys: list[Any]) -> Array:
    if not keys:
        return x
    if not isinstance(x, Ragged):
        return x[tuple(keys)]
    key, *rest = keys
    if key is None:
        return expand_dims(_index(x, rest), 0)
    if isinstance(key, int):
        return _index(_row(x, key), rest)
    if isinstance(key, slice):
        start, stop, step = key.indices(len(x))
        if step != 1:
            x = take(x, arange_like(len(x), parts(x)[0])[key], ordered=step > 0)
        elif stop - start != len(x):
            x = take_span(x, start, max(start, stop))
        return _index_items(x, rest)
    # Neighbouring index arrays go together, point by point.
    positions = _positions(key, len(x))
    while rest and (isinstance(rest[0], int) or _is_array(rest[0])):
        x, rows = peel(x)
        positions = rows.splits[positions] + _positions(rest.pop(0), rows.lengths[positions])
    _refuse_arrays(rest)
    return unflatten(_index_items(take(x, positions.reshape(-1)), rest), positions.shape)


def _refuse_arrays(keys: list[Any]) -> None:
    if any(_is_array(key) for key in keys):
        raise IndexError("several index arrays must come first, side by side; else apply them one at a time")


def _index_items(x: Array, keys: list[Any]) -> Array:
    """`x[:, *keys]`."""
    if all(isinstance(key, slice) and key == _ALL for key in keys):
        return x
    if not isinstance(x, Ragged) and not any(_is_array(key) for key in keys):
        return x[(_ALL, *keys)]
    # NumPy may move the axes of an index array in front of the first, so those are taken one by one.
    key, *rest = keys
    if key is None:
        return expand_dims(_index_items(x, rest), 1)
    values, rows = peel(x)
    if isinstance(key, slice):
        if key != _ALL:
            values, rows = _slice_rows(values, rows, key)
        return nest(_index_items(values, rest), rows)
    if _is_array(key):
        _refuse_arrays(rest)
    shape = (rows.count, *[1] * getattr(key, "ndim", 0))
    lengths = rows.lengths.reshape(shape) if rows.uniform is None else rows.uniform
    positions = rows.starts.reshape(shape) + _positions(key, lengths)
    return unflatten(_index_items(take(values, positions.reshape(-1)), rest), positions.shape)


def _slice_rows(values: Array, rows: Rows, key: slice) -> tuple[Array, Rows]:
    """`slice.indices` for every row at once."""
    # Any larger number has the same effect, and might not fit in int64.
    most = rows.longest + 1
    start, stop, step = (
        None if n is None else max(-most, min(operator.index(n), most))
        for n in (key.start, key.stop, key.step)
    )
    if step == 0:
        raise ValueError("slice step cannot be zero")
    step = step or 1
    low, high = (0, rows.lengths) if step > 0 else (-1, rows.lengths - 1)

    def resolved(end: int | None, default: Any) -> Any:
        return default if end is None else np.clip(end + rows.lengths * (end < 0), low, high)

    first, last = resolved(start, low if step > 0 else high), resolved(stop, high if step > 0 else low)
    uniform = None if rows.uniform is None else len(range(rows.uniform)[key])
    sliced = Rows.from_lengths(np.maximum(-((first - last) // step), 0), rows.dtype, uniform)
    if step == 1:
        return take_ranges(values, rows.starts + first, sliced, ordered=True), sliced
    return take(values, sliced.positions(rows.starts + first, step), ordered=step > 0), sliced
