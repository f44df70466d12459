"""How threads share out the slices of an array shaped (outer, length, inner), and combine what they find.

A team of threads takes a slice, or one part of a long one. Neighbouring lanes read neighbouring memory: along
a row they are the members of one team, and across columns they belong to different teams. The layout
follows from the shape alone, so a result has the same bits on every run and for any grid.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._core import Axes, Shape, unrepeated
from nbops._families.reduction.record import State
from nbops._families.reduction.states import each, spaced
from nbops._gpu.array import DeviceArray
from nbops._gpu.kernels import BLOCK, Kernel
from nbops._gpu.memory import dense, on_device
from nbops._gpu.threads import WARP, cuda, divided, lane, shuffle, thread

#: An operand's distinct elements, and their strides along (outer, length, inner).
Strided = tuple[DeviceArray, tuple[int, int, int]]

# So many lanes side by side read whole sectors of memory, even of float32.
_COALESCED = 8


class Teams(NamedTuple):
    """The bits of a thread's number are, from the lowest: its slice among the columns that lie side by side,
    its place in its team, and the rest of the slice's number."""

    slices: int
    length: int
    inner: int
    column_bits: int
    team_bits: int
    parts: int
    part_length: int
    threads: int  # for one part of every slice

    def start(self, kernel: Kernel, *args: Any) -> None:
        """Launch `kernel(teams, threads, *args)`, whose grid-stride loop goes over the threads.

        That is a `while` loop: a range with a variable step would cost each thread a division.
        """
        threads = self.threads * self.parts
        kernel.over(threads, tuple(self), threads, *args)


def _bits(count: int) -> int:
    """The log of the least power of two that is not below `count`."""
    return max(count - 1, 0).bit_length()


