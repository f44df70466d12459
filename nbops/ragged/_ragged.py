"""The ragged array type. The other modules build on it, so its methods import them when called."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from nbops._core import Array, Shape, as_array, as_integer, untraced
from nbops.ragged._rows import Rows, as_vector, check_sorted

# A repr with more rows and elements than this shows only the ends of each axis.
_MOST_SHOWN = 64


def _method(function: Any) -> Any:
    def method(self: "Ragged", *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, f"`numpy.{function.__name__}` of this array."
    return method


class Ragged(NDArrayOperatorsMixin):
    """An immutable array whose rows differ in length: row i is `values[row_splits[i]:row_splits[i + 1]]`.

    Parameters
    ----------
    values : array_like or Ragged
        The items of all rows, end to end. They are not copied. A `Ragged` adds a ragged axis.
    row_splits : array_like of int
        Starts at 0, never decreases and ends at `len(values)`. It is copied; int32 stays int32.
    uniform_row_length : int, optional
        Declares that every row of ragged `values` has this length, so the axis is not ragged itself.

    Examples
    --------
    >>> r = Ragged([9, 8, 7, 6, 5, 4], [0, 3, 3, 5, 6])
    >>> r
    Ragged([[9, 8, 7], [], [6, 5], [4]], dtype=int64)
    >>> r.shape, r.sum(axis=1)
    ((4, None), array([24,  0, 11,  4]))
    """

    __module__ = "nbops.ragged"
    # Above those of masked arrays and of every pandas object, so that they defer to us.
    __array_priority__ = __pandas_priority__ = 20_000
    __slots__ = ("_flat", "_partitions")
    _flat: Array
    _partitions: tuple[Rows, ...]

    def __init__(self, values: Any, row_splits: Any, uniform_row_length: int | None = None) -> None:
        values = as_items(values, "values")
        splits, dtype = as_vector(row_splits, "row_splits")
        if len(splits) == 0 or splits[0] != 0:
            raise ValueError(f"row_splits must start with 0, not with {splits[:1].tolist()}")
        check_sorted(splits, "row_splits")
        if splits[-1] != len(values):
            raise ValueError(f"row_splits ends at {splits[-1]}, but there are {len(values)} values")
        if uniform_row_length is not None:
            uniform_row_length = as_integer(uniform_row_length, "uniform_row_length", 0)
            if not isinstance(values, Ragged):
                raise ValueError("uniform_row_length is for ragged values; reshape dense ones instead")
            if (np.diff(splits) != uniform_row_length).any():
                raise ValueError(f"uniform_row_length is {uniform_row_length}, but some row's length is not")
        self._flat, inner = parts(values)
        self._partitions = (Rows(splits, dtype, uniform_row_length), *inner)

    def __reduce__(self) -> tuple[Any, ...]:
        uniform = self._partitions[0].uniform
        return Ragged, (self.values, self.row_splits) + (() if uniform is None else (uniform,))

    @property
    def values(self) -> Array:
        """The items of all rows, end to end: a `Ragged` if there is a further ragged axis."""
        return assemble(self._flat, self._partitions[1:])

    @property
    def flat_values(self) -> Array:
        """The dense array of the items of the innermost ragged axis."""
        return self._flat

    @property
    def row_splits(self) -> np.ndarray:
        """Where each row starts in `values`, and where the last one ends. Read-only."""
        return self._partitions[0].shown

    @property
    def nested_row_splits(self) -> tuple[np.ndarray, ...]:
        """The splits of each ragged axis, the outermost first."""
        return tuple(rows.shown for rows in self._partitions)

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
        return len(self._partitions) + self._flat.ndim

    @property
    def size(self) -> int:
        return self._flat.size

    @property
    def dtype(self) -> np.dtype:
        return self._flat.dtype

    def row_lengths(self, axis: int = 1) -> Any:
        """The lengths along `axis`, in an array shaped like the axes before it."""
        axis = normalize_axis_index(axis, self.ndim)
        if axis == 0:
            return len(self)
        if axis > self.ragged_rank:
            shape, inner = self._flat.shape, axis - self.ragged_rank
            return assemble(np.full(shape[:inner], shape[inner], self.row_splits.dtype), self._partitions)
        rows = self._partitions[axis - 1]
        return assemble(rows.lengths.astype(rows.dtype), self._partitions[: axis - 1])

    def row_ids(self) -> np.ndarray:
        """The row of each item of `values`."""
        return self._partitions[0].row_ids().astype(self.row_splits.dtype, copy=False)

    def bounding_shape(self) -> Shape:
        """The shape of the smallest dense array that holds every row."""
        return (len(self), *(rows.longest for rows in self._partitions), *self._flat.shape[1:])

    def with_values(self, values: Any) -> "Ragged":
        """The same rows with other `values`, of any dtype and inner shape."""
        return _replace(values, "values", self._partitions[:1])

    def with_flat_values(self, flat_values: Any) -> "Ragged":
        """The same rows, on every ragged axis, with other `flat_values`."""
        return _replace(flat_values, "flat_values", self._partitions)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Ragged":
        return assemble(self._flat.astype(dtype, copy=copy), self._partitions)

    def copy(self) -> "Ragged":
        return assemble(self._flat.copy(), self._partitions)

    def to_list(self) -> list[Any]:
        """Nested Python lists."""
        items = np.asarray(self._flat).tolist()
        for rows in reversed(self._partitions):
            items = [items[start:stop] for start, stop in itertools.pairwise(rows.splits.tolist())]
        return items

    def to_dense(
        self,
        default_value: Any = None,
        shape: Sequence[int | None] | None = None,
        side: Literal["right", "left"] = "right",
    ) -> Array:
        """The rows padded to one length. See `nbops.ragged.to_dense`."""
        from nbops.ragged._dense import to_dense

        return to_dense(self, default_value, shape, side)

    def to_sparse(self) -> Any:
        """A `scipy.sparse.coo_array` of the bounding shape, which stores every item, zeros included."""
        from nbops.ragged._interchange import to_sparse

        return to_sparse(self)

    def to_arrow(self) -> Any:
        """A pyarrow list array, large for int64 splits. It shares the splits and contiguous numbers."""
        from nbops.ragged._interchange import to_arrow

        return to_arrow(self)

    def __len__(self) -> int:
        return self._partitions[0].count

    def __iter__(self) -> Iterator[Array]:
        from nbops.ragged._join import unstack

        return iter(unstack(self))

    def __getitem__(self, key: Any) -> Array:
        from nbops.ragged._indexing import get_item

        return get_item(self, key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from nbops.ragged._dispatch import apply_ufunc

        return apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from nbops.ragged._dispatch import apply_function

        return apply_function(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a Ragged is not a dense array; use .to_dense() or .flat_values")

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a Ragged is ambiguous; use .any(), .all() or len()")

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __repr__(self) -> str:
        plain = assemble(untraced(self._flat), self._partitions)
        entries = sum(rows.count for rows in self._partitions) + math.prod(filter(None, self._flat.shape))
        edge = _MOST_SHOWN if entries <= _MOST_SHOWN else max(5 - self.ndim, 1)
        return f"Ragged({_abridged(plain, edge)}, dtype={self.dtype})"

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    min, max, argmin, argmax = map(_method, (np.min, np.max, np.argmin, np.argmax))
    any, all, cumsum, clip, round = map(_method, (np.any, np.all, np.cumsum, np.clip, np.round))

    def _not_in_place(self, other: Any) -> Any:
        """Python then rebinds the name, as it does for a tuple."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ifloordiv__ = __imod__ = _not_in_place
    __ipow__ = __ilshift__ = __irshift__ = __iand__ = __ixor__ = __ior__ = _not_in_place


