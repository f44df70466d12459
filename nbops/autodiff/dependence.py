"""Which elements of a tape's values vary with its arguments, and which depend on which within a step.

A slope of 0 does not tell: that of x² is 0 at the root, and that of 0 · x or exp(x - inf) everywhere near
it. So each adjoint is also run at a point nearby, on random numbers that cannot cancel by chance.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nbops._array.linalg.matmul import product
from nbops._core import Array, Op, Spec, is_wrapper, quotient, scale
from nbops.autodiff.box import raw
from nbops.autodiff.steps import Parts, any_of, each, jvp, plain_gradients
from nbops.autodiff.tape import Cotangents, Key, Step, Tape, as_tuple, like

#: A mask over a value's elements, or one flag for all of them.
Mask = Array | np.bool_ | bool

# Small enough that what has overflowed or saturated stays so, and large enough for float16 to show.
_RELATIVE_PERTURBATION = 2.0**-10
# Where a 0 goes: inside every domain that has 0 for an end, and safe to raise to a high power.
_PERTURBED_ZERO = 0.4
# Displacements that cancel to within this many roundings have cancelled altogether.
_ROUNDINGS = 32


class Dependence:
    """One sweep forwards over `steps` carries a small random displacement of the arguments to each value.

    An element is `varying` if its displacement is more than rounding. An infinity is constant, unless it
    is `singular`: it comes from a pole, as log(w) does at 0, and not from a constant or an overflow.
    """

    def __init__(self, tape: Tape, steps: list[Step]) -> None:
        self.out_keys = [step.out_key for step in steps]
        self._rng = np.random.default_rng(0)
        self.varying: dict[Key, Mask] = dict.fromkeys(tape.arguments, np.True_)
        self.singular: dict[Key, Array] = {}
        displacements = {key: self._displacement(x) for key, x in tape.arguments.items()}
        last_use = {key: step for step in steps for key in step.keys}
        for step in steps:
            if step.op in tape.scans:
                step.op()
            self._sweep(step, displacements, tape.devices.get(step.out_key))
            for key in step.keys:
                if last_use[key] is step:
                    displacements.pop(key, None)

    def dependencies(self, step: Step, masks: Sequence[Array | None]) -> tuple[Parts, Parts]:
        """For each input, where the results under `masks` depend on it, and where it is then at a pole."""
        g = like(step.out_key, each(lambda mask, y: np.where(mask, self.noise(y), 0), masks, step.results))
        here, used = each(raw, plain_gradients(step, g)), [mask for mask in masks if mask is not None]
        if not isinstance(step.op, Op):
            # A user's rule cannot be perturbed. One that keeps the shape is taken to be elementwise.
            shapes, is_used = [mask.shape for mask in used], any_of(used)
            return each(lambda x: (x != 0) | (used[0] if shapes == [x.shape] else is_used), here), []
        near, *others = (plain_gradients(nearby, g) for nearby in self._nearby(step, step.out_key))
        depends = each(_any_nonzero, here, near, *others)
        if self._has_stale_factors(step) and any_of(used):
            depends = each(lambda mask, key: mask | self.singular.get(key, False), depends, step.keys)
        # A matrix op's saved factors are not perturbed. So an infinite slope in a varying input is a pole.
        is_factored = _is_factored(step.op) and not _takes_infinity(step)

        def is_pole(slope: Array, nearby: Array, key: Key) -> Array:
            """Unlike an overflow or an infinite constant, a pole is gone nearby."""
            changes = np.isfinite(nearby) | (np.isnan(slope) != np.isnan(nearby))
            return ~np.isfinite(slope) & (changes | (is_factored & self.varying.get(key, False)))

        return depends, each(is_pole, here, near, step.keys)

    def _sweep(self, step: Step, displacements: Cotangents, device: Array | None) -> None:
        given = [
            self._displacement(x) if key is None and is_wrapper(x) else displacements.get(key)
            for key, x in zip(step.keys, step.inputs)
        ]
        if all(shift is None for shift in given):
            return
        tangents = jvp(step, given, device)
        shifts = _secants(step, given, tangents, device) if step.reads_values else tangents
        singular = self._from_poles(step, tangents, device)
        for key, y, shift, from_pole in zip(as_tuple(step.out_key), step.results, shifts, singular):
            if shift is None:
                continue
            if isinstance(step.op, Op) and step.op.signature.is_elementwise and not step.reads_values:
                terms = functools.reduce(np.maximum, (abs(x) for x in given if x is not None))
                shift = np.where(abs(shift) < _ROUNDINGS * np.finfo(y.dtype).eps * terms, 0, shift)
            is_unknown = from_pole | ~np.isfinite(shift)
            if is_unknown.any():
                shift = np.where(is_unknown, self._displacement(y), shift)
            if from_pole.any():
                self.singular[key] = from_pole
            varying = shift != 0
            displacements[key], self.varying[key] = shift, np.True_ if varying.all() else varying

    def _from_poles(self, step: Step, tangents: Parts, device: Array | None) -> Parts:
        """For each result, where it is at a pole of this step, or follows from one of an earlier step."""
        found: Parts = [np.False_] * len(step.results)
        if step.reads_values:
            for i, tangent in enumerate(tangents):
                if tangent is not None and (steep := at_finite_point(step, ~np.isfinite(tangent))).any():
                    found[i] = steep & ~self._overflows(step, i)
        masks = [self.singular.get(key) for key in step.keys]
        sources = each(lambda mask, x: mask * self.noise(x), masks, step.inputs)
        if all(source is None for source in sources):
            return found
        if self._has_stale_factors(step):
            return [np.True_] * len(found)
        # An extremum chooses by comparing its result with its inputs, which a perturbation would upset.
        is_perturbed = step.reads_values and step.op.kink not in ("maximum", "minimum")
        for nearby in self._nearby(step, None) if is_perturbed else [step]:
            pushed = jvp(nearby, sources, device)
            if step.op in (scale, quotient):  # where a flat zero has won, nothing gets through
                pushed = each(lambda tangent, g: np.where(g == 0, 0, tangent), pushed, nearby.inputs)
            found = [own if tangent is None else own | (tangent != 0) for own, tangent in zip(found, pushed)]
        return found

    def _overflows(self, step: Step, result: int) -> Array | np.bool_:
        """Where a slope that is not finite stays so nearby, and is no pole."""
        if not step.op.signature.is_elementwise:
            return np.bool_(_takes_infinity(step))
        if step.op.reads == "output":
            return np.False_
        nearby = next(self._nearby(step, step.out_key))
        return np.isinf(as_tuple(step.op(*nearby.inputs, **step.params))[result])

    def _has_stale_factors(self, step: Step) -> bool:
        """Whether a pole's infinity went into a matrix op, whose saved factors cannot be perturbed."""
        return (
            step.reads_values
            and _is_factored(step.op)
            and any(
                (np.isinf(raw(x)) & self.singular[key]).any()
                for key, x in zip(step.keys, step.inputs)
                if key in self.singular and type(x) is not Spec
            )
        )

    def noise(self, x: Array | Spec) -> Array:
        """Random numbers from 1 to 2, with a small imaginary part if `x` is complex."""
        noise = 1 + self._rng.random(x.shape)
        return np.asarray(noise + 0.5j / noise if x.dtype.kind == "c" else noise, x.dtype)

    def _displacement(self, x: Array | Spec) -> Array:
        """Large enough that its third power still shows beside it, when the lower ones cancel."""
        size = 1 if type(x) is Spec else np.where(np.isfinite(x := raw(x)), np.maximum(abs(x), 1), 1)
        return np.finfo(x.dtype).eps ** 0.2 * size * self.noise(x)

    def _nearby(self, step: Step, out_key: Any) -> Iterator[Step]:
        """The step with its varying elements perturbed. With no `out_key`, all results count as singular.

        Beside a pole a 0 or an infinity may turn into a number of any size, and one of our choice could
        underflow. So a second step has NaN for them. It is not enough alone, since some ops skip NaN.
        """
        values = (*step.inputs, *step.results)
        marks = [
            (self.varying.get(key, key is None and is_wrapper(x)), self.singular.get(key, False))
            for key, x in zip((*step.keys, *(as_tuple(out_key) if out_key is not None else ())), values)
        ]
        marks += [(True, True)] * (len(values) - len(marks))
        for unknown in (1, np.nan) if any(singular is not False for _, singular in marks) else (1,):
            perturbed = [self._perturb(raw(x), *mark, unknown) for x, mark in zip(values, marks)]
            count = len(step.inputs)
            yield step._replace(inputs=perturbed[:count], out=like(step.out_key, perturbed[count:]))

    def _perturb(self, x: Any, varying: Mask, singular: Mask, unknown: float) -> Any:
        if varying is False or type(x) is Spec or x.dtype.kind not in "fc":
            return x
        noise = self.noise(x)
        near = np.where(x == 0, _PERTURBED_ZERO * noise, x * (1 - _RELATIVE_PERTURBATION * noise))
        near = np.where(np.isinf(x) & singular, np.where(x.real < 0, -noise, noise), near)
        return np.where(varying, np.where(singular & ((x == 0) | np.isinf(x)), unknown * near, near), x)


