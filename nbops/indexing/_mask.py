"""The mask of the valid positions in padded sequences."""

import functools

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.raw import NS_PER_BYTE, byte_rows
from nbops._backend import run_chunks, simd
from nbops._core import (
    Array,
    Op,
    Signature,
    Spec,
    as_array,
    as_integer,
    is_symbol,
    kernel_input,
    on_first_use,
    portable,
    untraced,
)
from nbops.indexing._cast import checked_cast
from nbops.indexing._cpu.mask import fill_mask

_SIGNATURE = Signature("lengths() -> (maxlen)")
_INT64 = np.dtype(np.int64)


@portable(_SIGNATURE)
def sequence_mask(lengths: ArrayLike, maxlen: int | None = None, dtype: DTypeLike = bool) -> Array:
    """The mask `out[..., j] = j < lengths[...]`.

    Parameters
    ----------
    lengths
        Whole numbers, in an array of any shape. A negative length gives a row of zeros.
    maxlen
        The length of the new last axis; by default the greatest of `lengths`.
    dtype
        A boolean or numeric dtype.

    Returns
    -------
    ndarray, shape (*lengths.shape, maxlen)

    Raises
    ------
    ValueError
        If a length is not whole, or `maxlen` is negative.
    TypeError
        If `lengths` or `dtype` is not boolean or numeric.

    Examples
    --------
    >>> sequence_mask([1, 3, 0], dtype=int)
    array([[1, 0, 0],
           [1, 1, 1],
           [0, 0, 0]])
    """
    array, dtype = as_array(lengths, "lengths"), np.dtype(dtype)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"lengths must hold whole numbers, not {array.dtype}")
    if dtype.kind not in "biufc":
        raise TypeError(f"dtype must be boolean or numeric, not {dtype}")
    if maxlen is None and is_symbol(array):
        return _sequence_mask(array, maxlen=None, dtype=dtype)
    if maxlen is None:
        array = whole_lengths(untraced(array))
        maxlen = max(array.max().item(), 0) if array.size else 0
    return _sequence_mask(array, maxlen=as_integer(maxlen, "maxlen", minimum=0), dtype=dtype)


def whole_lengths(lengths: Array) -> Array:
    if lengths.dtype == _INT64:
        return lengths
    return as_array(checked_cast(lengths, _INT64, name="lengths"), "lengths")


def too_large(count: int, maxlen: int) -> ValueError:
    return ValueError(f"a mask for {count} lengths with maxlen {maxlen} is too large")


@functools.cache
def _register_of_ones(dtype: np.dtype) -> np.ndarray:
    return np.ones(simd.REGISTER_BYTES // dtype.itemsize, dtype).view(np.uint8)


def _sequence_mask_cpu(lengths: np.ndarray, maxlen: int, dtype: np.dtype) -> np.ndarray:
    if simd.REGISTER_BYTES % dtype.itemsize:
        return _sequence_mask_cpu(lengths, maxlen, np.dtype(bool)).astype(dtype)
    flat = kernel_input(whole_lengths(lengths)).ravel()
    try:
        out = np.empty((*lengths.shape, maxlen), dtype)
    except ValueError as error:
        raise too_large(flat.size, maxlen) from error
    if out.size:
        size, one = maxlen * dtype.itemsize, _register_of_ones(dtype)
        run_chunks(
            fill_mask, flat.size, 1 + NS_PER_BYTE * size, flat, dtype.itemsize, one, byte_rows(out, size)
        )
    return out


_sequence_mask = Op(
    "sequence_mask",
    _sequence_mask_cpu,
    None,
    lambda lengths, maxlen, dtype: Spec((*lengths.shape, maxlen), dtype),
    cuda=on_first_use("nbops.indexing._cuda.mask:sequence_mask"),
    signature=_SIGNATURE,
    njit=on_first_use("nbops.indexing._njit:sequence_mask"),
    examples=lambda dtype: [((np.arange(2),), {"maxlen": 1, "dtype": dtype})],
)
