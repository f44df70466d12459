"""repeat and tile inside `@njit`, for any dtype that Numba has."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nbops._array._cpu.copying import copy_bytes
from nbops._array._cpu.repeat import BLOCK, TOO_MANY, add_up_counts, repeat_rows, repeat_words
from nbops._array.raw import WORDS
from nbops._backend import inline
from nbops._backend.simd.rolled import rolled
from nbops._njit.arguments import INT64, as_array, as_integer, delivered, values_of
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, integers, view
from nbops._njit.operands import ZERO, allocate, extent, kept, normalized, size_of
from nbops._njit.symbols import Symbol

#: Checked counts as the loops take them, with the sum of each block of them and of all.
Runs = tuple[np.ndarray, np.ndarray, int]

# One store writes this many copies of an element, or 32 bytes of them if that is more.
_COPIES_AT_ONCE = 8


def word_for(dtype: np.dtype) -> np.dtype:
    """The widest integer in which elements of `dtype` can be moved."""
    return WORDS[math.gcd(dtype.itemsize, 8)]


def repeat(x: Symbol, counts: Symbol | int, axis: Symbol | int) -> Expression:
    # A uint64 that wraps around to a negative count is refused as well.
    values = values_of(as_array(counts, "biu").operand(INT64))
    result = Call(_repeaters(word_for(x.dtype))[0], x.operand(), values, as_integer(axis))
    return delivered(result, x.dtype, x.ndim)


def tile(x: Symbol, reps: tuple[Symbol | int, ...]) -> Expression:
    counts = Call(integers, tuple(map(as_integer, reps)))
    return delivered(Call(_repeaters(word_for(x.dtype))[1], x.operand(), counts), x.dtype, len(reps))


@entry
def _checked_runs(counts: np.ndarray, length: int) -> tuple[Runs, int]:
    """The runs for an axis of `length` elements, and the length that they give it."""
    if counts.size != 1 and counts.size != length:
        raise BadValue("repeats has {} counts, but the axis has length {}", counts.size, length)
    sums = np.empty(-(-counts.size // BLOCK), np.int64)
    total = add_up_counts(ZERO, sums.size, counts, sums) if length else 0
    cycles = length if counts.size == 1 else 1
    if total < 0 or float(total) * cycles >= TOO_MANY:
        for count in counts:
            if count < 0:
                raise BadValue("repeats may not be negative, but holds {}", count)
        raise ValueError("repeats asks for too many elements along the axis")
    return (counts, sums, total), total * cycles


@inline
def _as_rows(values: np.ndarray, row: int) -> np.ndarray:
    return view(values, np.uint8, (values.size // row, row * values.itemsize))


@functools.cache
def _repeaters(word: np.dtype) -> tuple[Callable[..., Operand], Callable[..., Operand]]:
    word_type, word_bytes = word.type, word.itemsize
    by_words = repeat_words(max(_COPIES_AT_ONCE, 32 // word_bytes))

    @entry
    def repeat_into(out: np.ndarray, x: np.ndarray, runs: Runs) -> None:
        """`out` and `x` are matrices of bytes."""
        if x.shape[1] == word_bytes:
            source, target = view(x, word_type, (len(x), 1)), view(out, word_type, (len(out), 1))
            by_words(ZERO, len(out), source, runs[0], runs[1], runs[2], target)
        else:
            repeat_rows(ZERO, len(out), x, runs[0], runs[1], runs[2], out)

    @entry
    def repeat(x: Operand, counts: np.ndarray, axis: int) -> Operand:
        shape = kept(x.shape)
        axis = normalized(axis, len(shape))
        runs, shape[axis] = _checked_runs(counts, shape[axis])
        out, row = allocate(shape, x.values.dtype), size_of(shape[axis + 1 :])
        if out.values.nbytes:
            repeat_into(_as_rows(out.values, row), _as_rows(x.values, row), runs)
        return out

    @entry
    def tile(x: Operand, reps: np.ndarray) -> Operand:
        """One repeat of whole rows for each axis. The last goes first, while the array is small."""
        out = allocate(_tiled_shape(x.shape, reps), x.values.dtype)
        values, row = x.values, 1
        if out.values.size == values.size:
            copy_bytes(_bytes(out.values), 0, _bytes(values), 0, values.nbytes)
        for back in rolled(0, len(reps) if out.values.nbytes else 0):
            row, count = row * extent(x.shape, back), reps[len(reps) - 1 - back :][:1]
            if count[0] > 1:
                size = values.size * count[0]
                tiled = out.values if size == out.values.size else np.empty(size, values.dtype)
                repeat_into(_as_rows(tiled, row), _as_rows(values, row), (count, count, count[0]))
                values, row = tiled, row * count[0]
        return out

    return repeat, tile


@inline
def _bytes(values: np.ndarray) -> np.ndarray:
    return view(values, np.uint8, (values.nbytes,))


@entry
def _tiled_shape(own: np.ndarray, reps: np.ndarray) -> np.ndarray:
    shape = kept(own if len(own) > len(reps) else reps)
    for back in rolled(0, len(shape)):
        length, count = extent(own, back), extent(reps, back)
        if count < 0 or float(length) * count >= 2.0**63:
            raise BadValue("reps must not be negative or too large, but is {}", kept(reps))
        shape[len(shape) - 1 - back] = length * count
    return shape
