"""Small operations on arrays that may be traced, and may lie on a GPU."""

import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from nbops._backend import get_num_threads, run_chunks, single_threaded
from nbops._core import (
    ARRAY_TYPES,
    PYTHON_SCALARS,
    Array,
    Numeric,
    Shape,
    is_staged,
    lies_on_gpu,
    on_device_of,
    shape_of,
    untraced,
)
from nbops.special._xlogy import xdivy

Mask = Array | np.bool_ | bool

_BOOLS = (np.bool_, bool)
_DOUBLES = (np.float64, float)
# A formula holds up to 20 temporaries. Of this size they take 10 MB on each thread.
_BLOCK = 2**16
_ELEMENT_NS = 10


def as_float64(x: Any) -> Any:
    """`x` as float64. A plain 0-d array becomes a NumPy scalar, whose arithmetic is ten times as fast."""
    if type(x) is np.float64 or type(x) in PYTHON_SCALARS:
        return np.float64(x)
    x = x if x.dtype == np.float64 else x.astype(np.float64)
    return x[()] if type(x) is np.ndarray and not x.ndim else x


def is_traced(x: object) -> bool:
    return type(x) in ARRAY_TYPES and untraced(x) is not x


def everywhere(mask: Mask) -> bool:
    """For a mask on a GPU the host waits, here and in `anywhere`."""
    if type(mask) is np.ndarray:  # counting starts in a fifth of the time of a reduction
        return bool(np.count_nonzero(mask) == mask.size)
    return bool(mask if isinstance(mask, _BOOLS) else mask.all())


def anywhere(mask: Mask) -> bool:
    if type(mask) is np.ndarray:
        return bool(np.count_nonzero(mask))
    return bool(mask if isinstance(mask, _BOOLS) else mask.any())


def maybe_anywhere(mask: Any) -> bool:
    """`anywhere`, for a harmless extra step. To take it needs no wait on a GPU, and no guard under `jit`."""
    return (type(mask) in ARRAY_TYPES and (not is_staged(mask) or bool(mask.peek().any()))) or anywhere(mask)


def where(mask: Mask, x: Numeric, y: Numeric) -> Any:
    """`np.where`, but scalars give a scalar, and not a 0-d array on which all that follows would be slow."""
    if isinstance(mask, _BOOLS) and type(x) in _DOUBLES and type(y) in _DOUBLES:
        return np.float64(x if mask else y)
    return np.where(mask, x, y)


def masked_update(result: Array, mask: Mask, replacement: Numeric) -> Array:
    """`np.where(mask, replacement, result)` for a mask that is seldom true."""
    return where(mask, replacement, result) if maybe_anywhere(mask) else result


def detached_where(x: Array, mask: Mask) -> Array:
    """`x`, but a constant where `mask` is true."""
    return masked_update(x, mask, untraced(x)) if is_traced(x) else x


def in_blocks(function: Callable[..., Array], *operands: Any) -> Array:
    """An elementwise `function(*operands)`. Large plain arrays go in blocks, on threads, and give float64."""
    shapes = [x.shape for x in operands if type(x) is np.ndarray]
    if (
        not shapes
        or math.prod(map(math.prod, shapes)) <= _BLOCK
        or any(type(x) in ARRAY_TYPES for x in operands)
    ):
        return function(*operands)
    if math.prod(shape := np.broadcast_shapes(*shapes)) <= 2 * _BLOCK:
        return function(*operands)
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= _BLOCK)
    steps = [1] * axis + [_BLOCK // math.prod(shape[axis + 1 :]), *shape[axis + 1 :]]
    cuts = ([slice(i, i + step) for i in range(0, n, step)] for n, step in zip(shape, steps))
    result = np.empty(shape)  # first, so that an absurd size is refused at once
    blocks = list(itertools.product(*cuts))

    def run(start: int, stop: int) -> None:
        # A kernel's requests for help would wait behind the blocks, and keep their temporaries alive.
        with (
            np.errstate(all="ignore"),
            single_threaded() if len(blocks) >= get_num_threads() else nullcontext(),
        ):
            for block in blocks[start:stop]:
                result[block] = function(*(_part_of(x, block) for x in operands))

    run_chunks(run, len(blocks), _ELEMENT_NS * _BLOCK)
    return result


def _part_of(x: Any, block: tuple[slice, ...]) -> Any:
    """An axis along which `x` is broadcast keeps its one element."""
    if not shape_of(x):
        return x
    return x[tuple(part if n > 1 else slice(None) for n, part in zip(x.shape, block[-x.ndim :]))]


def recompute_where(result: Any, mask: Any, function: Callable[..., Array], *operands: Any) -> Array:
    """`result`, but `function(*operands)` where `mask` is true. The function sees those elements alone."""
    if not (maybe_anywhere if is_staged(mask) else anywhere)(mask):
        return result
    if type(mask) is np.bool_ and not any(shape_of(x) or lies_on_gpu(x) for x in (result, *operands)):
        return function(*map(as_float64, operands))
    shape = np.broadcast_shapes(shape_of(result), shape_of(mask), *map(shape_of, operands))
    if is_staged(mask) and math.prod(shape):
        return np.where(
            mask, function(*_with_stand_ins(mask, shape, operands)), np.broadcast_to(result, shape)
        )
    mask = np.broadcast_to(on_device_of(mask, result, *operands), shape or (1,))
    positions = np.cumsum(mask).reshape(mask.shape) - 1
    if not positions.size:
        return np.broadcast_to(result, shape) + 0.0
    values = function(*take_broadcast(mask.shape, mask_to_index(mask), *operands))
    return np.where(mask, values[positions] if shape_of(values) else values, result).reshape(shape)


def _with_stand_ins(mask: Any, shape: Shape, operands: tuple[Numeric, ...]) -> list[Array]:
    """Under `jit` no shape may depend on the data. So each element outside the mask takes the values that one
    inside it has now."""
    first = np.unravel_index(np.broadcast_to(mask.peek(), shape).argmax(), shape)

    def stand_in(x: Any) -> Any:
        return np.broadcast_to(x.peek() if is_staged(x) else x, shape)[first]

    return [np.where(mask, x, stand_in(untraced(x))) if shape_of(x) else as_float64(x) for x in operands]


def mask_to_index(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """An index that picks what `mask` does. On a GPU each use of a mask as an index would be a wait."""
    return (mask,) if type(mask) is np.ndarray else np.nonzero(mask)


def take_broadcast(shape: Shape, index: tuple[np.ndarray, ...], *operands: Any) -> list[Array]:
    """Some elements of each operand, broadcast to `shape`. A scalar stays one, and its work is done once."""
    return [
        np.broadcast_to(on_device_of(x, *index), shape)[index] if shape_of(x) else as_float64(x)
        for x in operands
    ]


def ratio_or_zero(top: Array, bottom: Array) -> Array:
    """top / bottom, with 0 / 0 = 0: the slope of a term such as k · log(x), which is absent for k = 0."""
    absent = (top == 0) & (bottom == 0)
    # A traced top does not stay 0, so no mask may stand for it.
    return (
        xdivy(top, bottom)
        if is_traced(top) and maybe_anywhere(absent)
        else top / masked_update(bottom, absent, 1.0)
    )
