"""What a loop takes and answers. It imports little, so that kernels stay in the cache."""

import sys
from typing import TypeVar

import numpy as np

from nbops._backend.simd.lanes import intrinsic
from nbops._njit.expressions import without_owners

Arguments = TypeVar("Arguments", bound=tuple)
#: An array's distinct members along one leading axis, and the steps by which `locate` finds them.
Members = tuple[np.ndarray, np.ndarray]

# A status is the index of the first member that failed, or one of these. The least of several counts.
NOT_FINITE = -1
NO_FAILURE = sys.maxsize


@intrinsic(
    lambda kind: kind,
    lambda context, builder, signature, args: without_owners(builder, signature.args[0], args[0]),
)
def borrowed(arguments: Arguments) -> Arguments:
    """Arrays that the caller keeps alive, so that slicing them or passing them on counts no references."""
    return arguments
