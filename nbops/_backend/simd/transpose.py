"""Square tiles transposed in registers: how neighbouring rows become the lanes of vectors, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from nbops._backend.simd.lanes import Lanes, Value, intrinsic, shuffle
from nbops._backend.simd.memory import emit_load, emit_store


def emit_transpose(builder: Any, rows: Sequence[Any]) -> list[Any]:
    """LLVM vectors, with each square of them transposed. Round b exchanges bit b of the row and the lane."""
    rows, width = list(rows), rows[0].type.count
    for bit in (1 << b for b in range(len(rows).bit_length() - 1)):
        low = [width + lane - bit if lane & bit else lane for lane in range(width)]
        for i in (i for i in range(len(rows)) if not i & bit):
            pair = rows[i], rows[i + bit]
            rows[i] = shuffle(builder, *pair, low)
            rows[i + bit] = shuffle(builder, *pair, [lane + bit for lane in low])
    return rows


def row_starts(builder: Any, first: Any, step: Any, height: int, *rows: Any) -> list[Any]:
    """Where the rows of a tile start. With `rows`, those from that one on start where the last does."""
    numbers = [first.type(i) for i in range(1, height)]
    for last in (builder.sub(count, count.type(1)) for count in rows):
        numbers = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in numbers]
    return [first, *(builder.add(first, builder.mul(i, step)) for i in numbers)]


def _emit_copy_transposed(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kinds, intp = signature.args, types.intp
    target, source, like, kind = args[0], args[3], args[6], kinds[6]
    to, target_step, at, source_step, *counts = (
        context.cast(builder, args[i], kinds[i], intp) for i in (1, 2, 4, 5, *range(7, len(args)))
    )
    rows, columns = counts[:1], counts[1:]

    loading = kind(kinds[3], intp, kind, *[intp] * len(columns))
    tile = [
        emit_load(context, builder, loading, (source, start, like, *columns))
        for start in row_starts(builder, at, source_step, kind.width, *rows)
    ]
    storing = types.none(kinds[0], intp, kind, *[intp] * len(rows))
    starts = row_starts(builder, to, target_step, kind.width, *columns)
    # Backwards, so that the last column overwrites the surplus ones, which share its place.
    for start, column in reversed([*zip(starts, emit_transpose(builder, tile))]):
        emit_store(context, builder, storing, (target, start, column, *rows))
    return context.get_dummy_value()


def _copy_type(*kinds: Any) -> Any:
    fits = len(kinds) in (7, 9) and isinstance(kinds[6], Lanes) and kinds[6].width.bit_count() == 1
    return types.none if fits and kinds[0].mutable and kinds[0].layout == kinds[3].layout == "C" else None


@intrinsic(_copy_type, _emit_copy_transposed)
def copy_transposed(
    target: np.ndarray,
    to: int,
    target_step: int,
    source: np.ndarray,
    at: int,
    source_step: int,
    like: Value,
    rows: int = 1,
    columns: int = 1,
) -> None:
    """`target[to + j·target_step + i] = source[at + i·source_step + j]` for i and j below `like`'s width.

    With `rows` and `columns`, both at least 1, only i < rows and j < columns are touched.
    """
    target.flat[to] = source.flat[at]
