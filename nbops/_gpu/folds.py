"""Reductions over the rows that splits cut an array into, from millions of tiny rows to one giant one.

A team of 1 to 32 lanes takes each row and column, and never reads more than a piece. Each whole piece of a
long row is reduced to a partial result, then each whole piece of those, and so on. A row is then what is left
over at each level, like the digits of its length. The partial results of a row that starts at item i lie from
i // PIECE on, which needs no scan, and neither the host nor an atomic has a say in the order.

The loops are `while` loops, since `range` with a step divides, which costs as much as a tiny row does.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline
from nbops._gpu.array import DeviceArray
from nbops._gpu.kernels import BLOCK, Kernel, kernel, kernel_factory
from nbops._gpu.memory import dense, empty, full
from nbops._gpu.threads import WARP, add, cuda, first_item, item_step, lane, shuffle

Formula = Callable[..., Any]

# A lane has this many loads in flight. It adds them up before they join its total, so that with pieces of
# 128 no chain of additions is longer than in NumPy's pairwise sum.
_UNROLL = 8
_PIECE_BITS = 7
PIECE = 1 << _PIECE_BITS
# Of a row of the usual length, so that one twice as long still takes one turn.
_ITEMS_PER_LANE = _UNROLL // 2
# With fewer threads than this, multiprocessors are idle, and larger teams cost nothing.
_BUSY_THREADS = 2**17


class Fold(NamedTuple):
    """`combine` over a row of `term(x, y, center, item)`. Both are `@inline` functions at a module's top."""

    term: Formula
    combine: Formula


def fold_rows(
    fold: Fold,
    x: Any,
    splits: Any,
    identity: np.number,
    centers: Any = None,
    y: Any = None,
    longest: int | None = None,
    order: Any = None,
) -> DeviceArray:
    """Reduce the real `x`, shaped (items, ...), to (rows, ...), in the 64-bit type of `identity`.

    `splits` never decrease, and lie from 0 to `len(x)`. `y` is shaped like `x`, and `centers` like the
    result. `longest`, if no row is known to be longer, saves launches. With `order`, a permutation,
    `x[order]` is read in place of `x`.
    """
    shape, inner = (len(splits) - 1, *x.shape[1:]), math.prod(x.shape[1:])
    if x.size == 0 or shape[0] == 0:
        return full(shape, identity, identity.dtype)
    out, flat = empty(math.prod(shape), identity.dtype), flat_operand(x)
    of_items, cuts = _folding_items(*fold, type(identity), order is not None), dense(splits, np.int64)
    operands = (
        flat,
        flat if y is None else flat_operand(y),
        out if centers is None else flat_operand(centers),
        cuts if order is None else dense(order, np.int64),
    )

    def start(function: Kernel, source: Any, level: int, target: DeviceArray) -> None:
        usual_length = PIECE if level else len(x) / shape[0]
        start_teams(function, target.size, usual_length, inner, cuts, source, identity, inner, level, target)

    start(of_items, operands, 0, out)
    depths = ((len(x) if longest is None else longest).bit_length() - 1) // _PIECE_BITS
    if depths > 0:
        of_partials = _folding_partials(fold.combine, type(identity))
        sizes = [(len(x) >> _PIECE_BITS * depth) * inner for depth in range(1, depths + 1)]
        partials, ends = empty(sum(sizes), identity.dtype), list(itertools.accumulate(sizes, initial=0))
        levels = [DeviceArray(partials.data[begin:end]) for begin, end in itertools.pairwise(ends)]
        start(of_items, operands, 1, levels[0])
        for level, target in (*enumerate(levels[1:], 2), (0, out)):
            start(of_partials, (partials, len(x)), level, target)
    return out.reshape(shape)


def flat_operand(x: Any) -> DeviceArray:
    """The elements of `x` for a kernel, which has no float16."""
    x = dense(x, np.float32 if x.dtype.char == "e" else None)
    return x if x.ndim == 1 else DeviceArray(x.data.reshape(-1))


