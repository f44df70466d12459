"""Reductions over the rows that share an id, and the spreading of results back over those rows."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Spec,
    Wanted,
    native,
    on_first_use,
    portable,
    real_result_type,
    scale,
    untraced,
)
from nbops._families.reduction.common.exponentials import LOGSUMEXP
from nbops._families.reduction.common.extrema import MAXIMUM, MINIMUM
from nbops._families.reduction.common.sums import MEAN, SUM
from nbops._families.segmented import apply_segmented, segmented
from nbops._families.segmented.dtypes import mean_dtype, sum_dtype
from nbops.autodiff.batching import Batch, batches, by_rows, distinct_ids


def _real_dtype(dtype: np.dtype) -> np.dtype:
    return real_result_type("segment_logsumexp", np.empty(0, dtype))


def _spread_cpu(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    shape = ids.shape + table.shape[1:]
    if table.size == 0:
        return np.zeros(shape, table.dtype)
    table, flat = np.require(table, requirements=["C", "A"]), ids.ravel()
    out = np.empty((flat.size, *table.shape[1:]), table.dtype)

    def take(start: int, stop: int) -> None:
        rows, piece = flat[start:stop].astype(np.intp, copy=False), out[start:stop]
        table.take(rows, axis=0, out=piece, mode="clip")
        if rows.min(initial=0) < 0:
            piece[rows < 0] = 0

    run_chunks(take, flat.size, 1.5 + 0.06 * table[0].nbytes)
    return out.reshape(shape)


def _spread_adjoint(g: Array, out: Array, wanted: Wanted, table: Array, ids: Array) -> Gradients:
    return _segment_sum(g, ids, segments=table.shape[0]), None


def _sum_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, ids: Array, segments: int) -> Gradients:
    return _spread(g, ids), None


def _share(g: Array, sharers: Array, ids: Array, segments: int) -> Array:
    """Each segment's cotangent, divided among the rows or elements that the mask `sharers` marks."""
    counts = np.maximum(_segment_sum(sharers, ids, segments=segments), 1)
    counts = counts.reshape(counts.shape + (1,) * (g.ndim - counts.ndim))
    return _spread((g / counts).astype(g.dtype), ids)


def _mean_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, ids: Array, segments: int) -> Gradients:
    return _share(g, ids >= 0, ids, segments), None


def _extremum_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, ids: Array, segments: int) -> Gradients:
    x = untraced(x)
    chosen = (x == _spread(untraced(out), ids)) | (x != x)
    return np.where(chosen, _share(g, chosen, ids, segments), 0), None


def _logsumexp_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, ids: Array, segments: int
) -> Gradients:
    if x.dtype.char == "e":  # a total may be beyond float16
        x = x.astype(np.float32)
    # exp(x - out) would be off by the rounding of a large result.
    values = untraced(x)
    greatest = _spread(_segment_max(values, ids, segments=segments), ids)
    # Elements at +inf share the gradient, and those at -inf have none.
    terms = np.exp(np.where(np.isinf(values), np.minimum(values, 0), x - greatest))
    totals = _segment_sum(terms, ids, segments=segments)
    return scale(_spread(scale(g, 1 / np.maximum(totals, 0.5)), ids), terms), None


#: `_spread(table, ids)` is `table[ids]`, with zeros for a negative id.
_spread = Op(
    "segment_spread",
    _spread_cpu,
    _spread_adjoint,
    lambda table, ids: Spec(ids.shape + table.shape[1:], table.dtype),
    Signature("table(...), ids(...) -> (...)"),
    "inputs",
    on_first_use("nbops._array._cuda.rows:take_rows"),
)
_segment_sum = segmented("segment_sum", "biufcm", sum_dtype, SUM, _sum_adjoint)
_segment_mean = segmented("segment_mean", "biufc", mean_dtype, MEAN, _mean_adjoint)
_segment_min = segmented("segment_min", "biuf", native, MINIMUM, _extremum_adjoint, "both", "minimum")
_segment_max = segmented("segment_max", "biuf", native, MAXIMUM, _extremum_adjoint, "both", "maximum")
_segment_logsumexp = segmented("segment_logsumexp", "biuf", _real_dtype, LOGSUMEXP, _logsumexp_adjoint)


@batches(_spread)
def _spread_batched(op: Op, batch: Batch, table: Array, ids: Array) -> Array:
    if not batch.owns(ids):
        return by_rows(lambda table: op(table, ids), batch, table)
    tables = batch.whole(table).reshape(batch.size * len(table), *table.shape[1:])
    return op(tables, distinct_ids(batch, ids, len(table)))


@portable(_segment_sum)
def segment_sum(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The sum of the rows of `data` that have each id.

    Sums are at least as accurate as pairwise ones. As in `numpy.sum`, booleans and small integers
    add up in 64 bits.

    Parameters
    ----------
    data
        Numbers, of shape `segment_ids.shape + inner`.
    segment_ids
        Integers in any order. A row with a negative id is dropped.
    num_segments
        By default one more than the greatest id.

    Returns
    -------
    ndarray, shape (num_segments, *inner)
        0 for an empty segment.

    Raises
    ------
    IndexError
        If an id is `num_segments` or more.
    ValueError
        If the shape of `data` does not begin with that of `segment_ids`.

    Examples
    --------
    >>> segment_sum([1, 2, 3, 4], [2, 0, 2, -1])
    array([2, 0, 4])
    """
    return apply_segmented(_segment_sum, data, segment_ids, num_segments)


@portable(_segment_mean)
def segment_mean(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The mean of the rows of `data` that have each id.

    Parameters
    ----------
    data, segment_ids, num_segments
        As in `segment_sum`.

    Returns
    -------
    ndarray, shape (num_segments, *inner)
        NaN for an empty segment.

    Examples
    --------
    >>> segment_mean([1, 2, 4], [2, 0, 2])
    array([2. , nan, 2.5])
    """
    return apply_segmented(_segment_mean, data, segment_ids, num_segments)


@portable(_segment_min)
def segment_min(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The least of the rows of `data` that have each id. NaN propagates, and ties share the gradient.

    Parameters
    ----------
    data, segment_ids, num_segments
        As in `segment_sum`.

    Returns
    -------
    ndarray, shape (num_segments, *inner)
        For an empty segment +inf, or the greatest value of an integer dtype.

    Examples
    --------
    >>> segment_min([1, np.nan, 3], [0, 0, 2])
    array([nan, inf,  3.])
    """
    return apply_segmented(_segment_min, data, segment_ids, num_segments)


@portable(_segment_max)
def segment_max(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """The greatest of the rows of `data` that have each id. NaN propagates, and ties share the gradient.

    Parameters
    ----------
    data, segment_ids, num_segments
        As in `segment_sum`.

    Returns
    -------
    ndarray, shape (num_segments, *inner)
        For an empty segment -inf, or the least value of an integer dtype.
    """
    return apply_segmented(_segment_max, data, segment_ids, num_segments)


@portable(_segment_logsumexp)
def segment_logsumexp(data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None) -> Array:
    """log Σ exp over the rows of `data` that have each id, without overflow.

    Parameters
    ----------
    data, segment_ids, num_segments
        As in `segment_sum`.

    Returns
    -------
    ndarray, shape (num_segments, *inner)
        -inf for an empty segment.

    Examples
    --------
    >>> segment_logsumexp([1000.0, 1000.0], [1, 1])
    array([         -inf, 1000.69314718])
    """
    return apply_segmented(_segment_logsumexp, data, segment_ids, num_segments)
