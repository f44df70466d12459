"""Which method solves a Toeplitz system or finds its determinant, on plain arrays.

A narrow band goes to LU. For the rest, Levinson's recursion goes first. If its vectors grow, the matrix is
tilted, and goes to LU too if that is affordable. Each function here takes diagonals of shape
(members, 2n - 1), and right sides as rows, (members, k, n).
"""

from typing import Any

import numpy as np

from nbops.linalg._dense_adjoints import conjugate
from nbops.linalg._determinant import slogdet
from nbops.linalg._levinson import levinson_factors
from nbops.linalg._schur import definite_logarithms
from nbops.linalg._structured import ILL_CONDITIONED, SINGULAR, slogdet_of_pivots
from nbops.linalg._tilt import diagonal_bits, growth_rates, peak_bits, tilt
from nbops.linalg._toeplitz_bands import band_solve, bandwidths, is_affordable, is_narrow
from nbops.linalg._toeplitz_level import (
    has_sound_pivots,
    normalised,
    slogdet_pivoted,
    solve_dense,
    solve_level,
    written_out,
)
from nbops.linalg._toeplitz_product import FEW_ELEMENTS

#: The row of the factors that says how a member is treated, and the places in it.
PLAN = 3
RATE, LEANING, ROUTE, HERMITIAN = range(4)
#: The routes. On the second, banded LU solves again if part of a solution is lost beside the rest.
LEVINSON, LU_IF_FAINT, LU = range(3)

# Levinson's vectors start at 1. Up to this size they show no growth that matters.
_LEVEL = 16
# A tilt raises one corner, so it needs that to be this small beside the diagonals' sum over n.
_FADED = 2.0**-8
# A diagonal that is half of the sum dominates, though the sum be rounded.
_NEARLY_TWO = 2 + 2.0**-49
# An element this far under the largest has lost half of its digits.
_FAINT, _MOST_BITS_LOST = 2.0**-26, 26
# With so few diagonals on one side, LU takes little longer than Levinson's method.
_ONE_SIDED = 8
# Up to this, the logarithm of Levinson's pivots is within a few n eps.
_MOST_CANCELLATION = 64
# Up to this order, dense LU is faster than the transforms that would check Levinson's answer.
_SMALL = 40
_EPS = np.finfo(np.float64).eps


def is_small(members: int, n: int) -> bool:
    """Whether dense LU is the faster."""
    return n <= _SMALL or members * n * n <= FEW_ELEMENTS


def may_be_lopsided(diagonals: np.ndarray) -> bool:
    """Whether some member, of any batch shape, fades toward a corner and is not Hermitian or dominant."""
    n = (diagonals.shape[-1] + 1) // 2
    # The plan needs four places, and three rows leave no room for growth.
    if n < 4 or not np.count_nonzero(diagonals != conjugate(diagonals[..., ::-1])):
        return False
    # One matrix is quicker in Python's numbers.
    sizes = abs(diagonals).tolist() if diagonals.ndim == 1 else np.ascontiguousarray(abs(diagonals).T, float)
    with np.errstate(all="ignore"):
        return bool(np.count_nonzero(_could_be_tilted(sizes, sum(sizes))))


