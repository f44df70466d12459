"""How a kernel finds an operand's member in a broadcast batch."""

import numpy as np

from nbops._backend.compile import inline


@inline
def locate(steps: np.ndarray, index: int) -> int:
    """The operand's member that goes with member `index` of the batch.

    `steps` has a row (extent, stride) for each run of batch axes, the fastest first. An operand that
    is broadcast along all the axes or none has one row, and costs no division.
    """
    member, last = 0, len(steps) - 1
    for run in range(last):
        index, position = divmod(index, steps[run, 0])
        member += position * steps[run, 1]
    return member + index * steps[last, 1]
