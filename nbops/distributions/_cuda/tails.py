"""The mass on one side of a value.

For few values, a team adds up the classes that each needs, and reads no others. In a long row it takes
whole pieces from their totals. Many values are looked up in their row's running sums.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import floor, load, store
from nbops._backend.simd.summation import add_exactly
from nbops._gpu import DeviceArray, Kernel, empty, kernel, kernel_factory
from nbops._gpu.threads import WARP, first_item, item_step, lane, shuffle
from nbops.distributions._cpu.categorical import _classes_below as classes_below
from nbops.distributions._cuda.normalisers import normalisers, weight
from nbops.distributions._cuda.teams import (
    HELD,
    WHOLE_WARP,
    ZERO,
    Cut,
    as_table,
    as_values,
    cut_of,
    doubles,
    fetch,
    first_turn,
    greatest,
    launch,
    member,
    piece_of,
    row_of,
    task_in,
    team_sum,
    turn_step,
    unrolled,
    with_teams,
)

#: How an entry becomes a term: whether as a logit, and then its row's top, or else the least valid entry.
Rule = tuple[bool, float]
# Running sums cost a class or a value about as much as this many terms that are added directly.
_LOOKUP_COST = 16


def partial_sums(
    table: Any, values: Any, upper: bool, inclusive: bool = False, least: float = -math.inf
) -> DeviceArray:
    cut, out = cut_of(table.shape[1]), empty(values.shape, np.float64)
    if out.size:
        table, repeats, side = as_table(table), values.shape[1], (bool(upper), bool(inclusive))
        if _is_direct(cut, repeats):
            values = as_values(values)
            launch(_short_sums(cut.team_bits), out.size, cut, repeats, side, least, table, values, out)
        else:
            _by_stages(cut, repeats, [side], least, table, empty(0, np.float64), doubles(values), [out])
    return out


def split_softmax(logits: Any, edges: Any) -> tuple[DeviceArray, DeviceArray]:
    below, above = empty(edges.shape, np.float64), empty(edges.shape, np.float64)
    if edges.size:
        logits, edges = as_table(logits), doubles(edges)
        cut, repeats = cut_of(logits.shape[1]), edges.shape[1]
        if _is_direct(cut, repeats):
            launch(_short_splits(cut.team_bits), edges.size, cut, repeats, logits, edges, below, above)
        else:
            sides, tops = [(False, False), (True, False)], normalisers(logits, cut)
            _by_stages(cut, repeats, sides, 0.0, logits, tops, edges, [below, above])
            total = below + above
            below, above = below / total, above / total
    return below, above


def _is_direct(cut: Cut, repeats: int) -> bool:
    return cut.pieces == 1 and not _are_many(cut, repeats)


def _are_many(cut: Cut, repeats: int) -> bool:
    return repeats * min(cut.classes, 1 << cut.piece_bits) > _LOOKUP_COST * (cut.classes + repeats)


def _by_stages(
    cut: Cut,
    repeats: int,
    sides: list[tuple[bool, bool]],
    least: float,
    table: DeviceArray,
    tops: DeviceArray,
    values: DeviceArray,
    outputs: list[DeviceArray],
) -> None:
    """The entries are logits unless `tops` is empty."""
    cut, pieces = cut._replace(team_bits=WHOLE_WARP), len(table) * cut.pieces
    totals = empty(2 * pieces if cut.pieces > 1 else 0, np.float64)
    launch(_total_pieces, totals.size // 2, cut, least, table, tops, totals)
    running = empty(table.size if _are_many(cut, repeats) else 0, np.float64)
    for side, out in zip(sides, outputs):
        if running.size:
            launch(_run_sums, pieces, cut, side[0], least, table, tops, totals, running)
            _look_up.over(out.size, repeats, side, table, running, values, out)
        else:
            launch(_long_sums, out.size, cut, repeats, side, least, table, tops, totals, values, out)


@inline
def _rule(tops: Any, row: int, least: float) -> Rule:
    return tops.size > 0, load(tops, row, ZERO) if tops.size else least


@inline
def _term(table: Any, x: float, rule: Rule) -> float:
    if rule[0]:
        return weight(table, x, rule[1])
    return math.nan if x < rule[1] else x


@unrolled
@inline
def _add_terms(sums: tuple[float, float], x: float, given: tuple[Any, Rule]) -> tuple[float, float]:
    return add_exactly(sums[0], sums[1], _term(given[0], x, given[1]))


@inline
def _added(table: Any, start: int, stop: int, rule: Rule, cut: Cut) -> tuple[float, float]:
    """This lane's share of the sum of the terms in a range."""
    sums, width = (ZERO, ZERO), 1 << cut.team_bits
    for first in range(start + member(cut), stop, HELD * width):
        held = fetch(table, first, width, stop - first, -math.inf if rule[0] else 0.0)
        sums = _add_terms(sums, held, stop - first, width, (table, rule))
    return sums


@inline
def _sum_before(
    total: float, lost: float, totals: Any, row: int, piece: int, upper: bool, cut: Cut
) -> tuple[float, float]:
    """A warp's sum of its lanes' shares and of the row's pieces before this one, or with `upper` after it."""
    start, stop = (piece + 1, (row + 1) * cut.pieces) if upper else (row * cut.pieces, piece)
    for i in range(start + lane(), stop, WARP):
        total, lost = add_exactly(total, lost + load(totals, 2 * i + 1, ZERO), load(totals, 2 * i, ZERO))
    return team_sum(total, lost, cut)


@inline
def _count_below(k: float, inclusive: bool, classes: int) -> int:
    return classes_below(floor(k) + 1 if inclusive else -floor(-k), classes)


