"""gather_nd, scatter_nd and invert_permutation on a GPU. The host words any error."""

import math
from typing import Any

import numpy as np

from nbops._array._cuda.rows import take_rows
from nbops._core import Array, Shape, on_host
from nbops._families.segmented.cuda import reduce_by_id
from nbops._gpu import DeviceArray, dense, empty, full, kernel, on_device
from nbops._gpu.memory import index_input
from nbops._gpu.threads import divided, first_item, item_step
from nbops.indexing._gather import Positions, addition
from nbops.indexing._permutation import inverse_spec, not_a_permutation


def _positions(shape: Shape, indices: Any, batch_dims: int) -> tuple[DeviceArray, int, Shape]:
    """The index tuples as positions among the slices of an array; the number of slices, and their shape."""
    axes = batch_dims + indices.shape[-1]
    out, is_wrong = empty(indices.shape[:-1], np.int64), full(1, 0, np.int64)
    lengths, per_batch = dense(np.array(shape[batch_dims:axes], np.int64)), math.prod(out.shape[batch_dims:])
    _flatten.over(out.size, index_input(indices).reshape(-1), lengths, per_batch, out.reshape(-1), is_wrong)
    if is_wrong:
        raise Positions(shape, on_host(indices), batch_dims).out_of_range()
    return out, math.prod(shape[:axes]), shape[axes:]


@kernel()
def _flatten(indices: Any, lengths: Any, per_batch: int, out: Any, is_wrong: Any) -> None:
    for i in range(first_item(), out.size, item_step()):
        position = divided(i, per_batch)[0]
        for axis in range(lengths.size):
            index, length = np.int64(indices[i * lengths.size + axis]), lengths[axis]
            if not -length <= index < length:
                is_wrong[0] = 1
            position = position * length + (index + length if index < 0 else index)
        out[i] = position


def gather_nd(x: Any, indices: Any, batch_dims: int) -> DeviceArray:
    positions, rows, inner = _positions(x.shape, indices, batch_dims)
    return take_rows(on_device(x).reshape(rows, *inner), positions)


def scatter_nd(x: Any, indices: Any, shape: Shape, batch_dims: int) -> Array:
    positions, rows, inner = _positions(shape, indices, batch_dims)
    updates = on_device(x).reshape(positions.size, math.prod(inner))
    return reduce_by_id(addition(x.dtype), (updates,), positions, rows, updates.dtype)[0].reshape(shape)


def invert_permutation(perm: Any) -> DeviceArray:
    flat, shape = index_input(perm).reshape(-1), inverse_spec(perm).shape
    out = full(flat.size, -1, flat.dtype)
    _invert.over(flat.size, flat, shape[-1], out)
    # A row with an index that is repeated or out of range leaves a place unwritten.
    if out.size and out.min() < 0:
        raise not_a_permutation(perm.to_host())
    return out.reshape(perm.shape).astype(perm.dtype, copy=False)


@kernel()
def _invert(perm: Any, length: int, out: Any) -> None:
    for i in range(first_item(), perm.size, item_step()):
        place = divided(i, length)[1]
        if 0 <= perm[i] < length:
            out[i - place + perm[i]] = place
