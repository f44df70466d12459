"""C's memcpy as an intrinsic, for the kernels that move data of any dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend.simd.lanes import intrinsic


def _emit_copy_bytes(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    size, addresses = args[4], []
    for i in (0, 2):
        array, start = context.make_array(signature.args[i])(context, builder, args[i]), args[i + 1]
        if context.enable_boundscheck:
            # Unsigned, so that a negative start or size is too large.
            past = builder.icmp_unsigned(">", start, array.nitems)
            overruns = builder.icmp_unsigned(">", size, builder.sub(array.nitems, start))
            with cgutils.if_unlikely(builder, builder.or_(past, overruns)):
                context.call_conv.return_user_exc(builder, IndexError, ("a copy is out of bounds",))
        addresses.append(builder.gep(array.data, [start]))
    cgutils.raw_memcpy(builder, *addresses, size, 1)
    return context.get_dummy_value()


@intrinsic(lambda *kinds: types.none, _emit_copy_bytes)
def copy_bytes(target: np.ndarray, to: int, source: np.ndarray, at: int, size: int) -> None:
    """The two ranges must not overlap."""
    target[to : to + size] = source[at : at + size]
