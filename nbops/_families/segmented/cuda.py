"""Reductions over the rows that splits cut an array into, from millions of tiny rows to one giant one.

A team of 1 to 32 lanes takes each row and column, and never reads more than a piece. Each whole piece of a
long row is reduced to a partial result, then each whole piece of those, and so on. A row is then what is left
over at each level, like the digits of its length. The partial results of a row that starts at item i lie from
i // PIECE on, which needs no scan, and neither the host nor an atomic has a say in the order.

The loops are `while` loops, since `range` with a step divides, which costs as much as a tiny row does.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.states import as_tuple, each, spaced
from nbops._families.segmented.dtypes import FLOAT64
from nbops._families.segmented.rows import Rows, Runs
from nbops._families.segmented.states import empty_state, is_its_state, of_states
from nbops._gpu import DeviceArray, Kernel, dense, empty, kernel, kernel_factory
from nbops._gpu.rows import fill_rows, in_elements, quotient, row_of
from nbops._gpu.threads import WARP, cuda, first_item, item_step, lane, shuffle

Arrays = tuple[DeviceArray, ...]

# A lane has this many loads in flight. It adds them up before they join its total, so that with pieces of
# 128 no chain of additions is longer than in NumPy's pairwise sum.
_UNROLL = 8
_PIECE_BITS = 7
PIECE = 1 << _PIECE_BITS
# Of a row of the usual length, so that one twice as long still takes one turn.
_ITEMS_PER_LANE = _UNROLL // 2
# With fewer threads than this, multiprocessors are idle, and larger teams cost nothing.
_BUSY_THREADS = 2**17


def fold_rows(
    reduction: Reduction,
    inputs: Sequence[DeviceArray],
    rows: Rows | Runs,
    dtype: np.dtype,
    parameters: State = (),
    indexed: bool = False,
) -> Arrays:
    """The GPU's part of `reduce_rows`, whose results are flat."""
    (_, *rest), count, given = inputs[0].shape, len(rows.splits) - 1, np.result_type(*inputs)
    inner, nothing, splits = math.prod(rest), empty_state(reduction, given), dense(rows.splits, np.int64)
    flats, order = tuple(flat_operand(dense(x, given)) for x in inputs), getattr(rows, "order", None)
    first, maps = reduction.first, reduction.element is not None
    if (first or maps) and inner == 1 and order is None and count and rows.longest < PIECE:
        outs = _arrays(reduction.outputs, rows.total if maps else count, dtype)
        arguments = splits, flats, parameters, outs
        _start_teams(_short_rows(reduction, len(flats)), count, rows.total / count, 1, *arguments)
        return outs
    states = _arrays(reduction.planes, count * inner, np.result_type(nothing[0]))
    centres = fold_rows(first, inputs, rows, FLOAT64)[0] if first else states[0]

    def start(function: Kernel, source: Any, level: int, targets: Arrays) -> None:
        usual_length = PIECE if level else rows.total / count
        arguments = splits, source, centres, nothing, inner, level, targets
        _start_teams(function, targets[0].size, usual_length, inner, *arguments)

    if count * inner:
        work = type(nothing[0])
        of_items = _folding_items(reduction, work, len(flats), order is not None, indexed)
        items = flats, splits if order is None else dense(order, np.int64)
        start(of_items, items, 0, states)
        if (depths := (rows.longest.bit_length() - 1) // _PIECE_BITS) > 0:
            sizes = [(rows.total >> _PIECE_BITS * depth) * inner for depth in range(1, depths + 1)]
            partials = _arrays(reduction.planes, sum(sizes), np.dtype(work))
            ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
            levels = [tuple(DeviceArray(x.data[begin:end]) for x in partials) for begin, end in ends]
            start(of_items, items, 1, levels[0])
            for level, targets in (*enumerate(levels[1:], 2), (0, states)):
                start(_folding_partials(reduction, work), (partials, rows.total), level, targets)
    if is_its_state(reduction) and not maps:
        return (states[0].astype(dtype, copy=False),)
    results = _arrays(reduction.results, count * inner, FLOAT64 if maps else dtype)
    _finishing(reduction.finish).over(count * inner, states, parameters, results)
    if not maps:
        return results
    out = empty(rows.total * inner, dtype)
    fill_rows(_mapping(reduction), in_elements(splits, inner), (flats, results, inner), out)
    return (out,)


def _arrays(count: int, size: int, dtype: np.dtype) -> Arrays:
    return tuple(empty(size, dtype) for _ in range(count))


def flat_operand(x: Any) -> DeviceArray:
    """The elements of `x` for a kernel, which has no float16."""
    x = dense(x, np.float32 if x.dtype.char == "e" else None)
    return x if x.ndim == 1 else DeviceArray(x.data.reshape(-1))


def _start_teams(function: Kernel, tasks: int, usual_length: float, inner: int, *args: Any) -> None:
    """Launch a team for each task. The log of its size follows the other arguments."""
    length = min(usual_length, PIECE)
    # Where the columns fill a warp, loads are coalesced without teams.
    lanes = min(length / _ITEMS_PER_LANE, WARP / 2 / inner)
    bits = round(math.log2(max(lanes, min(_BUSY_THREADS / tasks, length, WARP), 1)))
    function.over(tasks << bits, *args, bits)


@inline
def _whole_warps(tasks: int, bits: int) -> int:
    """The end of a grid-stride loop over teams, in which every lane of a warp reaches each shuffle."""
    return ((tasks << bits) + WARP - 1) & -WARP


@inline
def _place(splits: Any, task: int, inner: int, level: int) -> tuple[Any, Any, Any]:
    """A task's row, or at a higher level its slot among the partial results; its row; and its column."""
    run = quotient(task, inner)
    return run, row_of(splits, ((run + 1) << _PIECE_BITS * level) - 1) if level else run, task - run * inner


@inline
def _left_over(start: int, length: int) -> tuple[int, int]:
    """The start and the length of what follows a row's whole pieces."""
    return start + (length & -PIECE), length & (PIECE - 1)


@inline
def _piece(start: int, length: int, slot: int) -> tuple[int, int]:
    """The start and the length of the piece whose result goes to a slot. A row may have a slot to spare."""
    piece = slot - (start >> _PIECE_BITS)
    return start + piece * PIECE, PIECE if 0 <= piece < length >> _PIECE_BITS else 0


@inline
def _read(array: Any, at: int) -> Any:
    return array[np.uint64(at)]


@inline
def _write(arrays: Any, at: int, values: State) -> None:
    for i in range(len(values)):
        arrays[i][np.uint64(at)] = values[i]


def _lanes_share(
    reduction: Reduction, work: type, count: int, is_permuted: bool = False, indexed: bool = False
) -> Callable[..., State]:
    """For `count` inputs of one dtype."""
    add, merge, term, size = reduction.add, reduction.merge, reduction.term, _UNROLL * count

    @inline
    def share(
        source: Any, total: State, nothing: State, origin: int, item: int, left: Any, team: Any
    ) -> State:
        """Every `team`th of the `left` items from `item` on. The loads come first, so that they overlap."""
        inputs, order, inner = source
        loaded = cuda.local.array(size, inputs[0].dtype)
        while left > 0:
            at, block = origin + item * inner, nothing
            for k in range(_UNROLL):
                for j in range(count):
                    loaded[k * count + j] = 0
                if np.int32(k * team) < left:
                    own = origin + order[np.uint64(item + k * team)] * inner if is_permuted else at
                    for j in range(count):
                        loaded[k * count + j] = inputs[j][np.uint64(own)]
                at += team * inner
            for k in range(_UNROLL):
                if np.int32(k * team) < left:
                    xs = each(work, each(_read, loaded, spaced(k * count, 1, count)))
                    elements = xs[:-1] + (term(xs[-1], nothing[0]),)
                    if indexed:
                        block = add(block, *(elements + (work(origin + (item + k * team) * inner),)))
                    else:
                        block = add(block, *elements)
            total = merge(total, block)
            item, left = item + _UNROLL * team, np.int32(left - _UNROLL * team)
        return total

    return share


def _teams_total(merge: Callable[[State, State], State], work: type) -> Callable[..., State]:
    carrier = np.int64 if work is np.uint64 else work  # a shuffle takes no unsigned integer

    @inline
    def total_of_team(total: State, team: Any) -> State:
        distance: Any = np.int32(1)
        while distance < team:
            total = merge(total, each(work, each(shuffle, each(carrier, total), lane() ^ distance)))
            distance = np.int32(2 * distance)
        return total

    return total_of_team


@kernel_factory
def _folding_items(reduction: Reduction, work: type, count: int, is_permuted: bool, indexed: bool) -> Kernel:
    share = _lanes_share(reduction, work, count, is_permuted, indexed)
    total_of_team, is_centred = _teams_total(reduction.merge, work), reduction.first is not None

    @kernel()
    def fold_items(
        splits: Any, items: Any, centres: Any, blank: State, inner: int, level: int, out: Any, bits: int
    ) -> None:
        """At level 0, what is left over of each row; at level 1, its whole pieces."""
        source, tasks, team, i = (items[0], items[1], inner), out[0].size, np.int32(1 << bits), first_item()
        while i < _whole_warps(tasks, bits):
            task, member, total = i >> bits, i & (team - 1), blank
            if task < tasks:
                slot, row, column = _place(splits, task, inner, level)
                start = splits[np.uint64(row)]
                length = splits[np.uint64(row + 1)] - start
                first, length = _piece(start, length, slot) if level else _left_over(start, length)
                if is_centred:
                    total = (_read(centres, row * inner + column),) + blank[1:]
                total = share(source, total, total, column, first + member, np.int32(length - member), team)
            total = total_of_team(total, team)
            if member == 0 and task < tasks:
                _write(out, task, total)
            i += item_step()

    return fold_items


@kernel_factory
def _folding_partials(reduction: Reduction, work: type) -> Kernel:
    share = _lanes_share(of_states(reduction._replace(first=None)), work, reduction.planes)
    merge, is_centred = reduction.merge, reduction.first is not None
    total_of_team = _teams_total(merge, work)

    @kernel()
    def fold_partials(
        splits: Any, operands: Any, centres: Any, blank: State, inner: int, level: int, out: Any, bits: int
    ) -> None:
        """From level 2 on, whole pieces of the level below. At level 0 the rest joins each row's state."""
        (partials, items), tasks, team, i = operands, out[0].size, np.int32(1 << bits), first_item()
        source = partials, splits, inner
        while i < _whole_warps(tasks, bits):
            task, member, total, depth = i >> bits, i & (team - 1), blank, 0
            if task < tasks:
                slot, row, origin = _place(splits, task, inner, level)
                start = splits[np.uint64(row)]
                length = splits[np.uint64(row + 1)] - start
                if is_centred:
                    total = (_read(centres, row * inner + origin),) + blank[1:]
                nothing = total
                while length >= PIECE:
                    start, length, depth = start >> _PIECE_BITS, length >> _PIECE_BITS, depth + 1
                    if level == 0 or level == depth + 1:
                        first, count = _piece(start, length, slot) if level else _left_over(start, length)
                        left = np.int32(count - member)
                        total = share(source, total, nothing, origin, first + member, left, team)
                    origin += (items >> _PIECE_BITS * depth) * inner
            total = total_of_team(total, team)
            if member == 0 and depth > 0:
                _write(out, task, total if level else merge(each(_read, out, task), total))
            i += item_step()

    return fold_partials


@kernel_factory
def _finishing(finish: Callable[..., Any]) -> Kernel:
    @kernel()
    def finish_states(states: Any, parameters: State, results: Any) -> None:
        for i in range(first_item(), states[0].size, item_step()):
            _write(results, i, as_tuple(finish(each(_read, states, i), *parameters)))

    return finish_states


def _element_at(reduction: Reduction) -> Callable[..., Any]:
    element, term = reduction.element or reduction.finish, reduction.term

    @inline
    def element_at(results: State, inputs: Any, at: int) -> Any:
        xs = each(np.float64, each(_read, inputs, at))
        return element(results, *(xs[:-1] + (term(xs[-1], results[0]),)))

    return element_at


@functools.cache
def _mapping(reduction: Reduction) -> Callable[..., Any]:
    element_at = _element_at(reduction)

    @inline
    def normalised(operands: Any, row: int, at: int) -> Any:
        inputs, results, inner = operands
        return element_at(each(_read, results, at + (row - quotient(at, inner)) * inner), inputs, at)

    return normalised


@kernel_factory
def _short_rows(reduction: Reduction, count: int) -> Kernel:
    """All the passes over rows of scalars that are shorter than a piece, and so stay in the L1 cache."""
    first, finish, element_at = reduction.first or reduction, reduction.finish, _element_at(reduction)
    is_centred, maps, finish_first = first is not reduction, reduction.element is not None, first.finish
    blank, first_blank = (empty_state(step, FLOAT64) for step in (reduction, first))
    share, first_share = (_lanes_share(step, np.float64, count) for step in (reduction, first))
    total_of_team, first_total = (_teams_total(step.merge, np.float64) for step in (reduction, first))

    @kernel()
    def fold_short_rows(splits: Any, inputs: Any, parameters: State, outs: Any, bits: int) -> None:
        source, rows, team, i = (inputs, splits, 1), len(splits) - 1, np.int32(1 << bits), first_item()
        while i < _whole_warps(rows, bits):
            row, member, nothing = min(i >> bits, rows - 1), i & (team - 1), blank
            item, is_row = _read(splits, row) + member, i >> bits < rows
            left = np.int32(_read(splits, row + 1) - item if is_row else 0)
            if is_centred:
                part = first_share(source, first_blank, first_blank, 0, item, left, team)
                nothing = (finish_first(first_total(part, team)),) + blank[1:]
            total = total_of_team(share(source, nothing, nothing, 0, item, left, team), team)
            results = as_tuple(finish(total, *parameters))
            if maps:
                while left > 0:
                    outs[0][np.uint64(item)] = element_at(results, inputs, item)
                    item, left = item + team, np.int32(left - team)
            elif is_row and member == 0:
                _write(outs, row, results)
            i += item_step()

    return fold_short_rows
