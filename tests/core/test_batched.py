"""The batched family, on an op that nbops does not have. linalg's tests cover tuned loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbops._core import OPS, real_result_type
from nbops._families.batched import ResultRule
from nbops.testing import check_grads
from tests.core.weighted_means import by_numpy, means, op
from tests.njit.checks import agrees, jitted

rng = np.random.default_rng(0)


def squared(x, weights):
    return means(x, weights, 2)


@pytest.mark.parametrize(
    ("x", "weights"),
    [((3,), (3,)), ((3,), (5, 3)), ((2, 1, 3, 4), (5, 3)), ((3, 2), (70_000, 3)), ((0, 1, 3, 4), (5, 3))],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_batches_broadcast_and_an_axis_may_be_missing(x, weights, dtype):
    x, weights = (rng.uniform(1, 2, shape).astype(dtype) for shape in (x, weights))
    for got, expected in zip(squared(x, weights), by_numpy(x.astype(float), weights.astype(float), 2)):
        assert_allclose(got, expected.astype(dtype), 8 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("shape", [(3,), (2, 1, 3, 4)])
def test_the_adjoint_and_compiled_code_see_the_missing_axis_too(shape):
    x, weights = rng.normal(size=shape), rng.uniform(1, 2, (5, 3))
    check_grads(lambda x: squared(x, weights)[0], (x,))
    agrees(squared, x, weights)


@pytest.mark.parametrize("compiled", [False, True])
def test_errors_name_the_member_or_the_argument(compiled, monkeypatch):
    monkeypatch.setitem(OPS, op.name, op)
    function, weights = jitted(squared) if compiled else squared, np.ones((5, 3))
    weights[3:] = 0
    with pytest.raises(ZeroDivisionError, match=r"weights at batch index \(0, 3\) add up"):
        function(np.ones((2, 1, 3, 4)), weights)
    with pytest.raises(
        ValueError, match=r"x to have shape \(3,\) or \(..., 3, k\) beside weights .* not \(4,\)"
    ):
        function(np.ones(4), weights)
    with pytest.raises(ValueError, match=r"broadcast .* \(1, 2, 3, 4\) and \(5, 3\)"):
        function(np.ones((1, 2, 3, 4)), weights)


def test_lengths_of_results_follow_from_the_signature():
    rule = ResultRule("f", "a(m,n), b(n-1) -> (m&n, m+n-1), (2, rows)", real_result_type)
    specs = rule(np.ones((4, 5, 3), "f"), np.ones((6, 1, 2), "f"), rows=7)
    assert specs == (((6, 4, 3, 7), np.float32), ((6, 4, 2, 7), np.float32))
