"""Which method solves a Toeplitz system or finds its determinant, on plain arrays.

A narrow band goes to LU. For the rest, Levinson's recursion goes first. If its vectors grow, the matrix is
diagonally scaled, and goes to LU too if that is affordable. Each function here takes diagonals of shape
(members, 2n - 1), and right sides as rows, (members, k, n).
"""

import numpy as np

from nbops.linalg._dense.determinant import slogdet
from nbops.linalg._exp2 import peak_bits, times_exp2
from nbops.linalg._structured import ILL_CONDITIONED, SINGULAR, slogdet_of_pivots
from nbops.linalg._toeplitz._cpu.survey import FINITE, HERMITIAN
from nbops.linalg._toeplitz.bands import band_solve, is_affordable, is_narrow
from nbops.linalg._toeplitz.diagonal_scaling import diagonal_bits, growth_rates
from nbops.linalg._toeplitz.levinson import levinson_factors
from nbops.linalg._toeplitz.product import FEW_ELEMENTS
from nbops.linalg._toeplitz.refinement import (
    has_sound_pivots,
    slogdet_pivoted,
    solve_dense,
    solve_refined,
    written_out,
)
from nbops.linalg._toeplitz.schur import definite_logarithms, logarithms_from_reflections
from nbops.linalg._toeplitz.survey import normalised, surveyed

#: The rows of the factors: the four of `levinson_factors`, and then the plan for the member.
PIVOTS, REFLECTIONS, PLAN, FACTOR_ROWS = range(2, 6)
#: The places in the plan: the rate of the diagonal scaling, the direction of the growth, and the route.
RATE, DIRECTION, ROUTE = range(3)
#: The routes. On the second, banded LU solves again if part of a solution is lost beside the rest.
LEVINSON, LU_IF_GRADED, LU = range(3)

# Levinson's vectors start at 1. Up to this size they show no growth that matters.
_HARMLESS_GROWTH = 16
# An element that is so many bits under the largest has lost half of its digits.
_MOST_BITS_LOST = 26
# With so few diagonals on one side, LU takes little longer than Levinson's method.
_ONE_SIDED = 8
# Levinson's pivots serve for a definite matrix while its inner products cancel by no more than this.
_MOST_CANCELLATION = 64
# Up to this order, dense LU is faster than the transforms that would check Levinson's answer.
_SMALL = 40
# Up to this order, dense LU is as accurate as Schur's algorithm needs to be.
_TINY = 4
# Up to so many elements in all, Schur's algorithm takes less time than checking Levinson's pivots.
_SCHUR_ELEMENTS = 2**18


def is_small(members: int, n: int) -> bool:
    """Whether dense LU is the faster."""
    return n <= _SMALL or members * n * n <= FEW_ELEMENTS


def factor(diagonals: np.ndarray) -> np.ndarray:
    """What `solve_rows` and `determinants` share, (members, FACTOR_ROWS, n).

    Levinson's factors are those of the diagonally scaled matrix, and are zero if LU takes the member.
    """
    diagonals, n = normalised(diagonals)[0], (diagonals.shape[-1] + 1) // 2
    factors = np.zeros((len(diagonals), FACTOR_ROWS, n), diagonals.dtype)
    widths, (finite, _, lopsided, decays) = surveyed(diagonals)
    plan, banded = factors[:, PLAN].real, finite & is_narrow(widths)
    if np.count_nonzero(wide := ~banded):
        some = _those(wide)
        factors[some, :PLAN] = levinson_factors(diagonals[some])
    if np.count_nonzero(lopsided):
        lopsided &= banded | ~(abs(factors[:, :2]).max(axis=(1, 2)) <= _HARMLESS_GROWTH)
    if np.count_nonzero(lopsided):
        plan[lopsided, RATE] = growth_rates(diagonals[lopsided])
        plan[:, DIRECTION], grows = np.sign(plan[:, RATE]), plan[:, RATE] != 0
        banded |= grows & is_affordable(widths, n)
        if (scaled := grows & ~banded).any():
            factors[scaled, :PLAN] = levinson_factors(_scaled(diagonals[scaled], plan[scaled, RATE])[0])
    if np.count_nonzero(decays):
        plan[decays & is_affordable(widths, n) & (widths.min(axis=0) <= _ONE_SIDED), ROUTE] = LU_IF_GRADED
    plan[banded, ROUTE] = LU
    return factors


