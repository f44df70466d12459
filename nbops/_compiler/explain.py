"""What `jit(f).explain` says."""

import collections
import math
from typing import TYPE_CHECKING, Any

from nbops._compiler.arguments import key_of
from nbops._compiler.plan import Plan
from nbops._compiler.tasks import Recurrence, Repeat
from nbops._compiler.terms import in_order
from nbops._compiler.trace import Uncompilable

if TYPE_CHECKING:
    from nbops._compiler.function import Dispatcher

_MOST_LINES = 8


def describe(dispatcher: "Dispatcher", args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    arrays: list[Any] = []
    try:
        key = key_of(args, kwargs, arrays)
    except Uncompilable as error:
        return f"Not compiled: {error}."
    variants = dispatcher.variants.get(key, [])
    variant = next((x for x in variants if x.program.run(arrays) is not None), None)
    reason = None if variant else dispatcher.why_no_trace(key)
    if not variant and not reason:
        variant = dispatcher.trace(key, args, kwargs)
        reason = dispatcher.last_failure
    lines = [
        f"Compiled, as 1 of {len(dispatcher.variants[key])} for these shapes."
        if variant
        else f"Not compiled: {reason}."
    ]
    if variant:
        calls = (f"{call.name} at {call.place}" for call in variant.program.calls)
        if variant.program.scans:
            lines += _listed("Scans", map(_scan, variant.program.scans))
        lines += _listed("Loops", map(_loop, variant.program.loops)) + _listed(
            "Calls outside the loops", calls
        )
    if guards := next((x.guards for x in [variant, *variants] if x), None):
        # Those of nbops's own that hold for one value only are listed too.
        shown = [x for x in guards if x.is_users or x.variable.dtype.kind in "fc"]
        own = (f"{_read(guard.variable.shape)} at {guard.place}" for guard in shown)
        lines += _listed("Guards on what Python read", own)
        lines.append(f"Guards of nbops's own, on domains and NaN: {len(guards) - len(shown)}")
    return "\n".join(lines)


def _read(shape: tuple[int, ...]) -> str:
    return f"an array of shape {shape}" if shape else "a value"


def _loop(plan: Plan) -> str:
    domain, sinks = plan.loop
    terms = in_order(term for sink in sinks for term in sink.terms)
    work = sum(term.varies and term.op not in ("load", "result") for term in terms)
    written = sum(sink.kind == "store" for sink in sinks)
    text = (
        f"{math.prod(domain)} rows, {work} operations, {len(plan.partials)} sums, {written} columns written"
    )
    return text + f", in {plan.parts} parts for the threads" * (plan.parts > 1)


def _scan(task: Recurrence | Repeat) -> str:
    steps = f"{task.length} steps {'backwards' if task.reverse else 'forwards'}"
    if isinstance(task, Repeat):
        return f"{steps}, around {sum(bool(getattr(x, 'domain', 1)) for x in task.stages)} of the loops"
    work = sum(term.varies and term.op not in ("load", "result") for term in in_order(task.updates))
    return f"{steps}, {work} operations, {len(task.carries)} carried"


def _listed(title: str, items: Any) -> list[str]:
    counts = collections.Counter(items)
    lines = [f"  {item}" + f" ({count} times)" * (count > 1) for item, count in counts.items()]
    more = [f"  and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return [f"{title}: {counts.total()}", *lines[:_MOST_LINES], *more]
