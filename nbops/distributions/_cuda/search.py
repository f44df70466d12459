"""The class at which a cdf reaches a level."""

from typing import Any

import numpy as np

from nbops._backend.simd import load, store
from nbops._gpu import DeviceArray, empty, kernel
from nbops._gpu.threads import first_item, item_step
from nbops.distributions._cuda.teams import ZERO, as_table, doubles, row_of


def first_reaching(cdf: Any, levels: Any) -> DeviceArray:
    out = empty(levels.shape, np.int64)
    _bisect.over(out.size, cdf.shape[1], levels.shape[1], as_table(cdf), doubles(levels), out)
    return out


@kernel()
def _bisect(classes: int, repeats: int, cdf: Any, levels: Any, out: Any) -> None:
    for i in range(first_item(), out.size, item_step()):
        level, first, low, count = load(levels, i, ZERO), row_of(i, repeats) * classes, 0, classes
        while count > 1:
            half = count >> 1
            low += half * (load(cdf, first + low + half - 1, ZERO) < level)
            count -= half
        store(out, i, low)
