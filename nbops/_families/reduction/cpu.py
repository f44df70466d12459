"""Any axes, layouts and number of threads around the loops."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import Arrays, run_chunks, stop_if_abandoned
from nbops._core import (
    Axes,
    Shape,
    Spec,
    broadcast_shape,
    is_readable,
    kernel_input,
    reduced_shape,
    shape_of,
    unrepeated,
)
from nbops._families.reduction.blocks import cut_into_blocks
from nbops._families.reduction.lines import Strides
from nbops._families.reduction.loops import concluding, normalising_elements, normalising_parts
from nbops._families.reduction.plan import (
    FEWEST_SHARED_TILES,
    NARROW_COLUMNS,
    SHORT_COLUMN,
    Slices,
    Tiles,
    best_order,
    dense_strides,
    layout_of,
    plan_for,
)
from nbops._families.reduction.task import FLOAT64, Target, Task

_NOTHING = np.empty(0)
# A call that takes less time is not worth threads.
_SMALL_NS = 200_000
# So few elements are copied sooner than their order in memory is looked into.
_FEW_ELEMENTS = 2**11
# A map takes so many narrow rows as one, which fill whole vectors.
_MAPPED_ROWS = 32
# The time of a map whose terms are known, beside that of their reduction.
_MAPPING_SHARE = 0.3
# NumPy's inner loops are SIMD too, but each takes it 10 to 20 ns to start. We win where it starts enough
# of them to pay for our Python, or where threads come in.
_FEWEST_ELEMENTS = 4096
_FEWEST_INNER_LOOPS = 1000
_SHORTEST_COLUMN = 8
_FEWEST_THREADED_ELEMENTS = 1_500_000
# An input that the loops cannot read in place is copied whole up to this size, and else block by block.
_MOST_COPIED_ELEMENTS = 2**18
_NS_PER_COPIED_ELEMENT = 1
# A block has this many rows at least, so that its states are few beside its elements.
_BLOCK_ROWS = 64


class _Folded(NamedTuple):
    """Flat inputs, and the strides at which each fills the shape (runs, outer, length, inner)."""

    inputs: Arrays
    strides: tuple[Strides, ...]
    shape: Shape


def reduce(task: Task, inputs: Sequence[Any], axes: Axes) -> list[np.ndarray]:
    for x in inputs:
        if type(x) is np.ndarray and not x.flags.c_contiguous and x.size > _FEW_ELEMENTS:
            break
    else:
        if (outputs := _in_given_order(task, inputs, axes)) is not None:
            return outputs
    shape = broadcast_shape(task.name, inputs)
    views = [_broadcast(x, shape) for x in inputs]
    order, axes, back = best_order(shape, axes, math.inf, *[x.strides for x in views])
    views = [x.transpose(order) for x in views]
    if (outputs := _in_given_order(task, views, axes)) is None:
        outputs = _outputs(task, views[0].shape, axes)
        outputs = _delivered(task, outputs, _run_blocks(task, views, axes, outputs))
    return [y.transpose(back) for y in outputs]


def _in_given_order(task: Task, inputs: Sequence[Any], axes: Axes) -> list[np.ndarray] | None:
    """None if the axes alternate too often, or that would take a large copy."""
    if (small := _small_call(task, axes, *map(shape_of, inputs))) and (outputs := small(inputs)):
        return outputs
    shape = broadcast_shape(task.name, inputs)
    if task.reduction.needs_elements and not all(shape[axis] for axis in axes):
        raise ValueError(f"{task.name} has no identity, so it cannot reduce a zero-size array")
    if not (folded := (layout := layout_of(shape, axes)) and _fold(inputs, shape, layout, task.work)):
        return None
    outputs = _outputs(task, shape, axes)
    return _delivered(task, outputs, _run(task, folded, outputs))


def conclude(task: Task, states: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """The outputs from the states of the slices' parts, each of which is the outputs of `task.unfinished`."""
    return _delivered(task, *_merged(task, states))


