"""Implicit QR iterations on a real tridiagonal or bidiagonal matrix, whose bands are `d` and `e`.

The members of a group converge on their last rows together. Each has its own unreduced block, which
starts at the row `low`; outside it, its rotations are exactly the identity. So no member affects another.
The vectors are the rows of the blocks that are rotated, and a block with no columns costs nothing.

Golub and Van Loan, Matrix Computations, 4th edition, sections 8.3 and 8.6; Demmel and Kahan, SIAM J. Sci.
Stat. Comput. 11(5), for the sweep with no shift.
"""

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
    times,
)

_EPS = 2.0**-52
# An element is negligible beside its neighbours on the diagonal, which keeps small values accurate; or below
# this floor, where squares would underflow. After so many sweeps, also beside the whole matrix.
_FLOOR, _STRICT_SWEEPS = 2.0**-460, 8
# A shift this much smaller than the first element is lost when both are squared.
_LOST_SHIFT = 2.0**-26


@inline
def _givens(f: Value, g: Value, live: Value) -> tuple[Value, Value, Value]:
    """The cosine, the sine and r of the rotation that takes (f, g) to (r, 0)."""
    square = muladd(f, f, g * g)
    r, turns = simd.sqrt(square), live & (square > LEAST_SQUARE)
    inverse = 1.0 / r
    return where(turns, f * inverse, 1.0), where(turns, g * inverse, 0.0), where(turns, r, f)


@inline
def _rotate(work: np.ndarray, block: Block, i: int, c: Value, s: Value) -> None:
    """Rows i and i + 1."""
    at, step, _, columns = block
    for j in rolled(at + i * step, at + i * step + columns * group(work), packs.pack_width(work)):
        x, y = packs.load(work, j), packs.load(work, j + step)
        packs.store(work, j, packs.muladd(c, x, times(s, y)))
        packs.store(work, j + step, packs.muladd(c, y, times(-s, x)))


@inline
def _update(work: np.ndarray, at: int, mask: Value, x: Value) -> None:
    packs.store(work, at, where(mask, x, fetch_real(work, at)))


@inline
def _floor(work: np.ndarray, sweep: int, peak: Value) -> Value:
    return simd.larger(_EPS * peak if sweep >= _STRICT_SWEEPS else constant(work, 0.0), _FLOOR)


@inline
def _unreduced(work: np.ndarray, d: int, e: int, high: int, floor: Value) -> tuple[Value, int]:
    """Where each member's block that ends at the row `high` starts, and the first of those rows."""
    g, low, top = group(work), constant(work, high), high
    is_open = low == high
    while top > 0:
        i = (top - 1) * g
        x, beside = fetch_real(work, e + i), abs(fetch_real(work, d + i) * fetch_real(work, d + i + g))
        ends = is_open & (x * x <= muladd(beside, _EPS * _EPS, floor * floor))
        packs.store(work, e + i, where(ends, 0.0, x))
        is_open ^= ends
        if not simd.any_lane(is_open):
            break
        top -= 1
        low = where(is_open, constant(work, top), low)
    return low, top


@helper
def diagonalise_symmetric(work: np.ndarray, bands: Block, z: Block, peak: Value, most_sweeps: int) -> Value:
    """T = Zᵀ diag(d) Z, if Z was the identity. Gives the members that did not converge."""
    (d, down, _, n), g = bands, group(work)
    e, failed = d + down, peak < 0
    for found in rolled(1, n):
        high = n - found
        for sweep in rolled(0, most_sweeps * n + 1):
            low, top = _unreduced(work, d, e, high, _floor(work, sweep, peak))
            if top == high or sweep == most_sweeps * n:
                failed |= low < high
                break
            # Wilkinson's shift. It is NaN, and not used, for some members that have converged.
            last, link = fetch_real(work, d + high * g), fetch_real(work, e + (high - 1) * g)
            half = 0.5 * (fetch_real(work, d + (high - 1) * g) - last)
            root = simd.sqrt(muladd(half, half, link * link))
            shift = last - link * link / (half + where(half < 0, -root, root))
            c = s = x = moved = constant(work, 0.0)
            for i in rolled(top, high):
                starts, here, link = low >= i, fetch_real(work, d + i * g), fetch_real(work, e + i * g)
                bulge, link = where(starts, link, s * link), where(starts, link, c * link)
                c, s, r = _givens(where(starts, here - shift, x), bulge, low <= i)
                _update(work, e + (i - 1) * g, ~starts, r)
                here -= moved
                r = muladd(fetch_real(work, d + (i + 1) * g) - here, s, c * (link + link))
                moved, x = s * r, muladd(c, r, -link)
                packs.store(work, d + i * g, here + moved)
                _rotate(work, z, i, c, s)
            packs.store(work, d + high * g, last - moved)
            _update(work, e + (high - 1) * g, low < high, x)
    return failed


