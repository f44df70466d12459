"""From the steps of a trace to values. A step that has no rule, or whose rule declines, becomes a call."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.indexing.subscript import added_at, items, with_items
from nbops._array.linalg.matmul import product
from nbops._compiler.expand import Opaque
from nbops._compiler.loops.body import Scan, faults_so_far
from nbops._compiler.loops.by_rows import by_rows
from nbops._compiler.loops.lowering import lower_scan
from nbops._compiler.loops.residuals import with_residuals
from nbops._compiler.rules import arithmetic, rearranging
from nbops._compiler.staged import RULES_ON_TERMS, as_python_number, converted
from nbops._compiler.tasks import Buffer, Call, Sink, Task, View
from nbops._compiler.terms import BOOL, is_supported
from nbops._compiler.trace import Guard, Step, Uncompilable, Variable, found_in, substitute
from nbops._compiler.values import Unrolling, Value, Values, objects, stored
from nbops._core import Op

#: `rule(values, results, *args, **kwargs)`, where `results` are the step's variables. None declines.
Rule = Callable[..., Any]

_RULES: dict[Any, Rule] = {
    converted: arithmetic.cast,
    np.astype: arithmetic.cast,
    np.copy: arithmetic.cast,
    as_python_number: arithmetic.cast,
    np.where: arithmetic.where,
    np.mean: arithmetic.mean,
    np.argmax: functools.partial(arithmetic.position_of_extremum, ">"),
    np.argmin: functools.partial(arithmetic.position_of_extremum, "<"),
    product: arithmetic.matmul,
    items: rearranging.get_items,
    added_at: rearranging.add_items,
    with_items: rearranging.set_items,
    np.zeros_like: functools.partial(arithmetic.filled, 0),
    np.empty_like: functools.partial(arithmetic.filled, 0),
    np.ones_like: functools.partial(arithmetic.filled, 1),
    np.concatenate: functools.partial(rearranging.join, np.concatenate),
    np.stack: functools.partial(rearranging.join, np.stack),
    **{function: functools.partial(rearranging.rearrange, function) for function in rearranging.FUNCTIONS},
}


def _rule_for(function: Any) -> Rule | None:
    if isinstance(function, np.ufunc):
        return functools.partial(arithmetic.ufunc, function)
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc) and function.__name__ == "reduce":
        return functools.partial(arithmetic.reduce, ufunc)
    if isinstance(function, Scan):
        return functools.partial(lower_scan, Lowering, function)
    if isinstance(function, Op) and function not in _RULES:
        return RULES_ON_TERMS.get(function.name) or arithmetic.rule_of_family(function)
    return _RULES.get(function)


def _is_pure(function: Any) -> bool:
    """Whether it may be left out if its result is unused: no value makes it raise or gives another shape."""
    if isinstance(function, Op):
        return function in (product, added_at) or function.signature.is_elementwise
    return isinstance(getattr(function, "__self__", function), np.ufunc) and function is not np.power


class Lowering:
    """The `arguments`' buffers, each variable's `value`, and the `effects`, which run whatever reads them."""

    def __init__(
        self,
        steps: Sequence[Step | Guard],
        arguments: Sequence[Variable],
        limits: Unrolling,
        avoids_calls: bool = False,
    ) -> None:
        self.values = Values(limits, avoids_calls)
        self.arguments = [Buffer(x.shape, x.dtype) for x in arguments]
        self._of = {x: stored(View.whole(buffer)) for x, buffer in zip(arguments, self.arguments)}
        self._calls: list[Task] = []
        self._guards_passed = 0
        for step in with_residuals(steps):
            self._guard(step) if isinstance(step, Guard) else self._step(step)
        self.effects = [*self._calls, *self.values.guards.values()]

    def views(self, results: Sequence[Variable], are_new: bool) -> list[View]:
        """Results that `are_new` each fill a buffer of their own, which may lie anywhere."""
        views: list[View] = []
        for x in map(self.value, results):
            if are_new and not is_supported(x.dtype):
                raise Uncompilable(f"it gives an array of dtype {x.dtype}")
            view = self.values.view(x)
            is_new = view.is_whole and view.buffer.writers and all(view.buffer is not y.buffer for y in views)
            views.append(view if is_new or not are_new else self.values.copy(x))
        return views

    def value(self, x: Any) -> Any:
        if type(x) is not Variable:
            return x
        value = self._of[x] if x.constant is None else self.values.constant(x.constant)
        return (
            dataclasses.replace(value, is_weak=x.kind is float)
            if value.is_weak != (x.kind is float)
            else value
        )

    def _step(self, step: Step) -> None:
        if step.function is faults_so_far:
            self._of[step.results[0]], self._guards_passed = self._faults(), 0
            return
        args, kwargs = substitute((step.args, step.kwargs), self.value)
        arrays = [*found_in((args, kwargs), Value), *step.results]
        settings = found_in({name: x for name, x in kwargs.items() if name != "index"}, Value)
        are_known = all(x.constant is not None for x in settings)
        rule = _rule_for(step.function) if are_known else None
        results: Any = None
        if are_known and all(is_supported(x.dtype) and math.prod(x.shape) for x in arrays):
            with contextlib.suppress(Opaque):
                results = rule and rule(self.values, step.results, *args, **kwargs)
            if results is None and self.values.avoids_calls:
                results = by_rows(functools.partial(lower_scan, Lowering), step, self.values, *args, **kwargs)
        if results is None:
            results = self._call(step, is_pure=rule is not None and _is_pure(step.function))
        self._of.update(zip(step.results, results if type(results) is list else [results], strict=True))

    def _faults(self) -> Value:
        v, t = self.values, self.values.t
        faults = false = t.constant(False, BOOL)
        for key, guard in list(v.guards.items()):
            if isinstance(guard, Sink):
                anywhere = (
                    v.fold(lambda a, b: (t.either(*a, *b),), (false,), guard.terms, guard.domain)
                    if guard.domain
                    else guard.terms
                )
                faults = t.either(faults, *anywhere)
                del v.guards[key]
        return v.of_terms((), faults)

    def _call(self, step: Step, is_pure: bool) -> list[Value]:
        def operand(x: Any) -> Any:
            return self.values.operand(self.value(x), x) if type(x) is Variable else x

        buffers = tuple(Buffer(y.shape, y.dtype) for y in step.results)
        call = Call(
            step.function,
            substitute(step.args, operand),
            substitute(step.kwargs, operand),
            buffers,
            step.place,
        )
        if not is_pure:
            # It may raise, and may count on the checks that came before it.
            guards = list(self.values.guards.values())
            call.after, self._guards_passed = (*self._calls[-1:], *guards[self._guards_passed :]), len(guards)
            self._calls.append(call)
        for buffer in buffers:
            buffer.writers.append(call)
        return [stored(View.whole(buffer)) for buffer in buffers]

    def _guard(self, guard: Guard) -> None:
        values, t = self.values, self.values.t
        x, seen = self.value(guard.variable), self.value(guard.seen)
        if not math.prod(x.shape):
            return
        if not is_supported(x.dtype):
            raise Uncompilable(f"Python reads a traced value of dtype {x.dtype} ({guard.place})")

        def differs(a: Any, b: Any) -> Any:
            if a.dtype.kind == "b" and b.op == "constant":
                return t.opposite(a) if b.equals(1) else a
            return t.compare(t.bits(a), "!=", t.bits(b))

        for term in objects(differs, values.terms(x), values.terms(seen)).flat:
            values.forbid(term, values.domain(x.shape))
