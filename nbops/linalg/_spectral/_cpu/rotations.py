"""Implicit QR iterations on a real tridiagonal or bidiagonal matrix, whose bands are `d` and `e`.

The members of a group converge on their last rows together. Each has its own unreduced block, which
starts at the row `low`; outside it, its rotations are exactly the identity. So no member affects another.
The vectors are the rows of the blocks that are rotated, and a block with no columns costs nothing.

Golub and Van Loan, Matrix Computations, 4th edition, sections 8.3 and 8.6; Demmel and Kahan, SIAM J. Sci.
Stat. Comput. 11(5), for the sweep with no shift.
"""

import math

import numpy as np

from nbops._backend import helper, inline, simd
from nbops._backend.simd import Value, muladd, packs, where
from nbops._backend.simd.rolled import rolled
from nbops.linalg._dense._cpu.layout import Block
from nbops.linalg._spectral._cpu.workspace import (
    LEAST_SQUARE,
    add_square,
    conj,
    constant,
    fetch,
    fetch_real,
    group,
    phase_of,
    times,
    update,
)

#: The rows of `bands`: d and e, two for reflectors, the sorted values, and each side's cosines and sines.
BANDS, _SORTED, _LEFT, _RIGHT = 9, 4, 5, 7
_EPS = 2.0**-52
# An element is negligible beside its neighbours on the diagonal, which keeps small values accurate; or below
# this floor, where squares would underflow. After so many sweeps, also beside the whole matrix.
_FLOOR, _STRICT_SWEEPS = 2.0**-460, 8
# A shift this much smaller than an element is lost when both are squared.
_LOST_SHIFT = 2.0**-26
# A value's first shift comes from so many rows. Later ones are Wilkinson's, whose convergence is proved.
_SHIFT_ROWS, _LAGUERRE_STEPS = 8, 3
# Up to here, to choose among all the rows in each lane is quicker than to move the members one by one.
_MOST_ROWS_SELECTED = 6


@inline
def _givens(
    work: np.ndarray, at: int, down: int, f: Value, g: Value, live: Value
) -> tuple[Value, Value, Value]:
    """The cosine, the sine and r of the rotation that takes (f, g) to (r, 0). The first two are stored."""
    square = muladd(f, f, g * g)
    r, turns = simd.sqrt(square), live & (square > LEAST_SQUARE)
    inverse = r * (1.0 / square)  # the root and the quotient overlap
    c, s = where(turns, f * inverse, 1.0), where(turns, g * inverse, 0.0)
    packs.store(work, at, c)
    packs.store(work, at + down, s)
    return c, s, where(turns, r, f)


@helper
def _rotate(work: np.ndarray, block: Block, cosines: int, down: int, top: int, high: int) -> None:
    """Apply a sweep's rotations to the rows from `top` to `high`. A row stays in registers for the next."""
    (at, step, _, columns), g = block, group(work)
    for j in rolled(at, at + columns * g, packs.pack_width(work)):
        x = packs.load(work, j + top * step)
        for i in rolled(top, high):
            c, s = fetch_real(work, cosines + i * g), fetch_real(work, cosines + down + i * g)
            y = packs.load(work, j + (i + 1) * step)
            packs.store(work, j + i * step, packs.muladd(c, x, times(s, y)))
            x = packs.muladd(-s, x, times(c, y))
        packs.store(work, j + high * step, x)


@inline
def _unreduced(
    work: np.ndarray, d: int, e: int, high: int, peak: Value, sweep: int
) -> tuple[Value, int, Value]:
    """Where each member's block that ends at the row `high` starts, the least of those, and the floor."""
    g, floor = group(work), simd.larger(peak * (_EPS if sweep >= _STRICT_SWEEPS else 0.0), _FLOOR)
    low, above = constant(work, 0.0), abs(fetch_real(work, d))
    for i in rolled(1, high + 1):
        x, below = fetch_real(work, e + (i - 1) * g), abs(fetch_real(work, d + i * g))
        # To drop x adds x to the residual, and about x² over the larger neighbour to the smaller one.
        residual = muladd(2 * _EPS, above + below, floor)
        bound = simd.smaller(residual * residual, muladd(0.25 * _EPS * above, below, floor * floor))
        low, above = where(x * x <= bound, constant(work, i), low), below
    return low, int(-simd.max_lanes(-low)), floor


