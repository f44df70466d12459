"""Copies of chosen rows. Data moves as words, so a kernel serves every dtype, and its stores coalesce."""

import math
from typing import Any

import numpy as np

from nbops._array.raw import WORDS
from nbops._backend import inline
from nbops._gpu import DeviceArray, Kernel, arange, dense, empty, kernel, kernel_factory
from nbops._gpu.threads import cuda, divided, first_item, item_step

# Loads that a thread has in flight. With one, memory idles for half the time.
_UNROLL = 4
# The source of every so many words of the result is looked up beforehand, which leaves a short search.
_WORDS_PER_HINT = 64


def as_words(x: DeviceArray, out: DeviceArray, row_bytes: int) -> tuple[DeviceArray, DeviceArray, int]:
    """Two C-ordered arrays as flat words, the widest that fit their rows, and the words in a row."""
    word = WORDS[math.gcd(row_bytes, x.data.data.ptr, max(WORDS))]
    return x.reshape(-1).view(word), out.reshape(-1).view(word), row_bytes // word.itemsize


@inline
def _equal_runs(row: int, count: int) -> int:
    return divided(row, count)[0]


@inline
def _listed(row: int, ids: Any) -> int:
    return np.int64(ids[np.uint64(row)])  # type: ignore[return-value]


@inline
def _runs(row: int, plan: Any) -> int:
    ends, total, hints, hint_bits = plan
    sheet, place = divided(row, total) if row >= total else (0, row)
    low, high = hints[np.uint64(place >> hint_bits)], hints[np.uint64((place >> hint_bits) + 1)]
    while low < high and hint_bits:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ends[np.uint64(middle)] <= place else (low, middle)
    return sheet * ends.size + low


_SOURCES = {"equal runs": _equal_runs, "listed": _listed, "runs": _runs}


@kernel_factory
def _copier(rule: str) -> Kernel:
    source_of = _SOURCES[rule]

    @kernel()
    def copy_rows(x: Any, out: Any, inner: int, plan: Any) -> None:
        words = cuda.local.array(_UNROLL, x.dtype)
        first = first_item()
        while first < out.size:
            for k in range(_UNROLL):
                row, column = divided(min(first + k * item_step(), out.size - 1), inner)
                source = source_of(row, plan)
                words[k] = 0
                if source >= 0:
                    words[k] = x[np.uint64(source * inner + column)]
            for k in range(_UNROLL):
                if first < out.size:
                    out[np.uint64(first)] = words[k]
                first += item_step()

    return copy_rows


def _copy(rule: str, x: DeviceArray, out: DeviceArray, inner: int, plan: Any) -> None:
    _copier(rule).over(-(-out.size // _UNROLL), x, out, inner, plan)


def take_rows(table: Any, ids: Any) -> DeviceArray:
    """`table[ids]`, with zeros for a negative id. None may be too large."""
    out = empty(ids.shape + table.shape[1:], table.dtype.newbyteorder("="))
    if table.size == 0:
        out[...] = 0
    elif out.size:
        ids = dense(ids, np.int32 if ids.dtype == np.int32 else np.int64).reshape(-1)
        _copy("listed", *as_words(dense(table), out, out.nbytes // ids.size), ids)
    return out


def repeat_equally(x: DeviceArray, out: DeviceArray, row_bytes: int, count: int) -> None:
    _copy("equal runs", *as_words(x, out, row_bytes), count)


def repeat_until(x: DeviceArray, out: DeviceArray, row_bytes: int, ends: DeviceArray, total: int) -> None:
    """Repeat row i until there are `ends[i]` rows, going round `ends` as often as it takes."""
    source, target, inner = as_words(x, out, row_bytes)
    bits = (_WORDS_PER_HINT * total // target.size).bit_length()
    hints = np.searchsorted(ends, np.minimum(arange(((total - 1) >> bits) + 2) << bits, total - 1), "right")
    _copy("runs", source, target, inner, (ends, total, hints, bits))
