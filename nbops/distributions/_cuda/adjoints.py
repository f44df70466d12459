"""From the cotangents of values to the gradient of a table.

With few values to a row, each class goes through them all. Many are first added up by class.
"""

from typing import Any

import numpy as np

from nbops._backend.simd import load, store
from nbops._core import scale
from nbops._gpu import DeviceArray, Kernel, arange, empty, kernel, kernel_factory
from nbops.distributions._cpu.categorical import _is_class as is_class
from nbops.distributions._cuda.normalisers import known_normalisers, normaliser, normalisers, weight
from nbops.distributions._cuda.teams import (
    ZERO,
    Cut,
    as_table,
    cut_of,
    doubles,
    first_turn,
    launch,
    member,
    piece_of,
    task_in,
    turn_step,
    with_teams,
)
from nbops.indexing import segment_sum

# A value costs each class about 6 instructions, and the other route costs it a dozen passes over memory.
_FEW_VALUES = 128


def log_prob_gradient(g: Any, logits: Any, values: Any) -> DeviceArray:
    """Each value adds g · (one_hot(value) - softmax(logits)) to its row."""
    (rows, repeats), cut, table = values.shape, cut_of(logits.shape[1]), as_table(logits)
    if repeats > _FEW_VALUES:
        values = doubles(values)
        hits = _by_class(g, np.where(np.floor(values) == values, values, -1), cut.classes)
        return _gradient_from_hits(hits, table, cut).astype(table.dtype, copy=False)
    out, known = empty(table.shape, table.dtype), known_normalisers(False, table, cut)
    inputs = table, known, doubles(values), doubles(g)
    launch(_log_prob_gradient(cut.team_bits), rows * cut.pieces, cut, repeats, *inputs, out)
    return out


def spread(below: Any, above: Any, edges: Any, logits: Any) -> DeviceArray:
    """Each edge adds `below` to the classes below it and `above` to the others.

    Unless `logits` is empty, each row is then multiplied by its softmax.
    """
    (rows, repeats), cut, table = edges.shape, cut_of(logits.shape[1]), as_table(logits)
    if repeats > _FEW_VALUES:
        counts = np.fmin(np.fmax(doubles(edges), 0), cut.classes)
        from_right = np.cumsum(_by_class(below, cut.classes - counts, cut.classes), axis=1)[:, ::-1]
        total = from_right + np.cumsum(_by_class(above, counts, cut.classes), axis=1)
        if table.size:
            total = scale(total, _softmax(table, cut)[0])
        return total.astype(table.dtype, copy=False)
    out, known = empty((rows, cut.classes), table.dtype), known_normalisers(False, table, cut)
    inputs = table, known, *map(doubles, (edges, below, above))
    launch(_spread(cut.team_bits), rows * cut.pieces, cut, repeats, *inputs, out)
    return out


def _by_class(g: Any, places: Any, classes: int) -> Any:
    """Each row's sum of `g` at each class. A place that is no class is left out."""
    rows = len(places)
    ids = np.where((places >= 0) & (places < classes), places + classes * arange(rows)[:, None], -1)
    return segment_sum(doubles(g).ravel(), ids.astype(np.int64).ravel(), rows * classes).reshape(
        rows, classes
    )


def _softmax(logits: DeviceArray, cut: Cut) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """The softmax, where the top is, and the rest."""
    top, rest = normalisers(logits, cut).reshape(2, len(logits), 1)
    at_top = logits == top
    return np.where(at_top, 1.0, np.exp(logits - top)) / (1 + rest), at_top, rest


def _gradient_from_hits(hits: DeviceArray, table: DeviceArray, cut: Cut) -> DeviceArray:
    softmax, at_top, rest = _softmax(table, cut)
    dominant = at_top & (rest < 1)
    on_others = np.sum(np.where(dominant, 0.0, hits), axis=1, keepdims=True)
    pulled = scale(np.sum(hits, axis=1, keepdims=True), softmax)
    return np.where(dominant, (hits * rest - on_others) / (1 + rest), hits - pulled)


@kernel_factory
def _log_prob_gradient(team_bits: int) -> Kernel:
    @kernel(resident=3)
    def gradient_of_rows(
        tasks: int, cut: Cut, repeats: int, logits: Any, known: Any, values: Any, g: Any, out: Any
    ) -> None:
        cut = with_teams(cut, team_bits)
        turn = first_turn(cut)
        while turn < tasks:
            row, start, stop = piece_of(task_in(turn, tasks, cut), cut)
            top, rest = normaliser(logits, known, row, cut)
            # 1 - softmax would cancel for a class with most of the mass, so its cotangents are kept apart.
            on_dominant = on_others = ZERO
            for i in range(row * repeats, (row + 1) * repeats):
                k, cotangent = load(values, i, ZERO), load(g, i, ZERO)
                if is_class(k, cut.classes):
                    if rest < 1 and load(logits, row * cut.classes + int(k), ZERO) == top:
                        on_dominant += cotangent
                    else:
                        on_others += cotangent
            pulled, share = on_dominant + on_others, 1 / (1 + rest)
            for j in range(start + member(cut), stop, 1 << cut.team_bits):
                x, hits = load(logits, j, ZERO), ZERO
                for i in range(row * repeats, (row + 1) * repeats):
                    if load(values, i, ZERO) == j - row * cut.classes:
                        hits += load(g, i, ZERO)
                slope = hits - (0.0 if pulled == 0 else weight(logits, x, top) * (pulled * share))
                store(out, j, (on_dominant * rest - on_others) * share if rest < 1 and x == top else slope)
            turn += turn_step(cut)

    return gradient_of_rows


@kernel_factory
def _spread(team_bits: int) -> Kernel:
    @kernel(resident=3)
    def spread_over_rows(
        tasks: int,
        cut: Cut,
        repeats: int,
        logits: Any,
        known: Any,
        edges: Any,
        below: Any,
        above: Any,
        out: Any,
    ) -> None:
        cut = with_teams(cut, team_bits)
        turn = first_turn(cut)
        while turn < tasks:
            row, start, stop = piece_of(task_in(turn, tasks, cut), cut)
            top, rest = normaliser(logits, known, row, cut) if logits.size else (ZERO, ZERO)
            share = 1 / (1 + rest)
            for j in range(start + member(cut), stop, 1 << cut.team_bits):
                total = ZERO
                for i in range(row * repeats, (row + 1) * repeats):
                    total += load(below if j - row * cut.classes < load(edges, i, ZERO) else above, i, ZERO)
                if logits.size and total != 0:
                    total *= weight(logits, load(logits, j, ZERO), top) * share
                store(out, j, total)
            turn += turn_step(cut)

    return spread_over_rows
