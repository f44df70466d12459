"""Any op of the reduction family along any axes of a `Ragged`, by its own kernel and its own adjoint."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Spec, Wanted
from nbops._families.reduction.common import exponentials, pullbacks
from nbops._families.segmented.dtypes import is_real
from nbops._families.segmented.rows import reduce_rows
from nbops.ragged._broadcast import aligned
from nbops.ragged._ragged import Ragged, assemble, parts
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.along import Grouping, inner_axes, with_kept_axes
from nbops.ragged._rowwise.reductions import ALONG_ROWS, row_examples
from nbops.special._logsumexp import _logsumexp
from nbops.special._softmax import (
    _log_softmax,
    _log_softmax_pullback,
    _softmax,
    _softmax_pullback,
    logsumexp_slope,
)

kernel_of: Any = {
    _logsumexp: exponentials.LOGSUMEXP,
    logsumexp_slope: exponentials.LOGSUMEXP_SLOPE,
    _softmax: exponentials.SOFTMAX,
    _log_softmax: exponentials.LOG_SOFTMAX,
    _softmax_pullback: pullbacks.SOFTMAX_PULLBACK,
    _log_softmax_pullback: pullbacks.LOG_SOFTMAX_PULLBACK,
}.get
_OVER_ROWS: dict[Op, Op] = {}
_declaring = threading.Lock()


def apply_reduction(op: Op, inputs: Sequence[Any], axes: tuple[int, ...], **params: Any) -> Any:
    if len(inputs) > 1:
        flats, partitions = aligned(inputs)
        shape = np.broadcast_shapes(*map(np.shape, flats))
        inputs = [
            assemble(x if np.shape(x) == shape else np.broadcast_to(x, shape), partitions) for x in flats
        ]
    if (own := inner_axes(inputs[0], axes)) is not None:
        results = op(*[parts(x)[0] for x in inputs], axes=own, **params)
        return _each(lambda y: assemble(y, parts(inputs[0])[1]), results)
    kept, groupings = axes if params.pop("keepdims", False) else (), [Grouping(x, axes) for x in inputs]
    grouping = groupings[0]
    results = _over_rows(op)(*[each.values for each in groupings], rows=grouping.rows, **params)
    if kernel_of(op).element:
        return grouping.restored(results)
    return _each(lambda y: with_kept_axes(grouping.reduced(y), kept), results)


def _each(function: Any, results: Any) -> Any:
    return tuple(map(function, results)) if type(results) is tuple else function(results)


def _over_rows(op: Op) -> Op:
    if op not in _OVER_ROWS:
        with _declaring:
            _OVER_ROWS[op] = _OVER_ROWS.get(op) or _declare(op)
    return _OVER_ROWS[op]


def _declare(op: Op) -> Op:
    """The op on flat values, whose first axis the parameter `rows` cuts."""
    reduction = kernel_of(op)
    keep: dict[str, bool] = {} if reduction.element else {"keepdims": True}

    def result(*inputs: Array, rows: Rows, **params: Any) -> Any:
        specs = op.result(*inputs, axes=(0,), **keep, **params)
        return (
            specs if reduction.element else _each(lambda y: Spec((rows.count, *y.shape[1:]), y.dtype), specs)
        )

    def run(*inputs: Array, rows: Rows, **params: Any) -> Any:
        specs = op.result(*inputs, axes=(0,), **keep, **params)
        dtype = (specs[0] if type(specs) is tuple else specs).dtype
        if not all(is_real(x.dtype) for x in inputs):
            raise TypeError(f"along a ragged axis, {op.name} takes real numbers of at most 64 bits")
        results = reduce_rows(
            reduction, inputs, rows, dtype, tuple(float(params.get(name, 0)) for name in reduction.parameters)
        )
        return results[0] if len(results) == 1 else tuple(results)

    def adjoint(g: Any, out: Any, wanted: Wanted, *inputs: Any, rows: Rows, **params: Any) -> Gradients:
        """The op's own, along the second axis of a `Ragged`."""

        def by_item(x: Any) -> Any:
            return (
                Spec((rows.count, None, *x.shape[1:]), x.dtype) if type(x) is Spec else assemble(x, (rows,))
            )

        def by_row(y: Any) -> Any:
            return (
                y
                if y is None
                else Spec((rows.count, 1, *y.shape[1:]), y.dtype)
                if type(y) is Spec
                else y[:, None]
            )

        def flat(gradient: Any) -> Any:
            if gradient is None or isinstance(gradient, Ragged):
                return gradient if gradient is None else gradient.flat_values
            return rows.spread(np.broadcast_to(gradient, (rows.count, 1, *inputs[0].shape[1:]))[:, 0])

        g, out = (_each(by_item if reduction.element else by_row, y) for y in (g, out))
        return tuple(
            map(flat, op.adjoint(g, out, wanted, *map(by_item, inputs), axes=(1,), **keep, **params))
        )

    def examples(dtype: np.dtype) -> Any:
        return row_examples(dtype, len(op.signature.inputs)) if dtype.kind == "f" else ()

    return Op(
        f"ragged_{op.name}",
        run,
        op.adjoint and adjoint,
        result,
        "segmented",
        op.reads,
        run,
        kink=op.kink,
        signature=ALONG_ROWS,
        examples=examples,
    )


# Declared now, so that `precompile` finds them.
for _op in (_logsumexp, logsumexp_slope, _softmax, _log_softmax, _softmax_pullback, _log_softmax_pullback):
    _over_rows(_op)
