"""The three steps of which every graph is built: map over blocks, merge in a tree, assemble an array.

Axes are matched by labels, as in `dask.array.blockwise`. Names are hashes of the functions and inputs.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.array.core import broadcast_shapes
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArrayBlockIdDep
from dask.utils import format_bytes, parse_bytes

from nbops._backend import single_threaded
from nbops._core import PYTHON_SCALARS, Shape, as_array, is_wrapper, shape_of
from nbops._core.indices import as_indices

Labels = tuple[int, ...]
#: An array with a label for each axis.
Operand = tuple[Any, Labels]

# States that one task merges, and so holds at once. A power of two keeps the tree of sums balanced.
_FAN_IN = 8


class Blocks(NamedTuple):
    """A grid of tasks, each of which gives any object. `grid` is an array only in how it names them."""

    name: str
    grid: da.Array
    labels: Labels


def check_array_class() -> None:
    """With query planning, arrays are expressions, from which Dask can build none of these graphs."""
    if da.Array is not da.core.Array:
        raise NotImplementedError(
            "nbops cannot use Dask arrays while Dask's setting array.query-planning is on. "
            "Turn it off before dask.array is first imported"
        )


def as_lazy(x: Any, name: str) -> Any:
    """`x` as a Dask array. A Python scalar stays one, so that it does not widen a float32 beside it."""
    check_array_class()
    if type(x) in PYTHON_SCALARS:
        return x
    if is_wrapper(x):
        raise TypeError(
            f"{name} is traced or ragged, and cannot go beside a Dask array; "
            "for a gradient over chunks, use nbops.interop.dask.value_and_grad"
        )
    if isinstance(x, list | tuple) and holds_lazy(x):
        return da.stack([da.asarray(as_lazy(item, name)) for item in x])
    if not isinstance(x, da.Array):
        # Another lazy collection, such as xarray's, would be computed by a conversion.
        if dask.is_dask_collection(x):
            raise TypeError(f"{name} is a lazy {type(x).__name__}; pass its .data or .to_dask_array()")
        return da.from_array(as_array(x, name), chunks=-1)
    as_array(meta_from_array(x), name)  # refuses masks
    # With empty chunks beside its one element, an axis would not broadcast.
    padded = [axis for axis, count in enumerate(x.numblocks) if count > 1 >= x.shape[axis]]
    return x.rechunk(dict.fromkeys(padded, -1)) if padded else x


def as_lazy_indices(indices: Any, name: str) -> da.Array:
    lazy = as_lazy(indices if holds_lazy(indices) else as_indices(indices, name), name)
    as_indices(np.zeros(1, lazy.dtype), name)  # checks the dtype
    return lazy


def holds_lazy(x: Any) -> bool:
    return any(map(holds_lazy, x)) if isinstance(x, list | tuple) else isinstance(x, da.Array)


def common_shape(function: str, shapes: Sequence[Shape]) -> Shape:
    """The broadcast of shapes, in which an unknown length is NaN."""
    try:
        return broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(map(str, shapes))
        raise ValueError(
            f"{function} cannot broadcast the shapes {listed} together{advice(*shapes)}"
        ) from None


def advice(*shapes: Shape) -> str:
    unknown = any(map(math.isnan, itertools.chain(*shapes)))
    return "; find the unknown lengths with .compute_chunk_sizes()" if unknown else ""


def same_shape(one: Any, other: Any) -> bool:
    """Whether two shapes, or two lengths, are equal. An unknown length equals only another."""
    return np.array_equal(one, other, equal_nan=True)


def from_the_right(operands: Sequence[Any], ndim: int) -> list[Operand]:
    """Operands that broadcast to `ndim` axes, labelled by the numbers of those."""
    return [(x, tuple(range(ndim - len(shape_of(x)), ndim))) for x in operands]


def uncut(function: str, x: Any, axes: Sequence[int]) -> Any:
    """`x` with each of these axes in one chunk. The others are cut finer if a chunk would grow too large."""
    if not isinstance(x, da.Array) or all(x.numblocks[axis] == 1 for axis in axes):
        return x
    whole: dict[int, Any] = dict.fromkeys(axes, -1)
    least = x.itemsize * math.prod(x.shape[axis] for axis in axes)
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    if not least <= limit:
        size = "an unknown size" if math.isnan(least) else format_bytes(least)
        raise ValueError(
            f"{function} needs the axes {tuple(axes)} of the array of shape {x.shape} in one chunk, "
            f"which would have {size}; if that fits in a worker's memory, call .rechunk({whole})"
            + advice(x.shape)
        )
    others = [axis for axis in range(x.ndim) if axis not in axes]
    if least * math.prod(x.chunksize[axis] for axis in others) > limit:  # not so if a length is unknown
        whole |= dict.fromkeys(others, "auto")
    return x.rechunk(whole)


def each_block(
    name: str, function: Callable[..., Any], operands: Sequence[Operand], numbered: bool = False
) -> Blocks:
    """`function(*blocks)`, once the axes that share a label are cut alike.

    If `numbered`, the block's position in the grid comes first.
    """
    indices = [labels if isinstance(x, da.Array) else None for x, labels in operands]
    chunks, arrays = da.unify_chunks(*_interleaved([x for x, _ in operands], indices))
    labels = tuple(sorted(chunks))
    pairs = _interleaved(arrays, indices)
    if uncertain := _of_unknown_length(list(zip(arrays, indices))):
        function = partial(_with_equal_lengths, function, uncertain, int(numbered))
    if numbered:
        pairs = [ArrayBlockIdDep(tuple(chunks[label] for label in labels)), labels, *pairs]
    return Blocks(name, _blockwise(name, function, labels, object, pairs, adjust_chunks=chunks), labels)


def fold(states: Blocks, labels: Labels, merge: Callable[[Any, Any], Any]) -> Blocks:
    """One state from all those along these labels, by `merge(earlier, later)`.

    The tree depends on the chunks alone, so a result has the same bits whichever workers compute it.
    """
    grid = states.grid
    for axis in sorted(map(states.labels.index, labels), reverse=True):
        while grid.numblocks[axis] > 1:
            grid = _merge_neighbours(states.name, grid, axis, partial(_merge_all, merge))
    return states._replace(grid=grid)


def assemble(
    blocks: Blocks,
    function: Callable[..., Any],
    labels: Labels,
    dtype: np.dtype,
    new_axes: dict[int, int] | None = None,
    others: Sequence[Operand] = (),
) -> da.Array:
    """The array whose chunks are `function(*others, block)`. A label that is left out has one block."""
    # Dask's own `new_axes` survive the fusion of layers, and would give one block to the axis of any array
    # that this one is broadcast against. So an operand with no data brings them.
    new = [(ArrayBlockIdDep(((length,),)), (label,)) for label, length in (new_axes or {}).items()]
    pairs = list(itertools.chain(*new, *others, (blocks.grid, blocks.labels)))
    return _blockwise(blocks.name, partial(_as_chunk, function, dtype, len(new)), labels, dtype, pairs)


def widened(dtype: np.dtype) -> np.dtype:
    """What a state adds up in, so that a float32 result is rounded only once."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def add(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(np.add, earlier, later))


