"""logsumexp, softmax and log_softmax across chunks.

A state is the kernels' (peak, ties, rest), with Σ b · exp(x) = exp(peak) · (ties + rest).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.core import keys_in_tasks
from dask.graph_manipulation import bind

from nbops import special
from nbops._core import Axes, real_result_type, reduction_axes, shape_of
from nbops._dask import (
    Blocks,
    as_lazy,
    assemble,
    common_shape,
    each_block,
    from_the_right,
    pick,
)
from nbops.interop._dask.reduce import Method, is_cut, reduce, summary, total
from nbops.special._cpu.softmax import HEAVY, LOG_SHIFT, SHIFT, merge_peaks

State = tuple[np.ndarray, ...]

# Elements by which a chunk is known again: enough to notice a source that draws with no seed.
_SAMPLED = 16


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    operands = [as_lazy(a, "a")] if b is None else [as_lazy(a, "a"), as_lazy(b, "b")]
    shape = common_shape("logsumexp", [shape_of(x) for x in operands])
    if not shape:  # SciPy takes a scalar for a vector
        operands = [x[None] if isinstance(x, da.Array) else x for x in operands]
    axes, dtype = reduction_axes(axis, len(shape) or 1), real_result_type("logsumexp", *operands)
    whole = partial(_logsumexp_of_blocks, axes, return_sign)
    method = Method(_summarise, _merge, partial(_log_of_sum, return_sign))
    results = reduce("logsumexp", whole, method, operands, axes, bool(keepdims), [dtype, dtype])
    return results if return_sign else results[0]


def normalise(function: Callable[..., Any], x: Any, axis: Any = None) -> da.Array:
    name, x = function.__name__, as_lazy(x, "x")
    axes, dtype, labels = reduction_axes(axis, x.ndim), real_result_type(name, x), tuple(range(x.ndim))
    if not is_cut(x, axes, x.ndim):
        results = each_block(name, partial(function, axis=axes), from_the_right([x], x.ndim))
        return assemble(results, partial(pick, 0), labels, dtype)
    states = summary(name, Method(_summarise, _merge, tuple), [x], axes)
    finish = partial(_normalised, function is special.log_softmax)
    return assemble(states, finish, labels, dtype, beside=[(_made_again(x, states), labels)])


def _made_again(x: da.Array, after: Blocks) -> da.Array:
    """`x` for a second pass. Dask would hold every chunk from the first, so a simple graph is run again.

    Any other is left to Dask, which spills to disk: a shuffle, for one, gives out each chunk only once.
    """
    for name, layer in x.dask.layers.items():
        if not isinstance(layer, Blockwise) and (
            x.dask.dependencies[name] or keys_in_tasks(layer, layer.values())
        ):
            return x
    samples = each_block(after.name, _sample, from_the_right([x], x.ndim))
    again = bind(x, (after.grid, samples.grid), seed=after.grid.name)
    return assemble(samples, _unchanged, samples.labels, x.dtype, beside=[(again, samples.labels)])


def _sample(x: np.ndarray) -> np.ndarray:
    return x.flat[:: 1 + x.size // _SAMPLED]


def _unchanged(x: np.ndarray, sample: np.ndarray) -> np.ndarray:
    if not np.allclose(_sample(x), sample, equal_nan=True):  # workers may round differently
        raise RuntimeError("a chunk of x had other values when it was made a second time; pass x.persist()")
    return x


def _logsumexp_of_blocks(axes: Axes, return_sign: bool, a: Any, b: Any = None) -> Any:
    return special.logsumexp(a, axes, b, keepdims=True, return_sign=return_sign)


def _summarise(axes: Axes, x: np.ndarray, weights: Any = None) -> State:
    x = x.astype(np.float64)
    if weights is not None:
        # As the kernels do: an extreme weight gives a factor to its exponential.
        weights = np.array(weights, np.float64)
        shifts = 1.0 * (abs(weights) > HEAVY) - (abs(weights) < 1 / HEAVY)
        x += shifts * LOG_SHIFT
        weights *= SHIFT**-shifts
        np.copyto(x, -np.inf, where=weights == 0)
    peak = x.max(axes, keepdims=True)
    top = x == peak
    terms = np.exp(np.subtract(x, peak, out=x), out=x)
    if weights is None:
        ties = np.count_nonzero(top, axes, keepdims=True)
    else:
        ties = total(np.where(top, weights, 0), axes)
        terms *= weights
    np.copyto(terms, 0, where=top)
    return peak, ties, total(terms, axes)


def _merge(earlier: State, later: State) -> State:
    return tuple(x[..., 0] for x in merge_peaks(*(np.stack(pair, -1) for pair in zip(earlier, later))))


def _log_of_sum(return_sign: bool, state: State) -> tuple[Any, Any]:
    peak, ties, rest = state
    sign, magnitude = np.copysign(1, ties + rest), abs(ties + rest)
    size = peak + np.where(magnitude > 0.5, np.log1p(sign * ties - 1 + sign * rest), np.log(magnitude))
    sign = np.where(size > -np.inf, sign, np.where(np.isnan(size), np.nan, 0))
    return size if return_sign else np.where(sign < 0, np.nan, size), sign


def _normalised(log: bool, x: np.ndarray, state: State) -> np.ndarray:
    if not x.size:
        return x
    peak, ties, rest = state
    shifted = np.subtract(x, peak, dtype=np.float64)
    if log:
        return np.subtract(shifted, np.log1p(ties - 1 + rest), out=shifted)
    return np.divide(np.exp(shifted, out=shifted), np.where(np.isinf(peak), np.nan, ties + rest), out=shifted)
