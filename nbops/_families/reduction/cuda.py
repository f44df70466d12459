"""Reductions on a GPU: the same states, with a thread in place of each SIMD lane.

A thread of a one-pass reduction streams through its share of a slice. Otherwise a team holds its slice in
registers, so that memory is read once. The states of a longer slice's parts are merged by further launches.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from nbops._backend import inline, simd
from nbops._core import OPS, Array, Axes, Shape, broadcast_shape, reduced_shape, shape_of
from nbops._families.reduction import RUNS
from nbops._families.reduction.record import Reduction, State, unchanged
from nbops._families.reduction.states import as_tuple, each, spaced
from nbops._families.reduction.task import FLOAT64, Target, Task
from nbops._families.reduction.teams import (
    Strided,
    Teams,
    across_team,
    arranged,
    element_at,
    fetch,
    first_index,
    index_step,
    restored,
    set_element,
    strided,
    team_member,
    teams_for,
)
from nbops._gpu import DeviceArray, Kernel, empty, full, kernel, kernel_factory, on_device
from nbops._gpu.threads import cuda, first_item, item_step

# What a streaming thread loads at once from each input, at most. It adds that plainly, then merges.
_BYTES_IN_FLIGHT = 64
# Elements for each streaming thread, which must pay for the combining of its team.
_SHARE = 64
# Several for each place on the device, so that the last ones leave little of it idle.
_MOST_BLOCKS = 8192
# The elements of all inputs that a thread holds in registers.
_HELD = 16
# Columns side by side in registers. With more, a block would hold too short a part of each.
_MOST_COLUMNS = 16
# Elements are added so many at a time, which share their constants. A short slice skips the other groups.
_GROUP = 4
#: The inputs of "merge" are the states of parts. "map" is given the results of whole slices.
Stage = Literal["reduce", "merge", "map"]


def _holds(reduction: Reduction) -> bool:
    return reduction.first is not None or reduction.element is not None


def _held(inputs: int) -> int:
    return max(_HELD // inputs // _GROUP, 1) * _GROUP


def _of_states(reduction: Reduction) -> Reduction:
    """The one-pass reduction whose inputs are the planes of this one's states."""
    start, merge, align = reduction.start, reduction.merge, reduction.align
    first, centred = reduction.first or reduction, reduction.first is not None
    start_first, centre_of = first.start, first.finish

    @inline
    def start_anywhere(like: Any) -> State:
        return start(centre_of(start_first(like)) if centred else like)

    @inline
    def merge_aligned(a: State, b: State) -> State:
        return merge(*align(a, b))

    @inline
    def add_state(state: State, *planes: Any) -> State:
        return merge_aligned(state, planes)

    return reduction._replace(
        start=start_anywhere, add=add_state, merge=merge_aligned, first=None, term=unchanged
    )


