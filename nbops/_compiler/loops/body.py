"""The trace of a scan's body, whose variables have a value at each step of the loop.

The body is traced on the values of the first step, and the loop is then compiled and run. If a guard fails at
some step, the body is traced there too, as a further *path*. Each step computes all the paths, and takes the
one whose guards hold. A scan and its backward loops share one `Body`, and so can read each other's variables.
"""

import contextlib
import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbops._compiler.recording import peeked, record
from nbops._compiler.staged import Staged
from nbops._compiler.trace import MOST_STEPS, Guard, Step, Trace, Variable, found_in, substitute
from nbops._core import Array, is_staged, on_first_use
from nbops._core.dispatch import TRACING

#: For one loop; and for all those of a trace, each of which takes a tenth of a second or more to compile.
MOST_PATHS, MOST_DRAFTS = 8, 64
# Code that is not optimised takes about a tenth of a second for so many.
_MOST_DRAFT_ELEMENTS = 10**7

#: From the carries and one row of each of the xs, to the new carries and the ys.
FlatStep = Callable[[list[Any], list[Any]], tuple[list[Any], list[Any]]]

_program = on_first_use("nbops._compiler.program:Program")
_draft = on_first_use("nbops._compiler.program:DraftProgram")


@dataclass(eq=False)
class Scan:
    """The function of a step that is a loop. From the first carries, the xs and the invariants, it gives
    the last carries and the stacked ys. The body's `results` are the new carries and the ys of one step."""

    steps: list[Step | Guard]
    carries: list[Variable]
    rows: list[Variable]
    invariants: list[Variable]
    results: list[Variable]
    length: int
    reverse: bool
    #: Whether its sums keep their order, as a user wrote them. Those of a derivative may have any.
    is_users: bool = False

    @property
    def name(self) -> str:
        """As a call."""
        return "a scan" + "".join(f" with {call.name} ({call.place})" for call in self.program.calls[:1])

    @property
    def arguments(self) -> list[Variable]:
        return [*self.carries, *self.rows, *self.invariants]

    @functools.cached_property
    def program(self) -> Any:
        return _program(self.steps, self.arguments, self.results)

    def __call__(self, *inputs: Any) -> list[Any]:
        """The loop in Python, for a body that makes calls."""
        count, arrays = len(self.carries), list(map(_dense, inputs))
        carries, xs, invariants = (
            arrays[:count],
            arrays[count:][: len(self.rows)],
            arrays[count + len(self.rows) :],
        )
        ys = [np.empty((self.length, *y.shape), y.dtype) for y in self.results[count:]]
        for t in range(self.length)[:: -1 if self.reverse else 1]:
            if (found := self.program.run([*carries, *(x[t, ...] for x in xs), *invariants])) is None:
                raise ArithmeticError("a guard failed")
            carries = list(map(_dense, found[:count]))
            for y, row in zip(ys, found[count:]):
                y[t] = row
        return [*(x[()] for x in carries), *ys]


def faults_so_far() -> np.bool_:
    """A step that takes over the guards since the last such step, as on an index or a pivot, and gives
    whether one fails. They then count only for the path that they belong to."""
    return np.False_


def _dense(x: Any) -> Array:
    return np.asarray(x, order="C")


class _Path(NamedTuple):
    guards: list[Guard]
    results: list[Any]


