"""How a loop is cut up: into parts for the threads, and into passes over tiles that stay in the L1 cache.

A processor overlaps only as many steps of a loop as fit in its scheduler, about a hundred instructions. A
whole likelihood is one long chain of dependent ones, and runs up to 1.5 times as fast in short passes.
The plan follows from the program alone, so threads change no bit.
"""

import math
from typing import NamedTuple

import numpy as np

from nbops._compiler.pieces import WIDTH
from nbops._compiler.schedule import Loop
from nbops._compiler.terms import FLOAT64, Term
from nbops._compiler.values import Buffer, Sink

#: Steps whose terms are added up plainly, before that sum goes into a compensated total.
SPAN = 32
# The instructions in a pass, counted for one register.
_SHORTEST_PASS, _LONGEST_PASS = 10, 20
# A sum takes two registers throughout its pass.
_SUM_WEIGHT = 4
_TILES_BYTES = 20_000
# As in `run_chunks`, a part is worth twice the time to wake a thread.
_PART_NS, _MOST_PARTS = 120_000, 32
_SINK_NS, _SCATTER_NS = 0.15, 0.6
# Sorted ids would make each addition wait for the one before it, so neighbouring lanes get their own tables.
_TABLES = 4

Work = Term | Sink


class Plan(NamedTuple):
    """A step is one vector of `width` lanes.

    Attributes
    ----------
    passes
        Each runs over `tile` steps before the next does.
    slots
        For each term that a later pass reads, the tile that keeps it.
    partials, tables
        Where each of the `parts` leaves a reduction; and so many copies of each buffer that it scatters to.
    """

    loop: Loop
    width: int
    steps: int
    passes: list[list[Work]]
    slots: dict[Term, int]
    tile: int
    parts: int
    part_ns: float
    partials: dict[Sink, Buffer]
    tables: dict[Buffer, tuple[Buffer, int]]


def plan(loop: Loop) -> Plan:
    size, sinks, work = math.prod(loop.domain), loop.sinks, _in_order(loop.sinks)
    width = min(WIDTH, 1 << (loop.domain[-1].bit_length() - 1))
    steps = size // loop.domain[-1] * -(-loop.domain[-1] // width)
    passes = _cut(work)
    slots = _slots(passes)
    steps_that_fit = _TILES_BYTES // (8 * WIDTH * (1 + max(slots.values(), default=0)))
    tile = max(2, min(SPAN, 1 << int(math.log2(steps_that_fit + 1))))
    total_ns = size * sum(map(_cost_ns, work))
    scattered = {sink.buffer: None for sink in sinks if sink.kind == "scatter"}
    # Tables must cost less to clear and to add up than the loop does, and take less memory than its ids.
    room = min([size // (2 * buffer.size) for buffer in scattered], default=_MOST_PARTS * _TABLES)
    parts = max(1, min(int(total_ns // _PART_NS), _MOST_PARTS, room, steps // (2 * SPAN)))
    copies = _TABLES if room >= parts * _TABLES else 1
    tables = {
        x: (Buffer((parts * copies * x.size,), FLOAT64), copies) for x in scattered if parts * copies > 1
    }
    partials = {
        x: Buffer((parts, x.buffer.size, width) if x.merge else (parts,), x.term.dtype)
        for x in sinks
        if x.kind in ("sum", "fold")
    }
    return Plan(loop, width, steps, passes, slots, tile, parts, total_ns / parts, partials, tables)


def inputs(item: Work) -> tuple[Term, ...]:
    return item.terms if isinstance(item, Sink) else item.args


def is_reread(term: Term) -> bool:
    """Whether each pass reads it from its own array, which is as quick as from a tile."""
    return term.op == "load" and term.detail.strides[-1] in (0, 1)


def has_runs(index: Term, width: int) -> bool:
    """Whether it is a constant whose vectors mostly hold one number, which their ends then show."""
    if (
        width < 2
        or index.op != "load"
        or len(index.detail.shape) != 1
        or index.detail.buffer.constant is None
    ):
        return False
    steps = np.diff(index.detail.on(index.detail.buffer.constant))
    return bool((steps >= 0).all() and 2 * width * np.count_nonzero(steps) < len(steps))


def _cost_ns(item: Work) -> float:
    return item.cost_ns if isinstance(item, Term) else _SCATTER_NS if item.kind == "scatter" else _SINK_NS


def _in_order(sinks: list[Sink]) -> list[Work]:
    """Depth first, so that a value is soon used; and each sink as soon as its terms are there."""
    users: dict[Term, list[Work]] = {}
    pending: list[Work] = list(sinks)
    while pending:
        for term in inputs(item := pending.pop()):
            if term.varies and not is_reread(term):
                pending += [term] * (term not in users)
                users.setdefault(term, []).append(item)
    done: dict[Work, None] = {}

    def missing(item: Work) -> list[Term]:
        return [term for term in inputs(item) if term in users and term not in done]

    pending += sorted(sinks, key=lambda sink: -sink.term.number)
    while pending:
        if needed := missing(item := pending[-1]):
            pending += sorted(needed, key=lambda term: -term.number)
        elif pending.pop() not in done:
            # No tile holds a piece's results together, so they must stay in its pass.
            finished = [item, *users[item]] if isinstance(item, Term) and item.op == "piece" else [item]
            done.update(dict.fromkeys(finished))
            following = (x for term in finished if isinstance(term, Term) for x in users[term])
            pending += [x for x in following if isinstance(x, Sink) and not missing(x)]
    return list(done)


def _weight(item: Work) -> int:
    if isinstance(item, Sink):
        return 1 if item.kind in ("store", "guard") else _SUM_WEIGHT * (item.buffer.size if item.merge else 1)
    return {"piece": _LONGEST_PASS, "libm": _LONGEST_PASS, "result": 0, "bitcast": 0}.get(item.op, 1)


def _cut(work: list[Work]) -> list[list[Work]]:
    """Each pass ends where it leaves the fewest values, for its length, to later ones."""
    last_use = {term: i for i, item in enumerate(work) for term in inputs(item)}
    passes, start = [], 0
    while start < len(work):
        ends, length = [], 0
        for end in range(start + 1, len(work) + 1):
            length += _weight(work[end - 1])
            following = work[end] if end < len(work) else None
            if isinstance(following, Term) and following.op == "result":
                continue
            is_full = following is None or length + _weight(following) > _LONGEST_PASS
            if length >= _SHORTEST_PASS or is_full:
                left = sum(last_use.get(item, 0) >= end for item in work[start:end] if isinstance(item, Term))
                ends.append(((left + 1) / max(length, 1), -end))
            if is_full:
                break
        passes.append(work[start : (start := -min(ends)[1])])
    return passes


def _slots(passes: list[list[Work]]) -> dict[Term, int]:
    last_pass = {term: i for i, items in enumerate(passes) for item in items for term in inputs(item)}
    slots: dict[Term, int] = {}
    taken_until: list[int] = []
    for i, items in enumerate(passes):
        for term in (x for x in items if isinstance(x, Term) and last_pass[x] > i):
            slots[term] = next((slot for slot, end in enumerate(taken_until) if end < i), len(taken_until))
            taken_until[slots[term] : slots[term] + 1] = [last_pass[term]]
    return slots
