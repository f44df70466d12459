"""Toeplitz matrices whose inverse does not grow exponentially away from its diagonal.

Levinson's answer is refined and its residual measured. A member that fails goes to elimination with pivoting,
which for a large matrix runs in O(n) memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import run_chunks
from nbops._core import Array
from nbops.linalg._dense.determinant import slogdet
from nbops.linalg._dense.solve import solve
from nbops.linalg._structured import ILL_CONDITIONED, SINGULAR, slogdet_of_pivots
from nbops.linalg._toeplitz.bands import band_solve, is_affordable
from nbops.linalg._toeplitz.cauchy import cauchy_solve
from nbops.linalg._toeplitz.convolution import transforms
from nbops.linalg._toeplitz.levinson import levinson_solver
from nbops.linalg._toeplitz.matrices import spread_diagonals
from nbops.linalg._toeplitz.survey import normalised, surveyed

# Up to this order, dense LU is faster than pivoting in O(n) memory.
_MEDIUM = 256
# Up to this order (128 MB), it decides whether a matrix that is singular to working precision is exactly so.
_LARGE = 4096
_EPS = np.finfo(np.float64).eps
# For exactly singular matrices, the estimate of the condition number came out at 0.02 / eps or more.
_SINGULAR_CONDITION = 0.001 / _EPS
# How much larger a leading block's inverse may be than the matrix's. In a definite matrix it is never
# larger; on 4000 hard ones, this factor cut the worst error of the logarithm from 900 n eps cond to 2.
_BLOCK_GROWTH = 2
# A step that is kept halves the error at least. At a condition number of 1e15, it took five.
_MOST_STEPS = 12
# The numbers in one piece of work: enough to hide Python's overhead, few enough for the L2 cache.
_PIECE = 2**15


def in_pieces(work: Callable[[slice], None], count: int, size: int, cost_ns: float) -> None:
    """Call `work` on slices of `range(count)`, on several threads. An item has `size` numbers."""
    grain = max(1, _PIECE // size)

    def run(start: int, stop: int) -> None:
        # A breakdown leaves inf and NaN, which the residual finds.
        with np.errstate(all="ignore"):
            for first in range(start, stop, grain):
                work(slice(first, min(stop, first + grain)))

    run_chunks(run, count, cost_ns, grain=grain)


def solve_refined(
    diagonals: np.ndarray, factors: np.ndarray, rows: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the matrices `unit` times `diagonals`, with no diagonal scaling."""
    n, (rows, row_units) = rows.shape[-1], normalised(rows)
    x, errors, failures = np.empty_like(rows), np.empty(rows.shape[:2]), np.zeros(len(rows), np.int8)
    measure, solver = _residuals(diagonals), levinson_solver(factors[:, :3].astype(rows.dtype, copy=False))

    def attempt(some: slice) -> None:
        x[:, some], errors[:, some] = _refined(solver, measure, rows[:, some])

    in_pieces(attempt, rows.shape[1], len(rows) * n, 100 * len(rows) * n)
    valid = np.isfinite(diagonals).all(axis=-1)[:, None] & np.isfinite(rows).all(axis=-1)
    x[~valid] = np.nan
    failed = valid & ~(errors <= _tolerance(n))
    for member in np.flatnonzero(failed.any(axis=-1)):
        x[member, failed[member]], failures[member] = _solve_pivoted(
            diagonals[member], rows[member, failed[member]], not factors[member, 2].all()
        )
    x *= row_units / unit
    return x, failures


