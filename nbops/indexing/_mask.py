"""The mask of the valid positions in padded sequences."""

import functools
import sys

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.indexing.subscript import numbered
from nbops._array.raw import NS_PER_BYTE, byte_rows
from nbops._backend import run_chunks, simd
from nbops._core import (
    Array,
    Op,
    Shape,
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
        array = _whole_lengths(untraced(array))
        maxlen = max(array.max().item(), 0) if array.size else 0
    return _sequence_mask(array, maxlen=as_integer(maxlen, "maxlen", minimum=0), dtype=dtype)


def _whole_lengths(lengths: Array) -> Array:
    if lengths.dtype == _INT64:
        return lengths
    return as_array(checked_cast(lengths, _INT64, name="lengths"), "lengths")


def _mask_shape(lengths: Array, maxlen: int, dtype: np.dtype) -> Shape:
    if (lengths.size or 1) * maxlen * dtype.itemsize > sys.maxsize:
        raise ValueError(f"a mask for {lengths.size} lengths with maxlen {maxlen} is too large")
    return *lengths.shape, maxlen


@functools.cache
def _register_of_ones(dtype: np.dtype) -> np.ndarray:
    return np.ones(simd.REGISTER_BYTES // dtype.itemsize, dtype).view(np.uint8)


def _sequence_mask_cpu(lengths: np.ndarray, maxlen: int, dtype: np.dtype) -> np.ndarray:
    if simd.REGISTER_BYTES % dtype.itemsize:
        return _sequence_mask_cpu(lengths, maxlen, np.dtype(bool)).astype(dtype)
    flat = kernel_input(_whole_lengths(lengths)).ravel()
    out = np.empty(_mask_shape(lengths, maxlen, dtype), dtype)
    if out.size:
        size, one = maxlen * dtype.itemsize, _register_of_ones(dtype)
        run_chunks(
            fill_mask, flat.size, 1 + NS_PER_BYTE * size, flat, dtype.itemsize, one, byte_rows(out, size)
        )
    return out


def _sequence_mask_on_gpu(lengths: Array, maxlen: int, dtype: np.dtype) -> Array:
    if dtype.char in "gG" or not dtype.isnative:
        raise TypeError(f"a GPU cannot hold the dtype {dtype}")
    shape, lengths = _mask_shape(lengths, maxlen, dtype), _whole_lengths(lengths)
    if 0 in shape:
        return np.empty_like(lengths, dtype, shape=shape)
    return (numbered((maxlen,), lengths) < lengths[..., None]).astype(dtype, copy=False)


_sequence_mask = Op(
    "sequence_mask",
    _sequence_mask_cpu,
    None,
    lambda lengths, maxlen, dtype: Spec((*lengths.shape, maxlen), dtype),
    cuda=_sequence_mask_on_gpu,
    signature=_SIGNATURE,
    njit=on_first_use("nbops.indexing._njit:sequence_mask"),
    examples=lambda dtype: [((np.arange(2),), {"maxlen": 1, "dtype": dtype})],
)
