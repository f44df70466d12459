"""Small matrices, one in each lane: element (i, j) of a group of them is the pack at i·step + j·width.

There may be a gap after each row only if a row is no shorter than a `narrow` tile.
"""

from collections.abc import Callable

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from nbops._backend import helper, inline, locate, simd
from nbops._backend.simd import packs, tiles
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.streams import Stream, prefetch
from nbops.linalg._dense._cpu.layout import MOST_COLUMNS_UNFUSED, Block, Layout, updated

# Rows are exchanged by a blend for each row below the pivot, or by scalar moves for each lane. The times
# cross here on Zen 3. AVX-512 masks almost for free, so it always blends.
_MOST_BLENDED_ROWS_PER_LANE = 8 if simd.REGISTER_BYTES == 64 else 0.75


@inline
def _arrange(space: np.ndarray) -> tuple[np.ndarray, int]:
    work = packs.wide(packs.aligned(space))
    return work, packs.pack_width(work)


@inline
def _runs(block: Block, group: int) -> tuple[int, int]:
    """The stretches of a member that have no gap: their length, and the step from one to the next."""
    _, step, rows, columns = block
    return (rows * columns, rows * step) if step == columns * group else (columns, step)


@helper
def _read(
    work: np.ndarray, block: Block, source: np.ndarray, steps: np.ndarray, first: int, count: int, _: Block
) -> None:
    group, like, size = packs.pack_width(work), tiles.narrow(source), block[2] * block[3]
    length, step = _runs(block, group)
    if len(steps) == 1 and length >= len(like):
        stride = simd.load(steps, 1, size) * size
        for lane in rolled(0, group, packs.pack_width(source)):
            member, to = simd.smaller(lane, count - 1), block[0] + lane
            for start in rolled(0, size, length):
                for j in rolled(0, length, len(like)):
                    e = simd.smaller(j, length - len(like))  # the last tile may overlap the one before it
                    tile = tiles.load_columns(
                        like, source, (first + member) * stride + start + e, stride, count - member
                    )
                    tiles.store(tile, work, to + e * group, group, len(like))
                to += step
        return
    for lane in rolled(0, group if size else 0):
        at, to = locate(steps, first + simd.smaller(lane, count - 1)) * size, block[0] + lane
        for start in rolled(at, at + size, length):
            for e in rolled(0, length):
                packs.store(work, to + e * group, packs.element(source, start + e))
            to += step


@helper
def _write(work: np.ndarray, block: Block, target: np.ndarray, first: int, count: int, _: Block) -> None:
    group, like, size = packs.pack_width(work), tiles.narrow(target), block[2] * block[3]
    length, step = _runs(block, group)
    if length < len(like):
        for lane in rolled(0, count):
            for e in rolled(0, size):
                packs.store(
                    target, (first + lane) * size + e, packs.element(work, block[0] + e * group + lane)
                )
        return
    for lane in rolled(0, count, packs.pack_width(target)):
        at, to = block[0] + lane, (first + lane) * size
        for start in rolled(to, to + size, length):
            for j in rolled(0, length, len(like)):
                e = simd.smaller(j, length - len(like))
                tile = tiles.load(like, work, at + e * group, group, len(like))
                tiles.store_columns(tile, target, start + e, size, count - lane)
            at += step


@inline
def _exchange(work: np.ndarray, top: int, step: int, lowest: int, rows: int, partner: simd.Value) -> None:
    """In one column, swap the pack at `top` with the one that is `partner` rows below it, lane by lane."""
    old = new = packs.load(work, top)
    # Each row is loaded a turn early. Otherwise LLVM makes a masked store of this, which Zen 3 is slow at.
    following = packs.load(work, top + simd.smaller(lowest, rows - 1) * step)
    for i in rolled(lowest, rows):
        x, chosen = following, partner == i
        following = packs.load(work, top + simd.smaller(i + 1, rows - 1) * step)
        new = packs.where(chosen, x, new)
        packs.store(work, top + i * step, packs.where(chosen, old, x))
    packs.store(work, top, new)


@helper
def _swap_by_lanes(work: np.ndarray, top: int, step: int, columns: int, swaps: np.ndarray, k: int) -> None:
    """In each member, exchange so many elements of row k, from `top` on, with those of its partner."""
    width = packs.pack_width(work)
    for lane in rolled(0, width):
        gap = (simd.load(swaps, k * width + lane, k) - k) * step
        for at in rolled(top + lane, top + columns * width, width):
            upper, lower = packs.element(work, at), packs.element(work, at + gap)
            packs.store(work, at, lower)
            packs.store(work, at + gap, upper)


@helper
def _swap(work: np.ndarray, block: Block, swaps: np.ndarray, k: int) -> None:
    at, step, rows, _ = block
    width = packs.pack_width(work)
    partner = simd.load(swaps, k * width, simd.convert(packs.real_part(packs.zeros(work)), swaps)) - k
    if simd.any_lane(partner != 0):
        lowest = -k if simd.any_lane(partner < 0) else 1
        for top in rolled(at + k * step, at + (k + 1) * step, width):
            _exchange(work, top, step, lowest, rows - k, partner)


