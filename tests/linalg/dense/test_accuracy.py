"""Backward errors, with residuals in extended precision, beside LAPACK's."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nbops import linalg
from tests.linalg.backward_error import backward_error, residual

# Around the widths of packs and tiles.
ORDERS = [1, 2, 3, 7, 8, 9, 16, 17, 33]


def norm(x):
    return abs(x).sum(-1).max(-1)


def lapack_solve(a, b):
    """In the precision of `a`: NumPy's would work in double."""
    return np.stack([scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), v) for m, v in zip(a, b)])


def assert_within_budget(a, x, b):
    assert x.dtype == a.dtype
    lapack = backward_error(a, lapack_solve(a, b), b)
    assert backward_error(a, x, b) <= max(4 * lapack, a.shape[-1] * np.finfo(a.dtype).eps)


@pytest.mark.parametrize("unit", [1, 1 + 1j])
def test_the_residual_itself(normal, unit):
    a, x = unit * normal(3, 200) * [[1e-100], [1], [1e100]], unit * normal(200, 2)
    b = a @ x
    with mpmath.workdps(50):
        exact = mpmath.matrix(b.tolist()) - mpmath.matrix(a.tolist()) * mpmath.matrix(x.tolist())
    assert_allclose(residual(a, x, b), np.array(exact.tolist(), complex), rtol=1e-4)


@pytest.mark.parametrize("n", ORDERS)
def test_solve_and_inv(method, dtype, normal, n):
    a, b = normal(35, n, n, dtype=dtype), normal(35, n, 3, dtype=dtype)
    assert_within_budget(a, linalg.solve(a, b), b)
    assert_within_budget(a, linalg.lu_solve(linalg.lu_factor(a), b), b)
    assert_within_budget(a, linalg.inv(a), np.broadcast_to(np.eye(n, dtype=dtype), a.shape))


@pytest.mark.parametrize(
    ("count", "n", "width"), [(17, 30, 1), (17, 31, 1), (2, 70, 131), (2, 257, 1), (1, 385, 2)]
)
def test_solve_on_both_sides_of_each_crossover(normal, count, n, width):
    a, b = normal(count, n, n), normal(count, n, width)
    assert_within_budget(a, linalg.solve(a, b), b)


@pytest.mark.parametrize("n", [4, 12, 30])
def test_solve_of_hard_matrices(method, normal, n):
    u, _, vh = np.linalg.svd(normal(n, n))
    scales, tiny_corner = np.logspace(-100, 100, n), normal(n, n)
    tiny_corner[0, 0] = 1e-300
    for matrix in (
        u * np.logspace(0, -15, n) @ vh,
        scipy.linalg.hilbert(n),
        scales[:, None] * normal(n, n),
        normal(n, n) * scales,
        tiny_corner,
        np.eye(n)[::-1],
    ):
        b = normal(1, n, 1)
        assert_within_budget(matrix[None], linalg.solve(matrix[None], b), b)


@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (9, 9), (19, 6), (6, 19), (35, 18), (18, 35)])
def test_lu_of_any_shape(method, dtype, normal, shape):
    a, k = normal(19, *shape, dtype=dtype), min(shape)
    packed, perm = linalg.lu_packed(a)
    lower, upper = np.tril(packed[..., :k], -1) + np.eye(shape[0], k), np.triu(packed[:, :k])
    error = residual(lower, upper, np.take_along_axis(a, perm[..., None], axis=1))
    assert np.all(abs(error) <= (k + 2) * np.finfo(dtype).eps * (abs(lower) @ abs(upper)))
    assert_array_equal(linalg.lu_factor(a)[1], [scipy.linalg.lu_factor(member)[1] for member in a])
    assert_array_equal(np.argsort(perm), linalg.lu(a, p_indices=True)[0])


@pytest.mark.parametrize("n", [1, 5, 19])
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle(method, dtype, normal, n, upper):
    x, b = normal(19, n, n + 1, dtype=dtype), normal(19, n, 2, dtype=dtype)
    a = x @ x.conj().mT
    other = np.tri(n, k=-1, dtype=bool) if upper else ~np.tri(n, dtype=bool)
    factor = linalg.cholesky(np.where(other, np.nan, a), upper=upper)
    assert not factor[:, other].any()
    lower = factor.conj().mT if upper else factor
    assert np.all(norm(residual(lower, lower.conj().mT, a)) <= 2 * n * np.finfo(dtype).eps * norm(a))
    spoiled = np.where(other, np.nan, factor)
    assert_within_budget(a, linalg.cho_solve((spoiled, not upper), b, check_finite=False), b)