def solve_rows(diagonals: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions, and each member's failure or 0."""
    if not factors.size:
        return solve_dense(diagonals, rows)
    (diagonals, unit), plan = normalised(diagonals), factors[:, PLAN, :3].real
    if not np.count_nonzero(plan):
        return solve_refined(diagonals, factors, rows, unit[:, None])
    rates, directions, routes = plan.T
    x, failures = np.empty(rows.shape, diagonals.dtype), np.zeros(len(rows), np.int8)
    banded = routes == LU
    for members, method in ((~banded & (rates == 0), solve_refined), (~banded & (rates != 0), _solve_scaled)):
        if members.any():
            some = _those(members)
            x[some], failures[some] = method(diagonals[some], factors[some], rows[some], unit[some, None])
    if (routes == LU_IF_GRADED).any():
        sizes = abs(x)
        graded = (sizes.min(axis=-1) < 2.0**-_MOST_BITS_LOST * sizes.max(axis=-1)).any(axis=-1)
        banded |= (routes == LU_IF_GRADED) & (graded | (failures != 0))
    if banded.any():
        some = _those(banded)
        sides = rows[some] * (1 / unit[some, None])
        x[some], pivots = band_solve(diagonals[some], rates[some], directions[some], sides)
        causes = np.where(
            _may_underflow(surveyed(diagonals[some])[0], rates[some]), ILL_CONDITIONED, SINGULAR
        )
        failures[some] = causes * ~pivots.all(axis=-1)
        x[~np.isfinite(rows).all(axis=-1)] = np.nan
    return x, failures


def _solve_scaled(
    diagonals: np.ndarray, factors: np.ndarray, rows: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """x = D (D⁻¹ T D)⁻¹ D⁻¹ b. The error is uniform before the product with D, and then grows as x does."""
    rates, n = factors[:, PLAN, RATE].real, rows.shape[-1]
    (scaled, scaled_unit), bits = _scaled(diagonals, rates), rates[:, None, None] * np.arange(n)
    bits = bits + peak_bits(rows, -bits)
    y, failures = solve_refined(scaled, factors, times_exp2(rows, -bits), scaled_unit[:, None])
    # If the right side cancels the growth, the error outgrows x: the problem is as hard as its norm says.
    lost = peak_bits(y, 0 * bits) + bits.max(axis=-1, keepdims=True) - peak_bits(y, bits)
    cancels = (lost[..., 0] > _MOST_BITS_LOST) & y.any(axis=-1)
    failures[(failures == 0) & cancels.any(axis=-1)] = ILL_CONDITIONED
    return times_exp2(y, bits - np.log2(unit)), failures


def determinants(diagonals: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signs and the logarithms."""
    n = (diagonals.shape[-1] + 1) // 2
    if not factors.size:
        return _dense_determinants(diagonals)
    diagonals, unit = normalised(diagonals)
    (widths, flags), (rates, directions, routes) = surveyed(diagonals), factors[:, PLAN, :3].real.T
    pending, untried, banded = flags[FINITE], flags[HERMITIAN], routes == LU
    sign, logarithm = np.full(len(unit), np.nan, diagonals.dtype), np.full(len(unit), np.nan)

    if np.count_nonzero(tried := untried & (banded | (len(unit) * n * n <= _SCHUR_ELEMENTS))):
        pending &= ~_replace_if_definite(diagonals, unit, tried, sign, logarithm)
    if np.count_nonzero(wide := pending & ~banded):
        if np.count_nonzero(rates) and (scaled := wide & (rates != 0)).any():
            diagonals[scaled], scaled_unit = _scaled(diagonals[scaled], rates[scaled])
            unit[scaled] *= scaled_unit
        some, untried = _those(wide), untried & ~tried
        sign[some], logarithm[some], pending[some], untried[some] = _levinson_determinants(
            diagonals[some], unit[some], factors[some], untried[some]
        )
        if np.count_nonzero(untried):
            pending &= ~_replace_if_definite(diagonals, unit, untried, sign, logarithm)
    if not np.count_nonzero(pending):
        return sign, logarithm
    # The inverse of a triangular matrix may overflow, and its determinant is no less plain.
    triangular = ~widths.all(axis=0)
    if (some := pending & triangular).any():
        sign[some], logarithm[some] = slogdet_of_pivots(diagonals[some, n - 1 : n].repeat(n, axis=-1))
    if (some := pending & ~triangular & banded).any():
        no_rows = np.empty((np.count_nonzero(some), 0, n), diagonals.dtype)
        _, pivots = band_solve(diagonals[some], rates[some], directions[some], no_rows)
        sign[some], logarithm[some] = slogdet_of_pivots(pivots)
        banded &= ~(some & (sign == 0) & _may_underflow(widths, rates))
    for member in np.flatnonzero(pending & ~triangular & ~banded):
        broke_down = not factors[member, PIVOTS].all()
        sign[member], logarithm[member] = slogdet_pivoted(diagonals[member], broke_down)
    logarithm[pending] += n * np.log(unit[pending, 0])
    return sign, logarithm


def _dense_determinants(diagonals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By Schur's algorithm for the definite members, where the rounding errors of LU would add up."""
    if diagonals.shape[-1] < 2 * _TINY or not np.count_nonzero(tried := surveyed(diagonals)[1][HERMITIAN]):
        return slogdet(written_out(diagonals))
    sign, logarithm = np.empty(len(tried), diagonals.dtype), np.empty(len(tried))
    if np.count_nonzero(rest := ~_replace_if_definite(*normalised(diagonals), tried, sign, logarithm)):
        sign[rest], logarithm[rest] = slogdet(written_out(diagonals[rest]))
    return sign, logarithm


def _levinson_determinants(
    diagonals: np.ndarray, unit: np.ndarray, factors: np.ndarray, hermitian: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The signs, the logarithms, which are unsound, and which Schur's algorithm would find better."""
    n, pivots, is_sound = factors.shape[-1], factors[:, PIVOTS], has_sound_pivots(diagonals, factors)
    squares, signs = factors[:, REFLECTIONS].real, np.sign(pivots[:, :1].real)
    # Levinson's inner products cancel by about this factor, and cost as much in each pivot.
    norms = abs(factors[:, 0]).sum(axis=-1)
    serves = is_sound & (norms * abs(pivots[:, 0] / pivots[:, -1]) <= _MOST_CANCELLATION)
    definite = hermitian & serves & (squares.max(axis=-1) < 1)
    if np.count_nonzero(definite) == len(definite):
        sign, logarithm = signs[:, 0] ** n, np.empty(len(unit))
    else:
        sign, logarithm = slogdet_of_pivots(pivots)
        logarithm += n * np.log(unit[:, 0])
    if np.count_nonzero(definite):
        some = _those(definite)
        columns = diagonals[some, n - 1 :] * signs[some]
        logarithm[some] = logarithms_from_reflections(columns, unit[some], squares[some], norms[some])
    return sign, logarithm, ~is_sound, hermitian & ~serves


def _replace_if_definite(
    diagonals: np.ndarray, unit: np.ndarray, tried: np.ndarray, sign: np.ndarray, logarithm: np.ndarray
) -> np.ndarray:
    """Write the determinants by Schur's algorithm of the Hermitian members `tried`; say which it found."""
    n, found = (diagonals.shape[-1] + 1) // 2, tried.copy()
    columns = diagonals[_those(tried), n - 1 :]
    signs = np.sign(columns[:, 0].real)
    values = definite_logarithms(columns * signs[:, None], unit[_those(tried)], n)
    found[tried] = definite = np.isfinite(values)
    sign[found], logarithm[found] = signs[definite] ** n, values[definite]
    return found


def _may_underflow(widths: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Where a zero pivot of banded LU proves nothing: a wide band may stay ill conditioned at every rate."""
    return (rates != 0) & ~is_narrow(widths)


def _those(mask: np.ndarray) -> np.ndarray | slice:
    """An index that copies nothing if it takes every member."""
    return slice(None) if np.count_nonzero(mask) == len(mask) else mask


def _scaled(diagonals: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return normalised(times_exp2(diagonals, diagonal_bits(rates, (diagonals.shape[-1] + 1) // 2)))
