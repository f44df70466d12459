"""sequence_mask on a GPU: a thread for each word of eight bytes, whatever the dtype."""

import math
from typing import Any

import numpy as np

from nbops._core import Array
from nbops._gpu import DeviceArray, dense, empty, kernel
from nbops._gpu.threads import divided, first_item, item_step
from nbops.indexing._mask import too_large, whole_lengths

_WORD_BYTES = 8


def sequence_mask(lengths: Array, maxlen: int, dtype: np.dtype) -> DeviceArray:
    if dtype.char in "gG" or not dtype.isnative:
        raise TypeError(f"a GPU cannot hold the dtype {dtype}")
    if dtype.itemsize > _WORD_BYTES:
        return sequence_mask(lengths, maxlen, np.dtype(bool)).astype(dtype)
    shape, flat = (*lengths.shape, maxlen), dense(whole_lengths(lengths)).reshape(-1)
    size, per_word = math.prod(shape), _WORD_BYTES // dtype.itemsize
    try:
        words = empty(-(-size // per_word), np.uint64)
    except ValueError as error:
        raise too_large(flat.size, maxlen) from error
    if size == 0:
        return empty(shape, dtype)
    ones = np.ones(per_word, dtype).view(np.uint64)[0]
    _fill.over(words.size, flat, maxlen, per_word, 8 * dtype.itemsize, ones, words)
    return words.view(dtype)[:size].reshape(shape)


@kernel()
def _fill(lengths: Any, maxlen: int, per_word: int, bits: int, ones: Any, words: Any) -> None:
    for i in range(first_item(), words.size, item_step()):
        row, column = divided(i * per_word, maxlen)
        word, done = np.uint64(0), 0
        while done < per_word and row < lengths.size:
            here = min(per_word - done, maxlen - column)
            filled = min(max(lengths[np.uint64(row)], column) - column, here)
            if filled:
                word |= ones >> np.uint64((per_word - filled) * bits) << np.uint64(done * bits)
            row, column, done = row + 1, 0, done + here
        words[i] = word
