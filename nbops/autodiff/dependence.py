"""Which elements of a tape's values move with its arguments, and which depend on which within a step.

A slope of 0 does not tell: that of x² is 0 at the root, and that of 0 · x or exp(x - inf) everywhere near
it. So each adjoint is also run at a point nearby, on random numbers that cannot cancel by chance.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.cotangent import fit_cotangent
from nbops._core import Array, Op, Spec, Wanted, beside, is_wrapper
from nbops.autodiff.box import raw
from nbops.autodiff.tape import Cotangents, Key, Step, Tape, as_tuple, like, new_key
from nbops.autodiff.traced import Traced

# Small enough that what has overflowed or saturated stays so, and large enough for float16 to show.
_RELATIVE_NUDGE = 2.0**-10
# Where a 0 goes: inside every domain that has 0 for an end, and safe to raise to a power.
_NUDGED_ZERO = 2.0**-4

#: For each input or each result of a step, an array or None.
Parts = list[Any]


class Dependence:
    """One sweep forwards finds the elements that are `moving`. An infinity does not move, unless it is
    `singular`: it comes from a pole, as log(w) does at 0, and not from a constant or an overflow."""

    def __init__(self, tape: Tape) -> None:
        self._rng = np.random.default_rng(0)
        self._moving: dict[Key, Array] = dict.fromkeys(tape.arguments, np.True_)
        self._singular: dict[Key, Array] = {}
        tangents = {key: self._noise(x) for key, x in tape.arguments.items()}
        steps = tape.named_steps()
        last_use = {key: step for step in steps for key in step.keys}
        for step in steps:
            self._sweep(step, tangents, tape.places.get(step.out_key))
            for key in step.keys:
                if last_use[key] is step:
                    tangents.pop(key, None)

    def slopes(self, step: Step, masks: Sequence[Array | None]) -> tuple[Parts, Parts]:
        """The gradients for a cotangent that is 0 outside the results' `masks`: at the point, and nearby."""
        # A user's rule cannot be nudged, but gives NaN for NaN wherever it depends on it.
        factor = 1 if isinstance(step.op, Op) else np.nan
        parts = each(lambda mask, y: np.where(mask, factor * self._noise(y), 0), masks, step.results)
        g = like(step.out_key, parts)
        here = plain_gradients(step, g)
        if not step.reads_values:
            return here, here
        out = like(step.out_key, list(map(self._nudged, step.results, as_tuple(step.out_key))))
        return here, plain_gradients(step._replace(out=out, inputs=self._nudged_inputs(step)), g)

    def poles(self, step: Step, here: Parts, near: Parts) -> Parts:
        """Where these `slopes` show a pole. Unlike an overflow or an infinite constant, it is gone nearby."""
        # A matrix op reads its factors, which no nudge reaches: there, only a constant is no pole.
        is_factored = step.op.family == "batched" and not _takes_infinity(step)

        def is_pole(slope: Array, nearby: Array, key: Key) -> Array:
            changes = np.isfinite(nearby) | (np.isnan(slope) != np.isnan(nearby))
            return ~np.isfinite(slope) & (changes | (is_factored & self._moving.get(key, False)))

        return each(is_pole, here, near, step.keys)

    def _sweep(self, step: Step, tangents: Cotangents, place: Array | None) -> None:
        """Find what moves in the step's results, and give them tangents."""
        given = [
            self._noise(x) if key is None and is_wrapper(x) else tangents.get(key)
            for key, x in zip(step.keys, step.inputs)
        ]
        sources = each(
            lambda mask, x: mask * self._noise(x), [self._singular.get(key) for key in step.keys], step.inputs
        )
        here = near = _push(step, given, place)
        singular: Parts = [np.False_] * len(here)
        if step.reads_values and any(tangent is not None for tangent in here):
            nudged = step._replace(inputs=self._nudged_inputs(step))
            # A saved result of 0 or inf stands for saturation, unless a pole or a cone's tip gave it.
            out = like(step.out_key, [self._nudge(raw(y), np.True_, np.True_) for y in step.results])
            unsaturated = nudged._replace(out=out)
            near = _push(unsaturated if step.op.kink == "cone" else nudged, given, place)
            singular = each(lambda tangent, i: _is_at_pole(step, nudged, i, tangent), here, range(len(here)))
            # An extremum chooses by comparing its result with its inputs, which a nudge would upset.
            inherited = _push(step if step.op.kink in ("maximum", "minimum") else unsaturated, sources, place)
        else:
            inherited = _push(step, sources, place)

        for i, (key, y) in enumerate(zip(as_tuple(step.out_key), step.results)):
            if here[i] is None:
                continue
            from_pole: Array = singular[i] | (inherited[i] is not None and inherited[i] != 0)
            moving = (here[i] != 0) | (near[i] != 0) | from_pole
            self._moving[key] = np.True_ if moving.all() else moving
            if from_pole.any():
                self._singular[key] = from_pole
            # A linear step hands on the tangent itself, so that x - x is seen to be flat.
            tangents[key] = moving * self._noise(y) if step.reads_values else here[i]

    def _noise(self, x: Array | Spec) -> Array:
        """Random numbers from 1 to 2, turned a little if they are complex."""
        noise = 1 + self._rng.random(x.shape)
        return np.asarray(noise + 0.5j / noise if x.dtype.kind == "c" else noise, x.dtype)

    def _nudged_inputs(self, step: Step) -> list[Any]:
        return list(map(self._nudged, step.inputs, step.keys))

    def _nudged(self, x: Any, key: Key | None) -> Any:
        if key is None:  # a constant, which an outer tape may move
            return self._nudge(raw(x), np.True_, np.False_) if is_wrapper(x) else x
        return self._nudge(raw(x), self._moving.get(key, np.False_), self._singular.get(key, np.False_))

    def _nudge(self, x: Any, moving: Array, singular: Array) -> Any:
        if type(x) is Spec or x.dtype.kind not in "fc":
            return x
        noise = self._noise(x)
        near = np.where(x == 0, _NUDGED_ZERO * noise, x * (1 - _RELATIVE_NUDGE * noise))
        near = np.where(np.isinf(x) & singular, np.where(x.real < 0, -noise, noise), near)
        return np.where(moving, near, x)


