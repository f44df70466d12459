"""The mass on one side of a value, and the class at which it reaches a level.

For few values, a team adds up the classes that each needs, and reads no others. Many values are looked up
in their row's running sums. Both all but always give the exact sum, rounded once, and so the same bits.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import floor, load, store
from nbops._backend.simd.summation import add_exactly, corrected
from nbops._families.reduction.common.sums import SUM
from nbops._families.reduction.record import State
from nbops._families.reduction.runs import LONGEST
from nbops._families.reduction.teams import has_task, task_of, team_bits, team_reducer
from nbops._gpu import Kernel, dense, empty, full, kernel, kernel_factory
from nbops._gpu.threads import divided, first_item, item_step
from nbops.distributions._cpu.categorical import _classes_below as classes_below
from nbops.distributions._cuda.logits import as_table, as_values, softmax

# Running sums cost a class or a value about as much as this many terms that are added directly.
_LOOKUP_COST = 32
# Fewer teams than this leave so much of the device idle that they take as long.
_BUSY_TEAMS = 1024


def partial_sums(
    table: Any, values: Any, upper: bool, inclusive: bool = False, least: float = -math.inf
) -> Any:
    table, classes, out = as_table(table), table.shape[1], empty(values.shape, np.float64)
    if not out.size:
        return out
    running, bits = empty(0, np.float64), team_bits(out.size, classes / 2)
    if classes * max(out.size, _BUSY_TEAMS * (classes > LONGEST)) > _LOOKUP_COST * (table.size + out.size):
        terms = np.where(table < least, np.nan, table)
        running, bits = _running_sums(terms[:, ::-1] if upper else terms), 0
    arguments = bool(upper), bool(inclusive), table, running, as_values(values), out
    _adding_tails(float(least)).over(out.size << bits, bits, *arguments)
    return out


def split_softmax(logits: Any, edges: Any) -> tuple[Any, Any]:
    weights = softmax(logits)
    below, above = (partial_sums(weights, edges, upper) for upper in (False, True))
    return below / (total := below + above), above / total


def _running_sums(terms: Any) -> Any:
    """0 and the running sums of each row, flat. What each step has rounded away is found, and summed too."""
    sums = full((len(terms), terms.shape[1] + 1), 0, np.float64)
    sums[:, 1:] = np.cumsum(terms, axis=1, dtype=np.float64)
    step, lost = add_exactly(sums[:, :-1], 0.0, terms)
    errors = np.cumsum(step - sums[:, 1:] + lost, axis=1)
    sums[:, 1:] += np.where(np.isfinite(errors), errors, 0)
    return sums.reshape(-1)


@kernel_factory
def _adding_tails(least: float) -> Kernel:
    @inline
    def add(state: State, x: float) -> State:
        return add_exactly(state[0], state[1], math.nan if x < least else x)

    reduce = team_reducer(SUM._replace(add=add))

    @kernel(resident=3)
    def add_tails(
        bits: int, upper: bool, inclusive: bool, table: Any, running: Any, values: Any, out: Any
    ) -> None:
        classes, thread = table.shape[1], first_item()
        while has_task(thread, out.size, bits):
            i, member = task_of(thread, out.size, bits)
            row, k = divided(i, out.shape[1])[0], load(values, i, 0.0)
            edge = classes_below(floor(k) + 1 if inclusive else -floor(-k), classes)
            start, stop = (edge, classes) if upper else (0, edge)
            if running.size:
                mass = load(running, row * (classes + 1) + stop - start, 0.0)
            else:
                line = (table,), ((0, classes, 1, 0),), row, 0
                mass = corrected(*reduce((0.0, 0.0), line, start + member, stop, bits))
            if inclusive and (k < 0 if upper else k >= classes) and mass == mass:
                mass = 1.0
            if member == 0:
                store(out, i, mass if k == k else k)
            thread += item_step()

    return add_tails


def first_reaching(cdf: Any, levels: Any) -> Any:
    out = empty(levels.shape, np.int64)
    _bisect.over(out.size, as_table(cdf), dense(levels, np.float64), out)
    return out


@kernel()
def _bisect(cdf: Any, levels: Any, out: Any) -> None:
    for i in range(first_item(), out.size, item_step()):
        level, first, low, count = (
            load(levels, i, 0.0),
            divided(i, out.shape[1])[0] * cdf.shape[1],
            0,
            cdf.shape[1],
        )
        while count > 1:
            half = count >> 1
            low += half * (load(cdf, first + low + half - 1, 0.0) < level)
            count -= half
        store(out, i, low)
