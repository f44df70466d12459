"""One step of a tape by itself: its gradients and its tangents, on plain values."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.cotangent import fit_cotangent
from nbops._array.indexing.subscript import items
from nbops._core import Array, Op, Wanted, is_wrapper, on_device_of
from nbops.autodiff.box import raw
from nbops.autodiff.tape import Cotangents, Step, Tape, like, new_key
from nbops.autodiff.traced import Traced

#: For each input or each result of a step, an array or None.
Parts = list[Any]


def each(function: Callable[..., object], *rows: Sequence[Any]) -> Parts:
    """`map`, in which a None in the first row stays None."""
    return [None if parts[0] is None else function(*parts) for parts in zip(*rows)]


def any_of(masks: Parts) -> bool:
    return any(mask is not None and mask.any() for mask in masks)


def plain_gradients(step: Step, g: Any, wanted: Wanted | None = None) -> Parts:
    """What the step's adjoint gives on plain values, so that no outer tape records it."""
    wanted, out = wanted or step.wanted, like(step.out_key, list(map(raw, step.results)))
    found = step.adjoint(g, out, wanted, *map(raw, step.inputs), **step.params)
    return [gradient if want else None for gradient, want in zip(found, wanted)]


def jvp(step: Step, tangents: Parts, device: Array | None) -> Parts:
    """The tangents of the step's results. Its adjoint is linear, and the pullback of that is its Jacobian."""
    if step.op is items:  # whose adjoint would take the time of the whole array
        return [items(tangents[0], **step.params)]
    ones = [
        on_device_of(np.ones(y.shape, y.dtype), device) if y.dtype.kind in "fc" else None
        for y in step.results
    ]
    if isinstance(step.op, Op):
        tape = Tape()
        tape.recording = True
        g = each(lambda one: Traced(one, tape, new_key()), ones)
        wanted = tuple(tangent is not None for tangent in tangents)
        seeds: Cotangents = {}
        with contextlib.suppress(NotImplementedError):
            gradients = plain_gradients(step, like(step.out_key, g), wanted)
            for gradient, tangent, x in zip(gradients, tangents, step.inputs):
                if is_wrapper(gradient):
                    box: Any = fit_cotangent(gradient, x)
                    seeds[box.key] = seeds.get(box.key, 0) + on_device_of(tangent, box)
            found = tape.pull(seeds)
            return each(lambda box: found.get(box.key), g)
    # With an adjoint that cannot be traced, the tangents are unknown.
    return each(lambda one: np.nan * one, ones)