def normalise(
    task: Task, results: Sequence[np.ndarray], inputs: Sequence[np.ndarray], axes: Axes
) -> np.ndarray:
    """The output for a part of each slice, given those of `task.unmapped`. The inputs have one shape."""
    out = np.empty(shape := inputs[0].shape, task.stored_dtype)
    layout = layout_of(shape, axes) or (1, 1, out.size, 1)
    if out.size:
        arrays, strides = zip(*[_operand(x, shape, layout, task.work) for x in inputs])
        known = [_operand(x, shape, layout, FLOAT64) for x in results]
        _map(task, known, _Folded(arrays, strides, layout), out.ravel())
    return out


def _by_ufunc(ufunc: np.ufunc, x: np.ndarray, axes: Axes, dtype: np.dtype, initial: Any = None) -> np.ndarray:
    options = {} if initial is None else {"initial": initial}
    return np.asarray(ufunc.reduce(x, axes, None if dtype.kind in "mM" else dtype, keepdims=True, **options))


TARGET = Target(reduce, _by_ufunc, lambda function, dtype, *arrays: np.asarray(function(*arrays), dtype))


def _delivered(task: Task, outputs: list[np.ndarray], flagged: bool) -> list[np.ndarray]:
    if flagged and task.on_flag:
        task.on_flag()
    if task.dtype.char in "fd":
        return outputs
    with np.errstate(over="ignore", under="ignore"):
        return [y.astype(task.dtype) for y in outputs]


def _merged(task: Task, states: Sequence[Sequence[np.ndarray]]) -> tuple[list[np.ndarray], bool]:
    planes, outputs = np.array(list(zip(*states))), _outputs(task, states[0][0].shape, ())
    size, flat = outputs[0].size, tuple([y.ravel() for y in outputs])
    planes = planes.reshape(len(planes), 1, len(states), size)
    return outputs, size > 0 and concluding(task.reduction)(planes, size, task.parameters, flat, 0)


def numpy_keeps_up(x: np.ndarray, axes: Axes) -> bool:
    """Whether one call of a ufunc's `reduce`, which copies nothing, is about as fast as our loops."""
    if x.size < _FEWEST_ELEMENTS:
        return True
    if not x.flags.c_contiguous:
        order, axes, _ = best_order(x.shape, axes, math.inf, x.strides)
        x = x.transpose(order)
    layout = layout_of(x.shape, axes)
    if layout is None or not is_readable(x):
        return True
    _, _, length, inner = layout
    inner_loops = x.size // (length if inner == 1 else inner)
    is_short = length == 1 or (length < _SHORTEST_COLUMN and inner >= NARROW_COLUMNS)
    return is_short or (inner_loops < _FEWEST_INNER_LOOPS and x.size < _FEWEST_THREADED_ELEMENTS)


def _outputs(task: Task, shape: Shape, axes: Axes) -> list[np.ndarray]:
    if task.reduction.element:
        return [np.empty(shape, task.stored_dtype)]
    return [
        np.empty(reduced_shape(shape, axes, True), task.stored_dtype) for _ in range(task.reduction.results)
    ]


def _broadcast(x: Any, shape: Shape) -> np.ndarray:
    return x if type(x) is np.ndarray and x.shape == shape else np.broadcast_to(x, shape)


def _operand(x: Any, shape: Shape, layout: Shape, dtype: np.dtype) -> tuple[np.ndarray, Strides]:
    """The distinct elements of an input, and the strides at which they fill the layout."""
    if type(x) is not np.ndarray or x.shape != shape or 0 in x.strides:
        x = unrepeated(np.broadcast_to(x, shape).reshape(layout if 0 not in shape else (0, 1, 1, 1)))
        layout = x.shape
    return kernel_input(x, dtype).ravel(), dense_strides(layout)


def _needs_no_large_copy(x: Any, work: np.dtype) -> bool:
    return getattr(x, "size", 1) <= _MOST_COPIED_ELEMENTS or (x.dtype == work and is_readable(x))


