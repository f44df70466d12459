"""How an op takes a further batch axis. For most, their signature says."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbops._array.linalg.matmul import Strong, product
from nbops._core import OPS, Array, Op, Shape, Signature, shape_of
from nbops._core.signature import Core, optional_axis, present_axes
from nbops._families.segmented import BY_ID
from nbops.autodiff.batching.batch import Batch, Member, padded
from nbops.autodiff.batching.calls import Rule
from nbops.autodiff.tree import map_leaves

#: The rules of the ops whose signature does not say enough. Any other op is called once for each member.
BATCHING_RULES: dict[Op | Signature, Rule] = {}


def rule_for(op: Op) -> Rule | None:
    if rule := BATCHING_RULES.get(op) or BATCHING_RULES.get(op.signature):
        return rule
    if op.signature.is_elementwise:
        return elementwise
    if op.signature.is_batched:
        return _by_cores
    return _along_axes if set(op.signature.inputs.values()) <= {("axis",), ("axes",)} else None


def batches(*ops: Op | Signature | str) -> Callable[[Rule], Rule]:
    """Declare the rule of these ops, which may be given by name or by a signature that they share."""

    def register(rule: Rule) -> Rule:
        BATCHING_RULES.update({OPS[op] if isinstance(op, str) else op: rule for op in ops})
        return rule

    return register


def _aligned(batch: Batch, inputs: Sequence[Any]) -> tuple[list[Any], int]:
    ndim = max([len(shape_of(x)) for x in inputs])
    return [batch.aligned(x, ndim) for x in inputs], ndim


def elementwise(function: Callable[..., Any], batch: Batch, *inputs: Any, **params: Any) -> Any:
    return function(*_aligned(batch, inputs)[0], **params)


@batches("with_value")
def _with_value(op: Op, batch: Batch, formula: Member, value: Member) -> Array:
    return elementwise(op, batch, formula, batch.wrap(batch.whole(value)))


def _by_cores(op: Op, batch: Batch, *inputs: Member, **params: Any) -> Any:
    arrays = [x.value if batch.owns(x) else np.expand_dims(x, 0) for x in inputs]
    return over_batch_axes(functools.partial(op, **params), arrays, op.signature.cores(len(inputs)), 1)


def over_batch_axes(
    function: Callable[..., Any], arrays: Sequence[Array], cores: Sequence[Core], levels: int
) -> Any:
    """Call a function whose core axes are trailing, on arrays with `levels` further axes first."""
    present = [present_axes(core, x.ndim - levels) for x, core in zip(arrays, cores)]
    rank = max(x.ndim - len(core) for x, core in zip(arrays, present))
    aligned, vectors = [], []
    for x, core, own in zip(arrays, cores, present):
        if x.ndim - levels < len(own):
            raise ValueError(f"an array of shape {x.shape[levels:]} lacks one of the axes {own}")
        x = padded(x, levels, rank + len(own))
        if own != core and (axis := optional_axis(core)):
            vectors.append(axis)
            x = np.expand_dims(x, axis)
        aligned.append(x)
    result = function(*aligned)
    return np.squeeze(result, tuple(vectors)) if vectors else result


@batches(product)
def _product(op: Op, batch: Batch, a: Member, b: Member, strong: Strong = (False, False)) -> Array:
    """A matrix that the members share is multiplied once, by all their rows or columns."""
    if a.ndim == b.ndim == 2 and not batch.owns(b):
        rows = a.value.reshape(batch.size * a.shape[0], a.shape[1])
        return op(rows, b, strong=strong).reshape(batch.size, a.shape[0], b.shape[1])
    if a.ndim == b.ndim == 2 and not batch.owns(a) and b.shape[1] == 1:
        return op(b.value[..., 0], a.T, strong=strong[::-1])[..., None]
    return _by_cores(op, batch, a, b, strong=strong)


def shifted(axis: Any, ndim: int) -> Any:
    """A member's axis or axes, as the whole batch has them. None stands for all."""
    if axis is None:
        return tuple(range(1, ndim + 1))
    if isinstance(axis, tuple | list):
        return tuple([normalize_axis_index(i, ndim) + 1 for i in axis])
    return normalize_axis_index(axis, ndim) + 1


