"""The loop around a function that first summarises a slice in three numbers, and then uses those.

A slice that fits a panel is read once. A longer one is cut into blocks, whose summaries the caller merges
between two runs of the loop; so even a single slice is shared among threads.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import Value
from nbops._backend.simd.packs import aligned, flat
from nbops.special._cpu.panels import (
    WIDTH,
    Part,
    Stream,
    Strides,
    emit,
    fetch,
    pad,
    panel_size,
    prefetch,
    stream,
    vector,
)

Summary = tuple[Value, Value, Value]
#: outer, length, inner; the length of a block; whether a slice lies along the lanes; the phase.
Plan = tuple[int, int, int, int, bool, int]
WHOLE, SUMMARISE, FINISH = range(3)
# Sums are taken in three levels, of at most 16 terms each: about as accurate as pairwise summation.
_RUN, _STRETCH = 16 * WIDTH, 256 * WIDTH


class Panels(NamedTuple):
    """The operands' panels, the same one twice if there is one operand. A result replaces the first."""

    first: np.ndarray
    last: np.ndarray
    size: int
    along: bool
    #: Memory that is needed next. It arrives while sums are computed, where copies would stall on it.
    upcoming: tuple[Stream, Stream, Stream]


def summing(terms: Callable[..., Summary]) -> Callable[..., Summary]:
    """The function that adds up `terms(panels, index, given, like)` over each slice in the panels."""

    @inline
    def sums(panels: Panels, given: Value, like: Value) -> Summary:
        total = stretch = zeros = vector(), vector(), vector()
        for start in range(0, panels.size, _RUN):
            run = zeros
            for k in range(start, min(start + _RUN, panels.size), WIDTH):
                for upcoming in panels.upcoming:
                    prefetch(upcoming, k)
                run = _add(run, terms(panels, k, given, like))
            stretch = _add(stretch, run)
            if (start + _RUN) % _STRETCH == 0:
                total, stretch = _add(total, stretch), zeros
        a, b, c = _add(total, stretch)
        if panels.along:
            return _spread(simd.sum_lanes(a)), _spread(simd.sum_lanes(b)), _spread(simd.sum_lanes(c))
        return a, b, c

    return sums


@inline
def _add(x: Summary, y: Summary) -> Summary:
    return x[0] + y[0], x[1] + y[1], x[2] + y[2]


@inline
def _spread(scalar: float) -> Value:
    return simd.splat(scalar, vector())


@inline
def _part(item: int, plan: Plan) -> tuple[Part, int]:
    """The part that goes in this panel, and where its summary starts in an array (blocks, 3, slices)."""
    outer, length, inner, block, along, _ = plan
    slices, lanes = outer * inner, 1 if along else WIDTH
    groups = slices if along else (slices + WIDTH - 1) // WIDTH
    number, group = (0, item) if block == length else divmod(item, groups)
    first, begin = group * lanes, number * block
    part = Part(first, min(lanes, slices - first), begin, min(block, length - begin), inner, along)
    return part, 3 * number * slices + first


@inline
def _recall(summaries: np.ndarray, at: int, part: Part) -> Value:
    loaded = simd.load(summaries, at, vector(), part.slices)
    return _spread(simd.lane(loaded, 0)) if part.along else loaded


def slicewise(
    summarise: Callable[..., Summary],
    finish: Callable[..., Any],
    paddings: tuple[float, ...],
    kind: Literal["reduce", "map", "park"],
) -> Callable[..., None]:
    """The loop over panels, for as many operands as there are `paddings`.

    `summarise(panels, like)` gives a `Summary`, where `like` has the dtype of the result. By `kind`:

    reduce
        `finish(summary)` gives a tuple of results for each slice.
    map
        `finish(panels, summary, like, fresh)` puts the result in the first panel. `fresh` says that the
        panels are as `summarise` left them, and were not fetched again.
    park
        A map whose first run leaves the first panel in the output, for the caller to rescale there.
    """
    reduces, parks = kind == "reduce", kind == "park"

    @kernel
    def loop(
        start: int,
        stop: int,
        scratch: tuple[np.ndarray, ...],
        operands: tuple[np.ndarray, ...],
        strides: tuple[Strides, ...],
        out: np.ndarray,
        summaries: np.ndarray,
        plan: Plan,
    ) -> None:
        outer, length, inner, _, along, phase = plan
        first, last, out, summaries = aligned(scratch[0]), aligned(scratch[-1]), flat(out), flat(summaries)
        slices, out_strides, like = outer * inner, (length * inner, inner, 1), simd.splat(0.0, out)
        for item in range(start, stop):
            (part, at), following = _part(item, plan), _part(item + 1, plan)[0]
            source = stream(flat(operands[0]), strides[0], following)
            upcoming = (
                source,
                stream(flat(operands[-1]), strides[-1], following) if len(paddings) > 1 else source,
                source if reduces else stream(out, out_strides, part),
            )
            panels = Panels(first, last, panel_size(part.length, along), along, upcoming)
            if not (reduces and phase == FINISH):
                for i in range(len(paddings)):
                    pad(last if i else first, part, paddings[i])
                    fetch(flat(operands[i]), strides[i], last if i else first, part)
            if phase == FINISH:
                summary = (
                    _recall(summaries, at, part),
                    _recall(summaries, at + slices, part),
                    _recall(summaries, at + 2 * slices, part),
                )
            else:
                summary = summarise(panels, like)
            if phase == SUMMARISE:
                for i in range(3):
                    simd.store(summaries, at + i * slices, summary[i], part.slices)
            elif reduces:
                for i, result in enumerate(finish(summary)):
                    simd.store(out, part.first + i * slices, result, part.slices)
            else:
                finish(panels, summary, like, phase == WHOLE)
            if not reduces and (parks or phase != SUMMARISE):
                emit(out, out_strides, first, part)

    return loop
