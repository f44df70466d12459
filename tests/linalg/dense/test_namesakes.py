"""What code that was written for NumPy or SciPy relies on."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import linalg

NUMPYS = {
    "solve": lambda module, a: module.solve(a, a[::-1]),
    "inv": lambda module, a: module.inv(a),
    "det": lambda module, a: module.det(a),
    "slogdet": lambda module, a: module.slogdet(a).logabsdet,
    "cholesky": lambda module, a: module.cholesky(a),
}


@pytest.mark.parametrize("name", ["across", "along"])
@pytest.mark.parametrize(
    "a",
    [
        [[1, 2], [3, 6]],
        [[1, 1], [3, 3]],
        [[1, 2, 3], [3, 6, 9], [2, 0, 1]],
        [[1, 1, 2], [3, 3, 5], [7, 7, 1]],
    ],
)
def test_proportional_rows_or_columns_are_singular(use_method, name, a):
    use_method(name)
    assert linalg.det(a) == 0
    with pytest.raises(LinAlgError, match="Singular matrix"):
        linalg.solve(a, np.ones(len(a)))


@pytest.mark.parametrize("name", NUMPYS)
@pytest.mark.parametrize("single", [np.float32, np.complex64])
def test_single_precision_is_as_accurate_as_numpys(method, name, single):
    """In float32 arithmetic this matrix loses five digits."""
    a, function = scipy.linalg.hilbert(5).astype(single), NUMPYS[name]
    expected = function(np.linalg, a)
    traced, _ = nbops.vjp(lambda a: function(linalg, a), a)
    for got in (function(linalg, a), traced):
        assert_allclose(got, expected, rtol=2e-7, atol=1e-9 * abs(expected).max(), strict=True)


def test_a_float32_det_that_overflows_is_inf():
    assert_array_equal(linalg.det(np.eye(2, dtype="f") * 1e30), np.float32(np.inf), strict=True)


@pytest.mark.parametrize("name", ["solve", "inv", "cholesky"])
def test_results_are_in_c_order(method, name):
    assert NUMPYS[name](linalg, np.stack([np.eye(3), 2 * np.eye(3)])).flags.c_contiguous


@pytest.mark.parametrize("name", NUMPYS)
def test_a_matrix_stays_a_matrix(name):
    """Or else `*` would no longer be its product."""
    a = np.array([[4.0, 1], [1, 3]]).view(np.matrix)
    got, expected = NUMPYS[name](linalg, a), NUMPYS[name](np.linalg, a)
    assert type(got) is type(expected)
    assert_allclose(got, expected, atol=1e-15)


def test_a_matrix_beside_a_traced_or_masked_array():
    a = np.diag([2.0, 4]).view(np.matrix)
    assert_array_equal(nbops.grad(lambda b: np.linalg.solve(a, b).sum())(np.ones(2)), [0.5, 0.25])
    with pytest.raises(TypeError, match="masked"):
        linalg.solve(a, np.ma.ones(2))


@pytest.mark.parametrize("lower", [False, True])
def test_cho_solve_takes_a_flag_for_each_member(lower):
    """That is what `scipy.linalg.cho_factor` gives for a batch."""
    a = np.array([[[4.0, 1], [1, 3]], [[2, 1], [1, 5]]])
    factor = np.linalg.cholesky(a, upper=not lower)
    assert_allclose(linalg.cho_solve((factor, np.full(2, lower)), [1, 2]), np.linalg.solve(a, [1, 2]))
    with pytest.raises(ValueError, match="lower must be the same for every member"):
        linalg.cho_solve((factor, [True, False]), [1, 2])
    with pytest.raises(ValueError, match="cho_solve: c must not contain"):
        linalg.cho_solve((factor * np.nan, lower), [1, 2])
