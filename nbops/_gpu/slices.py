"""How threads share out the slices of an array shaped (outer, length, inner), and combine what they find.

A team of threads takes a slice, or one part of a long one. Neighbouring lanes read neighbouring memory: along
a row they are the members of one team, and across columns they belong to different teams. The layout
follows from the shape alone, so a result has the same bits on every run and for any grid.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._core import Axes, Shape, unrepeated
from nbops._gpu.array import DeviceArray
from nbops._gpu.kernels import BLOCK, Kernel
from nbops._gpu.memory import dense, on_device
from nbops._gpu.threads import WARP, cuda, lane, shuffle, thread

#: Numbers of one type that a thread has found, and that its team combines.
State = tuple[Any, ...]
#: An operand's distinct elements, and their strides along (outer, length, inner).
Strided = tuple[DeviceArray, tuple[int, int, int]]

# So many lanes side by side read whole sectors of memory, even of float32.
_COALESCED = 8


class Teams(NamedTuple):
    """A seat is a thread's place in the layout. Its bits are, from the lowest: the slice among those that
    are `abreast`, the member of the team, and the rest of the slice's number."""

    slices: int
    length: int
    inner: int
    abreast_bits: int
    team_bits: int
    parts: int
    part_length: int
    seats: int  # for one part of every slice

    def start(self, kernel: Kernel, *args: Any) -> None:
        """Launch `kernel(teams, seats, *args)`, whose grid-stride loop goes over the seats.

        That is a `while` loop: a range with a variable step would cost each thread a division.
        """
        seats = self.seats * self.parts
        kernel.over(seats, tuple(self), seats, *args)


def _bits(count: int) -> int:
    """The log of the least power of two that is not below `count`."""
    return max(count - 1, 0).bit_length()


@functools.lru_cache(maxsize=256)
def teams_for(shape: Shape, share: int, most_abreast: int = WARP, most_blocks: int | None = None) -> Teams:
    """A thread takes up to `share` elements; or more, rather than be one of over `most_blocks` blocks."""
    outer, length, inner = shape
    abreast = _bits(min(inner, most_abreast))
    coalescing = min(_bits(_COALESCED) - abreast, (length // 4).bit_length() - 1)
    team = min(max(_bits(-(-length // share)), coalescing), _bits(BLOCK) - abreast)
    if team == 0:
        return Teams(outer * inner, length, inner, 0, 0, 1, length, outer * inner)
    blocks = -(-outer * inner // (BLOCK >> team))
    parts = -(-length // (share << team))
    if most_blocks is not None:
        parts = max(1, min(parts, most_blocks // blocks))
    part_length = -(-length // (parts << team)) << team
    parts = -(-length // part_length)
    return Teams(outer * inner, length, inner, abreast, team, parts, part_length, blocks * BLOCK)


def arranged(operands: tuple[Any, ...], shape: Shape, axes: Axes) -> tuple[list[int], Shape]:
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
def divided(n: int, divisor: int) -> tuple[Any, Any]:
    """divmod of numbers that are not negative. A divisor of 1 costs nothing."""
    quotient = n if divisor == 1 else np.int64(np.uint64(n) // np.uint64(divisor))
    return quotient, n - quotient * divisor


@inline
def take_seat(teams: Any, seat: int) -> tuple[int, int, bool, int, Any]:
    """The slice, the part, whether this thread speaks for its team, the number of its elements, and the
    place for `walk`."""
    slices, length, inner, abreast, team, parts, part_length, seats = teams
    part, seat = divided(seat, seats) if parts > 1 else (0, seat)
    number = (seat >> (abreast + team) << abreast) + (seat & ((1 << abreast) - 1))
    member = (seat >> abreast) & ((1 << team) - 1)
    left = min(part_length, length - part * part_length) - member
    count = (left + (1 << team) - 1) >> team if number < slices else 0
    outer, column = divided(number, inner)
    place = outer, part * part_length + member, column, team
    return number, part, member == 0 and number < slices, count, place


@inline
def walk(place: Any, strides: tuple[int, int, int]) -> tuple[int, int]:
    """The index of a thread's first element, and the step to its next."""
    outer, along, column, team = place
    return outer * strides[0] + along * strides[1] + column * strides[2], strides[1] << team


@inline
def fetch(values: Any, array: Any, at: int, step: int, count: Any, absent: float) -> int:
    """Fill a local array with the next `count` elements, and then with `absent`. All the loads overlap."""
    for k in range(len(values)):
        values[k] = absent
        if np.int32(k) < count:
            values[k] = array[np.uint64(at)]
        at += step
    return at


@inline
def _no_planes(source: Any, at: Any, step: Any) -> State:
    return ()


@functools.cache
def _planewise(read: Callable[..., Any], planes: int) -> Callable[..., State]:
    """Numba builds a tuple only from pieces whose number it knows."""
    last = planes - 1
    before = _planewise(read, last) if last else _no_planes

    @inline
    def each(source: Any, at: Any, step: Any) -> State:
        return before(source, at, step) + (read(source, at + last * step),)

    return each


@inline
def _element(array: Any, at: int) -> Any:
    return array[np.uint64(at)]


def state_loader(planes: int) -> Callable[..., State]:
    """The function `load(array, at, step)`, for numbers that lie `step` apart."""
    return _planewise(_element, planes)


@inline
def store_state(array: Any, at: int, step: int, state: State) -> None:
    for plane in range(len(state)):
        array[np.uint64(at + plane * step)] = state[plane]


@inline
def _partners(source: Any, plane: int) -> Any:
    state, distance = source
    return shuffle(state[plane], lane() ^ distance)


def across_team(merge: Callable[[State, State], State], planes: int) -> Callable[..., State]:
    """The function `combine(teams, state)`, which gives each member the state of the whole team.

    The states are of float64. The whole block must call it.
    """
    partners, load, room = _planewise(_partners, planes), state_loader(planes), planes * BLOCK

    @inline
    def in_warp(state: State, abreast: int, span: int) -> State:
        distance, end = np.int32(abreast), np.int32(min(span, WARP))
        while distance < end:
            state = merge(state, partners((state, distance), 0, 1))
            distance = np.int32(2 * distance)
        return state

    @inline
    def combine(teams: Any, state: State) -> State:
        abreast, span = 1 << teams[3], 1 << (teams[3] + teams[4])
        state = in_warp(state, abreast, span)
        if span > WARP:
            shared = cuda.shared.array(room, np.float64)
            cuda.syncthreads()
            if lane() < abreast:
                store_state(shared, (thread() >> 5) * abreast + lane(), BLOCK, state)
            cuda.syncthreads()
            first, count = ((thread() & -span) >> 5) * abreast, (span >> 5) * abreast
            state, at = load(shared, first + (lane() & (count - 1)), BLOCK), lane() + WARP
            while at < count:
                state, at = merge(state, load(shared, first + at, BLOCK)), at + WARP
            state = in_warp(state, abreast, count)
        return state

    return combine
