"""One ragged axis: how a sequence of items is cut into rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbops._array.manipulation.repeat import repeat
from nbops._core import Array, is_device_array, is_mapped, is_staged, kernel_input, on_first_use, on_host
from nbops._core.indices import as_indices, index_input
from nbops._families.reduction.runs import Runs
from nbops.autodiff.box import raw
from nbops.ragged._cpu.order import counting_order

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1
_arange_on_gpu, _prefix_sums_on_gpu, _copied_to_gpu, _user_copy_on_gpu = (
    on_first_use(f"nbops.ragged._cuda.splits:{name}")
    for name in ("arange", "prefix_sums", "copied_to", "user_copy")
)


def gpu_array(x: Any) -> Any:
    """The device array that the dense `x` is or traces, or None."""
    return None if type(x) is np.ndarray or not is_device_array(plain := raw(x)) else plain


def known(integers: Array) -> Array:
    """Rows decide shapes, so `jit` compiles for the integers that they are made from, and under `vmap` the
    members must agree on them."""
    return np.asarray(integers) if is_staged(integers) or is_mapped(integers) else integers


def arange_like(count: int, like: Any) -> Array:
    """`np.arange(count)`, made where the dense array `like` lies."""
    device = gpu_array(like)
    return np.arange(count, dtype=INT64) if device is None else _arange_on_gpu(count, device)


def greatest(vector: Array, least: int) -> int:
    """The greatest of some integers and `least`. CuPy's `max` has no `initial`."""
    if vector.size == 0:
        return least
    # On the host, argmax starts in a third of the time that max takes.
    return max(vector.item(vector.argmax()) if type(vector) is np.ndarray else int(vector.max()), least)


class Rows(Runs):
    """Splits that start at 0 and never decrease. Nothing writes to them, and users see them read-only.

    They are int64 whatever `dtype` they are shown in, so offsets cannot overflow and kernels compile
    once. `uniform` is the length of every row of an axis that is not ragged but lies outside one that is.
    On a GPU the splits are a device array, and a `total` that is known saves waiting for it.
    """

    def __init__(
        self, splits: Any, dtype: np.dtype = INT64, uniform: int | None = None, total: int | None = None
    ) -> None:
        splits = known(splits)
        self.splits, self.uniform, self.on_gpu = splits, uniform, type(splits) is not np.ndarray
        self.count, self.total = len(splits) - 1, int(splits[-1]) if total is None else total
        self.dtype = dtype if self.total <= _INT32_MAX else INT64

    @classmethod
    def from_splits(cls, row_splits: Any, total: int) -> "Rows":
        """A checked copy of a user's splits for `total` values."""
        splits, dtype = as_vector(row_splits, "row_splits")
        if len(splits) == 0 or splits[0] != 0:
            raise ValueError(f"row_splits must start with 0, not with {on_host(splits[:1]).tolist()}")
        check_sorted(splits, "row_splits")
        if splits[-1] != total:
            raise ValueError(f"row_splits ends at {splits[-1]}, but there are {total} values")
        return cls(splits, dtype, None, total)

    @classmethod
    def from_lengths(cls, lengths: Array, dtype: np.dtype = INT64, uniform: int | None = None) -> "Rows":
        """Rows of these lengths, none of which is negative."""
        if type(lengths := known(lengths)) is np.ndarray:
            splits = np.zeros(len(lengths) + 1, INT64)
            lengths.cumsum(out=splits[1:])
            # The first sum to overflow wraps to a negative number.
            total = None if splits[splits.argmin()] < 0 else int(splits[-1])
        else:
            splits, total = _prefix_sums_on_gpu(lengths)
        if total is None:
            raise ValueError(
                f"the row lengths add up to {sum(on_host(lengths).tolist())}, which is too large"
            )
        return cls(splits, dtype, uniform, total)

    @classmethod
    def of_length(cls, length: int, count: int, dtype: np.dtype = INT64, like: Any = None) -> "Rows":
        """A uniform axis, which lies where the dense array `like` does."""
        if length * count > _INT64_MAX:
            raise ValueError(f"{count} rows of length {length} are too many items")
        return cls(arange_like(count + 1, like) * length, dtype, length, length * count)

    def on_device_of(self, x: Any) -> "Rows":
        """These rows on the GPU of the device array `x`, for users of its library. Copied only once."""
        key = x.device, x.origin
        if self.on_gpu and key == (self.splits.device, self.splits.origin):
            return self
        copies = vars(self).setdefault("_copies", {})
        if key not in copies:
            copies[key] = Rows(_copied_to_gpu(self.splits, x), self.dtype, self.uniform, self.total)
        return copies[key]

    @property
    def starts(self) -> Array:
        return self.splits[:-1]

    @cached_property
    def longest(self) -> int:
        return greatest(self.lengths, self.uniform or 0)

    @property
    def user_splits(self) -> Array:
        """The splits for users. No GPU library has read-only arrays, so there each gets a copy."""
        return _user_copy_on_gpu(self.splits, self.dtype) if self.on_gpu else self._read_only

    @cached_property
    def library_sample(self) -> Any:
        """A small array of the user's GPU library."""
        return _user_copy_on_gpu(self.splits[:1], INT64)

    @cached_property
    def _read_only(self) -> np.ndarray:
        """A view of a read-only buffer cannot be made writable again."""
        return np.frombuffer(self.splits.astype(self.dtype, copy=False).data.toreadonly(), self.dtype)

    def spread(self, per_row: Array) -> Array:
        """Each row's entry, repeated for each of its items."""
        return repeat(per_row, self.lengths, axis=0)

    def row_ids(self) -> np.ndarray:
        return self.spread(arange_like(self.count, self.splits))

    def positions(self, starts: Any = 0, step: int = 1) -> np.ndarray:
        """For item j of row i, `starts[i] + j * step`."""
        positions = self.spread(starts - self.starts * step)
        numbers = arange_like(self.total, positions)
        positions += numbers if step == 1 else numbers * step
        return positions

    def same_as(self, other: "Rows") -> bool:
        return self is other or bool(self.total == other.total and np.array_equal(self.splits, other.splits))


