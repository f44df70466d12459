"""The matrix product on a GPU: our kernel for batches of small matrices, and else CuPy's cuBLAS."""

import math
from typing import Any

import numpy as np

from nbops._array.linalg.matmul import Strong, product_spec, with_winning_zeros
from nbops._backend import inline
from nbops._core import Shape, unrepeated
from nbops._gpu import empty, full, kernel, members, on_device
from nbops._gpu.threads import cuda, divided, first_item, item_step, locate

# cuBLAS spends a tile of 32 × 32 or more on each member, however small that is.
_LONGEST_SIDE = 16
# For fewer, either way takes as long as its launch, and cuBLAS needs no compilation.
_FEWEST_MEMBERS = 200
# A thread takes so many rows of one column. They share its divisions, and its loads from the right operand.
_ROWS = 4


def multiply(a: Any, b: Any, strong: Strong = (False, False)) -> Any:
    shape, dtype = product_spec(a, b)
    batch, (m, n), depth = shape[:-2], shape[-2:], a.shape[-1]
    if not depth or 0 in shape:
        return full(shape, 0, dtype)
    count = math.prod(batch)
    if count >= _FEWEST_MEMBERS and max(m, depth, n) <= _LONGEST_SIDE and dtype.char in "fdFD":
        out, operands = empty((count, m * n), dtype), (_operand(x, batch, dtype) for x in (a, b))
        items = count * -(-m // _ROWS) * n
        _multiply.over(items, items, *operands, out, (m, depth, n), tuple(map(bool, strong)))
        return out.reshape(shape)
    a, b = on_device(a), on_device(b)
    return with_winning_zeros(_by_cupy, a, b, strong)


def _by_cupy(a: Any, b: Any) -> Any:
    shape, dtype = product_spec(a, b)
    # CuPy would expand a broadcast view to put it in C order.
    a, b = (unrepeated(x, x.ndim - 2) for x in (a, b))
    if math.prod(b.shape[:-2]) == 1:
        # Members that share `b` become the rows of one product.
        out = np.matmul(a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])).reshape(*a.shape[:-1], -1)
    else:
        out = np.matmul(a, b)
    if out.size == math.prod(shape):
        return out.reshape(shape)
    repeated = empty(shape, dtype)
    repeated[...] = out
    return repeated


def _operand(x: Any, batch: Shape, dtype: np.dtype) -> tuple[Any, ...]:
    """The elements, the steps of the members, and those of a row and a column. A transpose is not copied."""
    rows, columns = x.shape[-2:]
    is_transposed = x.strides[-2] == x.itemsize < x.strides[-1]
    distinct, steps = members(x.mT if is_transposed else x, 2, batch, dtype)
    return distinct.reshape(-1, rows * columns), steps, *((1, rows) if is_transposed else (columns, 1))


@inline
def _element(operand: Any, i: int, j: int) -> Any:
    """Within a member, 32 bits are enough."""
    member, down, right = operand
    return member[np.uint32(i * down + j * right)]


@inline
def _member(operand: Any, index: int) -> Any:
    elements, steps, down, right = operand
    return elements[np.uint64(locate(steps, index))], down, right


@kernel(resident=3)
def _multiply(items: int, left: Any, right: Any, out: Any, sides: Shape, strong: Strong) -> None:
    (m, depth, n), totals = sides, cuda.local.array(_ROWS, out.dtype)
    item = first_item()
    while item < items:
        tile, j = divided(item, n)
        member, tile = divided(tile, (m + _ROWS - 1) // _ROWS)
        a, b, top = _member(left, member), _member(right, member), tile * _ROWS
        # Rows past the last repeat it, which spares the loops a branch.
        for i in range(_ROWS):
            totals[i] = 0
        for k in range(depth):
            for i in range(_ROWS):
                totals[i] += _element(a, min(top + i, m - 1), k) * _element(b, k, j)
        result, has_nan = out[np.uint64(member)], False
        for i in range(_ROWS):
            result[np.uint32(min(top + i, m - 1) * n + j)] = totals[i]
            has_nan |= totals[i] != totals[i]
        if has_nan and (strong[0] or strong[1]):
            for i in range(top, min(top + _ROWS, m)):
                totals[0] = 0
                for k in range(depth):
                    x, y = _element(a, i, k), _element(b, k, j)
                    if not ((strong[0] and x == 0) or (strong[1] and y == 0)):
                        totals[0] += x * y
                result[np.uint32(i * n + j)] = totals[0]
        item += item_step()
