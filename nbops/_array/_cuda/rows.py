"""Copies of chosen rows. Data moves as words, so a kernel serves every dtype, and its stores coalesce."""

import math
from typing import Any

import numpy as np

from nbops._array.raw import WORDS
from nbops._gpu import DeviceArray, dense, empty, kernel
from nbops._gpu.threads import cuda, divided, first_item, item_step

# Loads that a thread has in flight. With one, memory idles for half the time.
_UNROLL = 4


def as_words(x: DeviceArray, out: DeviceArray, row_bytes: int) -> tuple[DeviceArray, DeviceArray, int]:
    """Two C-ordered arrays as flat words, the widest that fit their rows, and the words in a row."""
    word = WORDS[math.gcd(row_bytes, x.data.data.ptr, max(WORDS))]
    return x.reshape(-1).view(word), out.reshape(-1).view(word), row_bytes // word.itemsize


def take_rows(table: Any, ids: Any) -> DeviceArray:
    """`table[ids]`, with zeros for a negative id. None may be too large."""
    out = empty(ids.shape + table.shape[1:], table.dtype.newbyteorder("="))
    if table.size == 0:
        out[...] = 0
    elif out.size:
        ids = dense(ids, np.int32 if ids.dtype == np.int32 else np.int64).reshape(-1)
        source, target, inner = as_words(dense(table), out, out.nbytes // ids.size)
        _copy_rows.over(-(-target.size // _UNROLL), source, target, inner, ids)
    return out


@kernel()
def _copy_rows(x: Any, out: Any, inner: int, ids: Any) -> None:
    words = cuda.local.array(_UNROLL, x.dtype)
    first = first_item()
    while first < out.size:
        for k in range(_UNROLL):
            row, column = divided(min(first + k * item_step(), out.size - 1), inner)
            source = np.int64(ids[np.uint64(row)])
            words[k] = 0
            if source >= 0:
                words[k] = x[np.uint64(source * inner + column)]
        for k in range(_UNROLL):
            if first < out.size:
                out[np.uint64(first)] = words[k]
            first += item_step()