def _fold(inputs: Sequence[Any], shape: Shape, layout: Shape, work: np.dtype) -> _Folded | None:
    """None if that would take a large copy."""
    if (size := math.prod(layout)) > _MOST_COPIED_ELEMENTS:
        try:
            views = [unrepeated(_broadcast(x, shape).reshape(layout, copy=False)) for x in inputs]
        except ValueError:
            return None
        # If all are broadcast, there may be no end of elements, and blocks let Ctrl-C through.
        if all(x.size < size for x in views) or not all(_needs_no_large_copy(x, work) for x in views):
            return None
    if len(inputs) == 1:  # the loops take no lone input that is broadcast
        return _Folded((kernel_input(inputs[0], work).ravel(),), (dense_strides(layout),), layout)
    arrays, strides = zip(*[_operand(x, shape, layout, work) for x in inputs])
    return _Folded(arrays, strides, layout)


@functools.lru_cache(maxsize=256)
def _small_call(task: Task, axes: Axes, *given: Shape) -> Callable[..., Any] | None:
    """`reduce` for small inputs of these shapes. Planned once, it takes half the time."""
    shape = broadcast_shape(task.name, [Spec(own, task.work) for own in given])
    layout, reduction = layout_of(shape, axes), task.reduction
    if layout is None or not 0 < math.prod(shape) <= _SMALL_NS / reduction.cost_ns:
        return None
    arrays, strides = zip(*(_operand(np.empty(own), shape, layout, FLOAT64) for own in given))
    (_, outer, _, inner), plan = layout, plan_for(reduction, layout, strides)
    is_repeated = any(x.size != math.prod(own) for x, own in zip(arrays, given))
    if is_repeated or (isinstance(plan, Tiles) and (plan.tiles > 1 or reduction.element)):
        return None
    shapes, finish = [y.shape for y in _outputs(task, shape, axes)], concluding(reduction)
    work, dtype, state_dtype, planes = task.work, task.stored_dtype, task.state_dtype, reduction.space

    may_copy = math.prod(shape) <= _MOST_COPIED_ELEMENTS

    def call(inputs: Sequence[Any]) -> list[np.ndarray] | None:
        if not (may_copy or all(_needs_no_large_copy(x, work) for x in inputs)):
            return None
        outputs = [np.empty(own, dtype) for own in shapes]
        arrays = tuple([kernel_input(x, work).ravel() for x in inputs])
        after = task.parameters, tuple(map(np.ndarray.ravel, outputs))
        if isinstance(plan, Slices):
            flagged = plan.loop(0, outer * inner, arrays, strides, layout, *after, np.empty(plan.scratch))
        else:
            states = np.empty((planes, outer, plan.parts, plan.rows_as_one * inner), state_dtype)
            plan.loop(0, outer * plan.parts, arrays, strides, layout, 0, 0, states, _NOTHING)
            flagged = finish(states, inner, *after, 0)
        return _delivered(task, outputs, flagged)

    return call


def _run(task: Task, folded: _Folded, outputs: list[np.ndarray]) -> bool:
    """Fill the outputs, and say whether a result is flagged."""
    reduction, (_, strides, (_, outer, _, inner)) = task.reduction, folded
    if not outputs[0].size:
        return False
    plan, results = plan_for(reduction, folded.shape, strides), tuple([y.ravel() for y in outputs])
    if isinstance(plan, Tiles):
        return _run_tiles(task, plan, folded, results)

    def run_slices(start: int, stop: int) -> bool:
        return plan.loop(start, stop, *folded, task.parameters, results, np.empty(plan.scratch))

    return any(run_chunks(run_slices, outer * inner, plan.slice_ns, grain=plan.grain))


