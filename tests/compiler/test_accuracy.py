"""The accuracy budgets hold under `jit`, where polynomials are added up in another order."""

import numpy as np
import pytest
from mpmath import mp

from tests.compiler.checks import compiled
from tests.special import test_elementwise_accuracy as plain

rng = np.random.default_rng(0)
EDGES = plain.both_signs(np.r_[0, np.inf, np.nan, 5e-324, 1e-200, 1e30, 1e200, 1.7e308])
WHOLE_RANGE = np.r_[
    EDGES, plain.both_signs(np.r_[10 ** rng.uniform(-300, 300, 300), rng.uniform(0, 760, 500)])
]
PUBLIC = [function for function in plain.TRUTHS if hasattr(function, "__name__")]


@pytest.mark.parametrize("function", PUBLIC)
def test_a_special_function_and_two_derivatives(function):
    x, truth = plain.TRUTHS[function]
    single = plain.in_single(x)
    single = single[abs(single) != 1]  # rounded onto a pole of some
    with mp.workdps(130):
        truths, of_single = plain.table(truth, x), plain.table(truth, single)[0]
    for order, expected in enumerate(truths):
        plain.assert_accurate(compiled(plain.derivative(function, order), x)(x), expected, plain.TIGHT)
    plain.assert_within_two_ulp(compiled(function, single)(single), of_single)
    np.testing.assert_allclose(compiled(function, EDGES)(EDGES), function(EDGES), plain.TIGHT)


@pytest.mark.parametrize("ufunc", [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.cosh])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_ufunc_is_within_four_ulps_of_numpys(ufunc, dtype):
    with np.errstate(all="ignore"):
        x = np.r_[WHOLE_RANGE, np.linspace(-3, 3, 1001)].astype(dtype)
        got, expected = compiled(ufunc, x)(x), ufunc(x)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(got, expected, 4 * limits.eps, 2 * limits.smallest_subnormal, strict=True)