def each(function: Callable[..., Array], *rows: Sequence[Any]) -> Parts:
    """`map`, in which a None in the first row stays None."""
    return [None if parts[0] is None else function(*parts) for parts in zip(*rows)]


def at_finite_point(step: Step, mask: Array) -> Array:
    """`mask`, of the places where a slope is not finite, less those that a value of inf or NaN explains."""
    first = step.results[0]
    if step.op.family != "elementwise" or mask.shape != first.shape:
        return mask
    for x in step.results if step.op.reads == "output" else step.inputs:
        if type(x) is not Spec:
            mask = mask & np.isfinite(raw(x))
    return mask if type(first) is Spec else mask & ~np.isnan(raw(first))


def _takes_infinity(step: Step) -> bool:
    return any(np.isinf(raw(x)).any() for x in step.inputs if type(x) is not Spec)


def _is_at_pole(step: Step, nudged: Step, result: int, tangent: Array) -> Array:
    steep = at_finite_point(step, ~np.isfinite(tangent))
    if step.op.family != "elementwise":
        return steep & (not _takes_infinity(step))
    if not steep.any() or step.op.reads == "output":
        return steep
    overflows = np.isinf(as_tuple(step.op(*nudged.inputs, **step.params))[result])
    return steep & ~overflows


def plain_gradients(step: Step, g: Any, wanted: Wanted | None = None) -> Parts:
    """What the step's adjoint gives, with no outer tape looking on."""
    wanted, out = wanted or step.wanted, like(step.out_key, list(map(raw, step.results)))
    found = step.adjoint(g, out, wanted, *map(raw, step.inputs), **step.params)
    return [gradient if want else None for gradient, want in zip(found, wanted)]


def _push(step: Step, tangents: Parts, place: Array | None) -> Parts:
    """The tangents of the step's results. Its adjoint is linear, and the pullback of that is its Jacobian."""
    wanted = tuple(tangent is not None for tangent in tangents)
    if not any(wanted):
        return [None] * len(step.results)
    ones = [beside(np.ones(y.shape, y.dtype), place) if y.dtype.kind in "fc" else None for y in step.results]
    if isinstance(step.op, Op):
        tape = Tape()
        tape.recording = True
        g = each(lambda one: Traced(one, tape, new_key()), ones)
        seeds: Cotangents = {}
        with contextlib.suppress(NotImplementedError):
            for gradient, tangent, x in zip(
                plain_gradients(step, like(step.out_key, g), wanted), tangents, step.inputs
            ):
                if gradient is not None and is_wrapper(gradient):
                    gradient = fit_cotangent(gradient, x)
                    seeds[gradient.key] = seeds.get(gradient.key, 0) + beside(tangent, gradient)
            found = tape.pull(seeds)
            return each(lambda box: found.get(box.key), g)
    # An adjoint that cannot be traced leaves all its results to move.
    return each(lambda one: np.nan * one, ones)