def _run_tiles(task: Task, plan: Tiles, folded: _Folded, outputs: Arrays) -> bool:
    reduction, (_, outer, _, inner) = task.reduction, folded.shape
    results = tuple(np.empty((reduction.results, outer * inner))) if reduction.element else outputs
    finish, maps_parts = concluding(reduction), reduction.element is not None and inner == 1
    terms = outputs[0] if maps_parts and reduction.keeps_terms else _NOTHING

    def run_tiles(start: int, stop: int, ns: float) -> bool:
        flagged = False
        for tile in range(start, stop):
            band, strip = divmod(tile, -(-inner // plan.columns))
            row, column = band * plan.rows, strip * plan.columns
            rows, columns = min(plan.rows, outer - row), min(plan.columns, inner - column)
            shape = reduction.space, rows, plan.parts, plan.rows_as_one * columns
            states = np.empty(shape, task.state_dtype)
            run_chunks(plan.loop, rows * plan.parts, ns, *folded, row, column, states, terms)
            centres = states[0].copy() if maps_parts else _NOTHING
            flagged |= finish(states, columns, task.parameters, results, row * inner + column)
            if maps_parts:
                loop, part_ns = normalising_parts(reduction), ns * _MAPPING_SHARE
                run_chunks(loop, centres.size, part_ns, *folded, row, centres, results, outputs[0])
        return flagged

    flagged = _share(run_tiles, plan.tiles, plan.rows * plan.parts, plan.part_ns)
    if reduction.element and inner > 1:
        _map(task, [(y, dense_strides((1, outer, 1, inner))) for y in results], folded, outputs[0])
    return flagged


def _map(task: Task, results: list[tuple[np.ndarray, Strides]], folded: _Folded, out: np.ndarray) -> None:
    (_, outer, length, inner), rows_as_one = folded.shape, 1
    is_dense = set(folded.strides) == {dense_strides(folded.shape)}
    if is_dense and 1 < inner < NARROW_COLUMNS and length >= _MAPPED_ROWS**2:
        rows_as_one, wide = _MAPPED_ROWS, dense_strides((1, outer, 1, _MAPPED_ROWS * inner))
        results = [(np.tile(y.reshape(outer, inner), rows_as_one).ravel(), wide) for y, _ in results]
    arrays, strides = zip(*results, *zip(folded.inputs, folded.strides))
    loop, cost_ns = normalising_elements(task.reduction), task.reduction.cost_ns
    run_chunks(loop, out.size, cost_ns, arrays, strides, folded.shape, rows_as_one, out)


def _share(run_tiles: Callable[[int, int, float], bool], tiles: int, parts: int, part_ns: float) -> bool:
    """Threads take whole tiles if there are enough. A cost of 0 then keeps each tile's parts together."""
    if tiles < FEWEST_SHARED_TILES:
        return run_tiles(0, tiles, part_ns)
    return any(run_chunks(run_tiles, tiles, part_ns * parts, 0))


def _run_blocks(task: Task, inputs: list[np.ndarray], axes: Axes, outputs: list[np.ndarray]) -> bool:
    """As `_run`, on copies of one block after another."""
    shape, maps = inputs[0].shape, task.reduction.element is not None
    tiles, parts = cut_into_blocks(shape, axes, SHORT_COLUMN if maps else _BLOCK_ROWS)
    block_ns = (_NS_PER_COPIED_ELEMENT + task.reduction.cost_ns) * inputs[0].size / (len(tiles) * len(parts))

    def on_block(task: Task, tile: Any, part: Any) -> tuple[list[np.ndarray], bool]:
        stop_if_abandoned()
        blocks = [x[tile][part] for x in inputs]
        found = _outputs(task, size := blocks[0].shape, axes)
        folded: Any = _fold(blocks, size, layout_of(size, axes), task.work)
        return found, _run(task, folded, found)

    def states_of(start: int, stop: int, tile: Any) -> list[list[np.ndarray]]:
        return [on_block(task.unfinished, tile, parts[i])[0] for i in range(start, stop)]

    def map_parts(start: int, stop: int, tile: Any, results: list[np.ndarray]) -> None:
        for part in map(parts.__getitem__, range(start, stop)):
            stop_if_abandoned()
            outputs[0][tile][part] = normalise(task, results, [x[tile][part] for x in inputs], axes)

    def run_tiles(start: int, stop: int, part_ns: float) -> bool:
        flagged = False
        for tile in map(tiles.__getitem__, range(start, stop)):
            if len(parts) == 1:
                results, flag = on_block(task, tile, ...)
            else:
                states = [
                    state for chunk in run_chunks(states_of, len(parts), part_ns, tile) for state in chunk
                ]
                results, flag = _merged(task.unmapped if maps else task, states)
            if maps and len(parts) > 1:
                run_chunks(map_parts, len(parts), part_ns, tile, results)
            else:
                for y, result in zip(outputs, results):
                    y[tile] = result
            flagged |= flag
        return flagged

    return _share(run_tiles, len(tiles), len(parts), block_ns)
