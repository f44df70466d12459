"""The kernel around a function that first summarises a slice in three numbers, and then uses those.

A team holds its slice in registers, so memory is read once. A longer slice is cut into parts, whose
summaries are merged between two launches.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Axes, Shape, reduced_shape
from nbops._gpu import SIMULATED, DeviceArray, Kernel, empty, kernel
from nbops._gpu.slices import (
    arranged,
    restored,
    state_loader,
    store_state,
    strided,
    take_seat,
    teams_for,
    walk,
)
from nbops._gpu.threads import cuda, first_item, item_step
from nbops._jit import inline
from nbops.special._cpu.slicewise import FINISH, SUMMARISE, WHOLE

#: The elements of all operands that a thread holds, in 32 registers.
HELD = 8 if SIMULATED else 16
# Columns side by side. With more, a block would hold too short a part of each.
_MOST_ABREAST = 16
_load_summary = state_loader(3)


class Method(NamedTuple):
    """`@inline` functions of a thread's elements of the operands, `xs` and `ys`, in float64.

    summarise(teams, xs, ys, count, like)
        The summary of the team's elements. It may replace them. `like` has the result's precision.
    resume(xs, ys, count, summary, like)
        Replaces them likewise, if the summary is known from an earlier launch.
    conclude(summary, variant)
        The results of a reduction; else what `element` needs.
    element(x, y, conclusion)
        The result for one element.
    merge
        NumPy code for one summary from those of parts.
    """

    operands: int
    summarise: Callable[..., Any]
    conclude: Callable[..., Any]
    merge: Callable[..., Any]
    element: Callable[..., Any] | None = None
    resume: Callable[..., Any] | None = None


@inline
def _unused(*args: Any) -> None:
    pass


def slicewise_kernel(method: Method, dtype: type) -> Kernel:
    operands, summarise, conclude = method[:3]
    element, resume = method.element or _unused, method.resume or _unused
    held, maps = HELD // operands, method.element is not None

    @inline
    def fetch(operand: Any, place: Any, count: Any, values: Any) -> None:
        array, strides = operand
        at, step = walk(place, strides)
        # In the array's own type, or each conversion would wait for its load before the next is issued.
        raw = cuda.local.array(held, dtype)
        for k in range(held):
            raw[k] = 0
            if k < count:
                raw[k] = array[np.uint64(at + k * step)]
        for k in range(held):
            values[k] = raw[k]

    @kernel(resident=2)
    def run_slices(
        teams: Any, seats: int, inputs: Any, variant: bool, phase: int, summaries: Any, out: Any
    ) -> None:
        xs = cuda.local.array(held, np.float64)
        ys = cuda.local.array(held, np.float64)
        (slices, length, inner), parts, like = teams[:3], teams[5], dtype(0)
        for seat in range(first_item(), seats, item_step()):
            number, part, speaks, elements, place = take_seat(teams, seat)
            count = np.int32(elements)
            fetch(inputs[0], place, count, xs)
            if operands == 2:
                fetch(inputs[-1], place, count, ys)
            if phase == FINISH:
                summary = _load_summary(summaries, min(number, slices - 1), slices)
                resume(xs, ys, count, summary, like)
            else:
                summary = summarise(teams, xs, ys, count, like)
            if phase == SUMMARISE:
                if speaks:
                    store_state(summaries, number * parts + part, slices * parts, summary)
            elif maps:
                at, step = walk(place, (length * inner, inner, 1))
                conclusion = conclude(summary, variant)
                for k in range(held):
                    if k < count:
                        out[np.uint64(at + k * step)] = element(xs[k], ys[k], conclusion)
            elif speaks:
                store_state(out, number, slices, conclude(summary, variant))

    return run_slices


def run(
    method: Method,
    kernel_for: Callable[[type], Kernel],
    operands: tuple[Any, ...],
    shape: Shape,
    dtype: np.dtype,
    axes: Axes,
    variant: bool = False,
) -> list[DeviceArray]:
    """The results for operands that broadcast to a `shape` that is not empty. Reduced axes are kept.

    A reduction has as many results as operands.
    """
    work = np.float32 if dtype == np.float32 else np.float64
    order, folded = arranged(operands, shape, axes)
    inputs = tuple(strided(x, shape, order, folded, work) for x in operands)
    teams, function = teams_for(folded, HELD // method.operands, _MOST_ABREAST), kernel_for(work)
    results, shape = (1, shape) if method.element else (method.operands, reduced_shape(shape, axes, True))
    out = empty(results * math.prod(shape), work)
    summaries = empty(3 * teams.slices * teams.parts if teams.parts > 1 else 0, np.float64)
    teams.start(function, inputs, variant, SUMMARISE if teams.parts > 1 else WHOLE, summaries, out)
    if teams.parts > 1:
        merged = np.concatenate(method.merge(*summaries.reshape(3, teams.slices, teams.parts))).reshape(-1)
        teams = teams if method.element else teams_for((teams.slices, 0, 1), 1)
        teams.start(function, inputs, variant, FINISH, merged, out)
    out = out.astype(dtype, copy=False)
    return [restored(flat, shape, order) for flat in (out.reshape(results, -1) if results > 1 else [out])]
