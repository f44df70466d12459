"""The k greatest or least elements along an axis."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Spec,
    Wanted,
    as_axis,
    as_exact_array,
    as_integer,
    is_readable,
    kernel_input,
    on_first_use,
    portable,
)
from nbops._core.op import Example
from nbops.indexing._cpu import top_k as loops
from nbops.indexing._gather import scatter_nd
from nbops.indexing._ranks import sortable

_SIGNATURE = Signature("x(axis) -> (k), (k)")
# Ordering by counting takes k² steps. NumPy's partition and sort are faster once that is several times the
# length of a row; and the limit on k bounds the time for the worst order of a row.
_ALWAYS_COUNTED_K = 32
_MAX_COUNTED_K = 256
_STEPS_PER_ELEMENT = 8
# A long row is cut into pieces that stay in the L2 cache between the two passes, and that threads share.
# Each is so much longer than k that choosing among their candidates costs little.
_PIECE_BYTES = 2**18
_PIECE_PER_K = 16
# What the loops cannot read in place is copied in parts of at most 4 MB, each with enough rows to use the
# whole of a cache line when the rows are columns in memory.
_MAX_COPIED_ELEMENTS = 2**19
_MIN_COPIED_ROWS = 32


@portable(_SIGNATURE, on_first_use("nbops.indexing._dask:top_k"))
def top_k(x: ArrayLike, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` greatest elements along an axis, the greatest first, and their indices.

    Of equal elements, the one with the lower index comes first. NaN counts as greater than all else, as
    in `numpy.sort`.

    Parameters
    ----------
    x
        Real numbers, booleans, or anything else that NumPy can sort.
    k
        How many.
    axis
        The axis to choose along.
    largest
        If false, the `k` least elements, the least first.

    Returns
    -------
    values, indices : ndarray
        Shaped like `x`, with length `k` along `axis`.

    Raises
    ------
    ValueError
        If `k` is negative, or exceeds the length of the axis.
    TypeError
        If `x` is complex.

    Examples
    --------
    >>> top_k([3, 9, 1, 9], 3)
    (array([9, 9, 3]), array([1, 3, 0]))
    """
    array, k = as_exact_array(x, "x"), as_integer(k, "k", minimum=0)
    axis = as_axis(axis, array.ndim)
    if array.dtype.kind == "c":
        raise TypeError(f"x has dtype {array.dtype}, whose values have no order")
    return _top_k(array, k=k, axis=axis, largest=bool(largest))


def check_k(k: int, length: int, axis: int) -> None:
    if k > length:
        raise ValueError(f"k is {k}, but x has only {length} elements along axis {axis}")