def pick(index: int, results: Any) -> Any:
    return results[index] if isinstance(results, tuple) else results


def _of_unknown_length(operands: Sequence[tuple[Any, Labels | None]]) -> list[list[tuple[int, int]]]:
    """For each label that several cut axes of unknown length share, their (operand, axis)."""
    places: dict[int, list[tuple[int, int]]] = {}
    for i, (x, labels) in enumerate(operands):
        for axis, label in enumerate(labels or ()):
            if math.isnan(x.shape[axis]) and x.numblocks[axis] > 1 and x.dtype != object:
                places.setdefault(label, []).append((i, axis))
    return [shared for shared in places.values() if len(shared) > 1]


def _with_equal_lengths(function: Callable[..., Any], places: Any, offset: int, *blocks: Any) -> Any:
    """A chunk that a filter has left with one row must not broadcast against another array's rows."""
    for shared in places:
        if len(lengths := {blocks[offset + i].shape[axis] for i, axis in shared}) > 1:
            raise ValueError(
                f"chunks that belong together must have equally many rows, not {sorted(lengths)}; "
                "call .compute_chunk_sizes() on each array first"
            )
    return function(*blocks)


def _interleaved(arrays: Sequence[Any], indices: Sequence[Labels | None]) -> list[Any]:
    return list(itertools.chain(*zip(arrays, indices)))


def _blockwise(
    name: str, function: Callable[..., Any], labels: Labels, dtype: Any, pairs: list[Any], **options: Any
) -> da.Array:
    meta = np.zeros((0,) * len(labels), dtype)  # with no axes it has an element, which is hashed
    task = partial(_task, function)
    return da.blockwise(task, labels, *pairs, token=name, meta=meta, align_arrays=False, **options)


def _task(function: Callable[..., Any], *blocks: Any) -> Any:
    # The scheduler runs a task on each core already.
    with single_threaded():
        try:
            return function(*blocks)
        except (ValueError, IndexError) as error:
            error.add_note("This is one chunk of a Dask array: a shape or a position is that in the chunk.")
            raise


def _as_chunk(function: Callable[..., Any], dtype: np.dtype, unused: int, *blocks: Any) -> Any:
    *others, block = blocks[unused:]
    while type(block) is list:  # a level for each label that was left out
        (block,) = block
    with np.errstate(all="ignore"):
        chunk = np.asarray(function(*others, block), dtype)
    return chunk if chunk.ndim else chunk[()]


def _merge_neighbours(name: str, grid: Any, axis: int, merge_all: Callable[..., Any]) -> da.Array:
    name, count = f"{name}-merge-{tokenize(grid, axis, merge_all)}", grid.numblocks[axis]
    chunks = (*grid.chunks[:axis], (1,) * math.ceil(count / _FAN_IN), *grid.chunks[axis + 1 :])
    layer: dict[Any, Any] = {}
    for index in np.ndindex(*map(len, chunks)):
        neighbours = range(count)[index[axis] * _FAN_IN :][:_FAN_IN]
        keys = [(grid.name, *index[:axis], i, *index[axis + 1 :]) for i in neighbours]
        layer[name, *index] = (merge_all, *keys)
    graph = HighLevelGraph.from_collections(name, layer, [grid])
    return da.Array(graph, name, chunks, meta=meta_from_array(grid))


def _merge_all(merge: Callable[[Any, Any], Any], *states: Any) -> Any:
    if len(states) == 1:
        return states[0]
    half = len(states) // 2
    earlier, later = _merge_all(merge, *states[:half]), _merge_all(merge, *states[half:])
    with single_threaded(), np.errstate(all="ignore"):
        return merge(earlier, later)
