"""The tridiagonal solve and determinant."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops._families.batched.driver import task_for
from nbops.linalg import solve_tridiagonal
from nbops.linalg._tridiagonal import solve
from nbops.operators import Tridiagonal
from nbops.testing import check_grads
from tests.cases import INEXACT
from tests.cases.structured import dense_tridiagonal
from tests.linalg.backward_error import assert_as_stable_as_lapack, random_array
from tests.linalg.decimals import toeplitz_by_elimination

BATCHES = st.sampled_from([(), (19,), (2, 1), (2, 19)])


def random_system(n, k, batches, dtype=float):
    rng, cores = np.random.default_rng(n), ((n - 1,), (n,), (n - 1,), (n, k))
    return [random_array(rng, batch + core, dtype) for batch, core in zip(batches, cores)]


@pytest.mark.parametrize("dtype", INEXACT)
@settings(max_examples=30)
@given(n=st.integers(1, 40), k=st.sampled_from([1, 3, 17, 33]), batches=st.tuples(*[BATCHES] * 3))
def test_backward_error(dtype, n, k, batches):
    *bands, b = random_system(n, k, ((19,), *batches), dtype)
    x = solve_tridiagonal(*bands, b)
    assert x.dtype == dtype
    assert_as_stable_as_lapack(dense_tridiagonal(*bands), x, b)


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_system_gives_the_same_bits_alone_in_lanes_and_in_blocks(dtype, monkeypatch):
    *bands, b = random_system(301, 2, [(11,)] * 4, dtype)
    x, determinants = solve_tridiagonal(*bands, b), Tridiagonal(*bands).slogdet()
    for scratch_bytes in (512, 2**11, 2**22):
        monkeypatch.setattr(solve, "_SCRATCH_BYTES", scratch_bytes)
        task_for.cache_clear()
        assert_array_equal(solve_tridiagonal(*bands, b), x)
        assert_array_equal(solve_tridiagonal(*(band[9] for band in bands), b[9]), x[9])
        assert_array_equal(Tridiagonal(*bands).slogdet(), determinants)


def test_a_long_laplacian():
    n = 300_000
    off, i = -np.ones(n - 1), np.arange(1.0, n + 1)
    laplacian = Tridiagonal(off, np.full(n, 2), off)
    assert_allclose(laplacian.solve(np.ones(n)), i * (n + 1 - i) / 2, rtol=1e-5)  # its condition is 4e10
    assert_allclose(laplacian.slogdet(), (1, np.log(n + 1)), rtol=1e-6)


def test_a_singular_member_is_named():
    diag = np.ones((3, 7, 2))
    diag[2, 4] = 1, 6
    with pytest.raises(LinAlgError, match=r"batch index \(2, 4\)"):
        solve_tridiagonal([3], diag, [2], np.ones((2, 3)))


@pytest.mark.parametrize("argument", range(4))
def test_nan_stays_in_its_member(argument):
    system = random_system(6, 1, [(5,)] * 4)
    system[1][:] = 0
    expected = solve_tridiagonal(*system)
    system[argument][2, 0] = np.nan
    x = solve_tridiagonal(*system)
    assert np.isnan(x[2]).any()
    assert_array_equal(np.delete(x, 2, 0), np.delete(expected, 2, 0))


def test_derivatives_where_every_other_minor_is_zero():
    lower, diag, upper, b = random_system(6, 1, [()] * 4)
    point = (np.sign(lower) + lower, 0 * diag, np.sign(upper) + upper)
    check_grads(
        lambda *bands: (Tridiagonal(*bands).slogdet()[1], solve_tridiagonal(*bands, b)), point, order=2
    )


@pytest.mark.parametrize("factor", [1e-200, 1, 1e200])
def test_gradient_of_a_determinant_that_would_overflow(factor):
    *bands, _ = random_system(500, 1, [()] * 4)
    bands[0] = bands[2]  # else the condition number grows exponentially
    gradients = nbops.grad(lambda bands: Tridiagonal(*bands).slogdet()[1])([factor * band for band in bands])
    inverse = np.linalg.inv(dense_tridiagonal(*bands)).T
    for offset, gradient in zip((-1, 0, 1), gradients):
        assert_allclose(factor * gradient, np.diagonal(inverse, offset), atol=1e-11 * abs(inverse).max())


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("sides", [(4, 0.1875), (0.1875, 4)])
def test_determinant_of_a_long_lopsided_matrix(sides, dtype):
    """The minors are 1.5^(n + 1) - 0.5^(n + 1), where 1.5 and 0.5 solve z² - diag z + lower upper = 0."""
    n = 3000
    lower, upper = (np.full(n - 1, side, dtype) for side in sides)
    result = nbops.value_and_grad(lambda d: Tridiagonal(lower, d * np.ones(n, dtype), upper).slogdet()[1])
    assert_allclose(result(dtype(2)), ((n + 1) * np.log(1.5), n - 1), rtol=n * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "n"), [(np.float32, 700), (float, 5000)])
@pytest.mark.parametrize("bands", [(1.5, 1, 1), (4, 2, 0.1875), (-2, 1, 0)])
def test_a_lopsided_system_whose_inverse_overflows(bands, dtype, n):
    """The right side lies where the inverse is small. Reversed, the matrix is heavier above."""
    b, (lower, diag, upper) = np.eye(n, 1, 3 - n, dtype), (np.full(n, x, dtype) for x in bands)
    expected = toeplitz_by_elimination(bands[1::-1], bands[1:], b)[2]
    both = solve_tridiagonal([lower[1:], upper[1:]], diag, [upper[1:], lower[1:]], np.stack((b, b[::-1])))
    for x in (both[0], both[1, ::-1]):
        assert_allclose(x, expected, rtol=0, atol=n * np.finfo(dtype).eps * abs(expected).max())


def test_bad_input():
    with pytest.raises(
        ValueError, match=r"lower to have shape \(..., 2\) beside diag of shape \(3,\), not \(3,\)"
    ):
        solve_tridiagonal(np.ones(3), np.ones(3), np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match=r"lower to have shape \(..., 1\) .* not \(\)"):
        solve_tridiagonal(1, [2, 2], 1, [1, 1])
    with pytest.raises(ValueError, match=r"b to have shape \(2,\) or \(..., 2, k\).*not \(5, 2\)"):
        solve_tridiagonal([1], np.ones((5, 2)), [1], np.ones((5, 2)))
    with pytest.raises(ValueError, match="cannot broadcast"):
        solve_tridiagonal([1], np.ones((5, 2)), [1], np.ones((4, 2, 1)))
    with pytest.raises(TypeError, match="<U1"):
        solve_tridiagonal([1], ["a", "b"], [1], [1, 1])


@pytest.mark.parametrize("n", [1, 2, 3, 40])
@pytest.mark.parametrize("k", [1, 5])
def test_the_product_at_the_edges(n, k):
    rng = np.random.default_rng(n)
    operator, x = Tridiagonal(*(rng.normal(size=(2, m)) for m in (n - 1, n, n - 1))), rng.normal(size=(n, k))
    assert_allclose(operator @ x, operator.to_dense() @ x, atol=1e-14)
