"""The gradient where the chain rule meets 0 · inf.

The ordinary pass lets a zero cotangent win, and leaves NaN where an infinite cotangent meets a zero slope.
Either may be wrong, and a second pass mends both:

- A zero that a mask or a constant put there is structural, and beats anything on either side.
- A computed zero beats an infinity that stands for saturation: an overflow, or an infinite constant.
- A computed zero against a pole, as in sqrt(v) ** 2 at 0, may stand for any slope. That gives NaN.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbops._array.math.piecewise import chosen_by
from nbops._core import NUMPY_RULES, Array, Op, is_device_array, is_wrapper, quotient, scale, untraced
from nbops._core.scale import has_nan
from nbops.autodiff.box import raw
from nbops.autodiff.dependence import Dependence, at_finite_point
from nbops.autodiff.steps import Parts, any_of, each, plain_gradients
from nbops.autodiff.tape import Cotangents, Key, Step, Tape, ancestors, as_tuple, like

# These turn a cotangent of NaN into 0 only where they leave an element out, as extrema and linear ops do.
_MASKING = (chosen_by, scale, quotient, NUMPY_RULES[np.multiply])


class Pullback:
    """`Tape.pull` under these rules, for a tape that ended in `results`."""

    def __init__(self, tape: Tape, results: dict[Key, Array]) -> None:
        self._tape, self._results = tape, results
        self._sweeps: dict[frozenset[Any], Dependence] = {}

    def __call__(self, seeds: Cotangents) -> Cotangents:
        suspects: dict[Any, Array] = {}
        found = self._tape.pull(seeds.copy(), on_clash=functools.partial(_note, suspects))
        if self._tape.places:  # on a GPU, for which the host waits just once
            masks = (*suspects.values(), *(np.isnan(raw(g)) for g in found.values()))
            if not sum(mask.any().astype(int) for mask in masks):
                return found
        has_gaps = any(map(has_nan, found.values()))
        if not has_gaps and not suspects:
            return found
        used = {key: (untraced(g) != 0) | is_wrapper(g) for key, g in seeds.items()}
        with np.errstate(all="ignore"):
            # A value that is not finite may come of an underflow, whose zero must not pass for a mask.
            mends = has_gaps and all((np.isfinite(self._results[key]) | ~used[key]).all() for key in used)
            steps = self._tape.named_steps()
            suspects = {key: mask for key, mask in suspects.items() if mask.any()}
            if not (mends or (_may_be_used(steps, suspects, used) and self._may_move(steps, suspects))):
                return found
            dependence = self._dependence(steps)
            poles = _poles(dependence, steps, used)
        if not (mends or poles):
            return found
        careful = functools.partial(_careful, dependence, poles, mends)
        found = self._tape.pull(seeds.copy(), _with_adjoint(steps, careful))
        return self._without_derivative_at_nan(found, seeds, steps) if poles else found

    def _without_derivative_at_nan(
        self, found: Cotangents, seeds: Cotangents, steps: list[Step]
    ) -> Cotangents:
        """Every further derivative of a NaN is NaN too, whatever zeros lie on the outer tapes."""
        constants = (x for step in steps for key, x in zip(step.keys, step.inputs) if key is None)
        values: list[Array] = [*seeds.values(), *self._tape.arguments.values(), *constants]
        undefined = np.exp(sum(x.sum().real for x in values if is_wrapper(x)) * np.nan)
        return {key: np.where(np.isnan(g), undefined, g).astype(g.dtype) for key, g in found.items()}

    def _may_move(self, steps: list[Step], suspects: dict[Any, Array]) -> bool:
        """False if every suspect is flat, as the log of a probability that a mask has made 0 is."""
        keys = [key for out_key in suspects for key in as_tuple(out_key)]
        singular = self._dependence(ancestors(steps, keys)).singular
        return any(
            (singular.get(key, False) & mask).any()
            for out_key, mask in suspects.items()
            for key in as_tuple(out_key)
        )

    def _dependence(self, steps: list[Step]) -> Dependence:
        """One sweep serves all the rows of a Jacobian."""
        keys = frozenset(step.out_key for step in steps)
        if (found := self._sweeps.get(keys)) is None:
            found = Dependence(self._tape, steps)
            # Besides that of the whole tape, only the last is kept.
            self._sweeps = {k: old for k, old in self._sweeps.items() if len(k) == len(self._tape.steps)} | {
                keys: found
            }
        return found


def _poles(dependence: Dependence, steps: list[Step], used: Cotangents) -> dict[Any, Parts]:
    """By step, the inputs that sit at a pole and that no structural zero keeps from the result."""
    poles = {}

    def probe(step: Step, g: Any) -> Parts:
        if isinstance(step.op, Op) and not step.reads_values:
            noisy = each(lambda g, y: (g != 0) * dependence.noise(y), as_tuple(g), step.results)
            return plain_gradients(step, like(g, noisy))
        depends, found = dependence.reached(step, each(lambda g: g != 0, as_tuple(g)))
        if any_of(found):
            poles[step.out_key] = found
        return each(lambda mask: mask.astype(np.float32), depends)

    Tape().pull(_as_numbers(used, 1), _with_adjoint(steps, probe))
    return poles


def _careful(
    dependence: Dependence, poles: dict[Any, Parts], mends: bool, step: Step, g: Any
) -> Sequence[Any]:
    """The step's gradients, with NaN at its `poles`. If it `mends`, what is flat beats inf and NaN."""
    _, adjoint, out_key, out, _, wanted, inputs, params = step
    if mends:
        moving = [dependence.moving.get(key, False) for key in as_tuple(out_key)]
        g = like(g, each(lambda g, moves: np.where(moves | np.isfinite(g), g, 0), as_tuple(g), moving))
    gradients = adjoint(g, out, wanted, *inputs, **params)
    if mends and step.reads_values and any_of(broken := each(lambda g: ~np.isfinite(g), as_tuple(g))):
        sound = like(g, each(lambda mask, g: np.where(mask, 0, g), broken, as_tuple(g)))
        reached, _ = dependence.reached(step, broken)
        gradients = each(np.where, reached, gradients, adjoint(sound, out, wanted, *inputs, **params))
    if out_key in poles:
        gradients = each(
            lambda pole, g: np.where(pole & np.isfinite(g), np.nan, g), poles[out_key], gradients
        )
    return gradients


def _note(suspects: dict[Any, Array], step: Step, clashes: list[Array]) -> None:
    """Keep the places in a step's result where a zero cotangent may have beaten a pole."""
    if step.reads_values:
        shape = step.results[0].shape
        masks = (at_finite_point(step, mask) if mask.shape == shape else mask.any() for mask in clashes)
        mask = functools.reduce(np.logical_or, masks)
        if is_device_array(mask) or mask.any():  # a GPU is asked when the pass is over
            suspects[step.out_key] = mask


def _may_be_used(steps: list[Step], suspects: dict[Any, Array], used: Cotangents) -> bool:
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


def _as_numbers(masks: Cotangents, number: float) -> Cotangents:
    return {key: np.where(mask, number, 0.0) for key, mask in masks.items()}
