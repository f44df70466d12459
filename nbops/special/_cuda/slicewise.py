"""The kernel around a function that first summarises a slice in three numbers, and then uses those.

A team holds its slice in registers, so memory is read once. A longer slice is cut into parts, whose
summaries are merged between two launches.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._core import Axes, Shape, reduced_shape
from nbops._gpu import DeviceArray, Kernel, empty, kernel
from nbops._gpu.slices import (
    arranged,
    fetch,
    restored,
    state_loader,
    store_state,
    strided,
    take_seat,
    teams_for,
    walk,
)
from nbops._gpu.threads import cuda, first_item, item_step
from nbops.special._cpu.slicewise import FINISH, SUMMARISE, WHOLE

#: The elements of all operands that a thread holds in registers.
HELD = 16
# Columns side by side. With more, a block would hold too short a part of each.
_MOST_ABREAST = 16
_load_summary = state_loader(3)


class Method(NamedTuple):
    """`@inline` functions of `xs` and `ys`, the local arrays in which a thread has its elements.

    absent
        For each operand, a value that changes no summary. It fills the arrays after `count` elements.
    summarise(teams, xs, ys, count)
        The summary of the team's elements, in float64. It may replace them.
    conclude(summary, variant)
        The results of a reduction; else what `element` needs.
    merge
        NumPy code for one summary from those of parts.
    element(x, y, conclusion)
        The result for one element.
    resume(xs, ys, summary)
        Replaces the elements as `summarise` does, if the summary is known from an earlier launch.
    """

    absent: tuple[float, ...]
    summarise: Callable[..., Any]
    conclude: Callable[..., Any]
    merge: Callable[..., Any]
    element: Callable[..., Any] | None = None
    resume: Callable[..., Any] | None = None


@inline
def _unused(*args: Any) -> None:
    pass


def slicewise_kernel(method: Method, dtype: type) -> Kernel:
    absent, summarise, conclude = method[:3]
    element, resume = method.element or _unused, method.resume or _unused
    held, maps, is_binary = HELD // len(absent), method.element is not None, len(absent) == 2

    @kernel(resident=2)
    def run_slices(
        teams: Any, seats: int, inputs: Any, variant: bool, phase: int, summaries: Any, out: Any
    ) -> None:
        xs = cuda.local.array(held, dtype)
        ys = cuda.local.array(held, dtype)
        (slices, length, inner), parts, seat = teams[:3], teams[5], first_item()
        while seat < seats:
            number, part, speaks, elements, place = take_seat(teams, seat)
            (at, step), count = walk(place, inputs[0][1]), np.int32(elements)
            fetch(xs, inputs[0][0], at, step, count, absent[0])
            if is_binary:
                at, step = walk(place, inputs[-1][1])
                fetch(ys, inputs[-1][0], at, step, count, absent[-1])
            if phase == FINISH:
                summary = _load_summary(summaries, min(number, slices - 1), slices)
                resume(xs, ys, summary)
            else:
                summary = summarise(teams, xs, ys, count)
            if phase == SUMMARISE:
                if speaks:
                    store_state(summaries, number * parts + part, slices * parts, summary)
            elif maps:
                at, step = walk(place, (length * inner, inner, 1))
                conclusion = conclude(summary, variant)
                for k in range(held):
                    xs[k] = element(xs[k], ys[k], conclusion)
                    if np.int32(k) < count:
                        out[np.uint64(at)] = xs[k]
                    at += step
            elif speaks:
                store_state(out, number, slices, conclude(summary, variant))
            seat += item_step()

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
    teams, function = teams_for(folded, HELD // len(operands), _MOST_ABREAST), kernel_for(work)
    results, shape = (1, shape) if method.element else (len(operands), reduced_shape(shape, axes, True))
    out = empty(results * math.prod(shape), work)
    summaries = empty(3 * teams.slices * teams.parts if teams.parts > 1 else 0, np.float64)
    teams.start(function, inputs, variant, SUMMARISE if teams.parts > 1 else WHOLE, summaries, out)
    if teams.parts > 1:
        merged = np.concatenate(method.merge(*summaries.reshape(3, teams.slices, teams.parts))).reshape(-1)
        teams = teams if method.element else teams_for((teams.slices, 0, 1), 1)
        teams.start(function, inputs, variant, FINISH, merged, out)
    out = out.astype(dtype, copy=False)
    return [restored(flat, shape, order) for flat in (out.reshape(results, -1) if results > 1 else [out])]
