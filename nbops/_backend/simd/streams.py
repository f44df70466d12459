"""Fetching the next matrices of a batch while the present ones are worked on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nbops._backend import inline, simd
from nbops._backend.simd import packs
from nbops._backend.simd.lanes import INT32, call_llvm, intrinsic
from nbops._backend.simd.rolled import rolled

#: Memory that will soon be used: (flat array, start, the length to fetch at each step of the work).
Stream = tuple[np.ndarray, int, int]


# For larger matrices, what is fetched would push the scratch space out of the first cache.
_MOST_ROWS_NEAR = 5


def _emit_prefetch_far(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    start = context.make_array(signature.args[0])(context, builder, args[0]).data
    line = builder.bitcast(builder.gep(start, args[1:]), cgutils.voidptr_t)
    reading_into_outer_data_cache = map(INT32, (0, 1, 1))
    call_llvm(builder, "prefetch", ir.VoidType(), [line, *reading_into_outer_data_cache], [line.type])
    return context.get_dummy_value()


@intrinsic(lambda array, index: types.none, _emit_prefetch_far)
def _prefetch_far(array: np.ndarray, index: int) -> None:
    """As `simd.prefetch`, but not into the first cache."""


@inline
def prefetch(streams: tuple[Stream, ...], k: int, rows: int) -> None:
    """Reading and computing take turns, so without this the memory and the core wait for each other."""
    for array, start, share in streams:
        line = packs.PACK_BYTES // packs.flat(array).itemsize
        for index in rolled(start + k * share, start + (k + 1) * share, line):
            if rows <= _MOST_ROWS_NEAR:
                simd.prefetch(array, index)
            else:
                _prefetch_far(array, index)
