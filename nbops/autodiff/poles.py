"""The gradient where the chain rule meets 0 · inf.

The ordinary pass lets a zero cotangent win, and leaves NaN where an infinite cotangent meets a zero slope.
Either may be wrong, and a second pass corrects both:

- A zero that a mask or a constant put there is structural, and beats anything on either side.
- A computed zero beats an infinity that stands for saturation: an overflow, or an infinite constant.
- A computed zero against a pole, as in sqrt(v) ** 2 at 0, may stand for any slope. That gives NaN.

A *suspect* is an element of a step's result where a zero cotangent may have beaten a pole.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbops._array.math.piecewise import select
from nbops._core import (
    NUMPY_RULES,
    Array,
    Op,
    all_members,
    is_device_array,
    is_wrapper,
    quotient,
    scale,
    untraced,
)
from nbops._core.scale import has_nan
from nbops.autodiff.box import raw
from nbops.autodiff.dependence import Dependence, at_finite_point
from nbops.autodiff.steps import Parts, any_of, each, plain_gradients
from nbops.autodiff.tape import Cotangents, Key, Step, Tape, ancestors, as_tuple, like

#: By the key of a value, or by the `out_key` of a step.
Masks = dict[Any, Array]

# These turn a cotangent of NaN into 0 only where they leave an element out, as extrema and linear ops do.
_MASKING = (select, scale, quotient, NUMPY_RULES[np.multiply])


class Pullback:
    """`Tape.pull` under these rules, for a tape that ended in `results`."""

    def __init__(self, tape: Tape, results: dict[Key, Array]) -> None:
        self._tape, self._results = tape, results
        self._sweeps: dict[bool, Dependence] = {}

    def __call__(self, seeds: Cotangents) -> Cotangents:
        suspects: Masks = {}
        found = self._tape.pull(seeds.copy(), on_clash=functools.partial(note_suspects, suspects))
        if self._tape.devices:  # one test of all the masks, so that the host waits for the GPU only once
            masks = (*suspects.values(), *(np.isnan(raw(g)) for g in found.values()))
            if not sum(mask.any().astype(int) for mask in masks):
                return found
        has_nans = any(map(has_nan, found.values()))
        if not has_nans and not suspects:
            return found
        used = {key: (untraced(g) != 0) | is_wrapper(g) for key, g in seeds.items()}
        with np.errstate(all="ignore"):
            # A value that is not finite may come of an underflow, whose zero must not pass for a mask.
            repairs = has_nans and all((np.isfinite(self._results[key]) | ~used[key]).all() for key in used)
            steps = self._tape.named_steps()
            suspects = {key: mask for key, mask in suspects.items() if all_members(mask).any()}
            if not (repairs or (may_be_used(steps, suspects, used) and self._may_vary(steps, suspects))):
                return found
            dependence = self._dependence(steps)
            poles = _poles(dependence, steps, used)
        if not (repairs or poles):
            return found
        corrected = functools.partial(_corrected_adjoint, dependence, poles, repairs)
        found = self._tape.pull(seeds.copy(), _with_adjoint(steps, corrected))
        return self._without_derivative_at_nan(found, seeds, steps) if poles else found

    def _without_derivative_at_nan(
        self, found: Cotangents, seeds: Cotangents, steps: list[Step]
    ) -> Cotangents:
        """Every further derivative of a NaN is NaN too, whatever zeros lie on the outer tapes."""
        constants = (x for step in steps for key, x in zip(step.keys, step.inputs) if key is None)
        values: list[Array] = [*seeds.values(), *self._tape.arguments.values(), *constants]
        undefined = np.exp(sum(x.sum().real for x in values if is_wrapper(x)) * np.nan)
        return {key: np.where(np.isnan(g), undefined, g).astype(g.dtype) for key, g in found.items()}

    def _may_vary(self, steps: list[Step], suspects: Masks) -> bool:
        """False if every suspect is constant, as the log of a probability that a mask has made 0 is."""
        keys = [key for out_key in suspects for key in as_tuple(out_key)]
        singular = self._dependence(ancestors(steps, keys)).singular
        return any(
            (singular.get(key, False) & mask).any()
            for out_key, mask in suspects.items()
            for key in as_tuple(out_key)
        )

    def _dependence(self, steps: list[Step]) -> Dependence:
        """The rows of a Jacobian share sweeps: that of the whole tape, and the latest of a part of it."""
        is_whole = len(steps) == len(self._tape.steps)
        sweep = self._sweeps.get(is_whole)
        if sweep is None or sweep.out_keys != [step.out_key for step in steps]:
            sweep = self._sweeps[is_whole] = Dependence(self._tape, steps)
        return sweep


def _poles(dependence: Dependence, steps: list[Step], used: Masks) -> dict[Any, Parts]:
    """By step, the inputs that sit at a pole and that no structural zero keeps from the result."""
    poles = {}

    def probe(step: Step, g: Any) -> Parts:
        if isinstance(step.op, Op) and not step.reads_values:
            noisy = each(lambda g, y: (g != 0) * dependence.noise(y), as_tuple(g), step.results)
            return plain_gradients(step, like(g, noisy))
        depends, found = dependence.dependencies(step, each(lambda g: g != 0, as_tuple(g)))
        if any_of(found):
            poles[step.out_key] = found
        return each(lambda mask: mask.astype(np.float32), depends)

    Tape().pull(_as_numbers(used, 1), _with_adjoint(steps, probe))
    return poles


def _corrected_adjoint(
    dependence: Dependence, poles: dict[Any, Parts], repairs: bool, step: Step, g: Any
) -> Sequence[Any]:
    """The step's gradients, with NaN at its `poles`. If it `repairs`, structural zeros beat NaN and inf."""
    _, adjoint, out_key, out, _, wanted, inputs, params = step
    if repairs:
        varying = [dependence.varying.get(key, False) for key in as_tuple(out_key)]
        g = like(g, each(lambda g, varies: np.where(varies | np.isfinite(g), g, 0), as_tuple(g), varying))
    gradients = adjoint(g, out, wanted, *inputs, **params)
    if repairs and step.reads_values and any_of(nonfinite := each(lambda g: ~np.isfinite(g), as_tuple(g))):
        finite = like(g, each(lambda mask, g: np.where(mask, 0, g), nonfinite, as_tuple(g)))
        reached, _ = dependence.dependencies(step, nonfinite)
        gradients = each(np.where, reached, gradients, adjoint(finite, out, wanted, *inputs, **params))
    if out_key in poles:
        return each(lambda pole, g: np.where(pole & np.isfinite(g), np.nan, g), poles[out_key], gradients)
    return gradients