@inline
def _shifted_sweep(
    work: np.ndarray,
    d: int,
    e: int,
    rows: tuple[int, int],
    low: Value,
    shift: Value,
    left: Block,
    right: Block,
) -> None:
    (top, high), g = rows, group(work)
    f = s = constant(work, 0.0)
    c = constant(work, 1.0)
    for i in rolled(top, high):
        here, link = fetch_real(work, d + i * g), fetch_real(work, e + i * g)
        bulge, link, below = s * link, c * link, fetch_real(work, d + (i + 1) * g)
        if simd.any_lane(low == i):
            # (d² - shift², d e), scaled so that its own square cannot overflow.
            size = abs(here)
            scale = 1.0 / simd.larger(size, shift)
            f = where(low == i, (size - shift) * ((size + shift) * scale), f)
            bulge = where(low == i, link * (here * scale), bulge)
        c, s, r = _givens(f, bulge, low <= i)
        _update(work, e + (i - 1) * g, low < i, r)
        _rotate(work, right, i, c, s)
        f, link, bulge, below = muladd(c, here, s * link), muladd(c, link, -s * here), s * below, c * below
        c, s, r = _givens(f, bulge, low <= i)
        f = muladd(c, link, s * below)
        packs.store(work, d + i * g, r)
        packs.store(work, d + (i + 1) * g, muladd(c, below, -s * link))
        _rotate(work, left, i, c, s)
    _update(work, e + (high - 1) * g, low < high, f)


@helper
def _unshifted_sweep(
    work: np.ndarray, d: int, e: int, rows: tuple[int, int], low: Value, left: Block, right: Block
) -> None:
    """It subtracts nothing, and takes a zero on the diagonal to the end. A shifted sweep would stall."""
    (top, high), g = rows, group(work)
    c = left_c = constant(work, 1.0)
    left_s = constant(work, 0.0)
    for i in rolled(top, high):
        c, s, r = _givens(c * fetch_real(work, d + i * g), fetch_real(work, e + i * g), low <= i)
        _update(work, e + (i - 1) * g, low < i, left_s * r)
        _rotate(work, right, i, c, s)
        left_c, left_s, r = _givens(left_c * r, s * fetch_real(work, d + (i + 1) * g), low <= i)
        packs.store(work, d + i * g, r)
        _rotate(work, left, i, left_c, left_s)
    last = c * fetch_real(work, d + high * g)
    packs.store(work, d + high * g, last * left_c)
    _update(work, e + (high - 1) * g, low < high, last * left_s)


@helper
def diagonalise_bidiagonal(
    work: np.ndarray, bands: Block, left: Block, right: Block, peak: Value, most_sweeps: int
) -> Value:
    """B = Lᵀ diag(d) R, if both were the identity. Gives the members that did not converge."""
    (d, down, _, n), g = bands, group(work)
    e, failed = d + down, peak < 0
    for found in rolled(1, n):
        high = n - found
        for sweep in rolled(0, most_sweeps * n + 1):
            floor = _floor(work, sweep, peak)
            low, top = _unreduced(work, d, e, high, floor)
            if top == high or sweep == most_sweeps * n:
                failed |= low < high
                break
            is_singular, first = peak < 0, floor
            for i in rolled(top, high + 1):
                x = fetch_real(work, d + i * g)
                vanishes = (low <= i) & (low < high) & (abs(x) <= floor)
                packs.store(work, d + i * g, where(vanishes, 0.0, x))
                is_singular, first = is_singular | vanishes, where(low == i, abs(x), first)
            # The lesser singular value of the last two rows.
            f, h = abs(fetch_real(work, d + (high - 1) * g)), abs(fetch_real(work, d + high * g))
            link = add_square(fetch_real(work, e + (high - 1) * g), 0.0)
            shift = 2.0 * f * h / (simd.sqrt(add_square(f + h, link)) + simd.sqrt(add_square(f - h, link)))
            is_lost = shift < first * (_LOST_SHIFT if sweep < _STRICT_SWEEPS else 0.0)
            unshifted, idle = (is_singular | is_lost) & (low < high), constant(work, high)
            if simd.any_lane(unshifted):
                _unshifted_sweep(work, d, e, (top, high), where(unshifted, low, idle), left, right)
                low = where(unshifted, idle, low)
            if simd.any_lane(low < high):
                _shifted_sweep(work, d, e, (top, high), low, shift, left, right)
    return failed


@helper
def find_places(work: np.ndarray, values: int, n: int, places: int, direction: float) -> None:
    """For each value, its index in rising order, or for a `direction` of -1 in falling order."""
    g, zero = group(work), constant(work, 0.0)
    for i in rolled(0, n * g, g):
        x, place = direction * fetch_real(work, values + i), zero
        for j in rolled(0, n * g, g):
            other = direction * fetch_real(work, values + j)
            place += where(other <= x if j < i else other < x, 1.0, zero)
        packs.store(work, places + i, place)


@helper
def place_as_columns(work: np.ndarray, source: Block, places: int, target: Block) -> None:
    """Each row of `source` becomes the column of `target` that `places` names."""
    (at, step, rows, columns), g = source, group(work)
    for i in rolled(0, rows):
        for lane in rolled(0, g):
            to = target[0] + int(packs.real_part(packs.element(work, places + i * g + lane))) * g + lane
            for j in rolled(0, columns):
                packs.store(work, to + j * target[1], packs.element(work, at + i * step + j * g + lane))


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
        phase = packs.quotient(anchor, simd.sqrt(add_square(anchor, 0.0)))
        for i in rolled(at + j, at + j + rows * step, step):
            packs.store(work, i, times(conj(phase), fetch(work, i)))
        for i in rolled(0, partners[2]):
            to = partners[0] + i * partners[1] + j
            packs.store(work, to, times(phase, fetch(work, to)))
