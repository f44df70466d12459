"""To and from SciPy's sparse arrays and Arrow's list arrays. Gradients do not pass through these."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from nbops._core import native
from nbops.ragged._construction.join import end_to_end
from nbops.ragged._ragged import Ragged, assemble, parts
from nbops.ragged._rows import INT32, INT64, Rows, as_splits_dtype, as_vector


def to_sparse(r: Ragged) -> Any:
    from scipy.sparse import coo_array

    flat, partitions = parts(r)
    values, coordinates = np.array(flat, native(flat.dtype)).reshape(-1), [np.arange(len(r))]
    inner = [Rows.of_length(n, math.prod(flat.shape[:axis])) for axis, n in enumerate(flat.shape) if axis]
    for rows in (*partitions, *inner):
        coordinates = [*map(rows.spread, coordinates), rows.positions()]
    return coo_array((values, tuple(coordinates)), shape=r.bounding_shape())


def from_sparse(x: Any, row_splits_dtype: DTypeLike = np.int64) -> Ragged:
    """The stored entries of a SciPy sparse array.

    Parameters
    ----------
    x
        A sparse array or matrix. Stored zeros count as entries, and duplicates are added up.
    row_splits_dtype
        int32 or int64.

    Returns
    -------
    Ragged
        Every axis after the first is ragged, and a row on any of them ends with the last item that holds
        an entry.

    Raises
    ------
    ValueError
        Unless the entries fill each innermost row from column 0 on, and `x` has two axes or more.
    TypeError
        If `x` is not sparse.
    """
    from scipy.sparse import issparse

    if not issparse(x):
        raise TypeError(f"x must be a SciPy sparse array or matrix, not {type(x).__name__}")
    if x.ndim < 2:
        raise ValueError(f"x must have at least two axes, not the shape {x.shape}")
    innermost, outside = (x, []) if x.ndim == 2 else _innermost_rows(x, as_splits_dtype(row_splits_dtype))
    matrix = innermost.tocsr(copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    rows = Rows(matrix.indptr.astype(INT64), as_splits_dtype(row_splits_dtype, matrix.nnz))
    columns = rows.positions()
    if (gaps := matrix.indices != columns).any():
        i = gaps.argmax()
        raise ValueError(
            f"x has a gap: row {rows.row_ids()[i]} stores column {matrix.indices[i]} but not {columns[i]}"
        )
    return assemble(matrix.data, (*outside, rows))


def _innermost_rows(x: Any, dtype: np.dtype) -> tuple[Any, list[Rows]]:
    """A matrix of the innermost rows of a COO array, and the partitions of the axes outside them."""
    owners, *between, columns = x.coords
    partitions, count = [], x.shape[0]
    for positions in between:
        lengths = np.zeros(count, INT64)
        np.maximum.at(lengths, owners, positions.astype(INT64) + 1)
        rows = Rows.from_lengths(lengths, dtype)
        partitions.append(rows)
        owners, count = rows.splits[owners] + positions, rows.total
    return type(x)((x.data, (owners, columns)), shape=(count, x.shape[-1])), partitions


def to_arrow(r: Ragged) -> Any:
    import pyarrow as pa

    def of_length(items: Any, length: int, count: int) -> Any:
        return pa.Array.from_buffers(pa.list_(items.type, length), count, [None], children=[items])

    flat, partitions = parts(r)
    values = np.asarray(flat, native(flat.dtype))
    # pyarrow would cut a string of fixed width at its first zero byte.
    text = {"S": pa.binary(), "U": pa.string(), "T": pa.string()}.get(values.dtype.kind)
    array = pa.array(values.reshape(-1) if text is None else values.reshape(-1).astype(object), text)
    for axis in range(values.ndim - 1, 0, -1):
        array = of_length(array, values.shape[axis], math.prod(values.shape[:axis]))
    for rows in reversed(partitions):
        if rows.uniform is None:
            array = (pa.ListArray if rows.dtype == INT32 else pa.LargeListArray).from_arrays(
                rows.user_splits, array
            )
        else:
            array = of_length(array, rows.uniform, rows.count)
    return array


def from_arrow(array: Any) -> Ragged:
    """A ragged array from an Arrow list array.

    Parameters
    ----------
    array
        It may be nested, sliced or chunked. Anything that exports Arrow data, such as a pandas Series,
        is accepted. Numbers in a single chunk are not copied.

    Returns
    -------
    Ragged
        Lists of a fixed size become uniform axes, and strings become objects.

    Raises
    ------
    ValueError
        If a list or a value is null.
    TypeError
        If `array` is not an Arrow array of lists.
    """
    import pyarrow as pa

    if hasattr(array, "__arrow_c_array__"):
        array = pa.chunked_array([pa.array(array)])
    elif not hasattr(array, "__arrow_c_stream__"):
        raise TypeError(f"array must be an Arrow array, not {type(array).__name__}")
    array = pa.chunked_array(array)
    if not _is_list(array.type):
        raise TypeError(f"array must hold lists, not {array.type}")
    chunks: list[Any] = [_from_chunk(chunk) for chunk in array.chunks or [pa.array([], array.type)]]
    return cast(Ragged, chunks[0] if len(chunks) == 1 else end_to_end(chunks))


def _is_list(kind: Any) -> bool:
    import pyarrow as pa

    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def _from_chunk(array: Any) -> Ragged:
    import pyarrow as pa

    partitions: list[Rows] = []
    while True:
        if pa.types.is_dictionary(array.type):  # the dictionary may hold nulls too
            array = array.dictionary_decode()
        if array.null_count:
            what = "lists" if _is_list(array.type) else "values"
            raise ValueError(
                f"array has {array.null_count} null {what} on axis {len(partitions)}, "
                "which a Ragged cannot hold; fill or drop them first"
            )
        if not _is_list(array.type):
            break
        if isinstance(array.type, pa.FixedSizeListType):
            rows = Rows.of_length(array.type.list_size, len(array))
        else:
            rows = Rows.from_lengths(
                *as_vector(array.value_lengths().to_numpy(), "the lengths of array's lists")
            )
        array = array.flatten()
        if len(array) != rows.total:
            raise ValueError(
                f"array's lists have {rows.total} items by their offsets, but {len(array)} values"
            )
        partitions.append(rows)
    if all(rows.uniform is not None for rows in partitions):
        partitions[0] = Rows(partitions[0].splits)
    return assemble(
        np.zeros(0) if pa.types.is_null(array.type) else array.to_numpy(zero_copy_only=False), partitions
    )
