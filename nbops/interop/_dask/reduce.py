"""A reduction over axes that may be cut into chunks: a state for each chunk, merged in a tree."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from nbops._array.statistics.nan_reductions import nansum
from nbops._core import Axes, as_array, shape_of
from nbops._dask import Blocks, assemble, each_block, fold, from_the_right, pick
from nbops._dask import widened as widened


class Method(NamedTuple):
    """`summarise(axes, *blocks)` gives a state, whose arrays keep the reduced axes with length 1.

    `merge(earlier, later)` gives the state of both, and `finish(state)` the result or a tuple of them.
    """

    summarise: Callable[..., Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]


class _Nothing(NamedTuple):
    """The state of blocks with no element to reduce, which a filter or a slice leaves."""

    blocks: tuple[Any, ...]


def reduce(
    name: str,
    whole: Callable[..., Any],
    method: Method,
    operands: Sequence[Any],
    axes: Axes,
    keepdims: bool,
    dtypes: Sequence[np.dtype],
) -> tuple[da.Array, ...]:
    """The results for operands that broadcast. `whole(*blocks)` gives them where no reduced axis is cut."""
    ndim = max(len(shape_of(x)) for x in operands)
    if any(is_cut(x, axes, ndim) for x in operands):
        states = summary(name, method, operands, axes)
        results = each_block(name, partial(_finish, whole, method.finish), [(states.grid, states.labels)])
    else:
        results = each_block(name, whole, from_the_right(operands, ndim))
    labels = tuple(ndim + i if i in axes else i for i in range(ndim) if keepdims or i not in axes)
    new_axes, dropped = {label: 1 for label in labels if label >= ndim}, () if keepdims else axes
    return tuple(
        assemble(results, partial(_squeezed, i, dropped), labels, dtype, new_axes)
        for i, dtype in enumerate(dtypes)
    )


def is_cut(x: Any, axes: Axes, ndim: int) -> bool:
    counts = getattr(x, "numblocks", ())
    return any(count > 1 for axis, count in enumerate(counts, ndim - len(counts)) if axis in axes)


def summary(name: str, method: Method, operands: Sequence[Any], axes: Axes) -> Blocks:
    labelled = from_the_right(operands, max(len(shape_of(x)) for x in operands))
    states = each_block(name, partial(_summarise, method.summarise, axes), labelled)
    return fold(states, axes, partial(_merge, method.merge))


def total(x: np.ndarray, axes: Axes) -> np.ndarray:
    """`x.sum(axes, keepdims=True)`, but as accurate as `nansum` along every axis."""
    is_nan = x != x
    result = nansum(x, axes, keepdims=True)
    return np.where(is_nan.any(axes, keepdims=True), np.nan, result) if is_nan.any() else result


def add(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(np.add, earlier, later))


def _summarise(summarise: Callable[..., Any], axes: Axes, *blocks: Any) -> Any:
    arrays = np.broadcast_arrays(*(as_array(block, "a chunk") for block in blocks))
    if not all(arrays[0].shape[axis] for axis in axes):
        return _Nothing(blocks)
    with np.errstate(all="ignore"):
        return summarise(axes, *arrays)


def _merge(merge: Callable[[Any, Any], Any], earlier: Any, later: Any) -> Any:
    if isinstance(earlier, _Nothing):
        return later
    return earlier if isinstance(later, _Nothing) else merge(earlier, later)


def _finish(whole: Callable[..., Any], finish: Callable[[Any], Any], state: Any) -> Any:
    if isinstance(state, _Nothing):
        return whole(*state.blocks)
    with np.errstate(all="ignore"):
        return finish(state)


def _squeezed(index: int, axes: Axes, results: Any) -> Any:
    return np.squeeze(pick(index, results), axes)
