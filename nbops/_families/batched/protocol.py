"""What a loop takes and answers. It imports only the backend, so that kernels stay in the cache."""

import sys
from typing import Any, TypeVar

import numpy as np
from numba import types

from nbops._backend.simd.lanes import intrinsic

Arguments = TypeVar("Arguments", bound=tuple)
#: An array's distinct members along one leading axis, and the steps by which `locate` finds them.
Members = tuple[np.ndarray, np.ndarray]

# A status is the index of the first member that failed, or one of these. The least of several counts.
NOT_FINITE = -1
NO_FAILURE = sys.maxsize


def _without_owners(builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):  # its owner is its first field
        return builder.insert_value(value, value.type.elements[0](None), 0)
    for i, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        value = builder.insert_value(
            value, _without_owners(builder, part, builder.extract_value(value, i)), i
        )
    return value


@intrinsic(
    lambda kind: kind,
    lambda context, builder, signature, args: _without_owners(builder, signature.args[0], args[0]),
)
def borrowed(arguments: Arguments) -> Arguments:
    """Arrays that the caller keeps alive, so that slicing them or passing them on counts no references."""
    return arguments
