"""The second pass for zeros and the replay for kinks, with each case of the table on the tape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbops import grad, hessian, stop_gradient
from nbops.autodiff.tree import leaves, map_leaves
from tests.test_cases import DIFFERENTIABLE, GRADIENT_SIZE, arguments, as_function_of_wrt


def along_a_line(function, point):
    def loss(t):
        rng = np.random.default_rng(0)
        moved = map_leaves(lambda x: x + t * rng.uniform(0.5, 1, np.shape(x)), point)
        results = [y for y in leaves(function(*moved)) if y.dtype.kind in "fc"]
        return sum(
            (np.where(np.isfinite(y), y, 0) * rng.uniform(0.5, 1, y.shape)).sum().real for y in results
        )

    return loss


def check(loss, order):
    with np.errstate(all="ignore"):
        slope = grad(loss)(0.0)
        # Each of these three is `loss` for t ≥ 0, but for a constant.
        assert_allclose(grad(lambda t: loss(t) + np.sqrt(0 * t * t))(0.0), slope, 1e-12)
        if abs(slope) > 1e-9:
            assert np.isnan(grad(lambda t: loss(np.sqrt(t) ** 2))(0.0))
            assert np.isnan(grad(lambda t: np.cbrt((loss(t) - stop_gradient(loss(t))) ** 3))(0.0))
        if order > 1:
            assert_allclose(hessian(lambda t: loss(abs(t)))(0.0), hessian(loss)(0.0), 1e-10, 1e-12)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=lambda case: case.name)
def test_poles_and_kinks_are_seen_through(case):
    check(along_a_line(*as_function_of_wrt(case, arguments(case, GRADIENT_SIZE))), case.order)
