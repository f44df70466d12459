"""The list of steps that a function took, and the walk back along it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._array.cotangent import fit_cotangent
from nbops._array.subscript import Patch
from nbops._core import Array, Gradients, Spec, Wanted

#: Names a value on a tape. Steps refer to one another only by key, so no chain is too long to free.
Key = int
#: adjoint, keys of the results, results, keys of the inputs (None for a constant), wanted, inputs, params
Step = tuple[Callable[..., Gradients], Any, Any, Sequence[Any], Wanted, Sequence[Any], dict[str, Any]]

new_key = itertools.count().__next__


class Tape:
    """One differentiation. A tape made later has a higher `level`, and treats the arrays of earlier
    ones as constants: that keeps nested gradients apart, with no state that threads would share."""

    __slots__ = ("arguments", "constants", "has_custom_rule", "level", "recording", "steps")

    def __init__(self) -> None:
        self.level, self.recording = new_key(), False
        self.arguments: dict[Key, Spec] = {}
        self.steps: list[Step] = []
        self.constants: dict[Any, np.ndarray] = {}
        self.has_custom_rule = False

    def start(self, arguments: dict[Key, Array]) -> None:
        self.arguments = {key: Spec(x.shape, x.dtype) for key, x in arguments.items()}
        self.recording = True

    def stop(self) -> None:
        self.recording = False

    def pull(self, cotangents: dict[Key, Array]) -> dict[Key, Array]:
        """Turn the cotangents of some results into those of the arguments, in place."""
        patched: dict[Key, np.ndarray] = {}
        take, ndarray = cotangents.pop, np.ndarray
        # A partial that a zero cotangent cancels may well be inf or NaN on the way.
        with np.errstate(all="ignore"):
            for adjoint, out_key, out, keys, wanted, inputs, params in reversed(self.steps):
                g: Any
                if type(out_key) is tuple:
                    g = tuple(take(key, None) for key in out_key)
                    if all(part is None for part in g):
                        continue
                elif (g := take(out_key, None)) is None:
                    continue
                if patched:
                    patched.pop(out_key, None)
                for i, gradient in enumerate(adjoint(g, out, wanted, *inputs, **params)):
                    if gradient is None or not wanted[i]:
                        continue
                    key, x = keys[i], inputs[i]
                    if (
                        type(gradient) is not ndarray
                        or gradient.shape != x.shape
                        or gradient.dtype is not x.dtype
                    ):
                        if type(gradient) is Patch:
                            _add_patch(cotangents, patched, key, gradient, x)
                            continue
                        gradient = fit_cotangent(gradient, x)
                    cotangents[key] = cotangents[key] + gradient if key in cotangents else gradient
        return cotangents


def _add_patch(
    cotangents: dict[Key, Array], patched: dict[Key, np.ndarray], key: Key, patch: Patch, x: Array
) -> None:
    """Add in place, into an array that only `patched` knows, so that a loop over x[i] takes linear time."""
    total = cotangents.get(key)
    if total is None:
        total = patched[key] = np.zeros(x.shape, x.dtype)
    elif not isinstance(total, np.ndarray | np.generic):
        cotangents[key] = total + patch.dense(x.shape)
        return
    elif total is not patched.get(key):
        total = patched[key] = np.array(total)
    total[patch.at] += patch.values
    cotangents[key] = total