def start_teams(function: Kernel, tasks: int, usual_length: float, inner: int, *args: Any) -> None:
    """Launch a team for each task. The log of its size follows the other arguments."""
    length = min(usual_length, PIECE)
    # Where the columns fill a warp, loads are coalesced without teams.
    lanes = min(length / _ITEMS_PER_LANE, WARP / 2 / inner)
    if bits := round(math.log2(max(lanes, min(_BUSY_THREADS / tasks, length, WARP), 1))):
        function.launch(-(-(tasks << bits) // BLOCK), *args, bits)
    else:
        function.over(tasks, *args, bits)


@inline
def select(condition: bool, a: Any, b: Any) -> Any:
    """Never a branch, into which the compiler would move a load."""
    return cuda.selp(condition, a, b)


@inline
def quotient(a: Any, b: Any) -> Any:
    """Of non-negative integers. Python's `//` would look at the signs."""
    return a if b == 1 else np.int64(np.uint64(a) // np.uint64(b))


@inline
def whole_warps(tasks: int, bits: int) -> int:
    """The end of a grid-stride loop over teams, in which every lane of a warp reaches each shuffle."""
    return ((tasks << bits) + WARP - 1) & -WARP


@inline
def row_between(splits: Any, item: int, low: int, high: int) -> int:
    """The last row from `low`, and before `high`, that starts at or before `item`; else `low`."""
    while high - low > 1:
        middle = (low + high) >> 1
        if splits[np.uint64(middle)] <= item:
            low = middle
        else:
            high = middle
    return low


@inline
def row_of(splits: Any, item: int) -> int:
    return row_between(splits, item, 0, len(splits) - 1)


@inline
def _place(splits: Any, task: int, inner: int, level: int) -> tuple[Any, Any, Any]:
    """A task's row, or at a higher level its slot among the partial results; its row; and its column."""
    run = quotient(task, inner)
    return run, row_of(splits, ((run + 1) << _PIECE_BITS * level) - 1) if level else run, task - run * inner


@inline
def _left_over(start: int, length: int) -> tuple[int, int]:
    """The start and the length of what follows a row's whole pieces."""
    return start + (length & -PIECE), length & (PIECE - 1)


@inline
def _piece(start: int, length: int, slot: int) -> tuple[int, int]:
    """The start and the length of the piece whose result goes to a slot. A row may have a slot to spare."""
    piece = slot - (start >> _PIECE_BITS)
    return start + piece * PIECE, PIECE if 0 <= piece < length >> _PIECE_BITS else 0


def _lanes_share(fold: Fold, work: type, is_permuted: bool) -> Formula:
    term, combine = fold

    @inline
    def share(source: Any, total: Any, identity: Any, origin: int, item: int, left: Any, team: Any) -> Any:
        """Every `team`th of the `left` items from `item` on. The loads come first, so that they overlap."""
        x, y, center, order, inner = source
        xs, ys = cuda.local.array(_UNROLL, x.dtype), cuda.local.array(_UNROLL, y.dtype)
        while left > 0:
            at, subtotal = origin + item * inner, identity
            for k in range(_UNROLL):
                xs[k] = ys[k] = 0
                if np.int32(k * team) < left:
                    own = origin + order[np.uint64(item + k * team)] * inner if is_permuted else at
                    xs[k], ys[k] = x[np.uint64(own)], y[np.uint64(own)]
                at += team * inner
            for k in range(_UNROLL):
                if np.int32(k * team) < left:
                    subtotal = combine(
                        subtotal, work(term(work(xs[k]), work(ys[k]), center, item + k * team))
                    )
            total = combine(total, subtotal)
            item, left = item + _UNROLL * team, np.int32(left - _UNROLL * team)
        return total

    return share


def _teams_total(combine: Formula, work: type) -> Formula:
    carrier = np.int64 if work is np.uint64 else work  # a shuffle takes no unsigned integer

    @inline
    def total_of_team(total: Any, team: Any) -> Any:
        distance: Any = np.int32(1)
        while distance < team:
            total = combine(total, work(shuffle(carrier(total), lane() ^ distance)))
            distance = np.int32(2 * distance)
        return total

    return total_of_team


def by_team(fold: Fold) -> Formula:
    """The fold of a short row of a vector, in float64, for a kernel that makes several passes over each."""
    share, total_of_team = _lanes_share(fold, np.float64, False), _teams_total(fold.combine, np.float64)

    @inline
    def fold_row(x: Any, center: float, identity: float, item: int, left: Any, team: Any) -> float:
        return total_of_team(share((x, x, center, x, 1), identity, identity, 0, item, left, team), team)

    return fold_row


@kernel_factory
def _folding_items(term: Formula, combine: Formula, work: type, is_permuted: bool) -> Kernel:
    share, total_of_team = _lanes_share(Fold(term, combine), work, is_permuted), _teams_total(combine, work)

    @kernel()
    def fold_items(
        splits: Any, operands: Any, identity: Any, inner: int, level: int, out: Any, bits: int
    ) -> None:
        """At level 0, what is left over of each row; at level 1, its whole pieces."""
        (x, y, centers, order), team, i = operands, np.int32(1 << bits), first_item()
        while i < whole_warps(out.size, bits):
            task, member, total = i >> bits, i & (team - 1), identity
            if task < out.size:
                slot, row, column = _place(splits, task, inner, level)
                start = splits[np.uint64(row)]
                length = splits[np.uint64(row + 1)] - start
                first, count = _piece(start, length, slot) if level else _left_over(start, length)
                source = x, y, work(centers[np.uint64(row * inner + column)]), order, inner
                total = share(source, total, identity, column, first + member, np.int32(count - member), team)
            total = total_of_team(total, team)
            if member == 0 and task < out.size:
                out[np.uint64(task)] = total
            i += item_step()

    return fold_items


@kernel_factory
def _folding_partials(combine: Formula, work: type) -> Kernel:
    share, total_of_team = _lanes_share(Fold(itself, combine), work, False), _teams_total(combine, work)

    @kernel()
    def fold_partials(
        splits: Any, operands: Any, identity: Any, inner: int, level: int, out: Any, bits: int
    ) -> None:
        """From level 2 on, whole pieces of the level below. At level 0 the rest joins each row's result."""
        (partials, items), team, i = operands, np.int32(1 << bits), first_item()
        source = partials, partials, identity, splits, inner
        while i < whole_warps(out.size, bits):
            task, member, total, depth = i >> bits, i & (team - 1), identity, 0
            if task < out.size:
                slot, row, origin = _place(splits, task, inner, level)
                start = splits[np.uint64(row)]
                length = splits[np.uint64(row + 1)] - start
                while length >= PIECE:
                    start, length, depth = start >> _PIECE_BITS, length >> _PIECE_BITS, depth + 1
                    if level == 0 or level == depth + 1:
                        first, count = _piece(start, length, slot) if level else _left_over(start, length)
                        left = np.int32(count - member)
                        total = share(source, total, identity, origin, first + member, left, team)
                    origin += (items >> _PIECE_BITS * depth) * inner
            total = total_of_team(total, team)
            if member == 0 and depth > 0:
                out[np.uint64(task)] = total if level else combine(out[np.uint64(task)], total)
            i += item_step()

    return fold_partials


@inline
def itself(x: Any, y: Any, center: Any, item: int) -> Any:
    return x


@inline
def _tie(x: Any, y: Any, center: Any, item: int) -> Any:
    return x == center


@inline
def _exponential_below(x: Any, y: Any, peak: Any, item: int) -> Any:
    return 0.0 if x == peak else math.exp(x - peak)


@inline
def _multiply(a: Any, b: Any) -> Any:
    return a * b


@inline
def least(a: Any, b: Any) -> Any:
    return select((a < b) | (a != a), a, b)


@inline
def greatest(a: Any, b: Any) -> Any:
    return select((a > b) | (a != a), a, b)


SUM, PRODUCT = Fold(itself, add), Fold(itself, _multiply)
#: NaN propagates.
MINIMUM, MAXIMUM = Fold(itself, least), Fold(itself, greatest)
#: How many items equal the center.
TIES = Fold(_tie, add)
#: Σ exp(x - peak) without the peaks, whose 1 would round the others away.
EXPONENTIALS_BELOW = Fold(_exponential_below, add)