def _could_be_tilted(sizes: Any, total: Any) -> Any:
    """From the sizes of the diagonals, along the first axis, and their sum."""
    faded, main = total * (2 * _FADED / len(sizes)), sizes[len(sizes) // 2]
    return ((sizes[0] + sizes[1] < faded) | (sizes[-1] + sizes[-2] < faded)) & (total > _NEARLY_TWO * main)


def factor(diagonals: np.ndarray) -> np.ndarray:
    """What `solve_rows` and `determinants` share, (members, 4, n).

    The first three rows are Levinson's vectors and pivots for the tilted matrix, unless LU takes the member.
    The last one starts with the rate of the tilt, its sign, the route, and whether the matrix is Hermitian.
    """
    diagonals, n = normalised(diagonals)[0], (diagonals.shape[-1] + 1) // 2
    factors, rates = np.zeros((len(diagonals), 4, n), diagonals.dtype), np.zeros(len(diagonals))
    sizes, widths = abs(diagonals).sum(axis=-1), bandwidths(diagonals)
    hermitian, valid = (diagonals[:, :n] == diagonals[:, : n - 2 : -1].conj()).all(axis=-1), sizes < np.inf
    banded = valid & is_narrow(*widths)
    if not banded.all():
        factors[_those(~banded), :3] = levinson_factors(diagonals[_those(~banded)])
    if not hermitian.all():
        affordable = valid & ~hermitian & is_affordable(*widths, n)
        is_level = ~banded & (abs(factors[:, :2]).max(axis=(1, 2)) <= _LEVEL)
        suspect = valid & ~hermitian & ~is_level & _could_be_tilted(abs(diagonals).T, sizes)
        if suspect.any():
            rates[suspect] = growth_rates(diagonals[suspect])
        banded |= affordable & (rates != 0)
        if (tilted := ~banded & (rates != 0)).any():
            factors[tilted, :3] = levinson_factors(_tilted(diagonals[tilted], rates[tilted])[0])
        decays = abs(diagonals[:, 0]) + abs(diagonals[:, -1]) < _EPS
        factors[affordable & decays & (np.minimum(*widths) <= _ONE_SIDED), PLAN, ROUTE] = LU_IF_FAINT
    factors[banded, PLAN, ROUTE] = LU
    factors[:, PLAN, [RATE, LEANING, HERMITIAN]] = np.column_stack((rates, np.sign(rates), hermitian))
    return factors


def solve_rows(diagonals: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions, and each member's failure or 0."""
    if not factors.size:
        return solve_dense(diagonals, rows)
    (diagonals, unit), (rates, leanings, routes, _) = normalised(diagonals), factors[:, PLAN, :4].real.T
    x, failures = np.empty(rows.shape, diagonals.dtype), np.zeros(len(rows), np.int8)
    banded = routes == LU
    for members, method in ((~banded & (rates == 0), solve_level), (~banded & (rates != 0), _solve_tilted)):
        if members.any():
            some = _those(members)
            x[some], failures[some] = method(diagonals[some], factors[some], rows[some], unit[some, None])
    if (routes == LU_IF_FAINT).any():
        sizes = abs(x)
        faint = (sizes.min(axis=-1) < _FAINT * sizes.max(axis=-1)).any(axis=-1)
        banded |= (routes == LU_IF_FAINT) & (faint | (failures != 0))
    if banded.any():
        some = _those(banded)
        sides = rows[some] * (1 / unit[some, None])
        x[some], pivots = band_solve(diagonals[some], rates[some], leanings[some], sides)
        failures[some] = SINGULAR * ~pivots.all(axis=-1)
        x[~np.isfinite(rows).all(axis=-1)] = np.nan
    return x, failures


def _solve_tilted(
    diagonals: np.ndarray, factors: np.ndarray, rows: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """x = D (D⁻¹ T D)⁻¹ D⁻¹ b. The error is level before the product with D, and then grows as x does."""
    rates, n = factors[:, PLAN, RATE].real, rows.shape[-1]
    (tilted, tilted_unit), bits = _tilted(diagonals, rates), rates[:, None, None] * np.arange(n)
    bits = bits + peak_bits(rows, -bits)
    level, failures = solve_level(tilted, factors, tilt(rows, -bits), tilted_unit[:, None])
    # If the right side cancels the growth, the error outgrows x: the problem is as hard as its norm says.
    lost = peak_bits(level, 0 * bits) + bits.max(axis=-1, keepdims=True) - peak_bits(level, bits)
    cancels = (lost[..., 0] > _MOST_BITS_LOST) & level.any(axis=-1)
    failures[(failures == 0) & cancels.any(axis=-1)] = ILL_CONDITIONED
    return tilt(level, bits - np.log2(unit)), failures


def determinants(diagonals: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signs and the logarithms."""
    n = (diagonals.shape[-1] + 1) // 2
    if not factors.size:
        return slogdet(written_out(diagonals))
    diagonals, unit = normalised(diagonals)
    rates, leanings, routes, hermitian = factors[:, PLAN, :4].real.T
    banded, main = routes == LU, diagonals[:, n - 1].real
    pending = valid = np.isfinite(diagonals).all(axis=-1)
    sign, logarithm = np.full(len(valid), np.nan, diagonals.dtype), np.full(len(valid), np.nan)

    if not banded.all():
        if (tilted := ~banded & (rates != 0)).any():
            diagonals[tilted], tilted_unit = _tilted(diagonals[tilted], rates[tilted])
            unit[tilted] *= tilted_unit
        # Levinson's inner products cancel by about this factor, and cost as much in each pivot.
        cancellation = abs(factors[:, 0]).sum(axis=-1) * abs(main / factors[:, 2, -1])
        is_sound = valid & ~banded & has_sound_pivots(diagonals, factors)
        sign[is_sound], logarithm[is_sound] = slogdet_of_pivots(factors[is_sound, 2])
        pending = valid & ~is_sound
        definite = (hermitian != 0) & (pending | (cancellation > _MOST_CANCELLATION))
    else:
        definite = hermitian != 0
    logarithm += n * np.log(unit[:, 0])

    if (definite := definite & valid & (main != 0)).any():
        signs = np.sign(main[definite])
        found = definite_logarithms(diagonals[definite, n - 1 :] * signs[:, None], unit[definite])
        definite[definite] = is_found = np.isfinite(found)
        sign[definite], logarithm[definite] = signs[is_found] ** n, found[is_found]
        pending = pending & ~definite
    # The inverse of a triangular matrix may overflow, and its determinant is no less plain.
    triangular = ~(diagonals[:, : n - 1].any(axis=-1) & diagonals[:, n:].any(axis=-1))
    if (some := pending & triangular).any():
        sign[some], logarithm[some] = slogdet_of_pivots(diagonals[some, n - 1 : n].repeat(n, axis=-1))
    if (some := pending & ~triangular & banded).any():
        no_rows = np.empty((np.count_nonzero(some), 0, n), diagonals.dtype)
        _, pivots = band_solve(diagonals[some], rates[some], leanings[some], no_rows)
        sign[some], logarithm[some] = slogdet_of_pivots(pivots)
    for member in np.flatnonzero(pending & ~triangular & ~banded):
        sign[member], logarithm[member] = slogdet_pivoted(diagonals[member], not factors[member, 2].all())
    logarithm[pending] += n * np.log(unit[pending, 0])
    return sign, logarithm


def _those(mask: np.ndarray) -> np.ndarray | slice:
    """An index that copies nothing if it takes every member."""
    return slice(None) if mask.all() else mask


def _tilted(diagonals: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return normalised(tilt(diagonals, diagonal_bits(rates, (diagonals.shape[-1] + 1) // 2)))
