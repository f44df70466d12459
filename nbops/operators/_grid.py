"""Vectors that hold a grid in C order, and work along one axis of it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nbops._core import Array, Shape

#: What a factor does to a batch of matrices.
Action = Callable[[Array], Array]


def unfolded(x: Array, grid: Sequence[int], axis: int) -> Array:
    """Columns of shape (..., points, k) as matrices with a row for each position along one axis."""
    before, after = math.prod(grid[:axis]), math.prod(grid[axis + 1 :]) * x.shape[-1]
    blocks = np.swapaxes(x.reshape(*x.shape[:-2], before, grid[axis], after), -3, -2)
    return blocks.reshape(*x.shape[:-2], grid[axis], before * after)


def along(action: Action, x: Array, grid: Sequence[int], axis: int) -> Array:
    before, after, k = math.prod(grid[:axis]), math.prod(grid[axis + 1 :]), x.shape[-1]
    y = action(unfolded(x, grid, axis))
    blocks = np.swapaxes(y.reshape(*y.shape[:-1], before, after * k), -3, -2)
    return blocks.reshape(*y.shape[:-2], before * y.shape[-2] * after, k)


def along_each(actions: Sequence[Action], shapes: Sequence[Shape], x: Array) -> Array:
    """Apply factors of these shapes. Those that shrink the grid go first, so it is never larger between."""
    grid = [shape[-1] for shape in shapes]
    for axis in sorted(range(len(grid)), key=lambda i: shapes[i][-2] > shapes[i][-1]):
        x, grid[axis] = along(actions[axis], x, grid, axis), shapes[axis][-2]
    return x


def outer(vectors: Sequence[Array]) -> Array:
    """The Kronecker product of batches of vectors."""
    product, *others = vectors
    for x in others:
        blocks = product[..., None] * x[..., None, :]
        product = blocks.reshape(*blocks.shape[:-2], math.prod(blocks.shape[-2:]))
    return product
