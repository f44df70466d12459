"""Ops for the softmax of each row of flat values, and its kin. They work in float64."""

import math
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Spec, Wanted, on_first_use, real_result_type, scale
from nbops.ragged._cpu import folds
from nbops.ragged._cpu import softmax as formulas
from nbops.ragged._cpu.work import run_rows
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.reductions import flat_operand, fold_rows, rounded, row_sum

_ZERO = np.float64(0)
_UNDEFINED = (math.nan, math.nan)
_NORMALIZE_NS = 0.8
_map_on_gpu, _is_short_on_gpu, _normalize_on_gpu = (
    on_first_use(f"nbops.ragged._cuda.softmax:{name}") for name in ("map_rows", "is_short", "normalize")
)


def _empty_result(*operands: np.ndarray) -> np.ndarray:
    """Kernels cannot write float16."""
    return np.empty_like(
        operands[0], np.promote_types(real_result_type("softmax", *operands), np.float32), "C"
    )


def _map_rows(
    loops: folds.Loops, x: np.ndarray, y: np.ndarray, rows: Rows, centers: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    out = _empty_result(x, y)
    if type(out) is not np.ndarray:
        _map_on_gpu(loops, x, y, rows, centers, factors, out)
    elif out.size:
        operands = flat_operand(x, rows), flat_operand(y, rows)
        if rows.longest > folds.PIECE:  # so that threads can share a long row
            rows, groups = rows.pieces
            centers, factors = groups.spread(centers), groups.spread(factors)
        inner = math.prod(x.shape[1:])
        loop = loops.along if inner == 1 else loops.across
        arguments = *operands, centers.reshape(-1), factors.reshape(-1), inner, out.reshape(-1)
        run_rows(loop, rows.splits, loops.element_ns * inner, *arguments)
    return rounded(out, real_result_type("softmax", x, y))


def _are_short_scalar_rows(x: np.ndarray, rows: Rows) -> bool:
    real_result_type("softmax", x)
    is_short = rows.longest <= formulas.BLOCK if type(x) is np.ndarray else _is_short_on_gpu(rows)
    return is_short and math.prod(x.shape[1:]) == 1


def _normalize(x: np.ndarray, rows: Rows, out: np.ndarray, at_infinity: tuple[float, float]) -> np.ndarray:
    if type(x) is not np.ndarray:
        return _normalize_on_gpu(x, rows, out, at_infinity)
    statistics = np.empty((2, rows.count))
    arguments = flat_operand(x, rows), at_infinity, *statistics, out.reshape(-1)
    run_rows(formulas.normalize_short_rows, rows.splits, _NORMALIZE_NS, *arguments)
    return statistics.reshape(2, rows.count, *x.shape[1:])


def _peak_and_rest(x: np.ndarray, rows: Rows) -> Any:
    """Each row's maximum m, and Σ exp(x - m) - 1, whose log1p stays accurate when one item dominates."""
    if _are_short_scalar_rows(x, rows):
        return _normalize(x, rows, _empty_result(x[:0]), _UNDEFINED)
    peaks = fold_rows(folds.MAXIMUM, x, rows, np.float64(-np.inf))
    ties = fold_rows(folds.TIES, x, rows, _ZERO, peaks)
    return peaks, fold_rows(formulas.EXPONENTIALS_BELOW, x, rows, _ZERO, peaks) + np.maximum(ties - 1, 0)


def _logsumexp(x: np.ndarray, rows: Rows) -> np.ndarray:
    peaks, rest = _peak_and_rest(x, rows)
    return rounded(peaks + np.log1p(rest), real_result_type("logsumexp", x))


def _softmax(x: np.ndarray, rows: Rows, slope: bool = False) -> np.ndarray:
    """As the `slope` of logsumexp, a row of -inf gives zeros, and items of inf share the whole."""
    at_infinity = (0.0, 1.0) if slope else _UNDEFINED
    if _are_short_scalar_rows(x, rows):
        out = _empty_result(x)
        _normalize(x, rows, out, at_infinity)
        return rounded(out, real_result_type("softmax", x))
    peaks, rest = _peak_and_rest(x, rows)
    factors = np.where(np.isinf(peaks), np.where(peaks < 0, *at_infinity), 1.0) / (1 + rest)
    return _map_rows(formulas.SCALED_EXPONENTIAL, x, x, rows, peaks, factors)


def _log_softmax(x: np.ndarray, rows: Rows) -> np.ndarray:
    peaks, rest = _peak_and_rest(x, rows)
    return _map_rows(formulas.SHIFTED_TWICE, x, x, rows, peaks, np.log1p(rest))


def _pullback(g: np.ndarray, p: np.ndarray, rows: Rows) -> np.ndarray:
    origins = fold_rows(formulas.DOMINANT, g, rows, _ZERO, y=p)
    means = fold_rows(formulas.WEIGHTED_MEAN, g, rows, _ZERO, origins, p)
    return _map_rows(formulas.PULLBACK, g, p, rows, origins, means)


def _log_pullback(g: np.ndarray, log_p: np.ndarray, rows: Rows) -> np.ndarray:
    totals, minor = (fold_rows(fold, g, rows, _ZERO, y=log_p) for fold in (folds.SUM, formulas.MINOR))
    return _map_rows(formulas.LOG_PULLBACK, g, log_p, rows, totals, minor)


def _summed(x: Array, rows: Rows) -> Array:
    return rows.spread(row_sum(x, rows=rows))


def _deviation(g: Array, p: Array, rows: Rows) -> Array:
    return g - _summed(scale(g, p, either=True), rows)


def _logsumexp_adjoint(g: Array, out: Any, wanted: Wanted, x: Array, rows: Rows) -> Gradients:
    return (scale(rows.spread(g), row_softmax(x, rows=rows, slope=True), either=True),)


def _softmax_adjoint(
    g: Array, p: Array, wanted: Wanted, x: Any, rows: Rows, slope: bool = False
) -> Gradients:
    return (_softmax_pullback(g, p, rows=rows),)


def _log_softmax_adjoint(g: Array, log_p: Array, wanted: Wanted, x: Any, rows: Rows) -> Gradients:
    return (_log_softmax_pullback(g, log_p, rows=rows),)


def _pullback_adjoint(h: Array, out: Any, wanted: Wanted, g: Array, p: Array, rows: Rows) -> Gradients:
    # The softmax's Jacobian is symmetric.
    of_g, of_p = _softmax_pullback(h, p, rows=rows) if wanted[0] else None, None
    if wanted[1]:
        of_p = scale(h, _deviation(g, p, rows)) - scale(g, _summed(scale(h, p), rows))
    return of_g, of_p


def _log_pullback_adjoint(
    h: Array, out: Any, wanted: Wanted, g: Array, log_p: Array, rows: Rows
) -> Gradients:
    h, p = np.where(log_p == -np.inf, 0, h), np.exp(log_p)
    return _deviation(h, p, rows), -scale(scale(h, p, either=True), _summed(g, rows))


def _per_item(name: str, cpu: Any, adjoint: Any, reads: Any) -> Op:
    def result(*inputs: Array, **params: Any) -> Spec:
        return Spec(inputs[0].shape, real_result_type(name, *inputs))

    return Op(name, cpu, adjoint, result, "segmented", reads, cpu)


def _per_row(x: Array, rows: Rows) -> Spec:
    return Spec((rows.count, *x.shape[1:]), real_result_type("logsumexp", x))


row_logsumexp = Op(
    "ragged_logsumexp", _logsumexp, _logsumexp_adjoint, _per_row, "segmented", "inputs", _logsumexp
)
row_softmax = _per_item("ragged_softmax", _softmax, _softmax_adjoint, "output")
row_log_softmax = _per_item("ragged_log_softmax", _log_softmax, _log_softmax_adjoint, "output")
_softmax_pullback = _per_item("ragged_softmax_pullback", _pullback, _pullback_adjoint, "inputs")
_log_softmax_pullback = _per_item(
    "ragged_log_softmax_pullback", _log_pullback, _log_pullback_adjoint, "inputs"
)
