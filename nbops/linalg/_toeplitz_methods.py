"""Which method solves a Toeplitz system or finds its determinant, on plain arrays.

Levinson's recursion goes first. Its answer is refined and its residual measured; a member that fails goes
to elimination with pivoting, which for a large matrix runs in O(n) memory. Each function here takes
diagonals of shape (members, 2n - 1), and right sides as rows, (members, k, n).
"""

from collections.abc import Callable

import numpy as np

from nbops._jit import run_chunks
from nbops.linalg._cauchy import cauchy_solve
from nbops.linalg._determinant import slogdet
from nbops.linalg._levinson import levinson_factors, levinson_solver
from nbops.linalg._solve import solve
from nbops.linalg._structured import slogdet_of_pivots
from nbops.linalg._toeplitz import spread_diagonals
from nbops.linalg._toeplitz_product import FEW_ELEMENTS, transforms

# Up to this order, dense LU is faster than the transforms that would check Levinson's answer.
_SMALL = 40
# Up to this order, it is faster than pivoting in O(n) memory.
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


def is_small(members: int, n: int) -> bool:
    """Whether to go straight to dense LU. The factors are then empty."""
    return n <= _SMALL or members * n * n <= FEW_ELEMENTS


def factor(diagonals: np.ndarray) -> np.ndarray:
    """What `solve_rows` and `determinants` share: Levinson's vectors and pivots."""
    return levinson_factors(_normalised(diagonals)[0])


def solve_rows(diagonals: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions, and which members are singular."""
    n = rows.shape[-1]
    if not factors.size:
        return _solve_dense(diagonals, rows)
    (diagonals, unit), (rows, row_units) = _normalised(diagonals), _normalised(rows)
    x, errors, singular = np.empty_like(rows), np.empty(rows.shape[:2]), np.zeros(len(rows), bool)
    measure, solver = _residuals(diagonals), levinson_solver(factors.astype(rows.dtype, copy=False))

    def attempt(some: slice) -> None:
        x[:, some], errors[:, some] = _refined(solver, measure, rows[:, some])

    in_pieces(attempt, rows.shape[1], len(rows) * n, 100 * len(rows) * n)
    valid = np.isfinite(diagonals).all(axis=-1)[:, None] & np.isfinite(rows).all(axis=-1)
    x[~valid] = np.nan
    failed = valid & ~(errors <= _tolerance(n))
    for member in np.flatnonzero(failed.any(axis=-1)):
        x[member, failed[member]], singular[member] = _solve_pivoted(
            diagonals[member], rows[member, failed[member]], not factors[member, 2].all()
        )
    return x * (row_units / unit[:, None]), singular


def determinants(diagonals: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signs and the logarithms."""
    n = (diagonals.shape[-1] + 1) // 2
    if not factors.size:
        return _slogdet_dense(diagonals)
    diagonals, unit = _normalised(diagonals)
    # The inverse of a triangular matrix may overflow, and its determinant is no less plain.
    triangular = ~(diagonals[:, : n - 1].any(axis=-1) & diagonals[:, n:].any(axis=-1))
    sign, logarithm = slogdet_of_pivots(np.where(triangular, diagonals[:, n - 1], factors[:, 2].T).T)
    valid = np.isfinite(diagonals).all(axis=-1)
    sign[~valid] = logarithm[~valid] = np.nan
    for member in np.flatnonzero(valid & ~triangular & ~_has_sound_pivots(diagonals, factors)):
        sign[member], logarithm[member] = _slogdet_pivoted(diagonals[member], not factors[member, 2].all())
    return sign, logarithm + n * np.log(unit[:, 0])


def _has_sound_pivots(diagonals: np.ndarray, factors: np.ndarray) -> np.ndarray:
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


def _normalised(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector in double precision, over a power of two that brings it near 1; and that power."""
    exponents = np.frexp(abs(vectors).max(axis=-1, keepdims=True))[1]
    units = np.ldexp(1.0, (exponents - 1).clip(-1022, 1022))
    return vectors * (1 / units), units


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


def _solve_pivoted(diagonals: np.ndarray, rows: np.ndarray, broke_down: bool) -> tuple[np.ndarray, bool]:
    n = rows.shape[-1]
    if n > _MEDIUM:
        if not (broke_down and _probe(diagonals)[1]):
            measure = _residuals(diagonals[None])
            x, errors = _refined(lambda b: cauchy_solve(diagonals, b[0])[0][None], measure, rows[None])
            if (errors <= _tolerance(n)).all():
                return x[0], False
        if n > _LARGE:
            return rows, True
    x, singular = _solve_dense(diagonals[None], rows[None])
    return x[0], singular[0]


def _slogdet_pivoted(diagonals: np.ndarray, broke_down: bool) -> tuple[np.ndarray, np.ndarray]:
    n = (len(diagonals) + 1) // 2
    if n > _MEDIUM:
        # The transform mixes all elements. A matrix that is far from Hermitian, such as a lopsided band,
        # may then lose every digit of a determinant that dense LU finds in full.
        if broke_down or (diagonals != diagonals[::-1].conj()).any():
            pivots, singular = _probe(diagonals)
        else:
            pivots, singular = cauchy_solve(diagonals, np.empty((0, n)))[1], False
        if not singular or n > _LARGE:
            sign, logarithm = slogdet_of_pivots(np.zeros(1) if singular else pivots)
            return sign if diagonals.dtype.kind == "c" else np.sign(sign.real), logarithm
    return _slogdet_dense(diagonals)


def _probe(diagonals: np.ndarray) -> tuple[np.ndarray, bool]:
    """The pivots, and whether the matrix is singular to working precision.

    After the transform, a pivot that should be 0 may be as large as 1e6 eps. The growth of a random vector
    tells better: it estimates the norm of the inverse.
    """
    x, pivots = cauchy_solve(diagonals, np.random.default_rng(0).normal(size=(1, (len(diagonals) + 1) // 2)))
    return pivots, not np.linalg.norm(x) * abs(diagonals).sum() < _SINGULAR_CONDITION


def _written_out(diagonals: np.ndarray) -> np.ndarray:
    n = (diagonals.shape[-1] + 1) // 2
    return spread_diagonals(diagonals, rows=n, columns=n)


def _slogdet_dense(diagonals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the matrix or its transpose: below a heavy lower band, LU's last pivot underflows."""
    sizes, beside = abs(diagonals), diagonals.shape[-1] // 2
    heavy = sizes[..., :beside].sum(axis=-1) > sizes[..., beside + 1 :].sum(axis=-1)
    return slogdet(_written_out(np.where(heavy[..., None], diagonals[..., ::-1], diagonals)))


def _solve_dense(diagonals: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, singular = solve(_written_out(diagonals), rows.mT, on_singular="nan").mT, np.zeros(len(rows), bool)
    doubtful = np.isnan(x[:, 0, 0])
    if np.count_nonzero(doubtful):
        singular[doubtful] = slogdet(_written_out(diagonals[doubtful])).sign == 0
    return x, singular
