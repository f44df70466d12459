"""Copies of rows of bytes, for the kernels that move data of any dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._jit import inline, simd
from nbops._jit.simd.lanes import word

# Longer rows repay the call into the C library, which aligns its stores.
_LONGEST_INLINE_BYTES = 512


def _emit_copy_bytes(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    target, source = (
        builder.gep(context.make_array(signature.args[i])(context, builder, args[i]).data, [args[i + 1]])
        for i in (0, 2)
    )
    cgutils.raw_memcpy(builder, target, source, args[4], 1)
    return context.get_dummy_value()


@word(lambda *kinds: types.none, _emit_copy_bytes)
def copy_bytes(target: np.ndarray, to: int, source: np.ndarray, at: int, size: int) -> None:
    """C's memcpy."""
    target[to : to + size] = source[at : at + size]


@inline
def copy_row(target: np.ndarray, to: int, end: int, source: np.ndarray, at: int, size: int) -> None:
    """Copy `size` bytes in whole vectors where there is room. This may spoil `target` up to `end`."""
    like = simd.zeros(np.uint8, 32)
    reach = (size + 31) & -32
    if size > _LONGEST_INLINE_BYTES or to + reach > end or at + reach > source.size:
        copy_bytes(target, to, source, at, size)
    else:
        simd.store(target, to, simd.load(source, at, like))
        for offset in range(32, size, 32):
            simd.store(target, to + offset, simd.load(source, at + offset, like))
