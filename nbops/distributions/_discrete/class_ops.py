"""The ops behind `Categorical`.

A table has the shape (members, classes). Values and edges have the shape (members, repeats), and are
float64, as are the results; on a GPU values may be int64. An edge is a whole number:
the classes `j < edge` are below it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Spec,
    Wanted,
    kernel_input,
    on_device_of,
    on_first_use,
    scale,
    untraced,
)
from nbops._core.op import Example, Reads
from nbops._families.batched import ResultRule
from nbops.autodiff.batching import Batch, batches
from nbops.autodiff.tree import map_leaves
from nbops.distributions._arrays import anywhere, as_float64, masked_update
from nbops.distributions._cpu import categorical as loops

_FLOAT64 = np.dtype(np.float64)
# Nanoseconds, roughly, for a class that is added, a class that is exponentiated, and a value.
_ADD_NS, _EXP_NS, _VALUE_NS = 0.3, 1.0, 5.0


def _table(table: np.ndarray) -> np.ndarray:
    return kernel_input(table, table_dtype(table))


def table_dtype(table: Array) -> np.dtype:
    return np.dtype(np.float32) if table.dtype.char in "ef" else _FLOAT64


def _doubles(*arrays: np.ndarray) -> list[np.ndarray]:
    return [kernel_input(x, _FLOAT64) for x in arrays]


def _over_rows(loop: Callable[..., None], class_ns: float, table: Array, values: Array, *args: Any) -> None:
    run_chunks(loop, len(values), class_ns * table.shape[1] + _VALUE_NS * (values.shape[1] + 1), *args)


def _op(
    rule: ResultRule,
    cpu: Callable[..., object],
    adjoint: Callable[..., Gradients] | None,
    cuda: str,
    reads: Reads = "inputs",
    **example: bool,
) -> Op:
    def examples(dtype: np.dtype) -> list[Example]:
        ones = np.ones((1, 1), dtype).real
        return [((ones,) * len(rule.signature.inputs), example)]

    on_gpu = on_first_use(f"nbops.distributions._cuda.{cuda}")
    op = rule.op(cpu, adjoint, reads=reads, cuda=on_gpu, examples=examples)
    batches(op)(_batched)
    return op


def _batched(op: Op, batch: Batch, *inputs: Array, **params: Any) -> Any:
    """The kernels take matrices. So the batch joins the values of a shared table, and else the rows."""
    size, (rows, count) = batch.size, inputs[1].shape
    if len(inputs) == 2 and not batch.owns(inputs[0]):
        out = op(inputs[0], batch.whole(inputs[1]).swapaxes(0, 1).reshape(rows, size * count), **params)
        return map_leaves(lambda y: y.reshape(rows, size, count).swapaxes(0, 1), out)
    out = op(*(batch.whole(x).reshape(size * len(x), x.shape[1]) for x in inputs), **params)
    return map_leaves(lambda y: y.reshape(size, rows, y.shape[1]), out)


def _at_values(name: str, results: str = "(r)", dtype: np.dtype = _FLOAT64) -> ResultRule:
    return ResultRule(name, f"table(k), values(r) -> {results}", lambda function, *inputs: dtype)


def every_class(table: Array) -> np.ndarray:
    row = on_device_of(np.arange(float(table.shape[1])), table)[None]
    return row if len(table) == 1 else np.broadcast_to(row, table.shape)  # which slows a small call


def edges_at(values: np.ndarray, inclusive: bool) -> np.ndarray:
    """The edges below which are the classes less than each value, or with `inclusive` those up to it."""
    return np.floor(as_float64(values)) + 1 if inclusive else np.ceil(as_float64(values))


def class_indices(values: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The values as indices, with 0 for those that are no class, and the mask of those that are one."""
    is_class = (values >= 0) & (values < classes) & (np.floor(values) == values)
    return np.where(is_class, values, 0).astype(np.intp), is_class


def _softmax_and_centred(logits: Array, h: Array) -> tuple[Array, Array]:
    """The softmax p, and h - Σ p·h. The product of the two is the adjoint of the softmax."""
    p = np.exp(log_prob(logits, every_class(logits)))
    # Measured from the likeliest class, the difference keeps its digits when that has nearly all the mass.
    h = h - np.take_along_axis(h, np.argmax(untraced(logits), axis=1, keepdims=True), axis=1)
    return p, h - np.sum(scale(h, p), axis=1, keepdims=True)


def _log_prob(logits: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape)
    _over_rows(loops.log_prob, _EXP_NS, logits, values, _table(logits), *_doubles(values), out)
    return out


def _log_prob_adjoint(g: Array, out: Array, wanted: Wanted, logits: Array, values: Array) -> Gradients:
    return log_prob_gradient(g, logits, values), None


