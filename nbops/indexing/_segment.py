"""Reductions over the rows that share an id, and the spreading of results back over those rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Op,
    Spec,
    Wanted,
    as_array,
    as_integer,
    on_first_use,
    portable,
    real_result_type,
    scale,
    untraced,
)
from nbops.indexing._integers import as_indices, index_input
from nbops.indexing._segmented import extreme_rows, logsumexp_rows, sum_rows


@portable("data(...), segment_ids(...) -> (num_segments, ...)")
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
    return _reduce(_segment_sum, "biufcm", data, segment_ids, num_segments)


@portable("data(...), segment_ids(...) -> (num_segments, ...)")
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
    return _reduce(_segment_mean, "biufc", data, segment_ids, num_segments)


@portable("data(...), segment_ids(...) -> (num_segments, ...)")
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
    return _reduce(_segment_min, "biuf", data, segment_ids, num_segments)


@portable("data(...), segment_ids(...) -> (num_segments, ...)")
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
    return _reduce(_segment_max, "biuf", data, segment_ids, num_segments)


@portable("data(...), segment_ids(...) -> (num_segments, ...)")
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
    return _reduce(_segment_logsumexp, "biuf", data, segment_ids, num_segments)


def _reduce(op: Op, kinds: str, data: Any, segment_ids: Any, num_segments: Any) -> Array:
    x, ids = as_array(data, "data"), as_indices(segment_ids, "segment_ids")
    if x.dtype.kind not in kinds:
        raise TypeError(f"{op.name} cannot take data of dtype {x.dtype}")
    if x.shape[: ids.ndim] != ids.shape:
        raise ValueError(f"the shape of data, {x.shape}, must begin with that of segment_ids, {ids.shape}")
    if num_segments is None:
        num_segments = _greatest(untraced(ids)) + 1
    return op(x, ids, segments=as_integer(num_segments, "num_segments", minimum=0))


def _greatest(ids: np.ndarray) -> int:
    """The greatest id, or -1 if no row is kept."""
    # argmax starts in a third of the time that max takes, and is as fast on a contiguous array.
    flat = ids.ravel()
    return max(-1, flat.item(flat.argmax())) if flat.size else -1


def _segmented(
    name: str,
    reduce: Callable[..., np.ndarray],
    dtype_for: Callable[[Array], np.dtype],
    adjoint: Any,
    reads: Any,
    kink: Any = None,
) -> Op:
    """The op around `reduce(matrix, flat_ids, segments, dtype)`."""

    def result(x: Array, ids: Array, segments: int) -> Spec:
        return Spec((segments, *x.shape[ids.ndim :]), dtype_for(x))

    def run(reduce: Any, convert: Any, x: Array, ids: Array, segments: int) -> Array:
        shape, dtype = result(x, ids, segments)
        matrix = x.reshape(ids.size, math.prod(shape[1:]))
        try:
            return reduce(matrix, convert(ids).ravel(), segments, dtype).reshape(shape)
        except IndexError:  # the loops see a uint64 cut down to int64, and perhaps not all the ids
            raise IndexError(f"segment_ids holds {ids.max()}, but num_segments is {segments}") from None

    on_gpu = on_first_use(f"nbops.indexing._cuda.segment:{name.removeprefix('segment_')}_rows")
    cpu, cuda = partial(run, reduce, index_input), partial(run, on_gpu, lambda ids: ids)
    return Op(name, cpu, adjoint, result, "segmented", reads, cuda, kink=kink)


def _own_dtype(x: Array) -> np.dtype:
    return x.dtype.newbyteorder("=")


def _sum_dtype(x: Array) -> np.dtype:
    kind = x.dtype.kind
    return np.dtype(np.uint64 if kind == "u" else np.int64) if kind in "biu" else _own_dtype(x)


def _mean_dtype(x: Array) -> np.dtype:
    return np.dtype(np.float64) if x.dtype.kind in "biu" else _own_dtype(x)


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
    "segmented",
    "inputs",
    on_first_use("nbops._array._cuda.rows:take_rows"),
)
_segment_sum = _segmented("segment_sum", sum_rows, _sum_dtype, _sum_adjoint, "inputs")
_segment_mean = _segmented("segment_mean", partial(sum_rows, mean=True), _mean_dtype, _mean_adjoint, "inputs")
_segment_min = _segmented(
    "segment_min",
    lambda x, ids, n, _: extreme_rows(x, ids, n, False),
    _own_dtype,
    _extremum_adjoint,
    "both",
    "minimum",
)
_segment_max = _segmented(
    "segment_max",
    lambda x, ids, n, _: extreme_rows(x, ids, n, True),
    _own_dtype,
    _extremum_adjoint,
    "both",
    "maximum",
)
_segment_logsumexp = _segmented(
    "segment_logsumexp",
    logsumexp_rows,
    lambda x: real_result_type("segment_logsumexp", x),
    _logsumexp_adjoint,
    "inputs",
)
