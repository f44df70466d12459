"""The ops of `class_ops` for a few classes, as array expressions that `jit` puts into a model's loop.

Their arrays have the axes (members, repeats, classes). Odd values are left to the kernels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._compiler.staged import FUSED_FORMS
from nbops._core import Array, Op
from nbops.distributions._arrays import as_float64, maybe_anywhere
from nbops.distributions._discrete import class_ops as ops
from nbops.distributions._discrete.rows import MOST_UNROLLED
from nbops.special import log_softmax, softmax


def _fuses(op: Op, table: int) -> Callable[[Callable[..., Any]], None]:
    """`table` is the place of the table among the inputs. It alone may hold -inf."""

    def register(form: Callable[..., Any]) -> None:
        def checked(*inputs: Array, **params: Any) -> Any:
            odd = (~((x if i == table else abs(x)) < np.inf) for i, x in enumerate(inputs))
            is_plain = inputs[table].shape[1] <= MOST_UNROLLED and not any(map(maybe_anywhere, odd))
            return form(*inputs, **params) if is_plain else None

        FUSED_FORMS[op] = checked

    return register


def _classes(table: Array) -> np.ndarray:
    return np.arange(float(table.shape[1]))


def _sum_where(mask: Array, table: Array) -> Array:
    return np.sum(np.where(mask, table[:, None], 0.0), axis=-1)


def _is_any_row_masked(logits: Array) -> bool:
    return maybe_anywhere(np.all(logits == -np.inf, axis=1))


@_fuses(ops.log_prob, 0)
def _log_prob(logits: Array, values: Array) -> Array | None:
    if _is_any_row_masked(logits):
        return None
    is_hit = values[..., None] == _classes(logits)
    return np.where(is_hit.any(-1), _sum_where(is_hit, log_softmax(as_float64(logits), 1)), -np.inf)


@_fuses(ops.log_prob_gradient, 1)
def _log_prob_gradient(g: Array, logits: Array, values: Array) -> Array | None:
    if _is_any_row_masked(logits):
        return None
    p, is_hit = softmax(as_float64(logits), 1), values[..., None] == _classes(logits)
    # 1 - p would lose the digits of the likeliest class.
    rest = np.sum(np.where(is_hit, 0.0, p[:, None]), -1, keepdims=True)
    slopes = np.where(is_hit, rest, -p[:, None])
    return np.sum(np.where(is_hit.any(-1), g, 0.0)[..., None] * slopes, 1).astype(ops.table_dtype(logits))


@_fuses(ops.partial_sums, 0)
def _partial_sums(
    table: Array, values: Array, upper: bool, inclusive: bool = False, least: float = -np.inf
) -> Array | None:
    if maybe_anywhere(table < least):
        return None
    is_counted = (_classes(table) >= ops.edges_at(values, inclusive)[..., None]) == upper
    sums = _sum_where(is_counted, as_float64(table))
    return np.where(ops.is_certain(values, table.shape[1], upper), 1.0, sums) if inclusive else sums


@_fuses(ops.split_softmax, 0)
def _split_softmax(logits: Array, edges: Array) -> tuple[Array, Array] | None:
    if _is_any_row_masked(logits):
        return None
    p, is_below = softmax(as_float64(logits), 1), _classes(logits) < edges[..., None]
    below, above = _sum_where(is_below, p), _sum_where(~is_below, p)
    return below / (below + above), above / (below + above)


@_fuses(ops.spread, 3)
def _spread(below: Array, above: Array, edges: Array, logits: Array) -> Array | None:
    if logits.size and _is_any_row_masked(logits):
        return None
    sums = np.sum(np.where(_classes(logits) < edges[..., None], below[..., None], above[..., None]), 1)
    return (sums * softmax(as_float64(logits), 1) if logits.size else sums).astype(ops.table_dtype(logits))
