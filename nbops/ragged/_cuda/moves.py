"""Copies of runs. Items move as words, so a kernel serves every dtype."""

import math
from typing import Any

import numpy as np

from nbops._array._cuda.rows import as_words
from nbops._backend import inline
from nbops._gpu import DeviceArray, dense, empty
from nbops._gpu.rows import fill_rows, in_elements
from nbops._gpu.threads import divided
from nbops.ragged._indexing.runs import RunCopies, one_item


def padding_words(fill: Any, like: DeviceArray, words: DeviceArray) -> tuple[DeviceArray, int, Any]:
    """An item of padding in the dtype of `words`, and its length; or, with length 0, its only word."""
    if fill is None:
        return words, 0, words.dtype.type(0)
    if type(fill) is not DeviceArray:
        item = one_item(fill, like).reshape(-1).view(words.dtype)
        if (item == item[0]).all():
            return words, 0, item[0]
    whole = empty(math.prod(like.shape[1:]), like.dtype)
    whole.reshape(like.shape[1:])[...] = fill
    return whole.view(words.dtype), whole.nbytes // words.itemsize, words.dtype.type(0)


@inline
def _copied(operands: Any, run: int, at: int) -> Any:
    source, starts, stops, bounds, (item, period, word) = operands
    position = starts[np.uint64(run)] + (at - bounds[np.uint64(run)])
    if position < stops[np.uint64(run)]:
        return source[np.uint64(position)]
    return item[np.uint64(divided(at, period)[1])] if period else word


def copy_padded(source: Any, runs: RunCopies, fill: Any = None) -> DeviceArray:
    source = dense(source)
    out = empty((runs.size, *source.shape[1:]), source.dtype)
    if source.size == 0:
        out[...] = 0 if fill is None else fill
    elif out.size:
        words, target, inner = as_words(source, out, out.nbytes // len(out))
        starts, stops, bounds = (in_elements(x, inner) for x in (runs.starts, runs.stops, runs.bounds))
        fill_rows(_copied, bounds, (words, starts, stops, bounds, padding_words(fill, source, words)), target)
    return out