def _top_k_on_gpu(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    check_k(k, x.shape[axis], axis)
    values, indices = _by_sorting(x.swapaxes(axis, -1), k, largest)
    return values.swapaxes(axis, -1), indices.swapaxes(axis, -1)


def _by_sorting(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    """A stable sort of the reversed row, read backwards, leaves ties in their order."""
    step = -1 if largest else 1
    order = np.argsort(sortable(x)[..., ::step], kind="stable")[..., ::step][..., :k]
    indices = (x.shape[-1] - 1 - order if largest else order).astype(np.int64)
    return np.take_along_axis(x, indices, -1), indices


def _top_k_cpu(x: np.ndarray, k: int, axis: int, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    check_k(k, x.shape[axis], axis)
    x = x.swapaxes(axis, -1)
    shape = (*x.shape[:-1], k)
    if k == 0 or x.size <= _MAX_COPIED_ELEMENTS or (is_readable(x) and x.dtype.char in "iIlLqQfd"):
        values, indices = _along_rows(x, k, largest)
    else:
        values, indices = np.empty(shape, x.dtype), np.empty(shape, np.int64)
        _by_halves(x, largest, values, indices)
    return values.swapaxes(axis, -1), indices.swapaxes(axis, -1)


def _by_halves(x: np.ndarray, largest: bool, values: np.ndarray, indices: np.ndarray) -> None:
    """`_along_rows` of an array that would have to be copied, from parts that are small enough to copy."""
    length, k = x.shape[-1], values.shape[-1]
    rows, is_long = x.size // length, length >= 2 * _PIECE_PER_K * k
    if x.size <= _MAX_COPIED_ELEMENTS or (rows == 1 and not is_long):
        values[...], indices[...] = _along_rows(x, k, largest)
    elif rows > _MIN_COPIED_ROWS or not is_long:
        axis = max(range(x.ndim - 1), key=lambda i: (x.shape[i] > 1, abs(x.strides[i])))
        for part, *outputs in zip(*(np.array_split(y, 2, axis) for y in (x, values, indices))):
            _by_halves(part, largest, *outputs)
    else:
        shape, half = (*x.shape[:-1], 2 * k), length // 2
        candidates, positions = np.empty(shape, x.dtype), np.empty(shape, np.int64)
        _by_halves(x[..., :half], largest, candidates[..., :k], positions[..., :k])
        _by_halves(x[..., half:], largest, candidates[..., k:], positions[..., k:])
        positions[..., k:] += half
        values[...], chosen = _along_rows(candidates, k, largest)
        indices[...] = np.take_along_axis(positions, chosen, -1)


def _along_rows(x: np.ndarray, k: int, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    shape = (*x.shape[:-1], k)
    if 0 in shape:
        return np.empty(shape, x.dtype), np.empty(shape, np.int64)
    rows = x.reshape(-1, x.shape[-1])
    if x.dtype.kind in "biuf" and x.itemsize <= 8:
        # Every narrower dtype is exact in 32 bits.
        work = np.dtype(f"{'i' if x.dtype.kind == 'b' else x.dtype.kind}{max(4, x.itemsize)}")
        bits, indices = _select(kernel_input(rows, work).view(f"i{work.itemsize}"), k, work, largest)
        values = bits.view(work).astype(x.dtype, copy=False)
    else:
        values, indices = _by_sorting(rows, k, largest)
    return values.reshape(shape), indices.reshape(shape)


@functools.cache
def _order(dtype: np.dtype, ascending: bool) -> loops.KeyOrder:
    """How the loops make keys that ascend with the elements of this dtype, or descend."""
    greatest = 2 ** (8 * dtype.itemsize - 1) - 1
    infinity = np.array(np.inf, dtype).view(f"i{dtype.itemsize}").item() if dtype.kind == "f" else 0
    flip = ~greatest if dtype.kind == "u" else 0
    return infinity, greatest, flip if ascending else ~flip


def _select(bits: np.ndarray, k: int, dtype: np.dtype, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    """The best of each piece of each row, and then the best of those."""
    rows, length = bits.shape
    pieces = max(1, length // max(_PIECE_BYTES // bits.itemsize, _PIECE_PER_K * k))
    values, indices = np.empty((rows * pieces, k), bits.dtype), np.empty((rows * pieces, k), np.int64)
    loop: Callable[..., None]
    if k <= _ALWAYS_COUNTED_K or (k <= _MAX_COUNTED_K and k * k <= _STEPS_PER_ELEMENT * length):
        loop, order = loops.select, _order(dtype, largest)
        cost_ns = 30 + k * (10 + k / 3) + 0.05 * bits.itemsize * length / pieces
    else:
        loop, order, cost_ns = _partition, _order(dtype, not largest), 20 * k + 1.5 * length / pieces
    run_chunks(loop, rows * pieces, cost_ns, bits, pieces, order, values, indices)
    if pieces == 1:
        return values, indices
    values, chosen = _select(values.reshape(rows, -1), k, dtype, largest)
    return values, np.take_along_axis(indices.reshape(rows, -1), chosen, -1)


def _partition(
    start: int, stop: int, bits: Array, pieces: int, order: loops.KeyOrder, values: Array, indices: Array
) -> None:
    """As `loops.select`, but for the least keys, and by NumPy's SIMD partition and sort."""
    if pieces > 1:
        for item in range(start, stop):
            row, piece = divmod(item, pieces)
            begin, end = (bits.shape[1] * edge // pieces for edge in (piece, piece + 1))
            _partition(0, 1, bits[row : row + 1, begin:end], 1, order, values[item:], indices[item:])
            indices[item] += begin
        return
    x, shape = bits[start:stop], (stop - start, values.shape[1])
    keys, least, positions = np.empty_like(x), np.empty(shape, x.dtype), np.empty(shape, np.int64)
    loops.keys_of(x, order, keys)
    loops.collect(keys, np.partition(keys, shape[1] - 1), least, positions)
    loops.arrange(x, least, positions, np.argsort(least), values[start:stop], indices[start:stop])


def _top_k_adjoint(
    g: Gradients, out: tuple[Array, Array], wanted: Wanted, x: Array, k: int, axis: int, largest: bool
) -> Gradients:
    if g[0] is None:
        return (None,)
    grid: list[Array] = list(np.indices(out[1].shape, sparse=True))
    grid[axis] = out[1]
    return (scatter_nd(np.stack(np.broadcast_arrays(*grid), axis=-1), g[0], x.shape),)


def _top_k_result(x: Array, k: int, axis: int, largest: bool) -> tuple[Spec, Spec]:
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    return Spec(shape, x.dtype), Spec(shape, np.dtype(np.int64))


def _examples(dtype: np.dtype) -> list[Example]:
    x = np.ones(_MAX_COUNTED_K + 1, dtype).real
    return [((x,), {"k": k, "axis": 0, "largest": True}) for k in (1, x.size)]


_top_k = Op(
    "top_k",
    _top_k_cpu,
    _top_k_adjoint,
    _top_k_result,
    signature=_SIGNATURE,
    reads="output",
    cuda=_top_k_on_gpu,
    examples=_examples,
)
