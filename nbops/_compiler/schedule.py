"""Which tasks share a loop, and in what order loops and calls run.

A cheap term is computed anew in each loop that needs it, so that no temporary array lies between them.
"""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbops._compiler.tables import tabulate
from nbops._compiler.tasks import Buffer, Call, Domain, Operand, Recurrence, Repeat, Sink, Task, View
from nbops._compiler.terms import Term, costs_at_least
from nbops._compiler.trace import found_in
from nbops._compiler.values import Values

# Several times what it costs to write a column and read it again.
_WORTH_KEEPING_NS = 4
# A NaN in an argument of these is one in their result.
_KEEPING_NAN = ("fadd", "fsub", "fmul", "fdiv", "fneg", "fpext", "fptrunc", "llvm.fmuladd")


class Loop(NamedTuple):
    domain: Domain
    sinks: list[Sink]


def schedule(
    effects: Sequence[Task], results: Sequence[Buffer], values: Values
) -> list[Loop | Call | Recurrence | Repeat]:
    """The most urgent task that is ready goes next, along with all that are ready and have its domain."""
    implied = _implied_guards(effects)
    roots = [*(task for task in effects if task not in implied), *(w for b in results for w in b.writers)]
    tabulate(values, [task for task in _dependencies(roots, implied) if isinstance(task, Sink)])
    needs = _dependencies(roots, implied)
    if recurrences := [task for task in needs if isinstance(task, Recurrence)]:
        known: dict[Term, frozenset[Buffer]] = {}
        read = {*results, *(x for task in needs for x in buffers_read(task, known) if x.writers != [task])}
        for recurrence in recurrences:
            recurrence.kept = read
    users: dict[Task, list[Task]] = {task: [] for task in needs}
    height = dict.fromkeys(needs, 0)
    for task in reversed(needs):
        for earlier in needs[task]:
            users[earlier].append(task)
            height[earlier] = max(height[earlier], height[task] + 1)
    waiting = {task: len(earlier) for task, earlier in needs.items()}
    ready, stages = [task for task in needs if not waiting[task]], []
    while ready:
        # Scalar code costs nothing to start, and may make more of a loop ready.
        first = max(
            ready, key=lambda task: (isinstance(task, Sink) and not task.domain, height[task], -_size(task))
        )
        together = [
            x for x in ready if isinstance(x, Sink) and isinstance(first, Sink) and x.domain == first.domain
        ]
        stages.append(Loop(first.domain, together) if isinstance(first, Sink) else first)
        done = dict.fromkeys([first, *together])
        ready = [task for task in ready if task not in done]
        for user in (user for task in done for user in users[task]):
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    _keep_costly_terms(values, [stage for stage in stages if isinstance(stage, Loop)])
    return stages


def _keep_costly_terms(v: Values, loops: list[Loop]) -> None:
    """The first loop that computes one stores it. Else each step of an iteration repeats the earlier ones."""
    computed: dict[Domain, dict[Term, tuple[Loop, Term]]] = collections.defaultdict(dict)
    loads: dict[Domain, dict[Term, Term]] = collections.defaultdict(dict)
    for loop in loops:
        earlier, kept, reached = computed[loop.domain], loads[loop.domain], set()
        pending = [term for sink in loop.sinks for term in sink.terms]
        while pending:
            if (term := pending.pop()) in reached or not term.varies:
                continue
            reached.add(term)
            if term in earlier and term.op != "piece" and costs_at_least(term, _WORTH_KEEPING_NS, kept):
                (first, form), column = earlier[term], View.whole(Buffer(loop.domain, term.dtype))
                first.sinks.append(Sink("store", loop.domain, (form,), column))
                column.buffer.writers.append(first.sinks[-1])
                kept[term] = v.load(column)
            if term not in kept:
                pending += term.args
        new = v.t.rebuilt(sorted(reached, key=lambda x: x.number), {x: kept[x] for x in reached if x in kept})
        for sink in loop.sinks:
            sink.terms = tuple(new.get(x, x) for x in sink.terms)
        earlier.update({x: (loop, form) for x, form in new.items() if x not in earlier})


def _size(task: Task) -> int:
    return math.prod(task.domain) if isinstance(task, Sink) else 0


def buffers_read(task: Task, known: dict[Term, frozenset[Buffer]]) -> Iterable[Buffer]:
    if isinstance(task, Call):
        return [x.view.buffer for x in found_in((task.args, task.kwargs), Operand)]
    if isinstance(task, Repeat):
        return task.read
    pending = list(task.terms)
    while pending:
        term = pending[-1]
        if missing := [x for x in term.args if x not in known]:
            pending += missing
            continue
        own = [term.detail.buffer] if term.op in ("load", "gather") and term.detail.buffer.writers else []
        known[pending.pop()] = frozenset(own).union(*map(known.__getitem__, term.args))
    return sorted(frozenset().union(*map(known.__getitem__, task.terms)), key=lambda buffer: buffer.number)


def _dependencies(roots: Sequence[Task], dropped: set[Task]) -> dict[Task, list[Task]]:
    """For each task that the roots need, those that it waits for. Each comes after these."""
    direct: dict[Task, list[Task]] = {}
    ordered: dict[Task, list[Task]] = {}
    known: dict[Term, frozenset[Buffer]] = {}
    pending = list(reversed(roots))
    while pending:
        if (task := pending[-1]) in direct:
            ordered.setdefault(pending.pop(), direct[task])
            continue
        earlier = [
            *task.after,
            *(writer for buffer in buffers_read(task, known) for writer in buffer.writers),
        ]
        direct[task] = [x for x in dict.fromkeys(earlier) if x not in dropped and x is not task]
        pending += [x for x in reversed(direct[task]) if x not in direct]
    return ordered


def _implied_guards(effects: Sequence[Task]) -> set[Task]:
    """Guards against a NaN that would reach another such guard, as that of each cotangent does."""
    guards = {
        (task.term.args[0], task.domain): task
        for task in effects
        if isinstance(task, Sink) and task.term.op == "fcmp une" and task.term.args[0] is task.term.args[1]
    }
    products = {(frozenset(x.args), domain): [(x, domain)] for x, domain in guards if x.op == "fmul"}
    reached: set[tuple[Term, Domain]] = set()
    pending = list(guards)
    while pending:
        term, domain = pending.pop()
        sources = [(x, domain if x.varies else ()) for x in term.args] if term.op in _KEEPING_NAN else []
        if term.op == "load" and term.detail.is_whole:
            writers = term.detail.buffer.writers
            sinks = [w for w in writers if isinstance(w, Sink) and w.kind != "fold"]
            # An element that is written again does not last.
            lasting = sinks if not any(w.after for w in sinks) else [w for w in sinks if w.after]
            sources = [(w.term, w.domain if w.term.varies else ()) for w in lasting]
        pending += [source for source in sources if source not in reached]
        reached.update(sources)
        if term.op == "llvm.fmuladd":  # which holds a product
            reached.update(products.get((frozenset(term.args[:2]), domain), ()))
    return {task for key, task in guards.items() if key in reached}