def _compute_log_prob_gradient(g: np.ndarray, logits: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = np.empty(logits.shape, table_dtype(logits))
    g, values = _doubles(g, values)
    _over_rows(loops.log_prob_adjoint, 2 * _EXP_NS, logits, values, g, _table(logits), values, out)
    return out


def _log_prob_gradient_adjoint(
    h: Array, out: Array, wanted: Wanted, g: Array, logits: Array, values: Array
) -> Gradients:
    p, centred = _softmax_and_centred(logits, h)
    indices, is_class = class_indices(values, logits.shape[1])
    total = np.sum(np.where(is_class, g, 0), axis=1, keepdims=True)
    return (
        np.where(is_class, np.take_along_axis(centred, indices, axis=1), 0) if wanted[0] else None,
        scale(-total, scale(centred, p)) if wanted[1] else None,
        None,
    )


#: `log_prob(logits, values)`: the log-softmax at each value, or -inf for one that is no class.
log_prob = _op(_at_values("categorical_log_prob"), _log_prob, _log_prob_adjoint, "logits:log_prob")
log_prob_gradient = _op(
    ResultRule(
        "categorical_log_prob_gradient",
        "g(r), logits(k), values(r) -> (k)",
        lambda function, g, logits, values: table_dtype(logits),
    ),
    _compute_log_prob_gradient,
    _log_prob_gradient_adjoint,
    "logits:log_prob_gradient",
)


def is_certain(values: np.ndarray, classes: int, upper: bool) -> np.ndarray:
    return values < 0 if upper else values >= classes


def _partial_sums(
    table: np.ndarray, values: np.ndarray, upper: bool, inclusive: bool = False, least: float = -np.inf
) -> np.ndarray:
    out, edges = np.empty(values.shape), edges_at(values, inclusive)
    _over_rows(loops.partial_sums, _ADD_NS, table, edges, _table(table), *_doubles(edges), upper, least, out)
    if inclusive and anywhere(certain := is_certain(values, table.shape[1], upper)):
        out[certain & ~np.isnan(out)] = 1
    return out


def _partial_sums_adjoint(
    g: Array,
    out: Array,
    wanted: Wanted,
    table: Array,
    values: Array,
    upper: bool,
    inclusive: bool = False,
    least: float = -np.inf,
) -> Gradients:
    if inclusive:
        g = masked_update(g, is_certain(values, table.shape[1], upper), 0.0)
    zeros, no_logits = np.zeros_like(untraced(g)), np.empty((0, table.shape[1]), table.dtype)
    return spread(*((zeros, g) if upper else (g, zeros)), edges_at(values, inclusive), no_logits), None


def _split_softmax(logits: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sides = np.empty(edges.shape), np.empty(edges.shape)
    _over_rows(loops.split_softmax, _EXP_NS, logits, edges, _table(logits), *_doubles(edges), *sides)
    return sides


def _split_softmax_adjoint(
    g: Gradients, out: tuple[Array, Array], wanted: Wanted, logits: Array, edges: Array
) -> Gradients:
    # The sides add up to 1. The lower one changes with a logit by softmax · (above or -below).
    net = (0 if g[0] is None else g[0]) - (0 if g[1] is None else g[1])
    return spread(scale(net, out[1]), scale(-net, out[0]), edges, logits), None


def _spread_result(below: Array, above: Array, edges: Array, logits: Array) -> Spec:
    return Spec((len(edges), logits.shape[1]), table_dtype(logits))


def _compute_spread(
    below: np.ndarray, above: np.ndarray, edges: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    out = np.empty(*_spread_result(below, above, edges, logits))
    _over_rows(loops.spread, _EXP_NS, logits, edges, *_doubles(below, above, edges), _table(logits), out)
    return out


def _spread_adjoint(
    h: Array, out: Array, wanted: Wanted, below: Array, above: Array, edges: Array, logits: Array
) -> Gradients:
    weighted, by_logits = h, None
    if logits.size:
        unweighted = spread(below, above, edges, np.empty((0, logits.shape[1])))
        p, centred = _softmax_and_centred(logits, scale(h, unweighted))
        weighted, by_logits = scale(h, p), scale(centred, p)
    sides = (partial_sums(weighted, edges, upper=upper) if wanted[upper] else None for upper in (False, True))
    return *sides, None, by_logits


#: `partial_sums(table, values, upper=, inclusive=, least=)`: the sum of a row below each of `edges_at`,
#: or with `upper` from it on. With `inclusive` it is 1 for a value past the far end of the support.
#: An entry under `least` makes a sum NaN.
partial_sums = _op(
    _at_values("partial_sums"), _partial_sums, _partial_sums_adjoint, "tails:partial_sums", upper=False
)
#: `split_softmax(logits, edges)`: the mass below each edge, and the rest, each with all its digits.
split_softmax = _op(
    _at_values("split_softmax", "(r), (r)"),
    _split_softmax,
    _split_softmax_adjoint,
    "tails:split_softmax",
    "both",
)
#: The adjoint of both. Logits with no rows stand for no softmax, and give only the width and the dtype.
spread = Op(
    "spread_over_classes",
    _compute_spread,
    _spread_adjoint,
    _spread_result,
    signature=Signature("below(r), above(r), edges(r), logits(k) -> (k)"),
    reads="inputs",
    cuda=on_first_use("nbops.distributions._cuda.logits:spread"),
)
batches(spread)(_batched)


def _first_reaching(cdf: np.ndarray, levels: np.ndarray) -> np.ndarray:
    out = np.empty(levels.shape, np.int64)
    _over_rows(loops.first_reaching, 0, cdf, levels, *_doubles(cdf, levels), out)
    return out


#: `first_reaching(cdf, levels)`: the first class at which a row is no less than each level, or else its last.
first_reaching = _op(
    _at_values("first_reaching", dtype=np.dtype(np.int64)), _first_reaching, None, "tails:first_reaching"
)