class Body(Trace):
    def __init__(self, length: int) -> None:
        super().__init__(TRACING.get())
        self.length, self._is_open = length, False
        #: For a row or a finished loop's carry, its values at all the steps.
        self._stacks: dict[Variable, Any] = {}
        self._captured: dict[Variable, Staged] = {}
        self.arrays: list[weakref.ref[Staged]] = []

    def capture(self, x: Staged) -> Variable:
        if not self.lies_in(x.owner):
            return super().capture(x)
        self._captured.setdefault(x.variable, Staged(x.owner, x.value, x.variable))
        return x.variable

    def _add(self, step: Step | Guard) -> None:
        if not self._is_open:
            self.give_up("a value of a scan's body is used outside it; return it among the ys")
        super()._add(step)

    def run(
        self, step: FlatStep, init: list[Any], xs: list[Any], reverse: bool, keeps_carries: bool
    ) -> tuple[list[Any], list[Any]]:
        """The last carries and the ys. A later loop can read this one's variables if it `keeps_carries`."""
        self.parent, start = TRACING.get(), len(self.steps)
        self.most_steps = start + MOST_STEPS
        self._is_users = not start  # the later loops of a body are its derivatives
        init, xs = list(map(_frozen, init)), list(map(_frozen, xs))
        rows = [Variable.like(peeked(x)[0]) for x in xs]
        self._stacks.update(zip(rows, xs))
        values, done = [np.asarray(peeked(x))[()] for x in init], 0
        carries = list(map(Variable.like, values))
        paths: list[_Path] = []
        while done < self.length:
            if len(paths) == MOST_PATHS:
                self.give_up(
                    f"a scan's body takes over {MOST_PATHS} paths; use np.where, and pass data in xs"
                )
            self.root.drafts += 1
            if self.root.drafts > MOST_DRAFTS:
                self.give_up(f"its scans take over {MOST_DRAFTS} paths in all; use vmap and np.where")
            known = self._seek(self.length - 1 - done if reverse else done, self.steps[:start])
            known.update(zip(carries, values))
            with self._opened():
                old = [Staged(self, known[x], x) for x in carries]
                paths.append(self._path(step, [Staged(self, known[x], x) for x in carries], rows, known))
                paths[-1].results.extend(old * keeps_carries)
            before, (done, found) = done, self._try(paths, old, init, start, reverse)
            if done == before:
                self.give_up("a scan has a matrix that is singular, extreme or not finite")
            values = found[: len(init)]
        with self._opened():
            if len(paths) > 1:
                results, holds = self._merged(paths)
                self.steps[start:] = [x for x in self.steps[start:] if isinstance(x, Step)]
                self.add_guard(holds.variable, np.True_)
            scan, inputs = self._scan(
                self.steps[start:], carries, results if paths[1:] else paths[0].results, reverse
            )
        out = record(scan, (*init, *inputs), {}, found)
        kept = len(out) - len(carries) * keeps_carries
        self._stacks.update(zip(carries, out[kept:]))
        return out[: len(init)], out[len(init) : kept]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[None]:
        self._is_open, token = True, TRACING.set(self)
        try:
            yield
        finally:
            self._is_open = False
            TRACING.reset(token)

    def _path(
        self, step: FlatStep, carries: list[Any], rows: list[Variable], known: dict[Variable, Any]
    ) -> _Path:
        start, faults = len(self.steps), [Variable.like(np.False_) for _ in range(2)]
        self.add_step(faults_so_far, (), {}, faults[:1])
        new, ys = step(carries, [Staged(self, known[x], x) for x in rows])
        self.add_step(faults_so_far, (), {}, faults[1:])
        self.add_guard(faults[1], np.False_)
        guards = [x for x in self.steps[start:] if isinstance(x, Guard)]
        if read := next((x for x in guards if x.variable.dtype.kind in "fc"), None):
            self.give_up(f"Python reads a float in a scan's body at {read.place}; use NumPy's functions")
        return _Path(guards, list(map(_frozen, (*new, *ys))))

    def _seek(self, t: int, steps: list[Step | Guard]) -> dict[Variable, Any]:
        """Give the arrays of the finished loops their values at step `t`."""
        known = {x: array.value for x, array in self._captured.items()}
        known.update((x, peeked(stack)[t]) for x, stack in self._stacks.items())

        def value(x: Any) -> Any:
            return x if type(x) is not Variable else known[x] if x.constant is None else x.as_kind(x.constant)

        for step in (x for x in steps if isinstance(x, Step)):
            with contextlib.suppress(Exception):  # on a path that this step does not take
                found = step.function(*substitute(step.args, value), **substitute(step.kwargs, value))
                known.update(zip(step.results, found if isinstance(found, tuple | list) else (found,)))
        for array in (x for reference in self.arrays if (x := reference()) is not None):
            array.revalue(known)
        return known

    def _try(
        self, paths: list[_Path], old: list[Any], init: list[Any], start: int, reverse: bool
    ) -> tuple[int, list[Any]]:
        """Run the loop while some path holds. That gives the number of steps, and the results so far."""
        end, flags = len(self.steps), [np.True_, np.int64(0)]
        with self._opened():
            results, holds = self._merged(paths)
            alive, done = state = [Staged(self, x, Variable.like(x)) for x in flags]
            alive = alive & holds
            results[: len(old)] = [np.where(alive, new, x) for new, x in zip(results, old)]
            results[:0] = alive, done + alive
            steps = [x for x in self.steps[start:] if isinstance(x, Step)]
            scan, inputs = self._scan(steps, [x.variable for x in (*state, *old)], results, reverse)
        del self.steps[end:]
        values = [*flags, *map(peeked, (*init, *inputs))]
        given = [Variable.like(x) for x in values]
        out = [Variable(x.shape, x.dtype, np.ndarray if x.shape else x.dtype.type) for x in scan.carries]
        out += [Variable((self.length, *y.shape), y.dtype, np.ndarray) for y in scan.results[len(out) :]]
        work = self.length * sum(
            math.prod(y.shape) for step in scan.steps if isinstance(step, Step) for y in step.results
        )
        program = (_draft if work < _MOST_DRAFT_ELEMENTS else _program)(
            [Step(scan, tuple(given), {}, tuple(out), "")], given, out
        )
        if (found := program.run(list(map(_dense, values)))) is None:
            self.give_up("a call in a scan's body raises or changes its shape at some step, on some path")
        return int(found[1]), found[2:]

    def _merged(self, paths: list[_Path]) -> tuple[list[Any], Any]:
        """The results of the path whose guards hold, and whether there is one."""

        def hold(guards: Sequence[Guard]) -> Any:
            tests = (np.all(Staged(self, x.expected.view(), x.variable) == x.expected) for x in guards)
            return functools.reduce(operator.and_, tests, np.True_)

        results, holds = list(paths[-1].results), [hold(path.guards) for path in paths]
        for path, is_taken in zip(paths[-2::-1], holds[-2::-1]):
            results = [np.where(is_taken, *pair) for pair in zip(path.results, results)]
        return results, functools.reduce(operator.or_, holds)

    def _scan(
        self, own: Sequence[Step | Guard], carries: list[Variable], results: list[Any], reverse: bool
    ) -> tuple[Scan, list[Any]]:
        """With its xs and invariants. What it needs of finished loops, it recomputes from their carries."""
        variables = [self.variable_of(y) for y in results]
        needed, kept, steps = dict.fromkeys(variables), set(map(id, own)), []
        for step in reversed(self.steps):
            if id(step) in kept or (isinstance(step, Step) and any(y in needed for y in step.results)):
                steps.append(step)
                inputs = [step.variable] if isinstance(step, Guard) else (step.args, step.kwargs)
                needed.update(dict.fromkeys(found_in(inputs, Variable)))
        rows, invariants = ([x for x in needed if x in table] for table in (self._stacks, self._captured))
        scan = Scan(steps[::-1], carries, rows, invariants, variables, self.length, reverse, self._is_users)
        return scan, [*map(self._stacks.get, rows), *map(self._captured.get, invariants)]


def _frozen(x: Any) -> Any:
    """As it is now, whatever is written to it."""
    return Staged(x.owner, x.value, x.variable) if is_staged(x) else np.array(x)