@inline
def _tail(mass: float, k: float, side: tuple[bool, bool], classes: int) -> float:
    upper, inclusive = side
    if inclusive and (k < 0 if upper else k >= classes) and mass == mass:
        return 1.0
    return mass if k == k else k


@kernel_factory
def _short_sums(team_bits: int) -> Kernel:
    @kernel(resident=4)
    def short_sums(
        tasks: int, cut: Cut, repeats: int, side: Any, least: float, table: Any, values: Any, out: Any
    ) -> None:
        cut = with_teams(cut, team_bits)
        turn = first_turn(cut)
        while turn < tasks:
            i = task_in(turn, tasks, cut)
            k, first = load(values, i, ZERO), row_of(i, repeats) * cut.classes
            edge = first + _count_below(k, side[1], cut.classes)
            start, stop = (edge, first + cut.classes) if side[0] else (first, edge)
            total, lost = _added(table, start, stop, (False, least), cut)
            total, lost = team_sum(total, lost, cut)
            if member(cut) == 0:
                store(out, i, _tail(total + lost, k, side, cut.classes))
            turn += turn_step(cut)

    return short_sums


@kernel_factory
def _short_splits(team_bits: int) -> Kernel:
    @kernel(resident=3)
    def short_splits(
        tasks: int, cut: Cut, repeats: int, logits: Any, edges: Any, below: Any, above: Any
    ) -> None:
        cut = with_teams(cut, team_bits)
        turn = first_turn(cut)
        while turn < tasks:
            i, width = task_in(turn, tasks, cut), 1 << cut.team_bits
            k, start = load(edges, i, ZERO), row_of(i, repeats) * cut.classes
            edge, stop = start + classes_below(k, cut.classes), start + cut.classes
            top = greatest(logits, start, stop, cut)
            low = low_lost = high = high_lost = ZERO if top > -math.inf and k == k else math.nan
            for j in range(start + member(cut), stop, width):
                term = weight(logits, load(logits, j, ZERO), top)
                if j < edge:
                    low, low_lost = add_exactly(low, low_lost, term)
                else:
                    high, high_lost = add_exactly(high, high_lost, term)
            (low, low_lost), (high, high_lost) = team_sum(low, low_lost, cut), team_sum(high, high_lost, cut)
            if member(cut) == 0:
                low, high = low + low_lost, high + high_lost
                store(below, i, low / (low + high))
                store(above, i, high / (low + high))
            turn += turn_step(cut)

    return short_splits


@kernel()
def _total_pieces(tasks: int, cut: Cut, least: float, table: Any, tops: Any, totals: Any) -> None:
    cut = with_teams(cut, WHOLE_WARP)
    task = first_turn(cut)
    while task < tasks:
        row, start, stop = piece_of(task, cut)
        total, lost = _added(table, start, stop, _rule(tops, row, least), cut)
        total, lost = team_sum(total, lost, cut)
        if lane() < 2:
            store(totals, 2 * task + lane(), lost if lane() else total)
        task += turn_step(cut)


@kernel()
def _long_sums(
    tasks: int,
    cut: Cut,
    repeats: int,
    side: Any,
    least: float,
    table: Any,
    tops: Any,
    totals: Any,
    values: Any,
    out: Any,
) -> None:
    cut = with_teams(cut, WHOLE_WARP)
    i = first_turn(cut)
    while i < tasks:
        k, row = load(values, i, ZERO), row_of(i, repeats)
        count = _count_below(k, side[1], cut.classes)
        piece = row * cut.pieces + min(count >> cut.piece_bits, cut.pieces - 1)
        edge, (_, start, stop) = row * cut.classes + count, piece_of(piece, cut)
        start, stop = (edge, stop) if side[0] else (start, edge)
        total, lost = _added(table, start, stop, _rule(tops, row, least), cut)
        total, lost = _sum_before(total, lost, totals, row, piece, side[0], cut)
        if lane() == 0:
            store(out, i, _tail(total + lost, k, side, cut.classes))
        i += turn_step(cut)


@kernel()
def _run_sums(
    tasks: int, cut: Cut, upper: bool, least: float, table: Any, tops: Any, totals: Any, running: Any
) -> None:
    """Each class gets the sum of its own term and of those before it, or with `upper` after it."""
    cut = with_teams(cut, WHOLE_WARP)
    piece = first_turn(cut)
    while piece < tasks:
        row, start, stop = piece_of(piece, cut)
        carried, carried_lost = _sum_before(ZERO, ZERO, totals, row, piece, upper, cut)
        for done in range(0, stop - start, WARP):
            j = stop - 1 - done - lane() if upper else start + done + lane()
            inside = start <= j < stop
            total = _term(table, load(table, j, ZERO), _rule(tops, row, least)) if inside else ZERO
            lost = ZERO
            for level in range(WHOLE_WARP):
                source = lane() - (1 << level)
                before, before_lost = shuffle(total, source), shuffle(lost, source)
                if source >= 0:
                    total, lost = add_exactly(total, lost + before_lost, before)
            total, lost = add_exactly(total, lost + carried_lost, carried)
            if inside:
                store(running, j, total + lost)
            carried, carried_lost = shuffle(total, WARP - 1), shuffle(lost, WARP - 1)
        piece += turn_step(cut)


@kernel()
def _look_up(repeats: int, side: Any, table: Any, running: Any, values: Any, out: Any) -> None:
    classes = table.shape[1]
    for i in range(first_item(), out.size, item_step()):
        k = load(values, i, ZERO)
        j = _count_below(k, side[1], classes) - (0 if side[0] else 1)
        mass = load(running, row_of(i, repeats) * classes + j, ZERO) if 0 <= j < classes else ZERO
        store(out, i, _tail(mass, k, side, classes))
