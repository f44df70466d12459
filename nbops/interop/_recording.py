"""A run on nbops's tape, kept so that the backward pass need not repeat it.

Unlike `vjp`, this copies no argument. The bridge answers for their not changing.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbops._core import Array
from nbops.autodiff.box import LARGE, raw
from nbops.autodiff.kinks import backward_pass
from nbops.autodiff.seeds import pull_foreign
from nbops.autodiff.tape import Cotangents, Tape, as_tuple, new_key
from nbops.autodiff.traced import Traced
from nbops.interop._plan import Plan, arrays_in, with_arrays


class Recording:
    """What the backward pass needs of a run, for the gradients in the `operands` of these indices."""

    __slots__ = ("_results", "_tape", "operands")

    def __init__(self, tape: Tape, operands: Sequence[int], results: Sequence[Any]) -> None:
        self._tape, self.operands = tape, operands
        self._results = [(y.key, y.value) if type(y) is Traced else (None, y) for y in results]

    @property
    def values(self) -> list[Array]:
        return [value for _, value in self._results]

    def pull(self, results: Sequence[int], cotangents: Sequence[Array]) -> list[Array]:
        """From the cotangents of the results of these indices. A gradient may be a view of anything."""
        seeds: Cotangents = {}
        for i, g in zip(results, cotangents):
            key, value = self._results[i]
            if key is not None:
                g = g.astype(value.dtype, copy=False)
                seeds[key] = seeds[key] + g if key in seeds else g
        found = pull_foreign(backward_pass(self._tape, self._results), seeds)
        return [found[key] if key in found else np.zeros_like(x) for key, x in self._tape.arguments.items()]

    def holds(self, y: np.ndarray) -> bool:
        """Whether a write to `y` might change a gradient. A small array is copied sooner than found."""
        return y.size <= LARGE or any(np.may_share_memory(x, y) for x in self._saved())

    def _saved(self) -> Iterator[np.ndarray]:
        for step in self._tape.named_steps():
            yield from (x for x in (*step.inputs, *as_tuple(step.out)) if type(x) is np.ndarray)


def is_worth_recording(plan: Plan, arrays: Sequence[Array]) -> bool:
    """A function of a few elements is one quick kernel, which takes less time than to keep its tape."""
    for x in arrays:
        if x.size > LARGE:
            return True
    return plan.is_member


def record(
    run: Callable[..., Any], arrays: Sequence[Array], operands: Sequence[int]
) -> tuple[Any, Recording | None]:
    """`run(*arrays)`, and its recording. A call with no derivative has none, and still gives its value."""
    given: list[Any] = list(arrays)
    tape, arguments = Tape(), {}
    for i in operands:
        arguments[key := new_key()] = given[i]
        given[i] = Traced(given[i], tape, key)
    tape.start(arguments)
    try:
        out = run(*given)
    except Exception:  # the plain run raises again if the fault is in the values
        out = None
    finally:
        tape.stop()
    if out is None:
        return run(*arrays), None
    results = arrays_in(out)
    return with_arrays(out, list(map(raw, results))), Recording(tape, operands, results)
