"""repeat, and the sum over runs of elements: each is the other's adjoint."""

import math
import reprlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbops._array._cpu import repeat as loops
from nbops._array.raw import NS_PER_BYTE, WORDS, byte_rows, is_raw, overrides_numpy
from nbops._backend import run_chunks
from nbops._core import (
    ARRAY_TYPES,
    Array,
    Gradients,
    Op,
    Signature,
    Wanted,
    as_array,
    as_axis,
    implements,
    kernel_input,
    on_first_use,
    portable,
)
from nbops._core.op import Example

# NumPy spends about 2 ns on each row of the result, but 0.6 ns if counts are equal and rows are of a size
# that it has a loop for. We win where that outweighs our Python and the copying, or where threads come in.
_FEWEST_ROWS = 6000
_FEWEST_EQUAL_WORDS = 25_000
_NUMPY_LOOP_BYTES = (1, 2, 4, 8, 16, 32)
_LONGEST_SHORT_ROW_BYTES = 64
_THREADED_BYTES = 6_000_000
_NARROW_BYTES, _WIDE_BYTES = 32, 64
_NO_SUMS = np.zeros(1, np.int64)


class CheckedCounts(NamedTuple):
    """Checked counts as the loops take them, with the sum of each block of them and of all."""

    counts: np.ndarray
    sums: np.ndarray
    total: int


def equal_runs(count: int) -> CheckedCounts:
    return CheckedCounts(np.array([count], np.int64), _NO_SUMS, count)


