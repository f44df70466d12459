"""Products of small matrices, for which a call into BLAS costs more than the arithmetic."""

import numpy as np

from nbops._backend import inline, kernel, locate
from nbops._backend.simd import Value, packs, tiles
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.streams import prefetch

# Smaller members are read so nearly in order that the processor fetches them ahead by itself.
_FEWEST_BYTES_TO_PREFETCH = 1024


@inline
def _tile(
    like: Value,
    i: int,
    a: np.ndarray,
    left: tuple[int, ...],
    b: np.ndarray,
    right: tuple[int, int],
    out: np.ndarray,
    to: tuple[int, ...],
) -> None:
    """The tile of a product that starts at row `i`, in the shape of `like`."""
    (a_at, row_step, column_step, depth), (b_at, b_step), (at, step, rows, columns) = left, right, to
    tile, row = like, a_at + i * row_step
    for k in rolled(0, depth):
        pack = packs.load(b, b_at + k * b_step, columns)
        tile = tiles.add_outer(tile, a, row + k * column_step, row_step, rows - i, pack, False)
    tiles.store(tile, out, at + i * step, step, rows - i, columns)


@kernel
def multiply(
    start: int,
    stop: int,
    space: np.ndarray,
    a: np.ndarray,
    a_steps: np.ndarray,
    a_is_transposed: bool,
    b: np.ndarray,
    b_steps: np.ndarray,
    b_is_transposed: bool,
    out: np.ndarray,
) -> None:
    """A transposed `b` is turned round in `space`, a strip at a time."""
    (_, m, n), depth = out.shape, a.shape[1 if a_is_transposed else 2]
    row_step, column_step = (1, m) if a_is_transposed else (depth, 1)
    work, width = packs.aligned(space), packs.pack_width(space)
    left_side, right_side, result = packs.flat(a), packs.flat(b), packs.flat(out)
    source = work if b_is_transposed else right_side
    steps = -(-n // width) * -(-m // len(tiles.accumulator(work)))
    prefetches = (m + n) * depth * out.itemsize >= _FEWEST_BYTES_TO_PREFETCH
    a_share, b_share, out_share = m * depth // steps + 1, depth * n // steps + 1, m * n // steps + 1
    for member in rolled(start, stop):
        left = locate(a_steps, member) * m * depth, row_step, column_step, depth
        b_at = locate(b_steps, member) * depth * n
        step = 0
        for j in rolled(0, n, width):
            right, to = (0, width) if b_is_transposed else (b_at + j, n), (member * m * n + j, n, m, n - j)
            for k in rolled(0, depth if b_is_transposed else 0, width):
                tile = tiles.load(
                    tiles.square(work), right_side, b_at + j * depth + k, depth, n - j, depth - k
                )
                tiles.store(tiles.transposed(tile), work, k * width, width, width)
            for i in rolled(0, m, len(tiles.accumulator(work))):
                if prefetches:
                    next_a = left_side, left[0] + m * depth, a_share
                    next_b = right_side, b_at + depth * n, b_share
                    prefetch((next_a, next_b, (result, (member + 1) * m * n, out_share)), step, m)
                    step += 1
                if m - i <= len(tiles.short(work)):
                    _tile(tiles.short(work), i, left_side, left, source, right, result, to)
                else:
                    _tile(tiles.accumulator(work), i, left_side, left, source, right, result, to)