def note_suspects(suspects: Masks, step: Step, clashes: list[Array]) -> None:
    if step.reads_values:
        shapes = {y.shape for y in step.results}
        masks = (at_finite_point(step, mask) if shapes == {mask.shape} else mask.any() for mask in clashes)
        mask: Any = functools.reduce(np.logical_or, masks)
        # A GPU's mask is read after the pass, to wait only once.
        if is_device_array(mask) or all_members(mask).any():
            suspects[step.out_key] = mask


def may_be_used(steps: list[Step], suspects: Masks, used: Masks) -> bool:
    """False if masks keep every suspect from the results, as is usual. This takes one cheap pass, in which
    NaN marks what is used, over just the steps that follow from a suspect."""
    following: list[Step] = []
    keys: set[Key] = set()
    found: list[Array] = []
    for step in steps if suspects else ():
        if step.out_key in suspects or not keys.isdisjoint(step.keys):
            following.append(step)
            keys.update(as_tuple(step.out_key))

    def mark(step: Step, g: Any) -> Sequence[Any]:
        op, parts = step.op, [part for part in as_tuple(g) if part is not None]
        if step.out_key in suspects:
            found.extend((np.isnan(part) & suspects[step.out_key]).any() for part in parts)
        if keys.isdisjoint(step.keys):
            return ()
        if not isinstance(op, Op):  # a user's rule may refuse NaN
            return (sum(part.sum() for part in parts),) * len(step.keys)
        if not step.reads_values or op in _MASKING or op.kink in ("maximum", "minimum"):
            return each(raw, plain_gradients(step, g))
        marks = sum(parts[1:], parts[0]) if op.signature.is_elementwise else sum(part.sum() for part in parts)
        return (marks,) * len(step.keys)

    Tape().pull(_as_numbers(used, np.nan), _with_adjoint(following, mark))
    return any(found)


def _with_adjoint(steps: list[Step], adjoint: Callable[[Step, Any], Sequence[Any]]) -> Iterator[Step]:
    """The steps, last first, with `adjoint(step, g)` in place of their own."""
    for step in reversed(steps):
        yield step._replace(adjoint=lambda g, *_, step=step, **params: adjoint(step, g))


def _as_numbers(masks: Masks, number: float) -> Cotangents:
    return {key: np.where(mask, number, 0.0) for key, mask in masks.items()}