@inline
def _update(
    work: np.ndarray, block: Block, corner: int, step: int, partner: simd.Value, fused: bool, blends: bool
) -> int:
    """In the first two columns of `block`, take multiples of the top row from the others.

    With `blends`, that row is first exchanged with its partner.
    The columns share the masks and the multipliers, which lie under `corner`. Gives their number.
    """
    (top, down, rows, columns), width = block, packs.pack_width(work)
    like = packs.zeros(work), packs.zeros(work)
    old = new = tiles.load(like, work, top, width, columns)
    if blends:
        for i in rolled(1, rows):
            row = tiles.load(like, work, top + i * down, width, columns)
            for c in range(len(like)):
                new = tuple_setitem(new, c, packs.where(partner == i, row[c], new[c]))
        tiles.store(new, work, top, width, columns)
    for i in rolled(1, rows):
        row = tiles.load(like, work, top + i * down, width, columns)
        multiplier = packs.load(work, corner + i * step)
        for c in range(len(like)):
            below = packs.where(partner == i, old[c], row[c]) if blends else row[c]
            row = tuple_setitem(row, c, updated(work, below, multiplier, packs.negated(new[c]), fused))
        tiles.store(row, work, top + i * down, width, columns)
    return simd.smaller(columns, len(like))


@inline
def _divide_by_pivot(
    work: np.ndarray, corner: int, step: int, rows: int, swaps: np.ndarray, k: int
) -> simd.Value:
    """Column k becomes its pivot and the multipliers. Gives how many rows below `corner` the pivot was."""
    old = pivot = packs.load(work, corner)
    largest = simd.to_bits(packs.magnitude(pivot))
    partner = simd.splat(0, largest)
    for i in rolled(1, rows):
        candidate = packs.load(work, corner + i * step)
        size = simd.to_bits(packs.magnitude(candidate))
        wins = size > largest
        partner, pivot = simd.where(wins, i, partner), packs.where(wins, candidate, pivot)
        largest = simd.larger(size, largest)
    simd.store(swaps, k * packs.pack_width(work), partner + k)
    packs.store(work, corner, pivot)
    pivot = packs.where(largest == 0, 1.0, pivot)
    for i in rolled(1, rows):
        below = packs.where(partner == i, old, packs.load(work, corner + i * step))
        packs.store(work, corner + i * step, packs.quotient(below, pivot))
    return partner


def _eliminator(blends: bool) -> Callable[..., None]:
    """With `blends`, one pass over a column both exchanges and updates it, since stores are the limit."""

    @helper
    def eliminate(
        work: np.ndarray,
        block: Block,
        swaps: np.ndarray,
        streams: tuple[Stream, ...],
        x: Block,
        start: int,
        stop: int,
    ) -> None:
        (_, step, m, n), (x_at, x_step, _, carried), width = block, x, packs.pack_width(work)
        for k in rolled(start, stop):
            prefetch(streams, k, m)
            corner, rows = k * (step + width), m - k
            partner = _divide_by_pivot(work, corner, step, rows, swaps, k)
            if blends:
                for top in rolled(k * step, k * step if carried else corner, width):
                    _exchange(work, top, step, 1, rows, partner)
            else:
                _swap_by_lanes(work, corner + width, step, n - k - 1, swaps, k)
                if carried:
                    _swap_by_lanes(work, x_at + k * x_step, x_step, carried, swaps, k)
                else:
                    _swap_by_lanes(work, k * step, step, k, swaps, k)
            j = k + 1
            while j < n + carried:
                top, down, columns = (
                    (k * step + j * width, step, n - j)
                    if j < n
                    else (x_at + k * x_step + (j - n) * width, x_step, n + carried - j)
                )
                fused = (n > MOST_COLUMNS_UNFUSED) | (j >= n)
                j += _update(work, (top, down, rows, columns), corner, step, partner, fused, blends)

    return eliminate


_eliminate_by_lanes, _eliminate_by_blends = _eliminator(False), _eliminator(True)


@inline
def _decompose(
    work: np.ndarray, block: Block, swaps: np.ndarray, streams: tuple[Stream, ...], x: Block
) -> None:
    rank = simd.smaller(block[2], block[3])
    blended = int(_MOST_BLENDED_ROWS_PER_LANE * packs.pack_width(work))
    tall = simd.smaller(simd.larger(block[2] - blended, 0), rank)
    if tall:
        _eliminate_by_lanes(work, block, swaps, streams, x, 0, tall)
    _eliminate_by_blends(work, block, swaps, streams, x, tall, rank)


@inline
def _fetch(work: np.ndarray, index: int) -> simd.Value:
    return packs.load(work, index)


ACROSS = Layout(_arrange, _fetch, _read, _write, _swap, _decompose, tiled=False)