def parts(x: Array) -> tuple[Array, tuple[Rows, ...]]:
    """The flat values and the partitions, of which a dense array has none."""
    return (x._flat, x._partitions) if isinstance(x, Ragged) else (x, ())


def assemble(values: Array, partitions: Sequence[Rows]) -> Any:
    """`values` cut into rows. Uniform axes with no ragged one inside them become dense."""
    flat, inner = parts(values)
    partitions = (*partitions, *inner)
    while partitions and partitions[-1].uniform is not None:
        rows, partitions = partitions[-1], partitions[:-1]
        flat = flat.reshape(rows.count, rows.uniform, *flat.shape[1:])
    if not partitions:
        return flat
    ragged = object.__new__(Ragged)
    ragged._flat, ragged._partitions = flat, partitions
    return ragged


def nest(values: Array, rows: Rows) -> Any:
    return assemble(values, (rows,))


def peel(x: Array) -> tuple[Array, Rows]:
    """The inverse of `nest`, for a ragged or dense array with two axes or more."""
    if isinstance(x, Ragged):
        return x.values, x._partitions[0]
    count, length, *inner = x.shape
    return x.reshape(count * length, *inner), Rows.of_length(length, count)


def as_items(x: Any, name: str) -> Array:
    """A ragged or dense array with a first axis."""
    array = as_array(x, name)
    if array.ndim == 0:
        raise ValueError(f"{name} must have at least one axis, but is the scalar {x!r}")
    return array


def _replace(values: Any, name: str, partitions: tuple[Rows, ...]) -> Ragged:
    values = as_items(values, name)
    if len(values) != partitions[-1].total:
        raise ValueError(f"{name} has length {len(values)}, but the rows hold {partitions[-1].total} items")
    if partitions[-1].uniform is not None and not isinstance(values, Ragged):
        raise ValueError(f"{name} must be ragged, since the axis outside it is uniform")
    return assemble(values, partitions)


def _abridged(x: Array, edge: int) -> str:
    count = len(x)
    shown = range(count) if count <= 2 * edge else [*range(edge), None, *range(count - edge, count)]

    def text(i: int) -> str:
        if x.ndim > 1:
            return _abridged(x[i], edge)
        return np.array2string(x[i : i + 1], precision=min(np.get_printoptions()["precision"], 6))[1:-1]

    return "[" + ", ".join("..." if i is None else text(i) for i in shown) + "]"