def _shifted_in(params: dict[str, Any], ndim: int) -> dict[str, Any]:
    return {name: shifted(x, ndim) if name.startswith(("axis", "axes")) else x for name, x in params.items()}


@batches("cumsum", "cumprod", "diagonal", "fourier")
def _along_axes(op: Op, batch: Batch, *inputs: Member, **params: Any) -> Any:
    arrays, ndim = _aligned(batch, inputs)
    if len(inputs) > 1:
        arrays = [padded(batch.whole(x), 1, ndim + 1) for x in inputs]
    return op(*arrays, **_shifted_in(params, ndim))


@batches("repeat", "sum_runs")
def _with_counts(op: Op, batch: Batch, x: Member, counts: Any, **params: Any) -> Any:
    return NotImplemented if batch.owns(counts) else op(x.value, counts, **_shifted_in(params, x.ndim))


def by_rows(op: Callable[..., Any], batch: Batch, *inputs: Member, **params: Any) -> Any:
    """The rule for an op that works on whole rows, whatever their shape: the batch joins that shape."""
    out = op(*(np.moveaxis(batch.whole(x), 0, -1) for x in inputs), **params)
    return map_leaves(lambda y: np.moveaxis(y, -1, 0), out)


@batches(BY_ID)
def _by_id(op: Op, batch: Batch, x: Member, ids: Member, segments: int) -> Any:
    if not batch.owns(ids):
        return by_rows(lambda x: op(x, ids, segments=segments), batch, x)
    found = op(batch.whole(x), distinct_ids(batch, ids, segments), segments=batch.size * segments)
    return found.reshape(batch.size, segments, *found.shape[1:])


def distinct_ids(batch: Batch, ids: Any, segments: int) -> Array:
    """Each member's ids, for segments that no other member has. A negative id stays one."""
    if (ids.value >= segments).any():
        batch.diverge(batch.halves())
    starts = segments * np.arange(batch.size).reshape(-1, *[1] * ids.ndim)
    return np.where(ids.value < 0, -1, ids.value.astype(np.int64) + starts)


@batches("roll")
def _roll(op: Op, batch: Batch, x: Member, shift: Member, axis: Any) -> Array:
    if axis is None:
        return op(x.ravel(), shift=shift, axis=0).reshape(x.shape).value
    return _along_axes(op, batch, x, shift=shift, axis=axis)


@batches("concatenate", "stack")
def _join(op: Op, batch: Batch, *parts: Member, axis: int, **options: Any) -> Array:
    return op(*map(batch.whole, parts), axis=shifted(axis, parts[0].ndim + (op.name == "stack")), **options)


@batches("transpose")
def _transpose(op: Op, batch: Batch, x: Member, axes: Shape) -> Array:
    return op(x.value, axes=(0, *shifted(axes, x.ndim)))


@batches("reshape")
def _reshape(op: Op, batch: Batch, x: Member, shape: Any, order: Any) -> Array:
    return op(x.value, shape=(batch.size, *np.empty(x.shape, "V0").reshape(shape).shape), order=order)


@batches("broadcast_to")
def _broadcast_to(op: Op, batch: Batch, x: Member, shape: Shape) -> Array:
    return op(batch.aligned(x, len(shape)), shape=(batch.size, *shape))


@batches("like")
def _like(op: Op, batch: Batch, x: Member, shape: Any, order: Any, **options: Any) -> Array:
    shape = x.shape if shape is None else np.empty(shape, "V0").shape
    if order == "F" or (order in ("A", "K") and len(shape) == x.ndim > 1 and x.flags.fnc):
        return batch.wrap(_like(op, batch, x, shape[::-1], "C", **options)).T.value
    return op(x.value, shape=(batch.size, *shape), order="C", **options)


@batches("tile")
def _tile(op: Op, batch: Batch, x: Member, reps: Shape) -> Array:
    return op(batch.aligned(x, len(reps)), reps=(1, *reps))


@batches("linspace", "geomspace")
def _spaced(op: Op, batch: Batch, *ends: Member, **params: Any) -> Array:
    return np.swapaxes(elementwise(op, batch, *ends, **params), 0, 1)
