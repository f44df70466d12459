"""The k greatest or least elements along an axis."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Op, Spec, Wanted, as_array, as_integer, kernel_input
from nbops._jit import run_chunks
from nbops.indexing._cpu import top_k as loops
from nbops.indexing._gather import scatter_nd

# Ordering by counting takes k² steps; beyond this k, NumPy's partition and sort are faster.
_LARGEST_COUNTED_K = 64
# A long row is cut into pieces that stay in the L2 cache between the two passes, and that threads share.
_PIECE_BYTES = 2**18


def top_k(x: ArrayLike, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` greatest elements along an axis, the greatest first, and their indices.

    Of equal elements, the one with the lower index comes first. NaN counts as greater than all else, as
    in `numpy.sort`.

    Parameters
    ----------
    x
        Real numbers, booleans, or anything else that NumPy can sort, complex numbers apart.
    k
        From 0 to the length of the axis.
    largest
        If false, the `k` least elements, the least first.

    Examples
    --------
    >>> top_k([3, 9, 1, 9], 3)
    (array([9, 9, 3]), array([1, 3, 0]))
    """
    array, k = as_array(x, "x"), as_integer(k, "k", minimum=0)
    axis = normalize_axis_index(as_integer(axis, "axis"), array.ndim)
    if array.dtype.kind == "c":
        raise TypeError(f"x has dtype {array.dtype}, whose values have no order")
    if k > array.shape[axis]:
        raise ValueError(f"k is {k}, but x has only {array.shape[axis]} elements along axis {axis}")
    return _top_k(array, k=k, axis=axis, largest=bool(largest))


def _top_k_cpu(x: np.ndarray, k: int, axis: int, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    x = x.swapaxes(axis, -1)
    shape, rows = (*x.shape[:-1], k), x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if 0 in shape:
        values, indices = np.empty(shape, x.dtype), np.empty(shape, np.int64)
    elif x.dtype.kind in "biuf" and x.itemsize <= 8:
        # Every narrower dtype is exact in 32 bits.
        work = np.dtype(f"{'i' if x.dtype.kind == 'b' else x.dtype.kind}{max(4, x.itemsize)}")
        select = _by_counting if k <= _LARGEST_COUNTED_K else _by_partition
        bits, indices = select(kernel_input(rows, work).view(f"i{work.itemsize}"), k, work, largest)
        values = bits.view(work).astype(x.dtype, copy=False)
    else:
        # A stable sort of the reversed row, read backwards, leaves ties in their order.
        step = -1 if largest else 1
        order = np.argsort(rows[:, ::step], kind="stable")[:, ::step][:, :k]
        indices = np.array(x.shape[-1] - 1 - order if largest else order, np.int64)
        values = np.take_along_axis(rows, indices, -1)
    return values.reshape(shape).swapaxes(axis, -1), indices.reshape(shape).swapaxes(axis, -1)


@functools.cache
def _order(dtype: np.dtype, ascending: bool) -> tuple[int, int, int]:
    """How the loops make keys that ascend with the elements of this dtype, or descend."""
    greatest = 2 ** (8 * dtype.itemsize - 1) - 1
    infinity = np.array(np.inf, dtype).view(f"i{dtype.itemsize}").item() if dtype.kind == "f" else 0
    flip = ~greatest if dtype.kind == "u" else 0
    return infinity, greatest, flip if ascending else ~flip


def _by_counting(bits: np.ndarray, k: int, dtype: np.dtype, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    rows, length = bits.shape
    pieces = max(1, length * bits.itemsize // _PIECE_BYTES)
    values, indices = np.empty((rows * pieces, k), bits.dtype), np.empty((rows * pieces, k), np.int64)
    cost_ns = 30 + 20 * k + 0.05 * bits.itemsize * length / pieces
    run_chunks(loops.select, rows * pieces, cost_ns, bits, pieces, _order(dtype, largest), values, indices)
    if pieces == 1:
        return values, indices
    values, among = _by_counting(values.reshape(rows, -1), k, dtype, largest)
    return values, np.take_along_axis(indices.reshape(rows, -1), among, -1)


def _by_partition(bits: np.ndarray, k: int, dtype: np.dtype, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    rows, length = bits.shape
    values, indices = np.empty((rows, k), bits.dtype), np.empty((rows, k), np.int64)

    def select(start: int, stop: int) -> None:
        keys, chosen = np.empty((stop - start, length), bits.dtype), indices[start:stop]
        loops.keys_of(bits[start:stop], _order(dtype, not largest), keys)
        loops.collect(keys, np.partition(keys, k - 1)[:, :k].copy(), chosen)
        chosen[...] = np.take_along_axis(chosen, _stable_order(np.take_along_axis(keys, chosen, -1)), -1)
        values[start:stop] = np.take_along_axis(bits[start:stop], chosen, -1)

    run_chunks(select, rows, 1.5 * length + 20 * k)
    return values, indices


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """NumPy's stable argsort, from its unstable sorts, which are SIMD and several times faster."""
    k = keys.shape[1]
    if k > 2**31:
        return np.argsort(keys, kind="stable")
    if keys.itemsize == 4:
        return np.sort(keys.astype(np.int64) << 32 | np.arange(k)) & 0xFFFFFFFF
    order = np.argsort(keys)
    ordered = np.take_along_axis(keys, order, -1)
    is_new = ordered[:, 1:] != ordered[:, :-1]
    if is_new.all():
        return order
    order[:, 1:] |= np.cumsum(is_new, axis=1) << 32
    return np.sort(order) & 0xFFFFFFFF


def _top_k_adjoint(g: Any, out: Any, wanted: Wanted, x: Array, k: int, axis: int, largest: bool) -> Gradients:
    if g[0] is None:
        return (None,)
    grid = list(np.indices(out[1].shape, sparse=True))
    grid[axis] = out[1]
    return (scatter_nd(np.stack(np.broadcast_arrays(*grid), axis=-1), g[0], x.shape),)


def _top_k_result(x: Array, k: int, axis: int, largest: bool) -> tuple[Spec, Spec]:
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    return Spec(shape, x.dtype), Spec(shape, np.dtype(np.int64))


_top_k = Op("top_k", _top_k_cpu, _top_k_adjoint, _top_k_result, reads="output")
