"""gather_nd and scatter_nd: each is the other's adjoint."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Op,
    Shape,
    Signature,
    Spec,
    Wanted,
    as_array,
    as_integer,
    as_shape,
    native,
    on_first_use,
    portable,
)
from nbops._core.indices import as_indices, index_input
from nbops._families.reduction.common.extrema import MAXIMUM
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.record import Reduction
from nbops._families.segmented.ids import reduce_by_id
from nbops.autodiff.batching import Batch, batches
from nbops.indexing._cpu.gather import flatten

_GATHER = Signature("params(batch_dims:), indices(batch_dims:) -> (...)")
# Positions are made and used this many at a time, so that they stay in the L2 cache.
_BLOCK = 32768
# NumPy picks the elements at so few indices before our loop has started.
_FEW = 256
# The memory allowed for all the positions at once, or for a contiguous copy of `params`.
_SCRATCH_BYTES = 2**23


@portable(_GATHER, on_first_use("nbops.indexing._dask:gather_nd"))
def gather_nd(params: ArrayLike, indices: ArrayLike, batch_dims: int = 0) -> Array:
    """The elements or slices of `params` at index tuples: `out[i] = params[*indices[i]]`.

    Parameters
    ----------
    params
        An array of any dtype.
    indices
        Integers, with one index tuple along the last axis. A negative index counts from the end.
    batch_dims
        The number of leading axes that the two share: `out[b, i] = params[b, *indices[b, i]]`.

    Returns
    -------
    ndarray
        Of shape `indices.shape[:-1] + params.shape[batch_dims + indices.shape[-1]:]`.

    Raises
    ------
    IndexError
        If an index is out of range.

    Examples
    --------
    >>> gather_nd([[1, 2], [3, 4]], [[0, 1], [-1, 0]])
    array([2, 3])
    >>> gather_nd([[1, 2], [3, 4]], [[1], [0]], batch_dims=1)
    array([2, 3])
    """
    x, tuples = as_array(params, "params"), as_indices(indices, "indices")
    batch_dims = as_integer(batch_dims, "batch_dims", minimum=0)
    _gathered_shape(x.shape, tuples.shape, batch_dims)
    return _gather_nd(x, tuples, batch_dims=batch_dims)


@portable("indices(...), updates(...) -> (...)", on_first_use("nbops.indexing._dask:scatter_nd"))
def scatter_nd(indices: ArrayLike, updates: ArrayLike, shape: int | Sequence[int]) -> Array:
    """Zeros of the given shape, with `updates[i]` added at each index tuple `indices[i]`.

    Duplicates add up, as accurately as in `segment_sum` but in the dtype of `updates`.

    Parameters
    ----------
    indices
        As in `gather_nd`.
    updates
        Numbers that broadcast to the shape `indices.shape[:-1] + shape[indices.shape[-1]:]`.
    shape
        The shape of the result.

    Returns
    -------
    ndarray
        Of that shape, and of the dtype of `updates`.

    Raises
    ------
    IndexError
        If an index is out of range.
    ValueError
        If `updates` does not fit the indices, or `shape` is too large.
    TypeError
        If `updates` does not hold numbers.

    Examples
    --------
    >>> scatter_nd([[0], [-1], [0]], [1.0, 2.0, 3.0], (4,))
    array([4., 0., 0., 2.])
    """
    tuples, x = as_indices(indices, "indices"), as_array(updates, "updates")
    shape = as_shape(shape, "shape")
    if x.dtype.kind not in "biufcmO":
        raise TypeError(f"updates must hold numbers, not {x.dtype}")
    if math.prod(filter(None, shape)) * x.dtype.itemsize > np.iinfo(np.intp).max:
        raise ValueError(f"shape {shape} is too large")
    needed = _gathered_shape(shape, tuples.shape, 0)
    if x.shape != needed:
        try:
            x = np.broadcast_to(x, needed)
        except ValueError:
            raise ValueError(f"updates has shape {x.shape}, but these indices need {needed}") from None
    return _scatter_nd(x, tuples, shape=shape, batch_dims=0)


def _gathered_shape(shape: Shape, indices: Shape, batch_dims: int) -> Shape:
    if len(indices) <= batch_dims:
        raise ValueError(
            f"indices has shape {indices}, which leaves no axis for the tuples after {batch_dims} batch axes"
        )
    if batch_dims + indices[-1] > len(shape):
        raise IndexError(
            f"indices has tuples of {indices[-1]} after {batch_dims} batch axes: too many for shape {shape}"
        )
    if shape[:batch_dims] != indices[:batch_dims]:
        raise ValueError(
            f"the first {batch_dims} axes of params, {shape}, and of indices, {indices}, must agree"
        )
    return indices[:-1] + shape[batch_dims + indices[-1] :]


class Positions:
    """The index tuples as positions among the `rows` slices of an array of the given shape."""

    def __init__(self, shape: Shape, indices: np.ndarray, batch_dims: int) -> None:
        self.indices, self.batch_dims, self.axes = indices, batch_dims, batch_dims + indices.shape[-1]
        self.rows, self.inner = math.prod(shape[: self.axes]), math.prod(shape[self.axes :])
        self.count, self.per_batch = math.prod(indices.shape[:-1]), math.prod(indices.shape[batch_dims:-1])
        # An empty tuple picks the whole, as index 0 does along a new axis.
        self.lengths = shape[batch_dims : self.axes] or (1,)
        self.flat = index_input(indices).ravel() if indices.shape[-1] else np.zeros(self.count, np.int64)

    def __getitem__(self, tuples: slice) -> np.ndarray:
        start, stop, _ = tuples.indices(self.count)
        return self._write(start, stop, np.empty(stop - start, np.int64))

    def all(self) -> np.ndarray:
        out = np.empty(self.count, np.int64)
        run_chunks(lambda i, j: self._write(i, j, out[i:j]), self.count, 0.4 * len(self.lengths))
        return out

    def by_axis(self, tuples: slice) -> tuple[np.ndarray, ...]:
        """Some of the tuples, checked, as one index array for each of the `axes`."""
        start, count = tuples.start, len(self[tuples])
        columns = self.flat.reshape(self.count, -1)[tuples, : self.axes - self.batch_dims].T
        if not self.batch_dims:
            return tuple(columns)
        members = np.arange(start, start + count) // self.per_batch
        return (*np.unravel_index(members, self.indices.shape[: self.batch_dims]), *columns)

    def _write(self, start: int, stop: int, out: np.ndarray) -> np.ndarray:
        if start < stop and not flatten(start, stop, self.flat, self.lengths, self.per_batch, out):
            raise self.out_of_range()
        return out

    def out_of_range(self) -> IndexError:
        tuples, lengths = self.flat.reshape(self.indices.shape), np.array(self.lengths)
        at = np.unravel_index(((tuples < -lengths) | (tuples >= lengths)).argmax(), tuples.shape)
        return IndexError(
            f"indices[{', '.join(map(str, at))}] = {self.indices[at]} is out of range "
            f"for axis {self.batch_dims + at[-1]}, of length {self.lengths[at[-1]]}"
        )


def _gather_cpu(x: np.ndarray, indices: np.ndarray, batch_dims: int) -> Array:
    is_few = 0 < indices.size <= _FEW and indices.ndim == 2 and indices.dtype.kind == "i"
    if is_few and not batch_dims and x.ndim == indices.shape[1]:
        try:
            return x[tuple(indices.T)]
        except IndexError:
            pass  # to name the index below
    positions = Positions(x.shape, indices, batch_dims)
    shape = indices.shape[:-1] + x.shape[positions.axes :]
    if positions.count == 0:
        return np.empty(shape, x.dtype)
    is_strided = not (x.flags.c_contiguous and x.flags.aligned)
    if is_strided and positions.count >= positions.rows and x.nbytes <= _SCRATCH_BYTES:
        x, is_strided = x.copy(), False  # take is faster than indexing by several arrays
    table = x if is_strided else x.reshape(positions.rows, positions.inner)
    if not is_strided and positions.count <= _BLOCK and positions.count * positions.inner <= 8 * _BLOCK:
        if positions.axes == 1 and batch_dims == 0 and x.size:
            with contextlib.suppress(IndexError):  # take checks for itself, and we then name the index
                return table.take(positions.flat, axis=0).reshape(shape)[()]
        return table.take(positions[:], axis=0, mode="clip").reshape(shape)[()]
    out = np.empty(
        (positions.count, *(x.shape[positions.axes :] if is_strided else table.shape[1:])), x.dtype
    )
    step = max(1, _BLOCK // max(1, positions.inner)) if is_strided else _BLOCK

    def take(start: int, stop: int) -> None:
        for begin in range(start, stop, step):
            block = slice(begin, min(stop, begin + step))
            if is_strided:
                out[block] = x[positions.by_axis(block)]
            else:  # in its default mode, take would write to a copy of `out`
                table.take(positions[block], axis=0, out=out[block], mode="clip")

    run_chunks(take, positions.count, 0 if x.dtype.hasobject else 2 + 0.06 * x.itemsize * positions.inner)
    return out.reshape(shape)[()]


def addition(dtype: np.dtype) -> Reduction:
    """As in NumPy, booleans add up to whether any is true."""
    return MAXIMUM if dtype.kind == "b" else SUM


def _scatter_cpu(x: np.ndarray, indices: np.ndarray, shape: Shape, batch_dims: int) -> np.ndarray:
    positions, dtype = Positions(shape, indices, batch_dims), native(x.dtype)
    updates, flat = x.reshape(positions.count, positions.inner), positions.flat
    if positions.axes == 1 and batch_dims == 0 and flat.size and flat[flat.argmin()] >= 0:
        with contextlib.suppress(IndexError):  # these are segment ids; the other way names a wrong one
            return reduce_by_id(addition(dtype), (updates,), flat, positions.rows, dtype)[0].reshape(shape)
    # The sum may read the positions several times, so they are kept if they fit.
    ids = positions.all() if 8 * positions.count <= _SCRATCH_BYTES else positions
    return reduce_by_id(addition(dtype), (updates,), ids, positions.rows, dtype)[0].reshape(shape)


def _gather_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, indices: Array, batch_dims: int
) -> Gradients:
    return _scatter_nd(g, indices, shape=x.shape, batch_dims=batch_dims), None


def _scatter_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, indices: Array, shape: Shape, batch_dims: int
) -> Gradients:
    return _gather_nd(g, indices, batch_dims=batch_dims), None


_gather_nd = Op(
    "gather_nd",
    _gather_cpu,
    _gather_adjoint,
    lambda x, indices, batch_dims: Spec(_gathered_shape(x.shape, indices.shape, batch_dims), x.dtype),
    reads="inputs",
    cuda=on_first_use("nbops.indexing._cuda.gather:gather_nd"),
    signature=_GATHER,
    examples=lambda dtype: [
        ((np.ones((1, 1), dtype), np.zeros((1, n), int)), {"batch_dims": 0}) for n in (1, 2)
    ],
)
_scatter_nd = Op(
    "scatter_nd",
    _scatter_cpu,
    _scatter_adjoint,
    lambda x, indices, shape, batch_dims: Spec(shape, native(x.dtype)),
    reads="inputs",
    cuda=on_first_use("nbops.indexing._cuda.gather:scatter_nd"),
)


@batches(_gather_nd, _scatter_nd)
def _batched(op: Op, batch: Batch, x: Array, indices: Array, batch_dims: int, **params: Any) -> Array:
    sized = {"shape": (batch.size, *params["shape"])} if params else {}
    return op(batch.whole(x), batch.whole(indices), batch_dims=batch_dims + 1, **sized)