@inline
def _rough_inverse(x: Value) -> Value:
    """Within an eighth, which is enough for a scale and needs no division."""
    return simd.from_bits((2046 << 52) - simd.to_bits(x))


@helper
def _nearest_value(
    work: np.ndarray, d: int, down: int, first: int, high: int, low: Value, guess: Value
) -> Value:
    """An eigenvalue near `guess` of the rows from `first` to `high` of a tridiagonal matrix, or NaN.

    Laguerre's steps on its characteristic polynomial are far cheaper than the sweeps that such a shift saves.
    The rows above `low` are given roots that lie beyond all the others. The bands are overwritten.
    """
    e, g, size, x = d + down, group(work), constant(work, 0.0), constant(work, 0.0)
    for i in rolled(first, high + 1):
        size += where(
            low <= i, abs(fetch_real(work, d + i * g) - guess) + abs(fetch_real(work, e + i * g)), 0.0
        )
    scale = _rough_inverse(size)
    for i in rolled(first, high + 1):
        link = where(low <= i, fetch_real(work, e + i * g) * scale, 0.0)
        packs.store(work, d + i * g, where(low <= i, (fetch_real(work, d + i * g) - guess) * scale, 4.0))
        packs.store(work, e + i * g, -link * link)
    n = high + 1.0 - first
    for _ in rolled(0, _LAGUERRE_STEPS):
        # The last two minors, with minus their slopes and half their second derivatives.
        p, p1, p2 = fetch_real(work, d + first * g) - x, constant(work, 1.0), constant(work, 0.0)
        q, q1, q2 = p1, p2, p2
        for i in rolled(first * g, high * g, g):
            a, b = fetch_real(work, d + g + i) - x, fetch_real(work, e + i)
            p2, q2 = muladd(a, p2, muladd(b, q2, p1)), p2
            p1, q1 = muladd(a, p1, muladd(b, q1, p)), p1
            p, q = muladd(a, p, b * q), p
        root = simd.sqrt(abs(muladd((n - 1) * (n - 1) * p1, p1, -2 * n * (n - 1) * p * p2)))
        x += n * p / (p1 + simd.copysign(root, p1))
    return where((abs(x) < 2) & (low < high - 1), guess + x / scale, math.nan)


@helper
def diagonalise_symmetric(work: np.ndarray, bands: Block, z: Block, peak: Value, most_sweeps: int) -> Value:
    """T = Zᵀ diag(d) Z, if Z was the identity. Gives the members that did not converge."""
    (d, down, _, n), g = bands, group(work)
    e, cosines, unfinished = d + down, d + _LEFT * down, constant(work, 0.0)
    for found in rolled(1, n):
        high = n - found
        for sweep in rolled(0, most_sweeps * n + 1):
            low, top, _floor = _unreduced(work, d, e, high, peak, sweep)
            if top == high or sweep == most_sweeps * n:
                unfinished += high - low
                break
            # Wilkinson's shift. It is NaN, and not used, for some members that have converged.
            last, link = fetch_real(work, d + high * g), fetch_real(work, e + (high - 1) * g)
            before = fetch_real(work, d + (high - 1) * g)
            half = 0.5 * (before - last)
            root = simd.sqrt(muladd(half, half, link * link))
            shift = last - link * link / (half + where(half < 0, -root, root))
            if top < high - 1 and not sweep:
                first = simd.larger(high + 1 - _SHIFT_ROWS, 0)
                for i in rolled(first * g, (high + 1) * g, g):
                    packs.store(work, cosines + i, fetch_real(work, d + i))
                    packs.store(work, cosines + down + i, fetch_real(work, e + i))
                packs.store(work, cosines + down + high * g, constant(work, 0.0))
                better = _nearest_value(work, cosines, down, first, high, low, shift)
                shift = where(better == better, better, shift)
            c = s = x = moved = constant(work, 0.0)
            for i in rolled(top, high):
                starts, here, link = low >= i, fetch_real(work, d + i * g), fetch_real(work, e + i * g)
                bulge, link = where(starts, link, s * link), where(starts, link, c * link)
                c, s, r = _givens(
                    work, cosines + i * g, down, where(starts, here - shift, x), bulge, low <= i
                )
                update(work, e + (i - 1) * g, ~starts, r)
                here -= moved
                r = muladd(fetch_real(work, d + (i + 1) * g) - here, s, c * (link + link))
                moved, x = s * r, muladd(c, r, -link)
                packs.store(work, d + i * g, here + moved)
            packs.store(work, d + high * g, last - moved)
            update(work, e + (high - 1) * g, low < high, x)
            _rotate(work, z, cosines, down, top, high)
    return unfinished > 0


