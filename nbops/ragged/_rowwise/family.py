"""Any op of the reduction family along any axes of a `Ragged`, by its own kernel and its own adjoint."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._core import OPS, Array, Axes, Gradients, Op, Spec, Wanted
from nbops._families.reduction.task import per_result
from nbops._families.segmented.dtypes import is_real
from nbops._families.segmented.rows import reduce_rows
from nbops.ragged._ragged import Ragged, assemble, parts
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.along import Grouping, inner_axes, with_kept_axes
from nbops.ragged._rowwise.reductions import ALONG_ROWS, row_examples
from nbops.special._logsumexp import _logsumexp

_OVER_ROWS: dict[Op, Op] = {}
_declaring = threading.Lock()


def apply_reduction(op: Op, inputs: Sequence[Ragged], axes: Axes, **params: Any) -> Any:
    """The inputs have one shape."""
    flats, partitions = [parts(x)[0] for x in inputs], parts(inputs[0])[1]
    if op.kernel.element and axes == (len(partitions),):  # as in every adjoint
        return assemble(_over_rows(op)(*flats, rows=partitions[-1], **params), partitions)
    if (own := inner_axes(inputs[0], axes)) is not None:
        return per_result(lambda y: assemble(y, partitions), op(*flats, axes=own, **params))
    kept, groupings = axes if params.pop("keepdims", False) else (), [Grouping(x, axes) for x in inputs]
    results = _over_rows(op)(*[grouping.values for grouping in groupings], rows=groupings[0].rows, **params)
    if op.kernel.element:
        return groupings[0].restored(results)
    return per_result(lambda y: with_kept_axes(groupings[0].reduced(y), kept), results)


def _over_rows(op: Op) -> Op:
    if op not in _OVER_ROWS:
        with _declaring:
            _OVER_ROWS[op] = _OVER_ROWS.get(op) or _declare(op)
    return _OVER_ROWS[op]


def _declare(op: Op) -> Op:
    """The op on flat values, whose first axis the parameter `rows` cuts."""
    reduction, maps, name = op.kernel, op.kernel.element is not None, f"ragged_{op.name}"
    keep = {} if maps else {"keepdims": True}
    dense_result: Any = op.result
    dense_adjoint: Any = op.adjoint

    @functools.cache
    def result_dtype(*dtypes: np.dtype) -> np.dtype:
        specs = dense_result(*[Spec((1,), dtype) for dtype in dtypes], axes=(0,))
        if not all(map(is_real, dtypes)):
            raise TypeError(f"along a ragged axis, {op.name} takes real numbers of at most 64 bits")
        return (specs[0] if type(specs) is tuple else specs).dtype

    def result(*inputs: Array, rows: Rows, **params: Any) -> Any:
        shape = inputs[0].shape if maps else (rows.count, *inputs[0].shape[1:])
        spec = Spec(shape, result_dtype(*[x.dtype for x in inputs]))
        return spec if reduction.outputs == 1 else (spec,) * reduction.outputs

    def run(*inputs: Array, rows: Rows, **params: Any) -> Any:
        parameters = tuple([float(params.get(key, 0)) for key in reduction.parameters])
        results = reduce_rows(reduction, inputs, rows, result_dtype(*[x.dtype for x in inputs]), parameters)
        return results[0] if len(results) == 1 else tuple(results)

    def adjoint(g: Any, out: Any, wanted: Wanted, *inputs: Any, rows: Rows, **params: Any) -> Gradients:
        """The op's own, along the second axis of a `Ragged`."""
        g, out = (per_result(lambda y: _with_row_axis(y, rows, maps), y) for y in (g, out))
        arrays = [_with_row_axis(x, rows, True) for x in inputs]
        gradients = dense_adjoint(g, out, wanted, *arrays, axes=(1,), **keep, **params)
        return tuple(y if y is None else _flat(y, rows, inputs[0].shape[1:]) for y in gradients)

    def examples(dtype: np.dtype) -> Any:
        return row_examples(dtype, len(op.signature.inputs)) if dtype.kind == "f" else ()

    fields: Any = {"kink": op.kink, "examples": examples}
    return Op(name, run, dense_adjoint and adjoint, result, ALONG_ROWS, op.reads, run, **fields)


def _with_row_axis(x: Any, rows: Rows, has_items: bool) -> Any:
    """Flat values as a `Ragged`, or results as they are with `keepdims`."""
    if type(x) is Spec:
        length: Any = None if has_items else 1
        return Spec((rows.count, length, *x.shape[1:]), x.dtype)
    return x if x is None else assemble(x, (rows,)) if has_items else x[:, None]


def _flat(gradient: Any, rows: Rows, inner: tuple[int, ...]) -> Array:
    if isinstance(gradient, Ragged):
        return parts(gradient)[0]
    return rows.spread(np.broadcast_to(gradient, (rows.count, 1, *inner))[:, 0])


# Logsumexp and the normalisations are declared now, so that `precompile` finds them.
for _op in [op for op in OPS.values() if op is _logsumexp or getattr(op.kernel, "element", None)]:
    _over_rows(_op)
