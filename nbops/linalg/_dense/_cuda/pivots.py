"""What follows from LU factors and their pivots: determinants, and the order of the rows."""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu import kernel
from nbops._gpu.threads import Steps, divided, first_item, item_step, locate
from nbops.linalg._dense._cpu.determinant import _HUGE, _LOG_HUGE, _TINY, _moderated
from nbops.linalg._dense._cuda.numbers import quotient


@inline
def store_determinant(diagonal: Any, n: int, odd: bool, out: Any, member: int) -> None:
    """From (an array, a start, a step) to `out`, which is (values, logs). With logs, a value is a sign."""
    (lu, at, step), (values, logs) = diagonal, out
    product, power = _moderated(lu[at] * 1.0, 0)
    for k in range(1, n):
        factor, power = _moderated(lu[at + k * step] * 1.0, power)
        product, power = _moderated(product * factor, power)
    if odd and product != 0:
        product = -product
    if logs.size:
        size, zero = abs(product), type(product)(0)
        logs[member] = math.log(size) + power * _LOG_HUGE
        if size == math.inf:
            product = zero + math.copysign(1.0, product.real)
        else:
            product = zero if size == 0 else quotient(product, zero + size)
    else:
        for _ in range(abs(power)):
            product = quotient(product, type(product)(_TINY if power > 0 else _HUGE))
    values[member] = product


@kernel()
def determinants(lu: Any, steps: Steps, pivots: Any, pivot_steps: Steps, out: Any) -> None:
    n = pivots.shape[1]
    for member in range(first_item(), out[0].size, item_step()):
        odd, listed = False, locate(pivot_steps, member)
        for k in range(n):
            odd ^= pivots[listed, k] != k
        store_determinant((lu, locate(steps, member) * n * n, n + 1), n, odd, out, member)


@kernel()
def follow_rows(pivots: Any, rank: int, out: Any, rows: int, inverse: bool) -> None:
    """Each thread follows one row through all the exchanges: more work than making them, but no waiting."""
    for item in range(first_item(), out.size, item_step()):
        member, start = divided(item, rows)
        row = np.int32(start)
        for i in range(rank):
            k = np.int32(i if inverse else rank - 1 - i)
            partner = pivots[np.uint64(member * rank + k)]
            row = partner if row == k else k if row == partner else row
        out[item] = row
