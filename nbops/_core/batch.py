"""Batches: trailing axes belong to one member, and leading ones broadcast."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from nbops._core.axes import Shape
from nbops._core.inputs import kernel_input, unrepeated

#: The steps of an operand that has a member for each of the batch.
IN_ORDER = np.array([[1, 1]], np.int64)


def batch_shape(function: str, shapes: Sequence[Shape], core_ndims: Sequence[int]) -> Shape:
    """The broadcast of the leading axes of arrays that keep `core_ndims` trailing axes each."""
    return _batch_shape(function, tuple(shapes), tuple(core_ndims))


@functools.lru_cache(maxsize=256)
def _batch_shape(function: str, shapes: tuple[Shape, ...], core_ndims: tuple[int, ...]) -> Shape:
    batches = {shape[: len(shape) - ndim] for shape, ndim in zip(shapes, core_ndims)}
    if len(batches) == 1:
        return batches.pop()
    try:
        return np.broadcast_shapes(*batches)
    except ValueError as error:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"{function} cannot broadcast the batch axes of the shapes {listed}") from error


def members(x: np.ndarray, core_ndim: int, batch: Shape, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """The distinct members of `x` along one leading axis, and the steps by which `locate` finds them.

    A member that the batch repeats, even through a broadcast view, is not copied.
    """
    if not batch and x.dtype is dtype and x.flags.carray:
        return x[None], IN_ORDER
    axes = x.ndim - core_ndim
    x = kernel_input(unrepeated(x, axes), dtype)
    own = x.shape[:axes]
    return x.reshape(math.prod(own), *x.shape[axes:]), member_steps(own, batch)


@functools.lru_cache(maxsize=256)
def member_steps(own: Shape, batch: Shape) -> np.ndarray:
    runs: list[list[int]] = []
    stride = 1
    for length, extent in zip(own[::-1] + (1,) * len(batch), batch[::-1]):
        if extent != 1:
            step = stride if length == extent else 0
            if runs and bool(runs[-1][1]) == bool(step):
                runs[-1][0] *= extent
            else:
                runs.append([extent, step])
            stride *= length
    return np.array(runs or [[1, 0]], np.int64)
