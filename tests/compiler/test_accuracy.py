"""Each element under `jit` is within a few ulps of the plain one, whose own error other tests measure."""

import numpy as np
import pytest

from nbops import special
from tests.compiler.checks import compiled

rng = np.random.default_rng(0)
SIZES = np.r_[0, np.inf, np.nan, 5e-324, 1.7e308, 10 ** rng.uniform(-300, 300, 300), rng.random(500)]
SIZES = np.r_[SIZES, 1 - rng.random(100) ** 20, rng.uniform(0, 10, 500), rng.uniform(0, 760, 500)]
OURS = "gammaln digamma erf erfc ndtr log_ndtr ndtri expit log_expit logit"
NUMPYS = "exp expm1 log log1p tanh cosh"


@pytest.mark.parametrize(
    "f", [vars(module)[name] for module, names in ((special, OURS), (np, NUMPYS)) for name in names.split()]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_function_over_its_whole_range(f, dtype):
    with np.errstate(all="ignore"):
        # For x < 0 these two have roots, and a budget that follows from their condition.
        x = (SIZES if f in (special.gammaln, special.digamma) else np.r_[SIZES, -SIZES]).astype(dtype)
        got, expected = compiled(f, x)(x), f(x)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(got, expected, 4 * limits.eps, 2 * limits.smallest_subnormal, strict=True)