@implements(np.repeat)
@portable("a(axis), repeats(...) -> (repeats)", on_first_use("nbops._array._dask:repeat"))
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Repeat each element of an array after itself, as `numpy.repeat` does.

    Parameters
    ----------
    a
        An array of any dtype.
    repeats
        One count, or a count for each element along `axis`, of any integer type.
    axis
        By default `a` is flattened.

    Returns
    -------
    ndarray
        As long along `axis` as the counts add up to.

    Raises
    ------
    ValueError
        If a count is negative, there are not as many as elements, or their total is too large.
    TypeError
        If the counts or `axis` are not integers.

    Examples
    --------
    >>> repeat([1, 2, 3, 4], np.uint64([1, 0, 0, 2]))
    array([1, 4, 4])
    """
    counts = _as_counts(repeats)
    if overrides_numpy(a):
        shape = np.shape(a) or (1,)
        length = math.prod(shape) if axis is None else shape[as_axis(axis, len(shape))]
        return np.repeat(a, check_counts(counts, length)[0].counts.reshape(np.shape(counts)), axis)
    x = as_array(a, "a")
    if isinstance(axis, bool):
        raise TypeError(f"axis must be an integer, not {axis}")
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        x = x.ravel()
    return _repeat(x, counts, axis=0 if axis is None else as_axis(axis, x.ndim))


def _as_counts(repeats: ArrayLike) -> Array | int:
    if type(repeats) is int:
        return repeats
    counts = as_array(repeats, "repeats")
    if counts.dtype.kind not in "iub":
        if isinstance(repeats, np.ndarray) or type(counts) in ARRAY_TYPES:
            raise TypeError(f"repeats must hold integers, not {counts.dtype}")
        if counts.dtype.kind == "f" and np.isnan(counts).any():
            raise ValueError("repeats must hold integers, not NaN")
        try:
            counts = np.asarray(repeats, np.int64)  # NumPy truncates Python's floats, so we must
        except OverflowError:
            raise ValueError(f"repeats is too large: {counts.max()}") from None
        except TypeError:
            raise TypeError(f"repeats must hold integers, not {reprlib.repr(repeats)}") from None
    if counts.ndim > 1:
        raise ValueError(f"repeats must be a scalar or a vector, not have {counts.ndim} axes")
    return counts


def check_counts(counts: Any, length: int) -> tuple[CheckedCounts, int]:
    """The runs for an axis of `length` elements, and the length that they give it."""
    if type(counts) is int or counts.size == 1:
        count = counts if type(counts) is int else int(counts.item())
        if length == 0:
            return equal_runs(0), 0
        if count < 0 or count * length >= loops.TOO_MANY:
            raise _bad_counts(count, count * length)
        return equal_runs(count), count * length
    if counts.size != length:
        raise ValueError(f"repeats has {counts.size} counts, but the axis has length {length}")
    # A uint64 that wraps around to a negative count is refused as well.
    signed = kernel_input(counts.view(np.int64) if counts.dtype == np.uint64 else counts, np.int64)
    sums = np.empty(-(-length // loops.BLOCK), np.int64)
    totals = run_chunks(loops.add_up_counts, sums.size, 0.25 * loops.BLOCK, signed, sums)
    total = sum(totals)
    if -1 in totals or total >= loops.TOO_MANY:
        raise _bad_counts(counts.min(), counts.sum(dtype=float))
    return CheckedCounts(signed, sums, total), total


def _bad_counts(least: int, total: float) -> ValueError:
    if least < 0:
        return ValueError(f"repeats may not be negative, but holds {least}")
    return ValueError(f"repeats asks for {int(total)} elements along the axis, which is too many")


def kernel_is_faster(dtype: np.dtype, rows: int, row_bytes: int, equal_counts: bool = True) -> bool:
    """Whether `repeat_into` can write a result of `rows` rows, and does so faster than NumPy."""
    if rows * row_bytes >= _THREADED_BYTES:
        return is_raw(dtype)
    if equal_counts and row_bytes in _NUMPY_LOOP_BYTES:
        return rows >= _FEWEST_EQUAL_WORDS and row_bytes in WORDS and is_raw(dtype)
    return rows >= _FEWEST_ROWS and row_bytes <= _LONGEST_SHORT_ROW_BYTES and is_raw(dtype)


def repeat_into(out: np.ndarray, x: np.ndarray, row_bytes: int, runs: CheckedCounts) -> None:
    """Fill the contiguous `out` with the rows of `x`, cycling through the counts as often as it takes."""
    source, target = byte_rows(x, row_bytes), byte_rows(out, row_bytes)
    loop = loops.repeat_rows
    if row_bytes in WORDS:
        # A wide store often straddles cache lines, so it is not used where a narrow one holds most runs.
        usual_count = runs.total if runs.counts.size == 1 else 2 * runs.total / runs.counts.size
        vector_bytes = _NARROW_BYTES if usual_count * row_bytes <= _NARROW_BYTES else _WIDE_BYTES
        loop = loops.repeat_words(vector_bytes // row_bytes)
        source, target = source.view(WORDS[row_bytes]), target.view(WORDS[row_bytes])
    cost_ns = NS_PER_BYTE * row_bytes + len(source) / len(target)
    run_chunks(loop, len(target), cost_ns, kernel_input(source), *runs, target)


def _repeat_cpu(x: np.ndarray, counts: np.ndarray | int, axis: int) -> np.ndarray:
    if type(counts) is int and 0 < counts * x.nbytes < _FEWEST_ROWS:  # too small for any kernel
        return x.repeat(counts, axis)
    runs, length = check_counts(counts, x.shape[axis])
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rows, row_bytes = math.prod(before) * length, math.prod(after) * x.itemsize
    if x.nbytes and not kernel_is_faster(x.dtype, rows, row_bytes, runs.counts.size == 1):
        return x.repeat(runs.counts, axis)
    # NumPy would count through the rows of an empty result one by one.
    out = np.empty((*before, length, *after), x.dtype)
    if out.nbytes:
        repeat_into(out, x, row_bytes, runs)
    return out


def _sum_runs_cpu(x: np.ndarray, counts: np.ndarray | int, axis: int, length: int) -> np.ndarray:
    runs, _ = check_counts(counts, length)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    if x.size == 0:
        return np.zeros(shape, x.dtype)
    if x.dtype.char not in "fdFD":
        out = np.zeros(shape, np.promote_types(x.dtype, np.float64))
        np.add.at(out.swapaxes(0, axis), np.arange(length).repeat(runs.counts), x.swapaxes(0, axis))
        return out.astype(x.dtype)
    x, inner = kernel_input(x), math.prod(shape[axis + 1 :])
    out = np.empty(shape, x.dtype)
    source, target = (y.reshape(-1, inner).view(x.real.dtype) for y in (x, out))
    run_chunks(loops.sum_runs, len(target), 2 + 0.4 * source.size / len(target), source, *runs, target)
    return out


def _repeat_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, counts: Array, axis: int) -> Gradients:
    return sum_runs(g, counts, axis=axis, length=x.shape[axis]), None


def _sum_runs_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, counts: Array, axis: int, length: int
) -> Gradients:
    return _repeat(g, counts, axis=axis), None


def _examples(dtype: np.dtype) -> list[Example]:
    """Of numbers and of rows, in short runs and in long ones."""
    x, counts = np.ones((2**13, 3), dtype), np.arange(2**13) % 4
    return [((rows, n), {"axis": 0}) for rows in (x, x[:, 0]) for n in (counts, 8 * counts)]


_repeat = Op(
    "repeat",
    _repeat_cpu,
    _repeat_adjoint,
    reads="inputs",
    cuda=on_first_use("nbops._array._cuda.repeat:repeat"),
    signature=Signature("x(axis), counts(...) -> (counts)"),
    njit=on_first_use("nbops._array._njit:repeat"),
    examples=_examples,
)
#: `sum_runs(x, counts, axis=, length=)` adds up the `length` runs that `repeat` would make.
sum_runs = Op(
    "sum_runs",
    _sum_runs_cpu,
    _sum_runs_adjoint,
    reads="inputs",
    cuda=on_first_use("nbops._array._cuda.sums:sum_runs"),
    signature=Signature("x(axis), counts(...) -> (length)"),
)