def has_sound_pivots(diagonals: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For each member, whether the product of Levinson's pivots may be taken for the determinant."""
    vectors, pivots, n = factors[:, :2], factors[:, 2], factors.shape[-1]
    sides = np.zeros_like(vectors)
    sides[:, 0, 0] = sides[:, 1, -1] = pivots[:, -1]
    # The last pivot is a sum of n terms, and there is no refining it.
    fits = _residuals(diagonals)(vectors, sides)[1].max(axis=-1) <= n * _EPS / 4
    # The residual is relative to the vectors, so beside huge ones it does not see the pivot at all.
    size = abs(vectors).sum(axis=-1).max(axis=-1)
    # Nor does it see what a nearly singular leading block did to earlier pivots. That block's inverse has
    # an element 1 / pivot, and the whole inverse a column of norm size / (last pivot).
    steady = abs(pivots[:, -1]) <= _BLOCK_GROWTH * size * abs(pivots).min(axis=-1)
    return fits & (size < 1 / _EPS) & steady


def _tolerance(n: int) -> float:
    """The backward error that is accepted. Refinement reaches about 1 eps; LAPACK's grows like this."""
    return n**0.5 * _EPS


def _residuals(diagonals: np.ndarray) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """What gives b - T x and the normwise backward error, from x and b."""
    n, sizes = (diagonals.shape[-1] + 1) // 2, abs(diagonals)
    transform, inverse = transforms(2 * n - 1, diagonals.dtype)
    spectrum = transform(diagonals[:, None, ::-1])
    # The first row's sum or the last one's is at least half of the largest.
    norm = np.maximum(sizes[:, :n].sum(axis=-1), sizes[:, n - 1 :].sum(axis=-1))[:, None]

    def measure(x: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual = b - inverse(spectrum * transform(x))[..., n - 1 : 2 * n - 1]
        size = norm * abs(x).max(axis=-1) + abs(b).max(axis=-1)
        return residual, abs(residual).max(axis=-1) / np.where(size == 0, 1, size)

    return measure


def _refined(
    solver: Callable[..., np.ndarray], measure: Callable, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The solutions after iterative refinement, and their backward errors. Each stops by itself."""
    x = solver(b)
    residual, errors = measure(x, b)
    active = errors > _EPS
    for _ in range(_MOST_STEPS):
        if not active.any():
            break
        trial = x + solver(residual)
        residual, reached = measure(trial, b)
        active &= reached < errors / 2
        x[active], errors[active] = trial[active], reached[active]
        active &= errors > _EPS
    return x, errors


def _solve_pivoted(diagonals: np.ndarray, rows: np.ndarray, broke_down: bool) -> tuple[np.ndarray, int]:
    n = rows.shape[-1]
    if n > _MEDIUM and not (broke_down and _probe(diagonals)[1]):
        measure = _residuals(diagonals[None])
        x, errors = _refined(lambda b: cauchy_solve(diagonals, b[0])[0][None], measure, rows[None])
        if (errors <= _tolerance(n)).all():
            return x[0], 0
    if n <= _LARGE:
        x, singular = solve_dense(diagonals[None], rows[None])
        return x[0], SINGULAR * singular[0]
    x, sign, _ = _last_resort(diagonals, rows)
    return x, SINGULAR if sign == 0 else ILL_CONDITIONED * np.isnan(sign)


def slogdet_pivoted(diagonals: np.ndarray, broke_down: bool) -> tuple[np.ndarray, np.ndarray]:
    n = (len(diagonals) + 1) // 2
    no_rows = np.empty((0, n), diagonals.dtype)
    if n > _MEDIUM:
        # The transform mixes all elements. A matrix that is far from Hermitian may then lose every digit
        # of a determinant that LU finds in full.
        if broke_down or (diagonals != diagonals[::-1].conj()).any():
            pivots, singular = _probe(diagonals)
        else:
            pivots, singular = cauchy_solve(diagonals, no_rows)[1], False
        if not singular:
            sign, logarithm = slogdet_of_pivots(pivots)
            return sign if diagonals.dtype.kind == "c" else np.sign(sign.real), logarithm
    return slogdet(written_out(diagonals)) if n <= _LARGE else _last_resort(diagonals, no_rows)[1:]


def _last_resort(diagonals: np.ndarray, rows: np.ndarray) -> tuple[Any, Any, Any]:
    """x, the sign and the logarithm for a large matrix that is singular to working precision, or NaN."""
    n = rows.shape[-1]
    if is_affordable(surveyed(diagonals)[0], n):
        x, pivots = band_solve(diagonals[None], np.zeros(1), np.zeros(1), rows[None])
        return x[0], *slogdet_of_pivots(pivots[0])
    # Rows that repeat the first, but perhaps for their sign, prove it singular.
    first = diagonals[n - 1 :]
    for sign in (1, -1):
        starts = np.flatnonzero((diagonals[: n - 1] == sign * first[0]) & (diagonals[1:n] == sign * first[1]))
        if any(np.array_equal(diagonals[start : start + n], sign * first) for start in starts):
            return rows, 0, -np.inf
    return rows, np.nan, np.nan


def _probe(diagonals: np.ndarray) -> tuple[np.ndarray, bool]:
    """The pivots, and whether the matrix is singular to working precision.

    After the transform, a pivot that should be 0 may be as large as 1e6 eps. The growth of a random vector
    tells better: it estimates the norm of the inverse.
    """
    x, pivots = cauchy_solve(diagonals, np.random.default_rng(0).normal(size=(1, (len(diagonals) + 1) // 2)))
    return pivots, not np.linalg.norm(x) * abs(diagonals).sum() < _SINGULAR_CONDITION


def written_out(diagonals: Array) -> Array:
    n = (diagonals.shape[-1] + 1) // 2
    return spread_diagonals(diagonals, rows=n, columns=n)


def solve_dense(diagonals: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, singular = solve(written_out(diagonals), rows.mT, on_singular="nan").mT, np.zeros(len(rows), bool)
    doubtful = np.isnan(x[:, 0, 0])
    if np.count_nonzero(doubtful):
        singular[doubtful] = slogdet(written_out(diagonals[doubtful])).sign == 0
    return x, singular
