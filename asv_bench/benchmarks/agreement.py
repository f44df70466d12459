"""How far each case is from its oracle. In double precision a part of that is the oracle's own error."""

import numpy as np

from asv_bench.errors import ulps
from nbops.autodiff.tree import leaves
from tests.test_cases import SIZE, arguments, widened

from . import table


def declare(case):
    def track(dtype):
        args = arguments(case, SIZE, dtype)
        pairs = zip(leaves(case.function(*args)), leaves(case.oracle(*widened(args))), strict=True)
        return max(ulps(np.asarray(got), np.asarray(true), of_largest=True) for got, true in pairs)

    table.declare(globals(), case.name, track, {"dtype": table.dtypes_of(case)}, unit="ulps of the largest")


for case in table.CASES:
    declare(case)
