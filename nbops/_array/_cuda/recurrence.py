"""The first-order linear recurrence behind the adjoint of a product: a thread for each row."""

import math
from typing import Any

from nbops._core import OPS
from nbops._gpu import DeviceArray, dense, empty, kernel
from nbops._gpu.threads import first_item, item_step


@kernel()
def _recur(factors: Any, terms: Any, out: Any) -> None:
    for row in range(first_item(), out.shape[0], item_step()):
        carried = out[row, 0] = terms[row, 0]
        for i in range(1, out.shape[1]):
            # What is carried is a cotangent, so its zero beats an infinite factor.
            carried = out[row, i] = (
                terms[row, i] + factors[row, i] * carried if carried != 0 else terms[row, i]
            )


def recurrence(factors: Any, terms: Any) -> DeviceArray:
    out = empty(*OPS["recurrence"].result(factors, terms))  # type: ignore[misc]
    if out.size:
        rows = math.prod(out.shape[:-1])
        _recur.over(rows, *(dense(x, out.dtype).reshape(rows, -1) for x in (factors, terms, out)))
    return out
