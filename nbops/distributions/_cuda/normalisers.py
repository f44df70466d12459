"""What turns a row of logits into probabilities: its top, and the rest.

The top is the greatest logit. The rest is the sum of exp(logit - top), less the top class's own 1. Both are
NaN if every class is masked. Infinite logits share all the mass.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import convert, larger, load, store
from nbops._backend.simd.decay import LIFT, decay, lifted_exp
from nbops._backend.simd.summation import add_exactly
from nbops._gpu import DeviceArray, Kernel, empty, kernel, kernel_factory
from nbops._gpu.threads import lane, shuffle
from nbops.distributions._cuda.teams import (
    HELD,
    WHOLE_WARP,
    ZERO,
    Cut,
    fetch,
    first_turn,
    greatest,
    launch,
    member,
    piece_of,
    task_in,
    team_max,
    team_sum,
    turn_step,
    unrolled,
    with_teams,
)


def normalisers(logits: DeviceArray, cut: Cut) -> DeviceArray:
    """The top of each row, and then the rest of each."""
    rows = len(logits)
    of_pieces = empty(2 * rows * cut.pieces, np.float64)
    launch(_normalise_pieces(cut.team_bits), rows * cut.pieces, cut, logits, of_pieces)
    if cut.pieces == 1:
        return of_pieces
    of_rows = empty(2 * rows, np.float64)
    launch(_merge_pieces, rows, cut, logits, of_pieces, of_rows)
    return of_rows


def known_normalisers(shared: bool, logits: DeviceArray, cut: Cut) -> DeviceArray:
    """The `known` of `normaliser`: nothing, where one team has a row to itself and can work them out."""
    return normalisers(logits, cut) if shared or cut.pieces > 1 else empty(0, np.float64)


@inline
def normaliser(logits: Any, known: Any, row: int, cut: Cut) -> tuple[float, float]:
    if known.size:
        return load(known, row, ZERO), load(known, (known.size >> 1) + row, ZERO)
    return _unless_masked(*_scan(logits, row * cut.classes, (row + 1) * cut.classes, cut))


@inline
def weight(logits: Any, x: float, top: float) -> float:
    """exp(x - top), with the digits that the dtype of `logits` calls for."""
    exponential = decay(x - top, convert(x, logits))
    return 1.0 if x == top else exponential


@inline
def _unless_masked(top: float, rest: float) -> tuple[float, float]:
    return (top, rest) if top > -math.inf else (math.nan, math.nan)


@unrolled
@inline
def _add_weights(sums: tuple[float, int], x: float, given: tuple[float, Any]) -> tuple[float, Any]:
    """The lifted weights of the logits under the top, and the number of those that tie with it."""
    top, like = given
    lifted = lifted_exp(x - top, like)
    return sums[0] + (0.0 if x == top else lifted), np.int32(sums[1] + (x == top))


@inline
def _scan(logits: Any, start: int, stop: int, cut: Cut) -> tuple[float, float]:
    """The top and the rest of a range, in one pass: when the top rises, the sum so far shrinks."""
    width, top, total, lost, ties = 1 << cut.team_bits, -math.inf, ZERO, ZERO, np.int32(0)
    for first in range(start, stop, HELD * width):
        held = fetch(logits, first + member(cut), width, stop - first - member(cut), -math.inf)
        risen = top
        for x in held:
            risen = larger(x, risen)
        risen = team_max(risen, cut)
        if first > start and risen > top:
            total, lost, ties = (total + lost + ties * LIFT) * decay(top - risen, ZERO), ZERO, np.int32(0)
        top = risen
        run, ties = _add_weights((ZERO, ties), held, stop - first, width, (top, convert(top, logits)))
        total, lost = add_exactly(total, lost, run)
    total += lost
    for level in range(cut.team_bits):
        other = lane() ^ (1 << level)
        total, ties = total + shuffle(total, other), np.int32(ties + shuffle(ties, other))
    return top, total * (1 / LIFT) + (ties - 1)


@kernel_factory
def _normalise_pieces(team_bits: int) -> Kernel:
    @kernel(resident=3)
    def normalise_pieces(tasks: int, cut: Cut, logits: Any, out: Any) -> None:
        cut = with_teams(cut, team_bits)
        turn = first_turn(cut)
        while turn < tasks:
            task = task_in(turn, tasks, cut)
            _, start, stop = piece_of(task, cut)
            top, rest = _scan(logits, start, stop, cut)
            if cut.pieces == 1:
                top, rest = _unless_masked(top, rest)
            if member(cut) == 0:
                store(out, task, top)
                store(out, tasks + task, rest)
            turn += turn_step(cut)

    return normalise_pieces


@kernel()
def _merge_pieces(rows: int, cut: Cut, logits: Any, of_pieces: Any, out: Any) -> None:
    cut = with_teams(cut, WHOLE_WARP)
    row = first_turn(cut)
    while row < rows:
        start, stop = row * cut.pieces, (row + 1) * cut.pieces
        top, total, lost, ties = greatest(of_pieces, start, stop, cut), ZERO, ZERO, ZERO
        for i in range(start + lane(), stop, 1 << cut.team_bits):
            own, rest = load(of_pieces, i, ZERO), load(of_pieces, rows * cut.pieces + i, ZERO)
            total, lost = add_exactly(
                total, lost, rest if own == top else (1 + rest) * weight(logits, own, top)
            )
            ties += own == top
        total, lost = team_sum(total, lost, cut)
        top, rest = _unless_masked(top, total + lost + (team_sum(ties, ZERO, cut)[0] - 1))
        if lane() == 0:
            store(out, row, top)
            store(out, rows + row, rest)
        row += turn_step(cut)
