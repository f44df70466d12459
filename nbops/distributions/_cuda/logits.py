"""The log-softmax at given classes, and the gradients of a table.

With few values to a row, each class goes through them all. Many are first added up by class.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import load, store
from nbops._backend.simd.summation import corrected
from nbops._core import scale
from nbops._families.reduction.common.exponentials import LOGSUMEXP, LOGSUMEXP_SLOPE
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.runs import EvenRuns
from nbops._families.reduction.task import FLOAT64
from nbops._families.reduction.teams import reduce_runs
from nbops._gpu import arange, dense, empty, full, kernel
from nbops._gpu.threads import divided, first_item, item_step
from nbops.distributions._cpu.categorical import _is_class as is_class
from nbops.indexing import segment_sum

# A value costs each class about 6 instructions, and the other route costs it a dozen passes over memory.
_FEW_VALUES = 128
# An edge costs four passes.
_FEW_EDGES = 4
_weight = LOGSUMEXP.term


def as_table(table: Any) -> Any:
    return dense(table, np.float32 if table.dtype.char in "ef" else np.float64)


def as_values(values: Any) -> Any:
    """int64 is read as it is: with few classes, a cast would cost as much as the kernel."""
    return dense(values, np.int64 if values.dtype == np.int64 else np.float64)


@inline
def _top_and_rest(state: State) -> tuple[float, float]:
    """The greatest logit, and the sum of exp(logit - top) less its own 1; NaN if every class is masked."""
    top, ties, rest, error = state
    return (top, ties - 1.0 + corrected(rest, error)) if top > -math.inf else (math.nan, math.nan)


_NORMALISERS = LOGSUMEXP._replace(finish=_top_and_rest, results=2)


def _along_rows(reduction: Reduction, logits: Any) -> tuple[Any, ...]:
    rows, classes = logits.shape
    return tuple(reduce_runs(reduction, [logits[..., None]], EvenRuns(rows, classes, 1, classes), FLOAT64))


def softmax(logits: Any) -> Any:
    """In float64. Infinite logits share all the mass, and a row that is all masked has none."""
    return _along_rows(LOGSUMEXP_SLOPE, as_table(logits))[0].reshape(logits.shape)


def log_prob(logits: Any, values: Any) -> Any:
    table, out = as_table(logits), empty(values.shape, np.float64)
    _log_prob_at.over(out.size, table, _along_rows(_NORMALISERS, table), as_values(values), out)
    return out


@kernel()
def _log_prob_at(logits: Any, normalisers: Any, values: Any, out: Any) -> None:
    classes = logits.shape[1]
    for i in range(first_item(), out.size, item_step()):
        row, k = divided(i, out.shape[1])[0], load(values, i, 0.0)
        shifted, top = -math.inf if k == k else k, load(normalisers[0], row, 0.0)
        if is_class(k, classes):
            x = load(logits, row * classes + int(k), 0.0)
            shifted = 0.0 if x == top else x - top
        store(out, i, shifted - math.log1p(load(normalisers[1], row, 0.0)))


def log_prob_gradient(g: Any, logits: Any, values: Any) -> Any:
    """Each value adds g · (one_hot(value) - softmax(logits)) to its row.

    1 - softmax would cancel for a class with most of the mass, so its cotangents are kept apart.
    """
    table, values = as_table(logits), dense(values, np.float64)
    top, rest = (y[:, None] for y in _along_rows(_NORMALISERS, table))
    if values.shape[1] <= _FEW_VALUES:
        out = empty(table.shape, table.dtype)
        _pull_back.over(out.size, table, top, rest, values, dense(g, np.float64), out)
        return out
    hits = _by_class(g, np.where(np.floor(values) == values, values, -1), table.shape[1])
    dominant, p = (table == top) & (rest < 1), np.where(rest == rest, softmax(table), rest)
    on_others = np.sum(np.where(dominant, 0.0, hits), axis=1, keepdims=True)
    pulled = scale(np.sum(hits, axis=1, keepdims=True), p)
    return np.where(dominant, (hits * rest - on_others) / (1 + rest), hits - pulled).astype(table.dtype)


@kernel()
def _pull_back(logits: Any, tops: Any, rests: Any, values: Any, g: Any, out: Any) -> None:
    classes, repeats = logits.shape[1], values.shape[1]
    for at in range(first_item(), out.size, item_step()):
        (row, j), hits, others = divided(at, classes), 0.0, 0.0
        for i in range(row * repeats, (row + 1) * repeats):
            k = load(values, i, 0.0)
            if k == j:
                hits += load(g, i, 0.0)
            elif is_class(k, classes):
                others += load(g, i, 0.0)
        x, top, rest = load(logits, at, 0.0), load(tops, row, 0.0), load(rests, row, 0.0)
        if x == top and rest < 1:
            slope = (hits * rest - others) / (1 + rest)
        else:
            slope = hits - (0.0 if hits + others == 0 else _weight(x, top) * ((hits + others) / (1 + rest)))
        store(out, at, slope)


def spread(below: Any, above: Any, edges: Any, logits: Any) -> Any:
    """Each edge adds `below` to the classes below it and `above` to the others.

    Unless `logits` is empty, each row is then multiplied by its softmax.
    """
    table, classes = as_table(logits), logits.shape[1]
    if edges.shape[1] <= _FEW_EDGES:
        total: Any = full((len(edges), classes), 0, np.float64)
        for i in range(edges.shape[1]):
            total += np.where(arange(classes) < edges[:, i, None], below[:, i, None], above[:, i, None])
    else:
        counts = np.fmin(np.fmax(dense(edges, np.float64), 0), classes)
        from_right = np.cumsum(_by_class(below, classes - counts, classes), axis=1)[:, ::-1]
        total = from_right + np.cumsum(_by_class(above, counts, classes), axis=1)
    return (scale(total, softmax(table)) if table.size else total).astype(table.dtype, copy=False)


def _by_class(g: Any, places: Any, classes: int) -> Any:
    """Each row's sum of `g` at each class. A place that is no class is left out."""
    rows = len(places)
    ids = np.where((places >= 0) & (places < classes), places + classes * arange(rows)[:, None], -1)
    sums = segment_sum(dense(g, np.float64).ravel(), ids.astype(np.int64).ravel(), rows * classes)
    return sums.reshape(rows, classes)