@inline
def _last_two_values(work: np.ndarray, d: int, e: int, high: int) -> tuple[Value, Value]:
    """Of the last two rows: the lesser singular value, and the one that is nearer to the last element."""
    g = group(work)
    f, h = abs(fetch_real(work, d + (high - 1) * g)), abs(fetch_real(work, d + high * g))
    link = fetch_real(work, e + (high - 1) * g)
    square = link * link
    greater = 0.5 * (simd.sqrt(muladd(f + h, f + h, square)) + simd.sqrt(muladd(f - h, f - h, square)))
    lesser = f * h / greater
    return lesser, where(h * h > muladd(f, f, square), greater, lesser)


@inline
def _shifted_sweep(
    work: np.ndarray, d: int, down: int, top: int, high: int, low: Value, shift: Value
) -> None:
    e, g = d + down, group(work)
    f = s = constant(work, 0.0)
    c = constant(work, 1.0)
    for i in rolled(top, high):
        here, link = fetch_real(work, d + i * g), fetch_real(work, e + i * g)
        # It starts from (d² - shift², d e), scaled so that its own square cannot overflow.
        starts, below, scale = low >= i, fetch_real(work, d + (i + 1) * g), _rough_inverse(abs(here) + shift)
        f = where(starts, (here - shift) * ((here + shift) * scale), f)
        bulge, link = link * where(starts, here * scale, s), c * link
        c, s, r = _givens(work, d + _RIGHT * down + i * g, down, f, bulge, low <= i)
        update(work, e + (i - 1) * g, ~starts, r)
        f, link, bulge, below = muladd(c, here, s * link), muladd(c, link, -s * here), s * below, c * below
        c, s, r = _givens(work, d + _LEFT * down + i * g, down, f, bulge, low <= i)
        f = muladd(c, link, s * below)
        packs.store(work, d + i * g, r)
        packs.store(work, d + (i + 1) * g, muladd(c, below, -s * link))
    update(work, e + (high - 1) * g, low < high, f)


@inline
def _unshifted_sweep(
    work: np.ndarray, d: int, down: int, top: int, high: int, low: Value, floor: Value
) -> None:
    """It subtracts nothing, and takes a zero on the diagonal to the end. A shifted sweep would stall."""
    e, g = d + down, group(work)
    c = left_c = constant(work, 1.0)
    left_s = constant(work, 0.0)
    for i in rolled(top, high + 1):
        update(
            work, d + i * g, (low <= i) & (low < high) & (abs(fetch_real(work, d + i * g)) <= floor), left_s
        )
    for i in rolled(top, high):
        here, link, below = (
            fetch_real(work, d + i * g),
            fetch_real(work, e + i * g),
            fetch_real(work, d + (i + 1) * g),
        )
        c, s, r = _givens(work, d + _RIGHT * down + i * g, down, c * here, link, low <= i)
        update(work, e + (i - 1) * g, low < i, left_s * r)
        left_c, left_s, r = _givens(work, d + _LEFT * down + i * g, down, left_c * r, s * below, low <= i)
        packs.store(work, d + i * g, r)
    last = c * fetch_real(work, d + high * g)
    packs.store(work, d + high * g, last * left_c)
    update(work, e + (high - 1) * g, low < high, last * left_s)


