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
from nbops._compiler.tasks import Buffer, Sink, View
from nbops._compiler.terms import FLOAT64, Term

#: Steps whose terms are added up plainly, before that sum goes into a compensated total.
SPAN = 32
# The instructions in a pass, counted for one register.
_SHORTEST_PASS, _LONGEST_PASS = 14, 20
# A sum takes two registers throughout its pass.
_SUM_WEIGHT = 3
_TILES_BYTES = 20_000
# Handing a part to another thread, and adding up what it leaves, takes a microsecond or two.
_PART_NS, _MOST_PARTS = 12_000, 32
# A loop on threads is a function of its own, whose call and arrays cost several microseconds.
_THREADED_NS = 40_000
# For each element of a part's tables: several times what it costs to clear it and to add it up.
_TABLE_NS = 4
_SINK_NS, _SCATTER_NS = 0.15, 0.6
# Equal ids would make each addition wait for the one before it, so neighbouring lanes get their own tables.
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
    partials: dict[Sink, View]
    tables: dict[Buffer, tuple[Buffer, int]]


def plan(loop: Loop) -> Plan:
    size, sinks, work = math.prod(loop.domain), loop.sinks, _in_order(loop.sinks)
    width = _width(loop.domain[-1])
    steps = size // loop.domain[-1] * -(-loop.domain[-1] // width)
    passes = _cut(work)
    slots = _slots(passes)
    steps_that_fit = _TILES_BYTES // (8 * WIDTH * (1 + max(slots.values(), default=0)))
    tile = max(2, min(SPAN, 1 << int(math.log2(steps_that_fit + 1))))
    total_ns = size * sum(map(_cost_ns, work))
    scatters = [sink for sink in sinks if sink.kind == "scatter"]
    # Tables must cost less to clear and to add up than the loop does, and take less memory than its ids.
    room = min([size // (2 * x.buffer.size) for x in scatters], default=_MOST_PARTS)
    copies = dict.fromkeys((x.buffer for x in scatters), 1)
    copies.update({x.buffer: _TABLES for x in scatters if room >= 2 * _TABLES and _may_collide(x)})
    part_ns = _PART_NS + _TABLE_NS * sum(x.size * count for x, count in copies.items())
    most = min(_MOST_PARTS, room // max(copies.values(), default=1), steps // (2 * SPAN))
    parts = max(1, min(most, int(total_ns // part_ns) & ~1)) if total_ns > _THREADED_NS else 1
    tables = {x: (Buffer((parts * n * x.size,), FLOAT64), n) for x, n in copies.items() if parts * n > 1}
    # A part's sums lie together, so that two threads seldom write to one line of the cache.
    sums = [x for x in sinks if x.kind == "sum"]
    shared = Buffer((parts, len(sums)), FLOAT64)
    partials = {x: View(shared, i, (parts,), (len(sums),)) for i, x in enumerate(sums)}
    partials |= {x: View.whole(Buffer((parts, x.buffer.size, width), x.term.dtype)) for x in sinks if x.merge}
    return Plan(loop, width, steps, passes, slots, tile, parts, total_ns / parts, partials, tables)


def _width(length: int) -> int:
    """One register in place of two, if that spares a short axis a fifth of its lanes."""
    width = min(WIDTH, 1 << (length.bit_length() - 1))
    full, half = (length + -length % n for n in (width, max(width // 2, 1)))
    return width // 2 if width == WIDTH and 5 * half <= 4 * full else width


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


def _may_collide(scatter: Sink) -> bool:
    """Whether neighbouring lanes may often add to one element."""
    index = scatter.terms[1]
    if index.op != "load" or not index.varies or index.detail.buffer.constant is None:
        return True
    ids = index.detail.on(index.detail.buffer.constant).ravel()
    return bool(8 * np.count_nonzero(ids[1:] == ids[:-1]) > len(ids))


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
