"""A compiled trace: native functions and calls, which run one after another on a list of arrays."""

import collections
from collections.abc import Sequence
from typing import Any, cast

from nbops._backend import run_chunks
from nbops._compiler.emit import Function, module_text
from nbops._compiler.lower import Lowering
from nbops._compiler.pieces import Native, link
from nbops._compiler.plan import Plan, plan
from nbops._compiler.runner import Runner, Stage
from nbops._compiler.schedule import schedule
from nbops._compiler.terms import TooLarge
from nbops._compiler.trace import Guard, Step, Variable, found_in
from nbops._compiler.values import UNROLLINGS, Buffer, Call, Operand

# A thread's stack may be as small as 512 kB.
_MOST_STACK_BYTES = 48_000
# For one function. Buffers are freed only between two, and LLVM's time grows faster than their length.
_MOST_BYTES, _MOST_LINES = 4_000_000, 5000
_LINES_FOR_A_TERM = 5
_CALL_NS = 10_000


class Program:
    """`run` runs it, and is valid while the program lives. `loops` and `calls` say what it does."""

    def __init__(
        self, steps: Sequence[Step | Guard], arguments: Sequence[Variable], results: Sequence[Variable]
    ) -> None:
        for limits in UNROLLINGS:
            try:
                lowering = Lowering(steps, arguments, results, limits)
                stages = schedule(
                    lowering.effects, [view.buffer for view in lowering.results], lowering.values
                )
                units = self._split(stages, _LINES_FOR_A_TERM * limits.program)
                break
            except TooLarge:
                if limits is UNROLLINGS[-1]:
                    raise
        uses = [[x for x in _buffers_of(unit) if x.constant is None] for unit, _ in units]
        kept = {view.buffer for view in lowering.results}
        slots = _assign_slots(lowering.arguments, [unit for unit, _ in units], uses, kept)
        functions = [unit for unit, _ in units if isinstance(unit, Function)]
        self._constants = [x for function in functions for x in function.buffers if x.constant is not None]
        natives: list[Native] = []
        if functions:
            self._engine, natives = link(
                module_text(functions, slots),
                {x.name: x.is_in_parts for x in functions},
                set().union(*(x.pieces for x in functions)),
            )
        first_use = {x: i for i, used in reversed(list(enumerate(uses))) for x in used}
        last_use = {x: i for i, used in enumerate(uses) for x in used}
        runner, given = Runner(slots, len(arguments)), set(lowering.arguments)
        for i, (unit, threaded) in enumerate(units):
            own = [x for x in dict.fromkeys(uses[i]) if x in slots and x not in given]
            if isinstance(unit, Function):
                for buffer in (x for x in own if first_use[x] == i):
                    runner.allocate(buffer)
                runner.stage(_native_stage(natives.pop(0), threaded))
            else:
                runner.call(unit)
            for buffer in (x for x in own if last_use[x] == i < len(units) - 1 and x not in kept):
                runner.free(buffer)
        self.run = runner.finish([Operand(view, y.kind) for view, y in zip(lowering.results, results)])

    @property
    def cost_ns(self) -> float:
        return sum(loop.parts * loop.part_ns for loop in self.loops) + _CALL_NS * len(self.calls)

    def _split(self, stages: Sequence[Any], most_lines: int) -> list[tuple[Function | Call, Plan | None]]:
        """Neighbouring loops share a function, but one that runs on threads has its own."""
        units: list[tuple[Function | Call, Plan | None]] = []
        self.loops: list[Plan] = []
        self.calls: list[Call] = []

        def function(threaded: Plan | None = None, is_new: bool = False) -> Function:
            if is_new or threaded or not units or isinstance(units[-1][0], Call) or units[-1][1]:
                units.append((Function(f"stage{len(units)}", threaded is not None), threaded))
            return cast(Function, units[-1][0])

        for stage in stages:
            if isinstance(stage, Call):
                self.calls.append(stage)
                units.append((stage, None))
            elif not stage.domain:
                function().scalar_code(stage.sinks)
            else:
                self.loops.append(loop := plan(stage))
                is_full = bool(units) and _is_full(units[-1][0])
                function(loop if loop.parts > 1 else None, is_full).loop(loop)
                function().merge(loop)
            if sum(unit.size for unit, _ in units if isinstance(unit, Function)) > most_lines:
                raise TooLarge(f"its loops have more than {most_lines} instructions")
        return units


def _is_full(unit: Function | Call) -> bool:
    written = sum(x.size * x.dtype.itemsize for x in _buffers_of(unit) if x.writers)
    return isinstance(unit, Call) or written > _MOST_BYTES or unit.size > _MOST_LINES


def _buffers_of(unit: Function | Call) -> list[Buffer]:
    if isinstance(unit, Function):
        return list(unit.buffers)
    return [*(x.view.buffer for x in found_in((unit.args, unit.kwargs), Operand)), *unit.results]


def _assign_slots(
    arguments: list[Buffer], units: list[Function | Call], uses: list[list[Buffer]], kept: set[Buffer]
) -> dict[Buffer, int]:
    """A place in the frame for each buffer but the small ones that a single function uses."""
    in_frame, counts = dict.fromkeys(arguments), collections.Counter(x for used in uses for x in set(used))
    for unit, used in zip(units, uses):
        room = _MOST_STACK_BYTES if isinstance(unit, Function) else -1
        for buffer in sorted(used, key=lambda x: x.size * x.dtype.itemsize):
            if (
                counts[buffer] > 1
                or buffer in kept
                or buffer in in_frame
                or (room := room - buffer.size * buffer.dtype.itemsize) < 0
            ):
                in_frame[buffer] = None
    return {buffer: slot for slot, buffer in enumerate(in_frame)}


def _native_stage(native: Native, threaded: Plan | None) -> Stage:
    if threaded is None:
        return native
    return lambda frame: any(
        run_chunks(lambda first, last: native(frame, first, last), threaded.parts, threaded.part_ns)
    )
