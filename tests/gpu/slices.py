"""Shapes and axes that reach each layout of `nbops._families.reduction.teams`."""

import numpy as np
import pytest

from tests.gpu.devices import large

# A thread alone, a part of a warp, and several blocks; for rows, and then for columns.
_SMALL = [((3, 2), 1), ((3, 21), 1), ((1030,), None), ((3, 5), 0), ((2, 9, 3), 1), ((70, 9), 0)]
_LARGE = [
    *(
        ((large(300_000 // length), length), 1)
        for length in (1, 7, 8, 33, 64, 129, 1000, 2048, 2049, 4097, 100_000)
    ),
    *(
        ((length, 1 + large(300_000 // length)), 0)
        for length in (2, 16, 17, 257, 1000, 10_000, 60_000, 100_000)
    ),
    ((large(5_000_003),), None),
    ((400,), None),
    ((7, 1000, 31), 1),
    ((30, 7, 900), (0, 2)),
    ((20, 30, 5, 40), (1, 2)),
    ((2, 3), ()),
]
each_layout = pytest.mark.parametrize(("shape", "axis"), _SMALL + _LARGE, ids=str)
VIEWS = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "strided": lambda x: x[:, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