@helper
def diagonalise_bidiagonal(
    work: np.ndarray, bands: Block, left: Block, right: Block, peak: Value, most_sweeps: int
) -> Value:
    """B = Lᵀ diag(d) R, if both were the identity. Gives the members that did not converge."""
    (d, down, _, n), g, unfinished = bands, group(work), constant(work, 0.0)
    for found in rolled(1, n):
        high = n - found
        for sweep in rolled(0, most_sweeps * n + 1):
            low, top, floor = _unreduced(work, d, d + down, high, peak, sweep)
            if top == high or sweep == most_sweeps * n:
                unfinished += high - low
                break
            least = largest = abs(fetch_real(work, d + high * g))
            for i in rolled(top, high):
                x = where(low <= i, abs(fetch_real(work, d + i * g)), least)
                least, largest = simd.smaller(x, least), simd.larger(x, largest)
            lesser, shift = _last_two_values(work, d, d + down, high)
            is_lost = (least <= floor) | (lesser < largest * (_LOST_SHIFT if sweep < _STRICT_SWEEPS else 0.0))
            if top < high - 1 and not sweep:
                first, product = simd.larger(high + 1 - _SHIFT_ROWS, 0), d + _LEFT * down
                # The last rows of B Bᵀ.
                for i in rolled(first * g, high * g, g):
                    here, link = fetch_real(work, d + i), fetch_real(work, d + down + i)
                    packs.store(work, product + i, muladd(here, here, link * link))
                    packs.store(work, product + down + i, link * fetch_real(work, d + i + g))
                last = fetch_real(work, d + high * g)
                packs.store(work, product + high * g, last * last)
                packs.store(work, product + down + high * g, constant(work, 0.0))
                better = _nearest_value(work, product, down, first, high, low, shift * shift)
                shift = where(better > _LOST_SHIFT * largest * largest, simd.sqrt(better), shift)
            for is_shifted in rolled(0, 2):
                own = where(is_lost ^ (is_shifted > 0), low, constant(work, high))
                if simd.all_lanes(own == high):
                    continue
                if is_shifted:
                    _shifted_sweep(work, d, down, top, high, own, shift)
                else:
                    _unshifted_sweep(work, d, down, top, high, own, floor)
                _rotate(work, left, d + _LEFT * down, down, top, high)
                _rotate(work, right, d + _RIGHT * down, down, top, high)
    return unfinished > 0


@helper
def place_as_columns(work: np.ndarray, source: Block, places: int, target: Block) -> None:
    """Each row of `source` becomes the column of `target` that `places` names."""
    (at, step, rows, columns), g = source, group(work)
    if g > 1 and rows <= _MOST_ROWS_SELECTED:
        for place in rolled(0, rows):
            for j in rolled(0, columns):
                x = fetch(work, at + j * g)
                for i in rolled(1, rows):
                    x = packs.where(
                        fetch_real(work, places + i * g) == place, fetch(work, at + i * step + j * g), x
                    )
                packs.store(work, target[0] + j * target[1] + place * g, x)
        return
    for i in rolled(0, rows):
        for lane in rolled(0, g):
            to = target[0] + int(packs.real_part(packs.element(work, places + i * g + lane))) * g + lane
            for j in rolled(0, columns):
                packs.store(work, to + j * target[1], packs.element(work, at + i * step + j * g + lane))


@helper
def sort_values(work: np.ndarray, bands: Block, unit: Value, are_singular: bool) -> int:
    """Gives a row with d · unit in rising order, or its sizes in falling order. e gets their places."""
    (d, down, _, n), g, zero = bands, group(work), constant(work, 0.0)
    for i in rolled(d, d + n * g, g):
        packs.store(work, i, -abs(fetch_real(work, i)) if are_singular else fetch_real(work, i))
    for i in rolled(d, d + n * g, g):
        x, place = fetch_real(work, i), zero
        for j in rolled(d, i, g):
            place += where(fetch_real(work, j) <= x, 1.0, zero)
        for j in rolled(i + g, d + n * g, g):
            place += where(fetch_real(work, j) < x, 1.0, zero)
        packs.store(work, i + down, place)
    for rank in rolled(0, n):
        x = zero
        for i in rolled(d, d + n * g, g):
            x = where(fetch_real(work, i + down) == rank, fetch_real(work, i), x)
        packs.store(work, d + _SORTED * down + rank * g, muladd(x, -unit if are_singular else unit, 0.0))
    return d + _SORTED * down


@helper
def fix_phases(work: np.ndarray, vectors: Block, partners: Block, count: int) -> None:
    """Make the anchor of each of the first columns positive, and turn its partner back. See `anchors`."""
    (at, step, rows, _), g = vectors, group(work)
    decay = 1 / (np.pi * rows)
    for j in rolled(0, count * g, g):
        anchor, best = fetch(work, at + j), constant(work, 0.0)
        for i in rolled(0, rows):
            x = fetch(work, at + i * step + j)
            size = add_square(x, 0.0) * (1 - decay * i)
            anchor, best = packs.where(size > best, x, anchor), simd.larger(size, best)
        phase = phase_of(anchor)
        for i in rolled(at + j, at + j + rows * step, step):
            packs.store(work, i, times(conj(phase), fetch(work, i)))
        for i in rolled(0, partners[2]):
            to = partners[0] + i * partners[1] + j
            packs.store(work, to, times(phase, fetch(work, to)))
