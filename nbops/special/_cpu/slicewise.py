"""The loop around a function that first summarises a slice in three numbers, and then uses those.

A slice that fits a panel is read once. A longer one is cut into blocks, whose summaries the caller merges
between two runs of the loop; so even a single slice is shared among threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._jit import inline, kernel, simd
from nbops._jit.simd import Value
from nbops.special._cpu.panels import WIDTH, Part, Strides, emit, fetch, new_panel, panel_size, vector

Summary = tuple[Value, Value, Value]
WHOLE, SUMMARISE, FINISH = range(3)
# Sums restart after so many elements, which keeps their error near that of pairwise summation.
_RUN = 32 * WIDTH


class Panels(NamedTuple):
    """The operands' panels, the same one twice if there is one operand. A result replaces the first."""

    first: np.ndarray
    last: np.ndarray
    size: int
    along: bool


def summing(terms: Callable[..., Summary]) -> Callable[..., Summary]:
    """The function that adds up `terms(panels, index, *given)` over each slice in the panels."""

    @inline
    def sums(panels: Panels, given: Value, like: Value) -> Summary:
        a = b = c = vector()
        for start in range(0, panels.size, _RUN):
            run_a = run_b = run_c = vector()
            for k in range(start, min(start + _RUN, panels.size), WIDTH):
                term = terms(panels, k, given, like)
                run_a, run_b, run_c = run_a + term[0], run_b + term[1], run_c + term[2]
            a, b, c = a + run_a, b + run_b, c + run_c
        if panels.along:
            return _spread(simd.sum_lanes(a)), _spread(simd.sum_lanes(b)), _spread(simd.sum_lanes(c))
        return a, b, c

    return sums


@inline
def _spread(scalar: float) -> Value:
    return simd.splat(scalar, vector())


@inline
def _recall(summaries: np.ndarray, at: int, part: Part) -> Value:
    loaded = simd.load(summaries, at + part.first, vector(), part.slices)
    return _spread(simd.lane(loaded, 0)) if part.along else loaded


def slicewise(
    summarise: Callable[..., Summary], finish: Callable[..., Any], paddings: tuple[float, ...], reduces: bool
) -> Callable[..., None]:
    """The loop over panels, for as many operands as there are `paddings`.

    `summarise(panels, like)` gives a `Summary`. If it `reduces`, `finish(summary)` gives a tuple of results
    for each slice. If not, `finish(panels, summary, like, fresh)` fills the first panel with the result;
    `fresh` says that the panels are as `summarise` left them. `like` has the dtype of the result.
    """

    @kernel
    def loop(
        start: int,
        stop: int,
        operands: tuple[np.ndarray, ...],
        strides: tuple[Strides, ...],
        out: np.ndarray,
        summaries: np.ndarray,
        plan: tuple[int, int, int, int, bool, int],
    ) -> None:
        outer, length, inner, block, along, phase = plan
        slices, lanes, like = outer * inner, 1 if along else WIDTH, simd.splat(0.0, out)
        groups = (slices + lanes - 1) // lanes
        first = new_panel(panel_size(block, along))
        last = new_panel(first.size) if len(paddings) > 1 else first
        for item in range(start, stop):
            number, group = (0, item) if item < groups else divmod(item, groups)
            at, begin = group * lanes, number * block
            part = Part(at, min(lanes, slices - at), begin, min(block, length - begin), inner, along)
            panels = Panels(first, last, panel_size(part.length, along), along)
            if not (reduces and phase == FINISH):
                for i in range(len(paddings)):
                    fetch(operands[i], strides[i], last if i else first, part, paddings[i])
            if phase == FINISH:
                summary = (
                    _recall(summaries, 0, part),
                    _recall(summaries, slices, part),
                    _recall(summaries, 2 * slices, part),
                )
            else:
                summary = summarise(panels, like)
            if phase == SUMMARISE:
                for i in range(3):
                    simd.store(summaries, (3 * number + i) * slices + at, summary[i], part.slices)
            elif reduces:
                for i, result in enumerate(finish(summary)):
                    simd.store(out, i * slices + at, result, part.slices)
            else:
                finish(panels, summary, like, phase == WHOLE)
                emit(out, (length * inner, inner, 1), first, part)

    return loop
