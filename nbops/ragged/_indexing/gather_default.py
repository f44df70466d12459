"""A gather within each row, in which an index outside the row gives a default."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbops._backend import run_chunks
from nbops._core import Array, Gradients, Op, Signature, Spec, Wanted, kernel_input, portable
from nbops._core.op import Example
from nbops._families.segmented.rows import check_length
from nbops.indexing import segment_sum
from nbops.ragged._construction.dense import fit_default, with_default
from nbops.ragged._construction.join import end_to_end
from nbops.ragged._cpu.moves import pick_in_rows
from nbops.ragged._indexing.runs import as_bytes, one_item
from nbops.ragged._indexing.select import as_ragged_indices, check_same_length, shared_rows
from nbops.ragged._indexing.take import take
from nbops.ragged._ragged import Ragged, as_items, assemble, nest, parts, peel, together
from nbops.ragged._rows import Rows

_WORD_NS, _ROW_NS = 1.0, 3.0


@portable(None)
def gather_with_default(params: Any, indices: Any, default_value: Any) -> Array:
    """Row by row, the items of `params` at `indices`, or `default_value` where there is no such item.

    Parameters
    ----------
    params
        Ragged or dense. Its leading axes are all but the last of `indices`.
    indices
        Ragged or dense integers. A negative or too large one gives the default.
    default_value
        Broadcasts to the shape of an item, and has a gradient of its own. Its dtype is treated as in
        `to_dense`.

    Returns
    -------
    Ragged or ndarray
        Shaped like `indices`, and then like an item.

    Raises
    ------
    ValueError
        If the leading axes of `params` and `indices` do not agree.

    Examples
    --------
    >>> params = Ragged(["a", "b", "c", "d", "e"], [0, 3, 4, 4, 5])
    >>> gather_with_default(params, Ragged([1, 2, -1, 0, 10], [0, 3, 3, 3, 5]), "z").to_list()
    [['b', 'c', 'z'], [], [], ['e', 'z']]
    """
    source, chosen = as_items(params, "params"), as_items(as_ragged_indices(indices), "indices")
    if chosen.ndim > source.ndim:
        raise ValueError(f"indices has shape {chosen.shape}, with more axes than params' {source.shape}")
    flat, partitions = parts(source)
    flat, fill = with_default(flat, default_value)
    return _gather(*together(assemble(flat, partitions), chosen, fill))


def _gather(params: Array, indices: Array, fill: Array) -> Array:
    if indices.ndim == 1:
        whole = (Rows.of_length(len(x), 1, like=indices) for x in (params, indices))
        return _gather_items(params, indices, fill, *whole)
    check_same_length(params, indices, "params and indices")
    if indices.ndim > 2:
        values, indices, rows = shared_rows(params, indices, "params and indices")
        return nest(_gather(values, indices, fill), rows)
    (values, rows), (flat, index_rows) = peel(params), peel(indices)
    return nest(_gather_items(values, flat, fill, rows, index_rows), index_rows)


def _gather_items(values: Array, indices: np.ndarray, fill: Array, rows: Rows, index_rows: Rows) -> Array:
    if not isinstance(values, Ragged):
        return _pick(values, fit_default(fill, values.shape[1:]), indices, rows=rows, index_rows=index_rows)
    # Where the items are ragged, the default sets its own length, which is 1 if it has no such axis.
    own = (1,) * values.ndim + fill.shape
    shape = tuple(m if n is None else n for n, m in zip(values.shape[1:], own[1 - values.ndim :]))
    extended = end_to_end([values, np.broadcast_to(fit_default(fill, shape), (1, *shape))])
    return take(extended, _positions(indices, rows, index_rows))


def _positions(indices: np.ndarray, rows: Rows, index_rows: Rows) -> np.ndarray:
    """The flat positions of the chosen items, with the default's just after the last."""
    inside = (indices >= 0) & (indices < index_rows.spread(rows.lengths))
    return np.where(inside, indices + index_rows.spread(rows.starts), rows.total)


def _pick_result(values: Array, fill: Array, indices: Array, **rows: Rows) -> Spec:
    return Spec((len(indices), *values.shape[1:]), values.dtype)


def _pick_cpu(
    values: np.ndarray, fill: np.ndarray, indices: np.ndarray, rows: Rows, index_rows: Rows
) -> Array:
    check_length(values, rows)
    check_length(indices, index_rows)
    item = one_item(fill, values)
    if values.dtype.hasobject:
        return np.concatenate([values, item])[_positions(indices, rows, index_rows)]
    out = np.empty(*_pick_result(values, fill, indices))
    if out.nbytes:
        word = np.dtype(f"u{math.gcd(item.nbytes, 8)}")
        target, source, padding = (kernel_input(as_bytes(x).view(word)) for x in (out, values, item))
        cost_ns = _WORD_NS * len(padding) + _ROW_NS * rows.count / len(out)
        arrays = target, kernel_input(indices), index_rows.splits, source, rows.splits, padding
        run_chunks(pick_in_rows, len(out), cost_ns, *arrays)
    return out


def _pick_by_positions(values: Array, fill: Array, indices: Array, rows: Rows, index_rows: Rows) -> Array:
    extended = np.concatenate([values, np.broadcast_to(fill, (1, *values.shape[1:]))])
    return extended[_positions(indices, rows, index_rows)]


def _pick_adjoint(
    g: Array,
    out: Any,
    wanted: Wanted,
    values: Any,
    fill: Any,
    indices: np.ndarray,
    rows: Rows,
    index_rows: Rows,
) -> Gradients:
    sums = segment_sum(g, _positions(indices, rows, index_rows), rows.total + 1)
    return sums[:-1], sums[-1], None


def _pick_examples(dtype: np.dtype) -> Iterator[Example]:
    """Items move as the widest words that fit them."""
    rows = Rows(np.arange(2))
    for item in ((), (2,)):
        inputs = np.ones((1, *item), dtype), np.ones((), dtype), np.zeros(1, np.int64)
        yield inputs, {"rows": rows, "index_rows": rows}


_pick = Op(
    "ragged_pick",
    _pick_cpu,
    _pick_adjoint,
    _pick_result,
    Signature("values(...), fill(...), indices(...) -> (...)"),
    "inputs",
    _pick_by_positions,
    examples=_pick_examples,
)
