"""Every case of the table compiles, and gives what it gives without `jit`, as does its gradient."""

import zlib

import numpy as np

import nbops
from tests.compiler.checks import assert_same, compiled
from tests.test_cases import CASES, arguments, as_function_of_wrt, each, is_inexact, pulled_back

# One is unrolled, and the other is long enough for a loop with a tail.
SIZES = 3, 37
#: Their sums of many densities pass the limit on a program's size.
TOO_LARGE = {"BetaBinomial at values", "BetaBinomial.quantile"}
TOO_LARGE |= {"NegativeBinomial(probs) moments", "NegativeBinomial(mean) moments"}


@each(CASES)
def test_case(case):
    # Each program takes a while to compile, so the cases share out the sizes and the dtypes.
    choice = zlib.crc32(case.name.encode())
    dtype = np.float32 if choice % 3 == 0 and np.float32 in case.dtypes else None
    args = arguments(case, SIZES[choice % 2], dtype)
    function, point = as_function_of_wrt(case, args) if case.wrt else (case.function, args)

    def f(*point):
        return function(*point), pulled_back(function, *point) if case.wrt else ()

    run = nbops.jit(f) if case.name in TOO_LARGE else compiled(f, *point)
    nearby = [x * (1 - 1e-5) if case.wrt and is_inexact(x) else x for x in point]
    for args in point, nearby:
        got = run(*args)
        assert got is not None
        for ours, theirs, factor in zip(got, f(*args), (4, 64)):
            assert_same(ours, theirs, factor * case.tolerance)