def _adder(reduction: Reduction, held: int, inputs: int) -> Callable[..., State]:
    add, term, keeps_terms = reduction.add, reduction.term, reduction.element is not None

    @inline
    def add_held(state: State, values: Any, count: Any) -> State:
        """`values` has `held` elements of each input. A normalisation's terms replace the last input's."""
        for group in range(held // _GROUP):
            for k in range(group * _GROUP, (group + 1) * _GROUP):
                xs = each(element_at, values, spaced(k, held, inputs))
                last = term(xs[-1], state[0])
                state = each(simd.where, np.int32(k) < count, add(state, *(xs[:-1] + (last,))), state)
                if keeps_terms:
                    values[(inputs - 1) * held + k] = last
            if np.int32((group + 1) * _GROUP) >= count:
                break
        return state

    return add_held


def _team_reducer(reduction: Reduction, planes: int, held: int, inputs: int) -> Callable[..., State]:
    """`reduce(teams, values, arrays, at, steps, left)`: the state of the team's `left` elements each."""
    start, merge, first = reduction.start, reduction.merge, reduction.first or reduction
    centred, start_first, centre_of = reduction.first is not None, first.start, first.finish
    add, combine = _adder(reduction, held, inputs), across_team(merge, planes, centred)
    add_first = _adder(first, held, inputs)
    combine_first = across_team(first.merge, first.planes, False) if centred else combine
    # With a constant count a whole block needs no masks, which matter beside cheap arithmetic.
    is_cheap = not reduction.is_costly

    @inline
    def hold(teams: Any, values: Any, arrays: Any, at: Any, steps: Any, left: int) -> State:
        centre, count = np.float64(0), np.int32(left)
        each(fetch, values, spaced(0, held, inputs), held, arrays, at, steps, count)
        if centred:
            centre = centre_of(combine_first(teams, add_first(start_first(centre), values, count)))
        return combine(teams, add(start(centre), values, count))

    @inline
    def stream(teams: Any, values: Any, arrays: Any, at: Any, steps: Any, left: int) -> State:
        total = nothing = start(np.float64(0))
        while left > 0:
            count = np.int32(min(left, held))
            at = each(fetch, values, spaced(0, held, inputs), held, arrays, at, steps, count)
            if is_cheap and left >= held:
                block = add(nothing, values, np.int32(held))
            else:
                block = add(nothing, values, count)
            total, left = merge(total, block), left - held
        return combine(teams, total)

    return hold if _holds(reduction) else stream


@kernel_factory
def _reducing(reduction: Reduction, dtype: np.dtype, inputs: int, stage: Stage) -> Kernel:
    planes, reduction = reduction.planes, _of_states(reduction) if stage == "merge" else reduction
    is_given, maps = stage == "map", reduction.element is not None
    needs_registers = _holds(reduction) or reduction.is_costly or stage == "merge"
    held = _held(inputs) if needs_registers else min(_held(inputs), _BYTES_IN_FLIGHT // dtype.itemsize)
    reduce, size = _team_reducer(reduction, planes, held, inputs), held * inputs
    finish, flag, term = reduction.finish, reduction.flag, reduction.term
    element: Any = reduction.element

    @kernel(resident=2 if needs_registers else 3)
    def reduce_slices(
        teams: Any, threads: int, sources: Any, parameters: Any, given: Any, outputs: Any, flags: Any
    ) -> None:
        (arrays, strides), (slices, length, inner), thread = sources, teams[:3], first_item()
        values = cuda.local.array(size, arrays[0].dtype)
        while thread < threads:
            number, part, leads, left, place = team_member(teams, thread)
            at, steps = each(first_index, strides, *place), each(index_step, strides, place[3])
            if is_given:
                each(fetch, values, spaced(0, held, inputs), held, arrays, at, steps, np.int32(left))
                results = each(element_at, given, min(number, slices - 1))
            else:
                state = reduce(teams, values, arrays, at, steps, left)
                results = as_tuple(finish(state, *parameters))
                if leads and flag(state, *parameters):
                    flags[0] = 1
            if maps:
                dense = length * inner, inner, 1
                to, step = first_index(dense, *place), index_step(dense, place[3])
                for k in range(held):
                    xs = each(element_at, values, spaced(k, held, inputs))
                    last = term(xs[-1], results[0]) if is_given else xs[-1]
                    y = element(results, *(xs[:-1] + (last,)))
                    if np.int32(k) < np.int32(left):
                        set_element(outputs[0], to, y)
                    to += step
            elif leads:
                each(set_element, outputs, part * slices + number, results)
            thread += item_step()

    return reduce_slices


def _launch(
    task: Task, stage: Stage, teams: Teams, inputs: Sequence[Strided], size: int, flags: Any, given: Any = ()
) -> tuple[DeviceArray, ...]:
    outputs = tuple(empty(size, task.stored_dtype) for _ in range(task.reduction.outputs))
    function = _reducing(task.reduction, inputs[0][0].dtype, len(inputs), stage)
    teams.start(function, tuple(zip(*inputs)), task.parameters, given, outputs, flags)
    return outputs


def _run(task: Task, inputs: Sequence[Strided], folded: Shape, flags: Any, stage: Stage = "reduce") -> Any:
    reduction, slices = task.reduction, folded[0] * folded[2]
    if _holds(reduction) and stage == "reduce":
        teams = teams_for(folded, _held(len(inputs)), _MOST_COLUMNS)
    else:
        teams = teams_for(folded, _HELD if stage == "merge" else _SHARE, most_blocks=_MOST_BLOCKS)
    if teams.parts == 1:
        return _launch(task, stage, teams, inputs, math.prod(folded) if reduction.element else slices, flags)
    planes = _launch(
        task.unfinished._replace(dtype=FLOAT64), stage, teams, inputs, teams.parts * slices, flags
    )
    states, merged = (
        [(plane, (0, slices, 1)) for plane in planes],
        task.unmapped if reduction.element else task,
    )
    results = _run(merged, states, (1, teams.parts, slices), flags, "merge")
    return (
        _launch(task, "map", teams, inputs, math.prod(folded), flags, results)
        if reduction.element
        else results
    )


def _reduce(task: Task, inputs: Sequence[Array], axes: Axes) -> list[Any]:
    shape = broadcast_shape(task.name, inputs)
    order, folded = arranged(inputs, shape, axes)
    flags = full(1, 0, np.int64) if task.on_flag else empty(1, np.int64)
    outputs = _run(task, [strided(x, shape, order, folded, task.work) for x in inputs], folded, flags)
    if task.on_flag and flags:  # the host waits only if it must
        task.on_flag()
    shape = shape if task.reduction.element else reduced_shape(shape, axes, True)
    return [restored(y.astype(task.dtype, copy=False), shape, order) for y in outputs]


def _fold(ufunc: np.ufunc, x: Array, axes: Axes, dtype: np.dtype, initial: Any = None) -> Array:
    if ufunc.identity is not None:
        return ufunc.reduce(on_device(x), axis=axes, dtype=dtype, keepdims=True)
    if x.dtype.kind == "c":
        raise NotImplementedError("on a GPU, complex numbers have no minimum or maximum")
    return (np.min if ufunc is np.fmin else np.max)(on_device(x), axes, keepdims=True)


def _apply(function: Callable[..., Array], dtype: np.dtype, first: Array, *others: Array) -> Array:
    return function(on_device(first), *others).astype(dtype, copy=False)


TARGET = Target(_reduce, _fold, _apply)


def run(name: str, *inputs: Array, **params: Any) -> Any:
    if all(0 not in shape_of(x) for x in inputs):
        return RUNS[name](TARGET, *inputs, **params)
    # There is no data, so the host says what that gives, warns of or raises.
    result = OPS[name].cpu(*map(_on_host, inputs), **{key: _on_host(x) for key, x in params.items()})
    return tuple(map(on_device, result)) if type(result) is tuple else on_device(result)


def _on_host(x: Any) -> Any:
    """Beside an empty array only a scalar's value counts."""
    if type(x) is not DeviceArray:
        return x
    return np.broadcast_to(np.ones((), x.dtype), x.shape) if x.ndim else x.to_host()
