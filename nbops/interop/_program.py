"""What torch and JAX see as one primitive: a plan, mapped and differentiated any number of times.

A derivative of a program is a program, and so is its `vmap`. So the two bridges need one rule for each
transformation, whatever the function, and every derivative comes from the tape and the ops' adjoints.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Array, Spec
from nbops.autodiff import vjp
from nbops.autodiff.forward import transposed
from nbops.autodiff.seeds import pull_foreign
from nbops.interop._batching import looped, vectorised
from nbops.interop._dry_run import Broadcast, outline
from nbops.interop._plan import CACHE_SIZE, Plan, arrays_in, parse


class Derivative(NamedTuple):
    """The Jacobian of some `results` of a program in some of its `operands`, times further operands.

    Forwards, these are a tangent for each such operand, and give one for each such result. Backwards, they
    are a cotangent for each such result, and give one for each such operand.
    """

    forwards: bool
    operands: tuple[int, ...]
    results: tuple[int, ...]

    @property
    def factors(self) -> int:
        return len(self.operands if self.forwards else self.results)


# Not a tuple, since JAX takes weak references to the parameters of a primitive.
@dataclasses.dataclass(frozen=True)
class Program:
    """A function from arrays to a tuple of arrays. All have `levels` mapped axes first, which broadcast."""

    plan: Plan
    levels: int = 0
    derivatives: tuple[Derivative, ...] = ()

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        if self.levels and any(0 in x.shape[: self.levels] for x in arrays):
            return tuple(np.zeros(*spec) for spec in self.specs([Spec(x.shape, x.dtype) for x in arrays]))
        if self.derivatives:
            return _differentiate(self.undifferentiated(), self.derivatives[-1], arrays)
        if not self.levels:
            return arrays_in(self.plan(*arrays))
        at_once = vectorised(self.plan, [x.shape[self.levels :] for x in arrays], self.levels)
        return arrays_in(at_once(*arrays) if at_once else looped(self.plan, self.levels, *arrays))

    def specs(self, operands: Sequence[Spec], broadcast: Broadcast = np.broadcast_shapes) -> list[Spec]:
        """Of the results, with no kernel run."""
        if self.derivatives:
            last = self.derivatives[-1]
            if not last.forwards:
                return [operands[i] for i in last.operands]
            results = self.undifferentiated().specs(operands[: -last.factors], broadcast)
            return [results[i] for i in last.results]
        leading = tuple(broadcast((), *(shape[: self.levels] for shape, _ in operands)))
        members = [Spec(shape[self.levels :], dtype) for shape, dtype in operands]
        return [Spec(leading + shape, dtype) for shape, dtype in outline(self.plan, members, broadcast).specs]

    def derivative(self, forwards: bool, operands: Sequence[int], results: Sequence[int]) -> "Program":
        step = Derivative(forwards, tuple(operands), tuple(results))
        return Program(self.plan, self.levels, (*self.derivatives, step))

    def undifferentiated(self) -> "Program":
        return Program(self.plan, self.levels, self.derivatives[:-1])

    def mapped(self) -> "Program":
        """With a further first axis, which may have length 1 in an operand that `is_shared`."""
        return Program(self.plan, self.levels + 1, self.derivatives)

    def is_shared(self, operand: int) -> bool:
        """Whether one copy can serve all members: not where each must get its own derivative."""
        return operand < len(self.plan.cores) and all(
            operand not in step.operands for step in self.derivatives
        )

    @property
    def text(self) -> str:
        return json.dumps([self.levels, self.derivatives]) + "\n" + self.plan.text

    def __repr__(self) -> str:
        name = "vmap(" * self.levels + self.plan.name + ")" * self.levels
        for step in self.derivatives:
            name = f"{'jvp' if step.forwards else 'vjp'}({name})"
        return name


@functools.lru_cache(CACHE_SIZE)
def from_text(text: str) -> Program:
    head, _, plan = text.partition("\n")
    levels, steps = json.loads(head)
    return Program(parse(plan), levels, tuple(Derivative(f, tuple(x), tuple(y)) for f, x, y in steps))


def _differentiate(program: Program, step: Derivative, arrays: Sequence[Array]) -> tuple[Array, ...]:
    point, factors = arrays[: -step.factors], arrays[-step.factors :]

    def restricted(*chosen: Array) -> tuple[Array, ...]:
        given = dict(zip(step.operands, chosen))
        results = program(*(given.get(i, x) for i, x in enumerate(point)))
        return tuple(results[i] for i in step.results)

    results, pullback = vjp(restricted, *(point[i] for i in step.operands))
    return apply_derivative(step, results, pullback, factors)


def apply_derivative(
    step: Derivative, results: Sequence[Array], pullback: Callable[..., Any], factors: Sequence[Array]
) -> tuple[Array, ...]:
    """The derivative, from the `results` that it is of, and their pullback."""
    if step.forwards:
        return transposed(pullback, tuple(results))[0](tuple(factors))
    return pull_foreign(pullback, tuple(factors))
