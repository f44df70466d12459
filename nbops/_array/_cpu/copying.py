"""C's memcpy as a word, for the kernels that move data of any dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._jit.simd.lanes import word


def _emit_copy_bytes(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    target, source = (
        builder.gep(context.make_array(signature.args[i])(context, builder, args[i]).data, [args[i + 1]])
        for i in (0, 2)
    )
    cgutils.raw_memcpy(builder, target, source, args[4], 1)
    return context.get_dummy_value()


@word(lambda *kinds: types.none, _emit_copy_bytes)
def copy_bytes(target: np.ndarray, to: int, source: np.ndarray, at: int, size: int) -> None:
    """The two ranges must not overlap."""
    target[to : to + size] = source[at : at + size]
