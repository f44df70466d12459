"""Elimination with partial pivoting on a Cauchy-like matrix, in O(n²) time and O(n) memory.

The matrix is C[i, j] = (G[:, i] · H[:, j]) / (t[i] - s[j]), with two rows in G and in H, and nodes
t[i] = ω^i, s[j] = ω^(j + 1/2), ω = exp(-2πi/n). An exchange of rows and a step of elimination both keep
that form, so they act on G and H alone (Gohberg, Kailath and Olshevsky's method). U is not stored:
back substitution undoes the steps on H, and each gives back its row.
"""

import numpy as np

from nbops._backend import helper, inline, kernel, simd
from nbops._backend.simd import packs
from nbops._backend.simd.packs import total, zero_like

#: The rows of `columns`: two of H, the latest row or column of C, each step's pivot and shear, the nodes.
LINE, PIVOTS, SHEARS, T, S = range(2, 7)
#: The rows of `rows` and of `solved`: two of G, then the right sides.
SIDES = 2
#: The rows of `gaps`, at m + n: 1 / (ω^(m - 1/2) - 1) and 1 / (ω^m - 1).
HALF_STEPS, WHOLE_STEPS = range(2)
#: Zeros after each row, which the last pack of a pass may reach.
PADDING = 8


@helper
def _fill_line(line: np.ndarray, generator: np.ndarray, pair: tuple, gaps: np.ndarray, first: int) -> int:
    """line[i] = (pair · generator[:2, i]) gaps[i], from `first` on. Returns where it is largest."""
    n = len(line) - PADDING
    nothing = zero_like(packs.load(line, 0))
    largest = place = packs.real_part(nothing)
    for i in range(first, n, packs.pack_width(line)):
        dot = packs.muladd(pair[0], packs.load(generator, i), nothing)
        dot = packs.muladd(pair[1], packs.load(generator, len(line) + i), dot)
        places = simd.iota(place) + i
        entry = packs.where(places < n, packs.muladd(dot, packs.load(gaps, i), nothing), 0.0)
        packs.store(line, i, entry)
        place = simd.where(packs.magnitude(entry) > largest, places, place)
        largest = simd.larger(packs.magnitude(entry), largest)
    return int(simd.lane(place, simd.first_lane(largest == simd.max_lanes(largest))))


@helper
def _add(target: np.ndarray, factor: complex, source: np.ndarray, first: int) -> None:
    for i in range(first, len(target) - PADDING, packs.pack_width(target)):
        packs.store(target, i, packs.muladd(factor, packs.load(source, i), packs.load(target, i)))


@helper
def _dot(x: np.ndarray, y: np.ndarray, first: int, conjugate_x: bool) -> complex:
    sums = zero_like(packs.load(x, 0))
    for i in range(first, len(x) - PADDING, packs.pack_width(x)):
        sums = packs.muladd(packs.conjugated(packs.load(x, i), conjugate_x), packs.load(y, i), sums)
    return total(sums)


@inline
def _pair(generator: np.ndarray, i: int, node: complex) -> tuple[complex, complex]:
    """A column of G or H over a node, whose modulus is 1."""
    reciprocal = packs.conjugated(node, True)
    return generator[0, i] * reciprocal, generator[1, i] * reciprocal


@inline
def _step_on_h(columns: np.ndarray, k: int) -> None:
    """Subtract LINE[j] / pivot times column k of H from each later column j."""
    for row in range(2):
        _add(columns[row], packs.quotient(-columns[row, k], columns[PIVOTS, k]), columns[LINE], k + 1)


@kernel
def eliminate(
    start: int,
    stop: int,
    rows: np.ndarray,
    columns: np.ndarray,
    solved: np.ndarray,
    order: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Take steps `start` to `stop`. A pivot's row moves to `solved`, and leaves zeros in `rows`."""
    n, line = len(order), columns[LINE]
    zero = n - n  # a literal 0 would compile each helper a second time
    for k in range(start, stop):
        # Unless G's rows are kept orthogonal, G and H grow until their product is all cancellation: at
        # a condition number of 1e12, the backward error was 1e7 times LAPACK's.
        square, overlap = _dot(rows[0], rows[0], zero, True).real, _dot(rows[0], rows[1], zero, True)
        columns[SHEARS, k] = shear = packs.quotient(overlap, square) if square > 0 else 0j
        _add(rows[1], -shear, rows[0], zero)
        _add(columns[0], shear, columns[1], k)

        order[k] = p = _fill_line(
            line, rows, _pair(columns, k, columns[S, k]), gaps[HALF_STEPS][n - k :], zero
        )
        columns[PIVOTS, k] = pivot = line[p]
        for row in range(len(rows)):
            solved[row, k] = rows[row, p]
            _add(rows[row], packs.quotient(-rows[row, p], pivot), line, zero)
            rows[row, p] = 0
        _fill_line(line, columns, _pair(solved, k, -columns[T, p]), gaps[HALF_STEPS][n + 1 - p :], k + 1)
        _step_on_h(columns, k)


@kernel
def substitute(start: int, stop: int, columns: np.ndarray, solved: np.ndarray, gaps: np.ndarray) -> None:
    """Undo those steps, the last first, and turn the right sides in `solved` into solutions.

    After step k, G[:, k] · H[:, j] = U[k, j] (s[k] - s[j]), from which LINE becomes -U[k].
    """
    n, line = columns.shape[1] - PADDING, columns[LINE]
    for k in range(stop - 1, start - 1, -1):
        _fill_line(line, columns, _pair(solved, k, columns[S, k]), gaps[WHOLE_STEPS][n - k :], k + 1)
        _step_on_h(columns, k)
        _add(columns[0], -columns[SHEARS, k], columns[1], k)
        for row in range(SIDES, len(solved)):
            rest = solved[row, k] + _dot(line, solved[row], k + 1, False)
            solved[row, k] = packs.quotient(rest, columns[PIVOTS, k])