@pytest.mark.parametrize("trans", [0, 1, 2])
@pytest.mark.parametrize("order", "CF")
def test_transposed_and_triangular_solves(method, dtype, normal, trans, order):
    a, b = normal(19, 11, 11, dtype=dtype).copy(order), normal(19, 11, 2, dtype=dtype)
    turned = [lambda x: x, lambda x: x.mT, lambda x: x.conj().mT][trans]
    assert_within_budget(turned(a), linalg.lu_solve(linalg.lu_factor(a), b, trans), b)
    assert_within_budget(turned(np.tril(a)), linalg.solve_triangular(a, b, trans, lower=True), b)
    unit = np.triu(a, 1) + np.eye(11, dtype=dtype)
    assert_within_budget(turned(unit), linalg.solve_triangular(a, b, trans, unit_diagonal=True), b)


@pytest.mark.parametrize("n", [1, 2, 9, 20])
def test_determinants(method, dtype, normal, n):
    a = normal(19, n, n, dtype=dtype)
    double, error = a.astype(np.result_type(dtype, np.float64)), np.linalg.cond(a) * 8 * np.finfo(dtype).eps
    sign, log = linalg.slogdet(a)
    for ours in (linalg.det(a), sign * np.exp(log.astype(float))):
        assert np.all(abs(ours / np.linalg.det(double) - 1) <= error)


def test_float32_det_does_not_cancel():
    a = np.where(np.eye(3), 41932.215, 41927.867).astype(np.float32)
    with mpmath.workdps(50):
        exact = float(mpmath.det(mpmath.matrix(a.tolist())))
    assert linalg.det(a) == np.float32(exact)
    assert f"{exact:.3e}" == "2.378e+06"


def test_each_member_has_its_own_sign(method):
    assert_array_equal(linalg.slogdet([[[-0.01]], [[-0.01]]]).sign, [-1, -1])


@pytest.mark.parametrize("unit", [1, 1j])
def test_det_overflows_only_if_its_result_does(method, unit):
    diagonal = np.array([1e300, 1e300, -1e-300, 1e-300]) * unit
    assert_allclose([linalg.det(np.diag(d)) for d in (diagonal, diagonal[::-1])], -1, rtol=1e-12)
    assert linalg.det(np.eye(3) * 1e200) == np.inf
    assert linalg.det(np.eye(3) * 1e-200) == 0
    assert_allclose(linalg.slogdet(np.eye(4) * 1e-200 * unit), (1, 4 * np.log(1e-200)))


@pytest.mark.parametrize("scale", [1e-310, 1e305, 1e-305 + 1e-305j, 1e305j])
def test_pivots_at_the_ends_of_the_range(scale):
    assert_allclose(linalg.solve(np.array([[2, 1], [4, 6]]) * scale, np.array([4, 16]) * scale), [1, 2])


@pytest.mark.parametrize("n", [3, 8, 9, 21])
def test_a_member_has_the_same_bits_in_any_batch(use_method, dtype, normal, n):
    a, b, results = normal(37, n, n, dtype=dtype), normal(37, n, 2, dtype=dtype), []
    positive = a @ a.conj().mT + np.eye(n, dtype=dtype)
    for name, part in (("across", slice(None)), ("across", slice(35, None)), ("along", slice(None))):
        use_method(name)
        outputs = linalg.solve(a[part], b[part]), linalg.det(a[part]), linalg.cholesky(positive[part])
        outputs += (linalg.lu_solve(linalg.lu_factor(a[part]), b[part]),)
        results.append([x[-1].tolist() for x in outputs])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    ("left", "right"),
    [((), (70,)), ((21,), ()), ((3, 1), (1, 7)), ((1, 7), (3, 1)), ((2, 1, 3), (5, 1)), ((0, 1), (4,))],
)
def test_batches_broadcast(method, normal, left, right):
    a, b = normal(*left, 5, 5) + 5 * np.eye(5), normal(*right, 5, 2)
    expected = np.linalg.solve(a, b)
    assert_allclose(linalg.solve(a, b), expected, atol=1e-13, strict=True)
    assert_allclose(linalg.solve(*linalg.broadcast_batch(a, b)), expected, atol=1e-13, strict=True)
    assert_allclose(linalg.lu_solve(linalg.lu_factor(a), b), expected, atol=1e-13, strict=True)
    assert_allclose(linalg.solvevec(a, b[..., 0]), expected[..., 0], atol=1e-13, strict=True)


def test_pivots_have_a_batch_of_their_own(method, normal):
    lu, b, pivots = normal(4, 4) + 4 * np.eye(4), normal(4), np.random.default_rng(0).integers(0, 4, (40, 4))
    expected = [scipy.linalg.lu_solve((lu, piv), b) for piv in pivots]
    assert_allclose(linalg.lu_solve((lu, pivots.astype(np.uint8)), b), expected, atol=1e-14)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 70), st.integers(0, 2**32))
def test_any_sizes(count, n, width, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(count, n, n)), rng.normal(size=(count, n, width))
    x = linalg.solve(a, b)
    assert np.all(abs(a @ x - b) <= 1e-13 * abs(x).max(axis=1, keepdims=True) * n)