def check_same_rows(first: Rows, second: Rows, what: str) -> None:
    if first.count != second.count:
        raise ValueError(f"{what} must have the same number of rows, not {first.count} and {second.count}")
    if not first.same_as(second):
        i = int(np.argmax(first.lengths != second.lengths))
        lengths = f"{first.lengths[i]} in one and {second.lengths[i]} in the other"
        raise ValueError(f"{what} must have rows of the same lengths, but row {i} has length {lengths}")


def merged(partitions: Sequence[Rows]) -> Rows:
    """Neighbouring axes as one, whose rows hold the items of the innermost."""
    if len(partitions) == 1:
        return partitions[0]
    splits = partitions[0].splits
    for rows in partitions[1:]:
        splits = rows.splits[splits]
    return Rows(splits, common_dtype(partitions), None, partitions[-1].total)


def common_dtype(partitions: Sequence[Rows]) -> np.dtype:
    """int32 if every ragged axis has it."""
    return INT32 if {rows.dtype for rows in partitions if rows.uniform is None} == {INT32} else INT64


def grouped(ids: np.ndarray, count: int) -> tuple[np.ndarray, Rows]:
    """The stable order that brings items with one id together, and the `count` rows that they form."""
    if is_device_array(ids):
        order = np.argsort(ids, kind="stable")
        return order, rows_of_sorted(ids[order], count)
    rows = Rows.from_lengths(np.bincount(ids, minlength=count))
    order = np.empty(len(ids), INT64)
    counting_order(ids, rows.starts.copy(), order)
    return order, rows


def rows_of_sorted(ids: Array, count: int, dtype: np.dtype = INT64) -> Rows:
    """The `count` rows that items form whose ids are sorted, and from 0 to `count - 1`."""
    if is_device_array(ids):
        return Rows(np.searchsorted(ids, arange_like(count + 1, ids)), dtype, None, len(ids))
    return Rows.from_lengths(np.bincount(ids, minlength=count), dtype)


def as_integers(x: Any, name: str) -> np.ndarray:
    """Lengths, splits or indices as a plain integer array."""
    array = known(as_indices(x, name))
    if type(array) is not np.ndarray and not is_device_array(array):
        raise TypeError(f"{name} must be a dense array of integers, not a {type(x).__name__}")
    return array


def as_int64(x: Any, name: str) -> np.ndarray:
    """Integers for a kernel, not always a copy. One too large for int64 stays out of any range."""
    array = as_integers(x, name)
    if type(array) is np.ndarray:
        return kernel_input(index_input(array), INT64)
    return (np.minimum(array, _INT64_MAX) if array.dtype == np.uint64 else array).astype(INT64, copy=False)


def as_vector(x: Any, name: str) -> tuple[np.ndarray, np.dtype]:
    """A private int64 copy of non-negative integers, and the dtype of the splits that they ask for."""
    given = as_integers(x, name)
    if given.ndim != 1:
        raise ValueError(f"{name} must have one axis, not the shape {given.shape}")
    vector = given.astype(INT64)
    if vector.size and vector[vector.argmin()] < 0:
        i = int(np.argmax(vector < 0))
        raise ValueError(f"{name}[{i}] is {given[i]}, but must be from 0 to 2**63 - 1")
    return vector, INT32 if given.dtype.str[1:] == "i4" else INT64


def check_sorted(vector: np.ndarray, name: str) -> None:
    falls = vector[1:] < vector[:-1]
    if falls.size and falls[falls.argmax()]:
        i = int(falls.argmax()) + 1
        raise ValueError(f"{name} must never decrease, but {name}[{i}] is {vector[i]}, after {vector[i - 1]}")


def as_splits_dtype(dtype: DTypeLike, total: int = 0) -> np.dtype:
    """The argument `row_splits_dtype`, for an array with `total` items."""
    chosen = np.dtype(dtype)
    if chosen not in (INT32, INT64):
        raise TypeError(f"row_splits_dtype must be int32 or int64, not {chosen}")
    if chosen == INT32 and total > _INT32_MAX:
        raise ValueError(f"row_splits_dtype is int32, which cannot count {total} items")
    return chosen
