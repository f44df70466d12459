"""Reductions over axes that may be cut into Dask's chunks: a state for each chunk, merged in a fixed tree."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.core import keys_in_tasks
from dask.graph_manipulation import bind

from nbops._core import (
    ARRAY_TYPES,
    OPAQUE,
    PYTHON_SCALARS,
    ArrayType,
    Axes,
    Op,
    as_operand,
    shape_of,
    untraced,
)
from nbops._core.bridge import signature_of
from nbops._core.dispatch import LAZY
from nbops._core.signature import WHOLE
from nbops._dask import (
    Blocks,
    as_lazy,
    assemble,
    common_shape,
    each_block,
    fold,
    from_the_right,
    holds_lazy,
    pick,
)
from nbops._families.reduction import RUNS, cpu
from nbops._families.reduction.task import Target, Task, per_result

# Elements by which a chunk is known again: enough to notice a source that draws with no seed.
_SAMPLED = 16


class Lazy:
    """A Dask array as an array type, on which a public function converts its arguments and calls its ops."""

    def __init__(self, array: da.Array) -> None:
        self.array, self.dtype, self.ndim = array, array.dtype, array.ndim
        # Tuples that hold the very same NaN are equal.
        self.shape = tuple(math.nan if math.isnan(length) else length for length in array.shape)

    def reshape(self, shape: Any) -> "Lazy":
        return Lazy(self.array.reshape(shape))

    def ravel(self) -> "Lazy":
        return Lazy(self.array.ravel())

    def transpose(self, axes: Sequence[int]) -> "Lazy":
        return Lazy(self.array.transpose(axes))


def graph(function: Callable[..., Any], **arguments: Any) -> Any:
    """The lazy results of a public function whose ops are of this family."""
    arrays = (signature_of(function, arguments) or OPAQUE).inputs
    for i, (name, core) in enumerate(arrays.items()):
        x = arguments.get(name)
        if core == WHOLE and holds_lazy(x):
            raise TypeError(
                f"{function.__name__} needs {name} before it builds a graph; pass {name}.compute()"
            )
        # What is not lazy is left for the function to convert, but one array must bring the call here.
        if core != WHOLE and (i == 0 or holds_lazy(x) or hasattr(x, "shape")):
            x = as_lazy(x, name)
            arguments[name] = x if type(x) in PYTHON_SCALARS else Lazy(x)
    return per_result(_unwrapped, function(**arguments))


def _unwrapped(x: Any) -> Any:
    return x.array if type(x) is Lazy else x


def _apply_op(op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
    if op is untraced:
        return inputs[0]
    params = {name: _unwrapped(x) for name, x in params.items()}
    return per_result(Lazy, RUNS[op.name](TARGET, *map(_unwrapped, inputs), **params))


ARRAY_TYPES[Lazy] = ArrayType(_apply_op, LAZY)


class _Nothing(NamedTuple):
    """The state of blocks with no element to reduce, which a filter or a slice leaves."""

    blocks: tuple[Any, ...]


def _operands(name: str, inputs: Sequence[Any]) -> list[Any]:
    inputs = [as_lazy(x, "an input") for x in inputs]
    return from_the_right(inputs, len(common_shape(name, [shape_of(x) for x in inputs])))


def _is_cut(operands: Sequence[Any], axes: Axes) -> bool:
    counts = (pair for x, labels in operands for pair in zip(labels, getattr(x, "numblocks", ())))
    return any(count > 1 and label in axes for label, count in counts)


def _in_tree(
    name: str, operands: Any, axes: Axes, whole: Any, summarise: Any, merge: Any, finish: Any
) -> Blocks:
    """`whole(*blocks)` gives what `finish` does from the merged states of `summarise(*blocks)`."""
    if not _is_cut(operands, axes):
        return each_block(name, partial(_quietly, whole), operands)
    states = fold(
        each_block(name, partial(_summarise, summarise, axes), operands), axes, partial(_merge, merge)
    )
    return each_block(name, partial(_finish, whole, finish), [(states.grid, states.labels)])


def _quietly(function: Callable[..., Any], *blocks: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*(as_operand(block, "a chunk") for block in blocks))


def _summarise(summarise: Callable[..., Any], axes: Axes, *blocks: Any) -> Any:
    shape = np.broadcast_shapes(*map(shape_of, blocks))
    return _quietly(summarise, *blocks) if all(shape[axis] for axis in axes) else _Nothing(blocks)


def _merge(merge: Callable[[Any, Any], Any], earlier: Any, later: Any) -> Any:
    if isinstance(earlier, _Nothing):
        return later
    return earlier if isinstance(later, _Nothing) else merge(earlier, later)


def _finish(whole: Callable[..., Any], finish: Callable[[Any], Any], state: Any) -> Any:
    return _quietly(whole, *state.blocks) if isinstance(state, _Nothing) else finish(state)


def _reduced(results: Blocks, axes: Axes, dtype: np.dtype, index: int = 0) -> da.Array:
    labels = tuple(len(results.labels) + i if i in axes else i for i in results.labels)
    return assemble(results, partial(pick, index), labels, dtype, {labels[axis]: 1 for axis in axes})


def _reduce_blocks(task: Task, axes: Axes, *blocks: Any) -> tuple[np.ndarray, ...]:
    return tuple(cpu.reduce(task, blocks, axes))


def _conclude(task: Task, *states: Any) -> tuple[np.ndarray, ...]:
    return tuple(cpu.conclude(task, states))


def _normalise(task: Task, axes: Axes, *blocks: Any) -> np.ndarray:
    return cpu.normalise(task, blocks[-1], blocks[:-1], axes)


def _reduce(task: Task, inputs: Sequence[Any], axes: Axes) -> list[da.Array]:
    operands, maps = _operands(task.name, inputs), task.reduction.element is not None
    reducing = task.unmapped if maps and _is_cut(operands, axes) else task
    steps = [partial(_reduce_blocks, step, axes) for step in (reducing, task.unfinished)]
    steps += [partial(_conclude, step) for step in (task.unfinished, reducing)]
    results = _in_tree(task.name, operands, axes, *steps)
    if not maps:
        return [_reduced(results, axes, task.dtype, i) for i in range(task.reduction.results)]
    if reducing is task:
        return [assemble(results, partial(pick, 0), results.labels, task.dtype)]
    arrays = [x for x, _ in operands]
    again = [
        (_made_again(x, results), results.labels)
        for x in (da.broadcast_arrays(*arrays) if arrays[1:] else arrays)
    ]
    return [assemble(results, partial(_normalise, task, axes), results.labels, task.dtype, others=again)]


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
    return assemble(samples, _unchanged, samples.labels, x.dtype, others=[(again, samples.labels)])


def _sample(x: np.ndarray) -> np.ndarray:
    return x.flat[:: 1 + x.size // _SAMPLED]


def _unchanged(x: np.ndarray, sample: np.ndarray) -> np.ndarray:
    if not np.allclose(_sample(x), sample, equal_nan=True):  # workers may round differently
        raise RuntimeError("a chunk of x had other values when it was made a second time; pass x.persist()")
    return x


def _fold(ufunc: np.ufunc, x: Any, axes: Axes, dtype: np.dtype, initial: Any = None) -> da.Array:
    whole = partial(cpu.TARGET.fold, ufunc, axes=axes, dtype=dtype, initial=initial)
    results = _in_tree(ufunc.__name__, _operands(ufunc.__name__, [x]), axes, whole, whole, ufunc, np.asarray)
    return _reduced(results, axes, dtype)


def _apply(function: Callable[..., Any], dtype: np.dtype, *arrays: Any) -> da.Array:
    results = each_block("apply", partial(_quietly, function), _operands("the reduction", arrays))
    return assemble(results, partial(pick, 0), results.labels, dtype)


TARGET = Target(_reduce, _fold, _apply)
