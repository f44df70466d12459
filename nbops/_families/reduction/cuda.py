"""The CPU's `Reducer`s on a GPU: the same states, with a thread in place of each SIMD lane."""

import math
from typing import Any

import numpy as np

from nbops._array._cpu import statistics
from nbops._core import Axes, reduced_shape
from nbops._families.reduction.cpu import Pass
from nbops._families.reduction.loops import Reducer
from nbops._gpu import DeviceArray, Kernel, empty, full, kernel, kernel_factory
from nbops._gpu.slices import (
    across_team,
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

# What a thread loads at once. It adds that up plainly, and merges the sum with care.
_BYTES_IN_FLIGHT = 64
# Elements for each thread, which must pay for the combining of its team.
_SHARE = 64
# Several for each place on the device, so that the last ones leave little of it idle.
_MOST_BLOCKS = 8192
_NAMES = {found: name for name, found in vars(statistics).items() if type(found) is Reducer}


@kernel_factory
def _reduction(name: str, dtype: np.dtype) -> Kernel:
    reducer = getattr(statistics, name)
    planes, (fresh, add, merge, final, absent, operand) = reducer.planes, reducer.pieces
    centred, weighted = operand == "centre", operand == "weights"
    held = _BYTES_IN_FLIGHT // dtype.itemsize
    combine, load = across_team(merge, planes), state_loader(planes)

    @kernel(resident=3)
    def reduce_slices(teams: Any, seats: int, inputs: Any, settings: Any, outputs: Any) -> None:
        """Reduce the elements of `x` or, if there are any, the states of `earlier` parts."""
        (x, strides), (weights, weight_strides), centres, earlier = inputs
        (variant, number), (states, out, second, flag) = settings, outputs
        xs = cuda.local.array(held, x.dtype)
        ys = cuda.local.array(held, x.dtype)
        slices, parts, nothing = teams[0], teams[5], fresh(np.float64(0))
        seat = first_item()
        while seat < seats:
            index, part, speaks, count, place = take_seat(teams, seat)
            (at, step), total = walk(place, strides), nothing
            weight_at, weight_step = walk(place, weight_strides)
            centre = centres[min(index, slices - 1)] if centred else 0.0
            while count > 0 and earlier.size:
                total = merge(total, load(earlier, at, slices * teams[1]))
                at, count = at + step, count - 1
            while count > 0:
                block, left = nothing, np.int32(min(count, len(xs)))
                at = fetch(xs, x, at, step, left, absent)
                if weighted:
                    weight_at = fetch(ys, weights, weight_at, weight_step, left, 0)
                for k in range(len(xs)):
                    block = add(block, np.float64(xs[k]), np.float64(ys[k]) if weighted else centre)
                total, count = merge(total, block), count - len(xs)
            total, seat = combine(teams, total), seat + item_step()
            if speaks and parts > 1:
                store_state(states, part * slices + index, parts * slices, total)
            elif speaks:
                result, by_product, is_flagged = final(total, variant, number)
                # A result that is to be the next pass's centre is not rounded.
                if states.size:
                    states[index] = result
                else:
                    out[index] = result
                    if weighted:
                        second[index] = by_product
                    if is_flagged:
                        flag[0] = 1

    return reduce_slices


def accumulate(
    passes: tuple[Pass, ...], x: Any, axes: Axes, dtype: np.dtype, weights: Any = None
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """As on the CPU, but whether to warn stays on the device, so the host waits only if it asks."""
    work = np.dtype(np.float32 if x.dtype == np.float32 else np.float64)
    kept, (order, folded) = reduced_shape(x.shape, axes, True), arranged((x,), x.shape, axes)
    elements = strided(x, x.shape, order, folded, work)
    factors = elements if weights is None else strided(weights, x.shape, order, folded, work)
    slices, flag, nothing = math.prod(kept), full(1, 0, np.int64), empty(0, np.float64)
    is_wider = dtype.itemsize > work.itemsize
    out = empty(0 if is_wider else slices, work)
    second, centres = out if weights is None else empty(slices, work), nothing
    for left, (reducer, *settings) in enumerate(passes, 1 - len(passes)):
        inputs, shape = (elements, factors, centres, nothing), folded
        while True:
            teams = teams_for(shape, _SHARE, most_blocks=_MOST_BLOCKS)
            size = reducer.planes * teams.parts if teams.parts > 1 else int(left < 0 or is_wider)
            states = empty(size * slices, np.float64) if size else nothing
            teams.start(
                _reduction(_NAMES[reducer], work), inputs, tuple(settings), (states, out, second, flag)
            )
            if teams.parts == 1:
                break
            inputs, shape = (
                ((elements[0], (0, slices, 1)), factors, centres, states),
                (1, teams.parts, slices),
            )
        centres = states
    result = restored((centres if is_wider else out).astype(dtype, copy=False), kept, order)
    return result, result if weights is None else restored(second, kept, order), flag