def _secants(step: Step, given: Parts, tangents: Parts, device: Array | None) -> Parts:
    """The displacements of the results, from the slopes halfway. Equal formulas on equal numbers get equal
    ones, so the distance of x / s from x / s is seen to be flat."""
    if step.op.kink in ("maximum", "minimum"):
        return tangents
    inputs = [
        x if shift is None or type(x) is Spec else raw(x) + shift / 2 for x, shift in zip(step.inputs, given)
    ]
    out = step.out
    if step.op.kink == "cone":
        out = np.where(raw(out) == 0, 1, raw(out))
    shifts = jvp(step._replace(out=out, inputs=inputs), given, device)
    results = list(map(raw, step.results))
    if type(results[0]) is Spec and step.op.signature.is_elementwise:
        results = list(as_tuple(step.op(*map(raw, step.inputs), **step.params)))

    def settled(shift: Array, tangent: Array, y: Array) -> Array:
        # Halfway may be so far that the op has saturated there.
        shift = np.where(np.isfinite(tangent) & (abs(shift) < abs(tangent) / 2), tangent, shift)
        if type(y) is Spec:
            return shift
        if step.op.reads == "output":  # no input is saved to go halfway with, so any curvature will do
            shift = shift * (1 + shift / np.where(y == 0, 1, y) / 3)
        return np.where((y + shift == y) | np.isinf(y), 0, shift)

    return each(settled, shifts, tangents, results)


def at_finite_point(step: Step, mask: Array) -> Array:
    """`mask`, of the elements where a slope is not finite, less those that a value of inf or NaN explains."""
    first = step.results[0]
    if not step.op.signature.is_elementwise or mask.shape != first.shape:
        return mask
    for x in step.results if step.op.reads == "output" else step.inputs:
        if type(x) is not Spec:
            mask = mask & np.isfinite(raw(x))
    return mask if type(first) is Spec else mask & ~np.isnan(raw(first))


def _any_nonzero(*arrays: Array) -> Array:
    return functools.reduce(np.logical_or, (x != 0 for x in arrays))


def _is_factored(op: Op) -> bool:
    return op.signature.is_batched and op is not product


def _takes_infinity(step: Step) -> bool:
    return any(np.isinf(raw(x)).any() for x in step.inputs if type(x) is not Spec)