@functools.lru_cache(maxsize=256)
def teams_for(shape: Shape, share: int, most_columns: int = WARP, most_blocks: int | None = None) -> Teams:
    """A thread takes up to `share` elements; or more, rather than be one of over `most_blocks` blocks."""
    outer, length, inner = shape
    columns = _bits(min(inner, most_columns))
    coalescing = min(_bits(_COALESCED) - columns, (length // 4).bit_length() - 1)
    team = min(max(_bits(-(-length // share)), coalescing), _bits(BLOCK) - columns)
    if team == 0:
        return Teams(outer * inner, length, inner, 0, 0, 1, length, outer * inner)
    blocks = -(-outer * inner // (BLOCK >> team))
    parts = -(-length // (share << team))
    if most_blocks is not None:
        parts = max(1, min(parts, most_blocks // blocks))
    part_length = -(-length // (parts << team)) << team
    parts = -(-length // part_length)
    return Teams(outer * inner, length, inner, columns, team, parts, part_length, blocks * BLOCK)


def arranged(operands: Sequence[Any], shape: Shape, axes: Axes) -> tuple[list[int], Shape]:
    """An order of the axes in which the reduced ones are neighbours, and (outer, length, inner) in it.

    It is the order in memory where it can be, so that a transposed array is not copied.
    """
    order = list(range(len(shape)))
    whole = [x for x in operands if type(x) is DeviceArray and x.shape == shape and 0 not in x.strides]
    if whole:
        order.sort(key=lambda axis: -abs(whole[0].strides[axis]))
    long = [axis for axis in order if shape[axis] != 1]
    reduced = [i for i, axis in enumerate(long) if axis in axes]
    apart = not reduced or reduced[-1] - reduced[0] >= len(reduced)
    after = [] if apart else long[reduced[-1] + 1 :]
    before = [axis for axis in order if axis not in axes and axis not in after]
    groups = before, [axis for axis in order if axis in axes], after
    folded = tuple(math.prod(shape[axis] for axis in group) for group in groups)
    return [axis for group in groups for axis in group], folded


def strided(x: Any, shape: Shape, order: list[int], folded: Shape, dtype: Any) -> Strided:
    """An operand that broadcasts to `shape`, for the layout from `arranged`."""
    x = on_device(x)
    if x.shape != shape:
        x = np.broadcast_to(x, shape)
    if order != sorted(order):
        x = x.transpose(order)
    if 0 in x.strides:
        x = unrepeated(x.reshape(folded))
        folded = x.shape
    outer, length, inner = folded
    return dense(x, dtype).reshape(-1), (length * inner * (outer > 1), inner * (length > 1), int(inner > 1))


def restored(flat: DeviceArray, shape: Shape, order: list[int]) -> DeviceArray:
    """The array of `shape` whose elements lie in `flat` with their axes in that order."""
    if order == sorted(order):
        return flat.reshape(shape)
    return flat.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


@inline
def team_member(teams: Any, index: int) -> tuple[int, int, bool, int, Any]:
    """The slice, the part, whether this thread leads its team, the number of its elements, and the
    place for `first_index`."""
    slices, length, inner, columns, team, parts, part_length, threads = teams
    part, index = divided(index, threads) if parts > 1 else (0, index)
    number = (index >> (columns + team) << columns) + (index & ((1 << columns) - 1))
    member = (index >> columns) & ((1 << team) - 1)
    left = min(part_length, length - part * part_length) - member
    count = (left + (1 << team) - 1) >> team if number < slices else 0
    outer, column = divided(number, inner)
    place = outer, part * part_length + member, column, team
    return number, part, member == 0 and number < slices, count, place


@inline
def first_index(strides: tuple[int, int, int], outer: int, along: int, column: int, team_bits: int) -> int:
    return outer * strides[0] + along * strides[1] + column * strides[2]


@inline
def index_step(strides: tuple[int, int, int], team_bits: int) -> int:
    return strides[1] << team_bits


@inline
def fetch(values: Any, to: int, held: int, array: Any, at: int, step: int, count: Any) -> int:
    """Fill `held` places of a local array with the next `count` elements. All the loads overlap."""
    for k in range(held):
        values[to + k] = 0
        if np.int32(k) < count:
            values[to + k] = array[np.uint64(at)]
        at += step
    return at


@inline
def element_at(array: Any, at: int) -> Any:
    return np.float64(array[np.uint64(at)])


@inline
def set_element(array: Any, at: int, value: Any) -> None:
    array[np.uint64(at)] = value


def across_team(merge: Callable[[State, State], State], planes: int, centred: bool) -> Callable[..., State]:
    """The function `combine(teams, state)`, which gives each member the state of the whole team.

    The whole block must call it. A centre, which all the members have, is not passed around.
    """
    own, others, room = int(centred), planes - centred, (planes - centred) * BLOCK

    @inline
    def in_warp(state: State, columns: int, span: int) -> State:
        distance, end = np.int32(columns), np.int32(min(span, WARP))
        while distance < end:
            state = merge(state, state[:own] + each(shuffle, state[own:], lane() ^ distance))
            distance = np.int32(2 * distance)
        return state

    @inline
    def combine(teams: Any, state: State) -> State:
        columns, span, centre = 1 << teams[3], 1 << (teams[3] + teams[4]), state[:own]
        state = in_warp(state, columns, span)
        if span > WARP:
            shared = cuda.shared.array(room, np.float64)
            cuda.syncthreads()
            if lane() < columns:
                each(
                    set_element,
                    shared,
                    spaced((thread() >> 5) * columns + lane(), BLOCK, others),
                    state[own:],
                )
            cuda.syncthreads()
            first, count = ((thread() & -span) >> 5) * columns, (span >> 5) * columns
            state = centre + each(element_at, shared, spaced(first + (lane() & (count - 1)), BLOCK, others))
            at = lane() + WARP
            while at < count:
                state = merge(state, centre + each(element_at, shared, spaced(first + at, BLOCK, others)))
                at += WARP
            state = in_warp(state, columns, count)
        return state

    return combine
