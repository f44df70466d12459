"""The ragged array type. The other modules build on it, so its methods find them on first use."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from nbops._core import (
    Array,
    Call,
    Deferrable,
    Shape,
    as_array,
    as_axis,
    as_integer,
    handed_back,
    is_device_array,
    on_device_of,
    on_first_use,
    on_host,
)
from nbops.ragged._bridge import bridged, bridged_method, bridged_property
from nbops.ragged._rows import Rows, gpu_array

_to_dense = on_first_use("nbops.ragged._construction.dense:to_dense")
_to_sparse = on_first_use("nbops.ragged._construction.interchange:to_sparse")
_to_arrow = on_first_use("nbops.ragged._construction.interchange:to_arrow")
_unstack = on_first_use("nbops.ragged._construction.join:unstack")
_get_item = on_first_use("nbops.ragged._indexing.subscript:get_item")
_apply_ufunc = on_first_use("nbops.ragged._dispatch:apply_ufunc")
_apply_function = on_first_use("nbops.ragged._dispatch:apply_function")
_represent = on_first_use("nbops.ragged._text:represent")


def _method(function: Any) -> Any:
    def call(self: "Ragged", *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    call.__name__, call.__doc__ = function.__name__, f"`numpy.{function.__name__}` of this array."
    return call


class Ragged(NDArrayOperatorsMixin, Deferrable):
    """An immutable array whose rows differ in length: row i is `values[row_splits[i]:row_splits[i + 1]]`.

    Parameters
    ----------
    values : array_like or Ragged
        The items of all rows, end to end. They are not copied. A `Ragged` adds a ragged axis.
    row_splits : array_like of int
        One more than there are rows. They are copied; int32 stays int32.
    uniform_row_length : int, optional
        Declares that every row of ragged `values` has this length, so the axis is not ragged itself.

    Raises
    ------
    ValueError
        Unless the splits start at 0, never decrease and end at `len(values)`.

    Notes
    -----
    If either argument is on a GPU, so is the whole array, and its members give arrays of that library.

    Examples
    --------
    >>> r = Ragged([9, 8, 7, 6, 5, 4], [0, 3, 3, 5, 6])
    >>> r
    Ragged([[9, 8, 7], [], [6, 5], [4]], dtype=int64)
    >>> r.shape, r.sum(axis=1)
    ((4, None), array([24,  0, 11,  4]))
    """

    # Above those of masked arrays and of every pandas object, so that they defer to us.
    __array_priority__ = __pandas_priority__ = 20_000
    __slots__ = ("_flat", "_partitions", "_recipe")
    _flat: Array
    _partitions: tuple[Rows, ...]

    def __init__(self, values: Any, row_splits: Any, uniform_row_length: int | None = None) -> None:
        made = bridged(_from_splits, (values, row_splits, uniform_row_length), {})
        self._flat, self._partitions, self._recipe = made._flat, made._partitions, made._recipe

    def _handed_back(self) -> "Ragged":
        """For a user. Its recipe gives calls this array again, and tells the bridge whose arrays it holds."""
        rows, flat = self._partitions[0], gpu_array(self._flat)
        if not rows.on_gpu or self._recipe is not None:
            return self
        # The user may yet resize the source, or write to it.
        if is_device_array(self._flat) and flat.source is not None:
            recipe = Call(Ragged.with_flat_values, (self, flat.source), {})
        else:
            recipe = Call(_first, (self, rows.library_sample), {})
        return unchecked(self._flat, self._partitions, recipe)

    @bridged_method
    def __reduce__(self) -> tuple[Any, ...]:
        uniform = self._partitions[0].uniform
        return Ragged, (self.values, self.row_splits) + (() if uniform is None else (uniform,))

    @bridged_property
    def values(self) -> Array:
        """The items of all rows, end to end. They are a `Ragged` if there is a further ragged axis."""
        return assemble(self._flat, self._partitions[1:])

    @bridged_property
    def flat_values(self) -> Array:
        """The dense array of the items of the innermost ragged axis."""
        return self._flat

    @bridged_property
    def row_splits(self) -> Array:
        """Where each row starts in `values`, and where the last one ends. Read-only, or on a GPU a copy."""
        return self._partitions[0].user_splits

    @bridged_property
    def nested_row_splits(self) -> tuple[Array, ...]:
        """The splits of each ragged axis, the outermost first."""
        return tuple(rows.user_splits for rows in self._partitions)

    @property
    def ragged_rank(self) -> int:
        """The number of axes that have splits."""
        return len(self._partitions)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The length of each axis, with None for a ragged one."""
        return (len(self), *(rows.uniform for rows in self._partitions), *self._flat.shape[1:])

    @property
    def ndim(self) -> int:
        """The number of axes, ragged or not."""
        return len(self._partitions) + self._flat.ndim

    @property
    def size(self) -> int:
        """The number of scalars."""
        return self._flat.size

    @property
    def dtype(self) -> np.dtype:
        """That of the values."""
        return self._flat.dtype

    @bridged_method
    def row_lengths(self, axis: int = 1) -> Any:
        """The lengths of the rows along an axis.

        Parameters
        ----------
        axis
            Any axis, ragged or not.

        Returns
        -------
        ndarray, Ragged or int
            Shaped like the axes before `axis`.
        """
        axis = as_axis(axis, self.ndim)
        if axis == 0:
            return len(self)
        if axis > self.ragged_rank:
            shape, inner = self._flat.shape, axis - self.ragged_rank
            rows = self._partitions[0]
            lengths = np.full_like(rows.splits, shape[inner], rows.dtype, shape=shape[:inner])
            return for_user(assemble(lengths, self._partitions))
        rows = self._partitions[axis - 1]
        return for_user(assemble(rows.lengths.astype(rows.dtype), self._partitions[: axis - 1]))

    @bridged_method
    def row_ids(self) -> Array:
        """The row of each item of `values`."""
        rows = self._partitions[0]
        return for_user(rows.row_ids().astype(rows.dtype, copy=False))

    @bridged_method
    def bounding_shape(self) -> Shape:
        """The shape of the smallest dense array that holds every row."""
        return bounding_shape(self)

    def with_values(self, values: Any) -> "Ragged":
        """The same rows with other `values`.

        Parameters
        ----------
        values
            As many items as before, of any dtype and inner shape. They are not copied.

        Returns
        -------
        Ragged
        """
        return bridged(_refilled, (self, values, "values", 1), {})

    def with_flat_values(self, flat_values: Any) -> "Ragged":
        """The same rows, on every ragged axis, with other `flat_values`.

        Parameters
        ----------
        flat_values
            As many items as before, of any dtype and inner shape. They are not copied.

        Returns
        -------
        Ragged
        """
        arguments = self, flat_values, "flat_values", None
        is_plain = self._recipe is None and type(flat_values) is np.ndarray
        return _refilled(*arguments) if is_plain else bridged(_refilled, arguments, {})

    @bridged_method
    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Ragged":
        """The same rows, with the values cast as by `numpy.astype`."""
        return assemble(self._flat.astype(dtype, copy=copy), self._partitions)

    @bridged_method
    def copy(self) -> "Ragged":
        """The same rows, with a copy of the values."""
        return assemble(self._flat.copy(), self._partitions)

    @bridged_method
    def to_list(self) -> list[Any]:
        """Nested Python lists."""
        flat, partitions = parts(_on_host(self) if self._partitions[0].on_gpu else self)
        items = np.asarray(flat).tolist()
        for rows in reversed(partitions):
            items = [items[start:stop] for start, stop in itertools.pairwise(rows.splits.tolist())]
        return items

    def to_dense(
        self,
        default_value: Any = None,
        shape: Sequence[int | None] | None = None,
        side: Literal["right", "left"] = "right",
    ) -> Array:
        """The rows padded to one length.

        Parameters
        ----------
        default_value, shape, side
            As in `nbops.ragged.to_dense`.

        Returns
        -------
        ndarray
        """
        return _to_dense(self, default_value, shape, side)

    def to_sparse(self) -> Any:
        """A `scipy.sparse.coo_array` of the bounding shape, which stores every item, zeros included."""
        return _to_sparse(self)

    def to_arrow(self) -> Any:
        """A pyarrow list array, large for int64 splits. It shares the splits and contiguous numbers."""
        return _to_arrow(self)

    def __len__(self) -> int:
        return self._partitions[0].count

    def __iter__(self) -> Iterator[Array]:
        return iter(_unstack(self))

    def __getitem__(self, key: Any) -> Array:
        return _get_item(self, key) if self._recipe is None else bridged(_get_item, (self, key), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _apply_function(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a Ragged is not a dense array; use .to_dense() or .flat_values")

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a Ragged is ambiguous; use .any(), .all() or len()")

    @bridged_method
    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    @bridged_method
    def __repr__(self) -> str:
        return _represent(self)

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    min, max, argmin, argmax = map(_method, (np.min, np.max, np.argmin, np.argmax))
    any, all, cumsum, clip, round = map(_method, (np.any, np.all, np.cumsum, np.clip, np.round))

    def _not_in_place(self, other: Any) -> Any:
        """Python then rebinds the name, as it does for a tuple."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ifloordiv__ = __imod__ = _not_in_place
    __ipow__ = __ilshift__ = __irshift__ = __iand__ = __ixor__ = __ior__ = _not_in_place


def parts(x: Array | Ragged) -> tuple[Array, tuple[Rows, ...]]:
    """The flat values and the partitions, of which a dense array has none."""
    return (x._flat, x._partitions) if isinstance(x, Ragged) else (x, ())


def assemble(values: Array, partitions: Sequence[Rows]) -> Any:
    """`values` cut into rows. Uniform axes with no ragged one inside them become dense.

    If the values or the outermost rows are on a GPU, the rest follows them.
    """
    flat, inner = parts(values)
    partitions = (*partitions, *inner)
    while partitions and (uniform := partitions[-1].uniform) is not None:
        rows, partitions = partitions[-1], partitions[:-1]
        flat = flat.reshape(rows.count, uniform, *flat.shape[1:])
    if not partitions:
        return flat
    if type(flat) is not np.ndarray and (device := gpu_array(flat)) is not None:
        partitions = tuple(rows.on_device_of(device) for rows in partitions)
    elif partitions[0].on_gpu:
        return assemble(on_device_of(flat, partitions[0].splits), partitions)
    return unchecked(flat, partitions)


def unchecked(flat: Array, partitions: tuple[Rows, ...], recipe: Call | None = None) -> Ragged:
    ragged = object.__new__(Ragged)
    ragged._flat, ragged._partitions, ragged._recipe = flat, partitions, recipe
    return ragged


def together(*arrays: Array | Ragged | None) -> Sequence[Any]:
    """Ragged and dense arrays, all on the GPU if one is. None stays None."""
    for x in arrays:
        flat = x._flat if type(x) is Ragged else x
        if type(flat) is not np.ndarray and (device := gpu_array(flat)) is not None:
            return [
                y if y is None else assemble(on_device_of(parts(y)[0], device), parts(y)[1]) for y in arrays
            ]
    return arrays


def for_user(x: Array | Ragged) -> Any:
    """`x` in the user's library. The bridge misses arrays that are traced, or deep in a list."""
    return x._handed_back() if type(x) is Ragged else handed_back(x)


def _on_host(r: Ragged) -> Ragged:
    partitions = [Rows(on_host(rows.splits), rows.dtype, rows.uniform) for rows in r._partitions]
    return assemble(on_host(r._flat), partitions)


def _first(r: Ragged, library_sample: Any) -> Ragged:
    return r


def _from_splits(values: Any, row_splits: Any, uniform: Any) -> Ragged:
    values = as_items(values, "values")
    rows = Rows.from_splits(row_splits, len(values))
    if uniform is not None:
        rows.uniform = as_integer(uniform, "uniform_row_length", 0)
        if not isinstance(values, Ragged):
            raise ValueError("uniform_row_length is for ragged values; reshape dense ones instead")
        if (rows.lengths != rows.uniform).any():
            raise ValueError(f"uniform_row_length is {uniform}, but some row's length is not")
    return nest(values, rows)


def bounding_shape(r: Ragged) -> Shape:
    return (len(r), *(rows.longest for rows in r._partitions), *r._flat.shape[1:])


def nest(values: Array, rows: Rows) -> Any:
    return assemble(values, (rows,))


def peel(x: Array | Ragged) -> tuple[Array, Rows]:
    """The inverse of `nest`, for a ragged or dense array with two axes or more."""
    if isinstance(x, Ragged):
        return assemble(x._flat, x._partitions[1:]), x._partitions[0]
    count, length, *inner = x.shape
    return x.reshape(count * length, *inner), Rows.of_length(length, count, like=x)


def as_items(x: Any, name: str) -> Array:
    """A ragged or dense array with a first axis."""
    array = as_array(x, name)
    if array.ndim == 0:
        raise ValueError(f"{name} must have at least one axis, but is the scalar {x!r}")
    return array


def _refilled(r: Ragged, values: Any, name: str, depth: int | None) -> Ragged:
    values, partitions = as_items(values, name), r._partitions[:depth]
    if len(values) != partitions[-1].total:
        raise ValueError(f"{name} has length {len(values)}, but the rows hold {partitions[-1].total} items")
    if partitions[-1].uniform is not None and not isinstance(values, Ragged):
        raise ValueError(f"{name} must be ragged, since the axis outside it is uniform")
    return assemble(values, partitions)
