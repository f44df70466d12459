"""The log-softmax at given classes."""

import math
from typing import Any

import numpy as np

from nbops._backend.simd import load, store
from nbops._gpu import DeviceArray, Kernel, empty, kernel, kernel_factory
from nbops.distributions._cpu.categorical import _is_class as is_class
from nbops.distributions._cuda.normalisers import known_normalisers, normaliser
from nbops.distributions._cuda.teams import (
    ZERO,
    Cut,
    as_table,
    as_values,
    cut_of,
    first_turn,
    launch,
    member,
    row_of,
    task_in,
    turn_step,
    with_teams,
)


def log_prob(logits: Any, values: Any) -> DeviceArray:
    cut, repeats, out = cut_of(logits.shape[1]), values.shape[1], empty(values.shape, np.float64)
    if out.size:
        logits = as_table(logits)
        known = known_normalisers(repeats > 1, logits, cut)
        cut = cut._replace(team_bits=0) if known.size else cut
        launch(_log_prob(cut.team_bits), out.size, cut, repeats, logits, known, as_values(values), out)
    return out


@kernel_factory
def _log_prob(team_bits: int) -> Kernel:
    @kernel(resident=3)
    def log_prob_at(
        tasks: int, cut: Cut, repeats: int, logits: Any, known: Any, values: Any, out: Any
    ) -> None:
        cut = with_teams(cut, team_bits)
        turn = first_turn(cut)
        while turn < tasks:
            i = task_in(turn, tasks, cut)
            row, k = row_of(i, repeats), load(values, i, ZERO)
            top, rest = normaliser(logits, known, row, cut)
            shifted = -math.inf if k == k else k
            if is_class(k, cut.classes):
                x = load(logits, row * cut.classes + int(k), ZERO)
                shifted = 0.0 if x == top else x - top
            if member(cut) == 0:
                store(out, i, shifted - math.log1p(rest))
            turn += turn_step(cut)

    return log_prob_at
