"""Loops in which the order of a row's items counts: running sums and sorting."""

from collections.abc import Callable

import numpy as np

from nbops._backend import simd
from nbops._backend.compile import kernel
from nbops._backend.simd import load, store

#: Ranking is quadratic. Beyond this length, a call of NumPy's argsort for the row costs less.
LONGEST_RANKED = 128


@kernel
def running_sums(
    start: int, stop: int, splits: np.ndarray, x: np.ndarray,
    zero: np.number, inner: int, reverse: bool, out: np.ndarray,
) -> None:  # fmt: skip
    """Cumulative sums down each row, from its end if `reverse`, added up in the type of `zero`."""
    like = simd.registers(zero, 2)
    step = -inner if reverse else inner
    for row in range(start, stop):
        begin, end = load(splits, row, 0), load(splits, row + 1, 0)
        origin = (end - 1 if reverse else begin) * inner
        if inner == 1:
            total = zero
            for i in range(end - begin):
                total += load(x, origin + i * step, zero)
                store(out, origin + i * step, total)
            continue
        for column in range(0, inner, simd.width(like)):
            totals = like
            for i in range(end - begin):
                totals += load(x, origin + i * step + column, like, inner - column)
                store(out, origin + i * step + column, totals, inner - column)


def _ranking(moves: bool) -> Callable[..., None]:
    """The loop that sorts each short row: stable, with NaN last. It `moves` items, or gives their positions.

    An item's rank is the number of items that go before it. Counting them takes no branch on the data.
    """

    @kernel
    def rank_short_rows(start: int, stop: int, splits: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
        ranks_like = simd.registers(splits, 2)
        like = simd.convert(ranks_like, x)
        for row in range(start, stop):
            begin, end = load(splits, row, 0), load(splits, row + 1, 0)
            if end - begin > LONGEST_RANKED:
                continue
            for at in range(begin, end, simd.width(like)):
                own, positions = load(x, at, like, end - at), simd.iota(ranks_like) + at
                ranks = ranks_like + begin
                for other in range(begin, end):
                    value = simd.splat(load(x, other, simd.lane(like, 0)), like)
                    ahead = ~(value >= own) & (value == value)
                    behind = ~(own >= value) & (own == own)
                    ranks = simd.where(simd.where(positions > other, ~behind, ahead), ranks + 1, ranks)
                # Ranks stay in the row even if another thread writes to x meanwhile.
                simd.scatter(out, simd.smaller(ranks, end - 1), own if moves else positions, positions < end)

    return rank_short_rows


rank_short_rows, sort_short_rows = _ranking(False), _ranking(True)


@kernel
def counting_order(ids: np.ndarray, cursors: np.ndarray, order: np.ndarray) -> None:
    """The positions that sort `ids`, stably. `cursors` comes with the start of each id, and is used up."""
    for position in range(len(ids)):
        order[cursors[ids[position]]] = position
        cursors[ids[position]] += 1
