"""The one kernel that reduces on a GPU: the CPU's states, with a thread in place of each SIMD lane.

A team of 1 to 32 neighbouring lanes takes each run and column, so that a warp reads neighbouring memory. A
run is short enough to stay in the cache for a second pass. The teams follow from the shapes and splits
alone, so a result has the same bits on every run and for any grid.

The loops are `while` loops, since `range` with a step divides, which costs as much as a tiny run does.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import load, store, where
from nbops._families.reduction.lines import offset
from nbops._families.reduction.plan import dense_strides
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.runs import EvenRuns, Runs, empty_state, in_pieces
from nbops._families.reduction.states import as_tuple, each
from nbops._gpu import Kernel, dense, empty, kernel, kernel_factory
from nbops._gpu.threads import WARP, divided, first_item, item_step, lane, shuffle

# A lane has this many loads in flight, and adds them plainly before it merges.
_UNROLL = 8
# With fewer threads than this, multiprocessors are idle, and larger teams cost nothing.
_BUSY_THREADS = 2**17


def reduce_runs(
    reduction: Reduction,
    inputs: Sequence[Any],
    runs: Runs | EvenRuns,
    dtype: np.dtype,
    parameters: State = (),
    flags: Any = None,
) -> Sequence[Any]:
    """The flat outputs, for inputs of shape (slices, items, inner) that may be broadcast along any axis.

    `Runs` cut one slice. If a result is flagged, `flags[0]` becomes 1.
    """
    inner, given = max(x.shape[2] for x in inputs), np.result_type(*inputs)
    flags, no_splits = empty(1, np.int64) if flags is None else flags, empty(0, np.int64)

    def fold(step: Reduction, sources: Sequence[Any], cuts: Any, dtype: np.dtype, known: Any = ()) -> Any:
        if type(cuts) is EvenRuns:
            count, shape, layout = cuts.slices * cuts.parts, (*cuts[:2], inner), (no_splits, *cuts[1:])
        else:
            count, shape, layout = cuts.count, (1, cuts.total, inner), (dense(cuts.splits), 0, 0, 0)
        items = shape[0] * shape[1]
        outputs = tuple(empty((items if step.element else count) * inner, dtype) for _ in range(step.outputs))
        if tasks := count * inner:
            arrays = tuple(dense(x).reshape(-1) for x in sources)
            strides = tuple(dense_strides((1, *(x.shape if x.ndim == 3 else shape))) for x in sources)
            blanks = tuple(empty_state(one, given) for one in (step.first or step, step))
            ends = parameters[: len(step.parameters)], known, outputs, dense_strides((1, *shape)), flags
            function, bits = _folding(step, bool(known)), team_bits(tasks, items / count, inner)
            function.over(tasks << bits, tasks, bits, layout, inner, arrays, strides, blanks, ends)
        return outputs

    return in_pieces(fold, reduction, inputs, runs, inner, dtype)


def team_bits(tasks: int, usual_length: float, inner: int = 1) -> int:
    """The log of a team's size. Where the columns fill a warp, loads are coalesced without teams."""
    lanes = min(usual_length / _UNROLL, WARP / inner)
    return round(math.log2(max(lanes, min(_BUSY_THREADS / tasks, usual_length, WARP), 1)))


@inline
def has_task(thread: int, tasks: int, bits: int) -> bool:
    """The condition of a grid-stride loop over teams, in which every lane of a warp reaches each shuffle."""
    return (thread & -WARP) >> bits < tasks


@inline
def task_of(thread: int, tasks: int, bits: int) -> tuple[int, int]:
    """The task, and the thread's number in its team. A team that is left over repeats the last task."""
    return min(thread >> bits, tasks - 1), thread & ((1 << bits) - 1)


@inline
def _shuffled(x: Any, source: int) -> Any:
    """A shuffle takes no unsigned integer."""
    return np.uint64(shuffle(np.int64(x), source)) if isinstance(x, np.uint64) else shuffle(x, source)


def team_reducer(reduction: Reduction) -> Callable[..., State]:
    """`reduce(nothing, line, item, stop, bits)` gives each member the state of its team's elements.

    A line is the inputs, their strides, a slice and a column. A member starts from its own `item`.
    """
    add, merge, term = reduction.add, reduction.merge, reduction.term
    indexed = reduction.takes == "indexed elements"
    # A masked element costs as much as any other, and a state takes many registers.
    unroll = 2 if reduction.takes == "states" else _UNROLL // 2 if reduction.is_costly else _UNROLL

    @inline
    def reduce(nothing: State, line: Any, item: int, stop: int, bits: int) -> State:
        (inputs, strides, outer, column), total, like = line, nothing, nothing[0]
        while item < stop:
            block = nothing
            for _ in range(unroll):
                # With no branch around them, the loads overlap.
                places = each(offset, strides, 0, outer, min(item, stop - 1), column)
                xs = each(load, inputs, places, like)
                xs = xs[:-1] + (term(xs[-1], like),)
                grown = add(block, *(xs + (type(like)(places[0]),))) if indexed else add(block, *xs)
                block, item = each(where, item < stop, grown, block), item + (1 << bits)
            total = merge(total, block)
        for level in range(bits):
            total = merge(total, each(_shuffled, total, lane() ^ (1 << level)))
        return total

    return reduce


@inline
def _extent(layout: Any, run: int) -> tuple[int, int, int]:
    """A run's slice, and where in that it starts and stops."""
    splits, length, parts, longest = layout
    if splits.size:
        return 0, load(splits, run, 0), load(splits, run + 1, 0)
    outer, part = divided(run, parts)
    return outer, part * longest, min((part + 1) * longest, length)


@kernel_factory
def _folding(reduction: Reduction, only_maps: bool) -> Kernel:
    first, finish, flag, term = reduction.first or reduction, reduction.finish, reduction.flag, reduction.term
    reduce, reduce_first, centre_of = team_reducer(reduction), team_reducer(first), first.finish
    is_centred, maps, element = first is not reduction, bool(reduction.element), reduction.element or finish

    @kernel(resident=2)
    def fold_runs(
        tasks: int, bits: int, layout: Any, inner: int, inputs: Any, strides: Any, blanks: Any, ends: Any
    ) -> None:
        (parameters, known, outputs, output_strides, flags), thread = ends, first_item()
        while has_task(thread, tasks, bits):
            task, member = task_of(thread, tasks, bits)
            run, column = divided(task, inner)
            outer, start, stop = _extent(layout, run)
            line, item, nothing = (inputs, strides, outer, column), start + member, blanks[1]
            if only_maps:
                results = each(load, known, task, 0.0)
            else:
                if is_centred:
                    nothing = (centre_of(reduce_first(blanks[0], line, item, stop, bits)),) + nothing[1:]
                state = reduce(nothing, line, item, stop, bits)
                results = as_tuple(finish(state, *parameters))
                if flag(state, *parameters):
                    flags[0] = 1
            if maps:
                while item < stop:
                    xs = each(load, inputs, each(offset, strides, 0, outer, item, column), 0.0)
                    y = element(results, *(xs[:-1] + (term(xs[-1], results[0]),)))
                    store(outputs[0], offset(output_strides, 0, outer, item, column), y)
                    item += 1 << bits
            elif member == 0:
                each(store, outputs, task, results)
            thread += item_step()

    return fold_runs
