"""How threads share the classes of a table, and add them up.

A team of 1, 4 or 32 neighbouring lanes takes a row, or a piece of a long one. Kernels index every array as
if it were flat.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import larger, load
from nbops._backend.simd.summation import add_exactly
from nbops._gpu import DeviceArray, Kernel, dense
from nbops._gpu.threads import first_item, item_step, lane, shuffle

#: The entries that a lane loads at once: enough are then on their way to hide the memory's latency.
HELD = 8
#: `like` for a load in float64.
ZERO: Any = np.float64(0)
WHOLE_WARP = 5
# Classes for a team of one lane, and of four. A narrow team has fewer shuffles, and a wide one wider reads.
_MOST_FOR_ONE, _MOST_FOR_FOUR = 8, 192
# A warp is through a piece of 2**11 entries in less time than a second launch takes.
_LEAST_PIECE_BITS = 11


class Cut(NamedTuple):
    """A team has 2**team_bits lanes. A row has `pieces` of 2**piece_bits classes, the last perhaps fewer."""

    classes: int
    team_bits: int
    piece_bits: int
    pieces: int


@functools.lru_cache(maxsize=256)
def cut_of(classes: int) -> Cut:
    """Pieces are at least as long as they are many, so a team can afford to go through all their totals."""
    piece_bits = max(_LEAST_PIECE_BITS, classes.bit_length() // 2 + 1)
    team_bits = 0 if classes <= _MOST_FOR_ONE else 2 if classes <= _MOST_FOR_FOUR else WHOLE_WARP
    return Cut(classes, team_bits, piece_bits, ((classes - 1) >> piece_bits) + 1)


def launch(kernel: Kernel, tasks: int, cut: Cut, *args: Any) -> None:
    """`kernel(tasks, cut, *args)`, with a team for each task."""
    kernel.over(tasks << cut.team_bits, tasks, cut, *args)


def doubles(x: Any) -> DeviceArray:
    return dense(x, np.float64)


def as_table(table: Any) -> DeviceArray:
    return dense(table, np.float32 if table.dtype.char in "ef" else np.float64)


def as_values(values: Any) -> DeviceArray:
    """int64 is read as it is: with few classes, a cast would cost as much as the kernel."""
    return dense(values, np.int64 if values.dtype == np.int64 else np.float64)


@inline
def with_teams(cut: Cut, team_bits: int) -> Cut:
    """A width that the compiler knows halves a kernel's instructions and registers."""
    return Cut(cut.classes, team_bits, cut.piece_bits, cut.pieces)


@inline
def first_turn(cut: Cut) -> int:
    """With `turn_step`, the tasks of this warp's first team. All its lanes take each turn, as shuffles need.

    The loop is a `while`: a `range` would cost a division, and four registers.
    """
    return (first_item() - lane()) >> cut.team_bits


@inline
def turn_step(cut: Cut) -> int:
    return item_step() >> cut.team_bits


@inline
def task_in(turn: int, tasks: int, cut: Cut) -> int:
    """A team that is left over repeats the last task, and writes the same bits."""
    return min(turn + (lane() >> cut.team_bits), tasks - 1)


@inline
def member(cut: Cut) -> int:
    """This lane's number in its team."""
    return lane() & ((1 << cut.team_bits) - 1)


@inline
def row_of(task: int, in_a_row: int) -> int:
    return task if in_a_row == 1 else np.int64(np.uint64(task) // np.uint64(in_a_row))  # type: ignore[return-value]


@inline
def piece_of(task: int, cut: Cut) -> tuple[int, int, int]:
    """The row of the table's piece of this number, and where in the table the piece starts and stops."""
    row = row_of(task, cut.pieces)
    start = row * cut.classes + ((task - row * cut.pieces) << cut.piece_bits)
    return row, start, min(start + (1 << cut.piece_bits), (row + 1) * cut.classes)


@inline
def fetch(table: Any, first: int, step: int, left: int, fill: float) -> tuple[Any, ...]:
    """`HELD` entries, `step` apart. Those that are `left` or more from the first are `fill`, and not read."""

    def at(k: int) -> Any:
        return load(table, first + k * step, ZERO) if k * step < np.int32(left) else fill

    return at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)


def unrolled(step: Callable[..., Any]) -> Callable[..., Any]:
    """`fold(state, held, left, width, given)` applies `step(state, x, given)` to what `fetch` gave.

    It may skip the fill. The compiler would not unroll a loop this large, and index the tuple by branches.
    """

    @inline
    def fold(state: Any, held: Any, left: int, width: int, given: Any) -> Any:
        state = step(step(state, held[0], given), held[1], given)
        if np.int32(left) > 2 * width:
            state = step(step(state, held[2], given), held[3], given)
            if np.int32(left) > 4 * width:
                state = step(step(state, held[4], given), held[5], given)
                state = step(step(state, held[6], given), held[7], given)
        return state

    return fold


@inline
def team_max(x: float, cut: Cut) -> float:
    for level in range(cut.team_bits):
        x = larger(shuffle(x, lane() ^ (1 << level)), x)
    return x


@inline
def team_sum(total: float, lost: float, cut: Cut) -> tuple[float, float]:
    """A sum and its rounding errors. Added, they are all but always the exact sum, rounded once.

    So the order of the terms does not show, and every route to a sum gives the same bits.
    """
    for level in range(cut.team_bits):
        other = lane() ^ (1 << level)
        total, lost = add_exactly(total, lost + shuffle(lost, other), shuffle(total, other))
    return total, lost


@inline
def greatest(table: Any, start: int, stop: int, cut: Cut) -> float:
    """The greatest entry in a range, leaving out NaN."""
    top, width = -math.inf, 1 << cut.team_bits
    for first in range(start + member(cut), stop, HELD * width):
        for x in fetch(table, first, width, stop - first, -math.inf):
            top = larger(x, top)
    return team_max(top, cut)
