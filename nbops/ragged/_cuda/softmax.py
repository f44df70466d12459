"""The maps that finish a softmax or its pullback on a GPU, and the whole softmax of short rows."""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu import DeviceArray, dense, empty, folds, kernel
from nbops._gpu.folds import by_team, flat_operand, quotient, start_teams, whole_warps
from nbops._gpu.threads import first_item, item_step
from nbops.ragged._cpu import softmax
from nbops.ragged._cpu.folds import Loops
from nbops.ragged._cpu.softmax import _LOG_HALF, _gap, _pullback, _shifted_twice, _times
from nbops.ragged._cuda.items import fill_rows, in_elements
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.reductions import check_length

_peak, _ties, _below = map(by_team, (folds.MAXIMUM, folds.TIES, folds.EXPONENTIALS_BELOW))


def is_short(rows: Rows) -> bool:
    return rows.total > 0 and rows.longest < folds.PIECE


def normalize(x: DeviceArray, rows: Rows, out: DeviceArray, at_infinity: tuple[float, float]) -> Any:
    """Each row's peak and Σ exp(x - peak) - 1; and its softmax, unless `out` is empty."""
    check_length(x, rows)
    peaks, rests = (empty((rows.count, *x.shape[1:]), np.float64) for _ in range(2))
    arguments = dense(rows.splits), flat_operand(x), at_infinity, *map(flat_operand, (peaks, rests, out))
    start_teams(normalize_short_rows, rows.count, rows.total / rows.count, 1, *arguments)
    return peaks, rests


@kernel()
def normalize_short_rows(
    splits: Any, x: Any, at_infinity: Any, peaks: Any, rests: Any, out: Any, bits: int
) -> None:
    """After the first pass, a row is in the L1 cache."""
    team, i = np.int32(1 << bits), first_item()
    while i < whole_warps(peaks.size, bits):
        row, member = np.uint64(min(i >> bits, peaks.size - 1)), i & (team - 1)
        item, is_row = splits[row] + member, i >> bits < peaks.size
        left = np.int32(splits[row + np.uint64(1)] - item if is_row else 0)
        peak = _peak(x, 0.0, -math.inf, item, left, team)
        rest = _below(x, peak, 0.0, item, left, team) + max(_ties(x, peak, 0.0, item, left, team) - 1, 0.0)
        if is_row and member == 0:
            peaks[row], rests[row] = peak, rest
        share = 1.0 if abs(peak) < math.inf else at_infinity[1] if peak > 0 else at_infinity[0]
        factor = share / (1 + rest)
        while left > 0 and out.size:
            out[np.uint64(item)] = math.exp(_gap(np.float64(x[np.uint64(item)]), peak)) * factor
            item, left = item + team, np.int32(left - team)
        i += item_step()


def map_rows(loops: Loops, x: Any, y: Any, rows: Rows, centers: Any, factors: Any, out: DeviceArray) -> None:
    check_length(x, rows)
    if out.size:
        inner = math.prod(out.shape[1:])
        operands = *map(flat_operand, (x, y, centers, factors)), inner
        fill_rows(_MAPS[loops], in_elements(rows.splits, inner), operands, flat_operand(out))


@inline
def _operands_at(operands: Any, row: int, at: int) -> tuple[Any, ...]:
    x, y, centers, factors, inner = operands
    own, index = np.uint64(at + (row - quotient(at, inner)) * inner), np.uint64(at)
    return np.float64(x[index]), np.float64(y[index]), centers[own], factors[own]


@inline
def _softmax_at(operands: Any, row: int, at: int) -> Any:
    x, _, peak, factor = _operands_at(operands, row, at)
    return math.exp(_gap(x, peak)) * factor


@inline
def _log_softmax_at(operands: Any, row: int, at: int) -> Any:
    return _shifted_twice(*_operands_at(operands, row, at))


@inline
def _pullback_at(operands: Any, row: int, at: int) -> Any:
    return _pullback(*_operands_at(operands, row, at))


@inline
def _log_pullback_at(operands: Any, row: int, at: int) -> Any:
    g, log_p, total, minor = _operands_at(operands, row, at)
    if log_p > _LOG_HALF and g != 0:
        return -g * math.expm1(log_p) - math.exp(log_p) * minor
    return 0.0 if log_p == -math.inf else g - _times(math.exp(log_p), total)


_MAPS = {
    softmax.SCALED_EXPONENTIAL: _softmax_at,
    softmax.SHIFTED_TWICE: _log_softmax_at,
    softmax.PULLBACK: _pullback_at,
    softmax.LOG_PULLBACK: _log_pullback_at,
}
