"""The rule for a scan.

A small body is scalar code. Only what the next step needs then runs in order, with the carries in registers.
The rest, which is most of a likelihood, becomes terms along the steps, and joins the SIMD loops. A body with
loops of its own is repeated as it is, and one with calls is left to a loop in Python.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbops._compiler.loops.body import Scan
from nbops._compiler.schedule import schedule
from nbops._compiler.terms import FLOAT64, Term, TooLarge, costs_at_least, in_order
from nbops._compiler.trace import Step, Variable
from nbops._compiler.values import (
    UNROLLINGS,
    Buffer,
    Call,
    Recurrence,
    Repeat,
    Rows,
    Sink,
    Value,
    Values,
    View,
    stored,
)

if TYPE_CHECKING:
    from nbops._compiler.lower import Lowering

# A body whose arrays are no larger than a matrix of order 6 is unrolled whole, with the products of those.
_LARGEST_UNROLLED = 36
_WHOLLY_UNROLLED = UNROLLINGS[0]._replace(whole=256, terms=256)
# Work that need not wait for the step before is done ahead, across lanes, if it costs more than this.
_WORTH_A_COLUMN_NS = 0.6


def lower_scan(
    lowering: Callable[..., "Lowering"], scan: Scan, v: Values, results: Sequence[Variable], *inputs: Value
) -> list[Value] | None:
    made = [*scan.carries, *scan.rows, *(y for x in scan.steps if isinstance(x, Step) for y in x.results)]
    is_small = all(math.prod(x.shape) <= _LARGEST_UNROLLED for x in made) and not v.limits.as_pieces
    try:
        body = lowering(
            scan.steps, scan.arguments, _WHOLLY_UNROLLED if is_small else v.limits, avoids_calls=True
        )
    except TooLarge:
        body = lowering(scan.steps, scan.arguments, v.limits, avoids_calls=True)
    if v.limits is UNROLLINGS[0] and (terms := _scalar_results(scan, body)) is not None:
        return _along_the_steps(scan, body, terms, v, inputs)
    return _repeated(scan, body, v, inputs)


def _scalar_results(scan: Scan, body: "Lowering") -> list[list[Term]] | None:
    """The terms of each result, if the body needs no loop, no call and no memory of its own."""
    if any(body.values.long_axes(x.shape) for x in (*scan.carries, *scan.rows, *scan.results)):
        return None
    if not all(isinstance(task, Sink) and not task.domain for task in body.effects):
        return None
    results = [list(body.values.terms(body.value(y)).flat) for y in scan.results]
    changing = body.arguments[: len(scan.carries) + len(scan.rows)]
    for term in in_order([*_guards(body), *(term for terms in results for term in terms)]):
        if term.op in ("load", "gather") and (term.varies or term.detail.buffer.writers):
            return None
        if term.op == "gather" and term.detail.buffer in changing:
            return None
    return results


def _guards(body: "Lowering") -> list[Term]:
    return [task.term for task in body.effects if isinstance(task, Sink)]


def _along_the_steps(
    scan: Scan, body: "Lowering", results: list[list[Term]], v: Values, inputs: Sequence[Value]
) -> list[Value]:
    t, count, domain = v.t, len(scan.carries), (scan.length,)
    given, moved = dict(zip(body.arguments, inputs)), {}
    # For each element of a carry that changes: its values before a step, and after, and the first of all.
    before: dict[Term, Term] = {}
    after: dict[Term, Term] = {}
    first: dict[Term, Term] = {}
    olds = [list(body.values.terms(body.value(x)).flat) for x in scan.carries]
    for old, new, x in zip(olds, results, inputs):
        for i, term in enumerate(old):
            moved[term] = v.element(x, i)
            if new[i] is not term:
                plane, start = Buffer((scan.length + 1,), term.dtype), moved[term]
                moved[term], later = (
                    v.load(View(plane, int(n), domain, (1,))) for n in (scan.reverse, not scan.reverse)
                )
                before[moved[term]], after[moved[term]], first[moved[term]] = new[i], later, start
    for row, x in zip(scan.rows, inputs[count:]):
        moved.update(zip(body.values.terms(body.value(row)).flat, v.terms_along(x, (0,)).flat))
    for term in in_order([*_guards(body), *(term for terms in results for term in terms)], moved):
        source = given.get(term.detail.buffer) if term.op in ("load", "gather") else None
        detail = v.contiguous(source) if source and term.op == "gather" else term.detail
        if source and term.op == "load":
            moved[term] = v.element(source, detail.offset)
        else:
            moved[term] = t.make(term.op, term.dtype, *map(moved.__getitem__, term.args), detail=detail)
    updates = {carry: moved[new] for carry, new in before.items()}
    ys, guards = [[moved[term] for term in y] for y in results[count:]], [moved[x] for x in _guards(body)]

    others = [*guards, *(term for y in ys for term in y if term not in updates)]
    totals = _totals(updates, others)
    last: dict[Term, Term] = {}
    for group in [[x for x in updates if x not in totals], *([x] for x in totals)]:
        last |= _recurrence(v, scan, {x: updates[x] for x in group}, first)
    # What the loop has stored need not be computed again.
    stored_already = {
        new: after[x] for x, new in updates.items() if x not in totals and new.varies and new.args
    }
    again = t.rebuilt(in_order([*others, *(updates[x] for x in totals)], stored_already), stored_already)
    for carry in totals:
        addend = t.rebuilt(in_order([again[updates[carry]]]), {carry: t.constant(-0.0, carry.dtype)})[
            again[updates[carry]]
        ]
        total = t.add(t.cast(first[carry], FLOAT64), v.sum(t.cast(addend, FLOAT64), domain))
        last[carry] = t.cast(total, carry.dtype)
    for term in guards:
        v.forbid(again[term], domain)
    finals = [
        _array([last.get(moved[x], moved[x]) for x in old], y.shape) for old, y in zip(olds, scan.carries)
    ]
    stacks = [
        _array([again.get(x, x) for x in y], (1, *like.shape)) for y, like in zip(ys, scan.results[count:])
    ]
    return [
        *(v.regrouped(x.shape, (), x) for x in finals),
        *(v.regrouped((scan.length, *y.shape[1:]), (0,), y) for y in stacks),
    ]


def _array(terms: list[Term], shape: tuple[int, ...]) -> np.ndarray:
    return np.array(terms, object).reshape(shape)


def _totals(updates: dict[Term, Term], others: list[Term]) -> list[Term]:
    """The carries that are only added to, and that nothing else reads. Each is a sum, in any order."""
    read = set(in_order(others))
    reads: dict[Term, frozenset[Term]] = {}
    for term in in_order(updates.values()):
        reads[term] = frozenset([term] * (term in updates)).union(*map(reads.__getitem__, term.args))
    read.update(x for carry, new in updates.items() for x in reads[new] if x is not carry)

    def only_adds(term: Term, carry: Term) -> bool:
        pattern = tuple(carry in reads[x] for x in term.args)
        is_sum = (term.op, pattern) in (
            ("fadd", (0, 1)),
            ("fadd", (1, 0)),
            ("fsub", (1, 0)),
            ("select", (0, 1, 1)),
        )
        return term is carry or (is_sum and all(only_adds(x, carry) for x in term.args if carry in reads[x]))

    return [x for x, new in updates.items() if x.dtype.kind == "f" and x not in read and only_adds(new, x)]


def _recurrence(
    v: Values, scan: Scan, updates: dict[Term, Term], first: dict[Term, Term]
) -> dict[Term, Term]:
    """The loop that fills the planes of these carries. It gives their last values."""
    terms, waiting, columns = in_order(updates.values()), set(updates), {}
    waiting.update(term for term in terms if not waiting.isdisjoint(term.args))
    for term in [*updates.values(), *(x for user in terms if user in waiting for x in user.args)]:
        if term not in waiting and term not in columns and costs_at_least(term, _WORTH_A_COLUMN_NS):
            columns[term] = v.load(v.view(v.stored_along((scan.length,), (0,), np.array([term]))))
    new = v.t.rebuilt(terms, columns)
    ends = {x: Buffer((), x.dtype) for x in updates}
    task = Recurrence(
        scan.length,
        scan.reverse,
        tuple(updates),
        tuple(first[x] for x in updates),
        tuple(new[x] for x in updates.values()),
        tuple(ends.values()),
    )
    for carry, end in ends.items():
        carry.detail.buffer.writers.append(task)
        end.writers.append(task)
    return {x: v.load(View.whole(end)) for x, end in ends.items()}


def _repeated(scan: Scan, body: "Lowering", v: Values, inputs: Sequence[Value]) -> list[Value] | None:
    """Each carry has two rows of memory, which take turns."""
    count, length, reverse = len(scan.carries), scan.length, int(scan.reverse)
    buffers = [view.buffer for view in body.views(scan.results, are_new=True)]
    stages = schedule(body.effects, buffers, body.values)
    if any(isinstance(stage, Call) for stage in stages):
        return None
    rows: dict[Buffer, Rows] = {}
    results = []
    for old, new, x in zip(body.arguments[:count], buffers, inputs):
        state, strides = Buffer((2, *x.shape), x.dtype), View.whole(old).strides
        v.store(x, View(state, (length * reverse % 2) * old.size, x.shape, strides))
        rows[old], rows[new] = Rows(state, reverse, 2), Rows(state, 1 - reverse, 2)
        results.append(View(state, (length * (1 - reverse) % 2) * old.size, x.shape, strides))
    for i, (buffer, x) in enumerate(zip(body.arguments[count:], inputs[count:])):
        rows[buffer] = Rows(v.contiguous(x).buffer, 0, length if i < len(scan.rows) else 1)
    read = tuple(x.buffer for x in rows.values())
    for buffer, y in zip(buffers[count:], scan.results[count:]):
        results.append(View.whole(Buffer((length, *y.shape), y.dtype)))
        rows[buffer] = Rows(results[-1].buffer, 0, length)
    task = Repeat(length, scan.reverse, stages, rows, read)
    for view in results:
        view.buffer.writers.append(task)
    if body.effects:
        v.guards[task] = task
    return list(map(stored, results))
