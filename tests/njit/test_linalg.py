import numpy as np
import pytest
import scipy.linalg

import nbops.numpy
from nbops import linalg
from nbops.linalg import circulant, det, lu_factor, lu_solve, solve, solve_tridiagonal, toeplitz
from tests.cases.structured import dense_toeplitz
from tests.linalg.decimals import toeplitz_by_elimination
from tests.njit.checks import agrees, assert_same, fails_alike, is_refused, jitted

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


def dense(a, b, trans):
    factors = lu_factor(a)
    return factors, lu_solve(factors, b, trans), nbops.numpy.linalg.solve(a, b), det(a)


def from_factors(lu, pivots, b):
    return lu_solve((lu, pivots), b, trans="C")


@pytest.mark.parametrize("n", [0, 1, 3, 8, 9, 31, 70])
@pytest.mark.parametrize(("batch", "k"), [((1, 1), 1), ((2, 19), 3), ((0, 2), 1), ((1, 2), 70), ((2, 1), 0)])
def test_batches(n, batch, k):
    for trans in (0, 1):
        agrees(dense, normal(*batch, n, n), normal(*batch, n, k), trans)


def test_batches_broadcast():
    agrees(dense, normal(5, 1, 4, 4), normal(1, 7, 4, 2), 0)
    agrees(lambda a, b: solve(a, b), normal(5, 5), normal(20, 5, 2))


def lone(a, b):
    return solve(a, b, on_singular="nan"), det(a)


@pytest.mark.parametrize("n", [1, 4, 40])
def test_a_lone_float32_matrix(n):
    agrees(lone, normal(n, n).astype(np.float32), normal(n).astype(np.float32))
    agrees(lone, np.zeros((n, n), np.float32), np.ones(n, np.float32))


def definite(a, b):
    lower = nbops.numpy.linalg.cholesky(a)
    solutions = linalg.cho_solve((lower, True), b), linalg.solve_triangular(lower, b, "T", lower=True)
    return (
        lower,
        solutions,
        nbops.numpy.linalg.inv(a),
        nbops.numpy.linalg.slogdet(a),
        linalg.solvevec(a, b[..., 0]),
    )


@pytest.mark.parametrize(("count", "n"), [(19, 4), (2, 40), (0, 3), (2, 0)])
def test_definite_batches(count, n):
    a = normal(count, n, n)
    agrees(definite, a @ a.mT + np.eye(n), normal(count, n, 2))


def test_a_matrix_that_is_not_definite():
    fails_alike(
        definite, np.stack((np.eye(2), -np.eye(2))), normal(2, 2, 1), match="definite: .* batch index 1"
    )
    fails_alike(definite, np.ones((1, 1, 1)), np.full((1, 1, 1), np.nan), match="b must not contain")


def test_slogdet_names_its_results():
    assert jitted(lambda a: linalg.slogdet(a).logabsdet)(2 * np.eye(3)) == pytest.approx(np.log(8))


def banded(a, b):
    return solve(a, b, on_singular="nan"), linalg.inv(a, on_singular="nan"), linalg.slogdet(a)


@pytest.mark.parametrize(
    ("column", "row", "n"),
    [
        ([2, 400], [2, 0.001875], 200),
        ([1, -5, 6.1], [1, 0.01], 121),
        ([-2, 1, 1, 3], [-2, -1], 225),
        ([1, 3, 1], [1], 50),
    ],
)
def test_a_band_that_is_heavier_below(column, row, n):
    """Partial pivoting alone would lose the last pivots. Python's results are checked in exact arithmetic."""
    a = dense_toeplitz(*(np.pad(np.array(x, float), (0, n - len(x))) for x in (column, row)))
    args = np.stack((a.T, a, np.eye(n))), np.cos(np.arange(6.0 * n) ** 2).reshape(3, n, 2)
    (*got, (sign, log)), (*expected, determinants) = jitted(banded)(*args), banded(*args)
    np.testing.assert_allclose((sign, log), determinants, rtol=1e-12)
    for x, y in zip(got, expected):
        x, y = (z.mT[np.isfinite(y).all(axis=1)] for z in (x, y))  # the columns that do not overflow
        assert np.all(abs(x - y) <= 1e-10 * abs(y).max(axis=1, keepdims=True))


def test_a_band_that_underflows_from_either_end_is_nan():
    a = 2 * np.eye(300) + 400 * np.eye(300, k=-1) + 0.001875 * np.eye(300, k=1)
    a[150:, 150:] = a[150:, 150:].T.copy()
    assert np.isnan(jitted(banded)(a[None], np.ones((1, 300, 1)))[2]).all()


def test_tall_and_wide_matrices():
    def factors(a):
        return lu_factor(a, check_finite=False), linalg.lu_packed(a), linalg.lu_packed(a, np.int64)

    agrees(factors, normal(11, 4))
    agrees(factors, normal(4, 11))


def unpacked(a, check):
    return linalg.lu(a, check_finite=check), linalg.lu(a, True), linalg.lu(a, p_indices=True)


@pytest.mark.parametrize(
    "shape", [(19, 4, 4), (2, 7, 3), (2, 3, 7), (1, 40, 40), (0, 2, 2), (2, 3, 0), (2, 0, 3)]
)
def test_lu(shape):
    agrees(unpacked, normal(*shape), False)


def test_lu_of_complex_singular_and_non_finite_matrices():
    agrees(lambda a: linalg.lu(a), normal(3, 8).view(complex))
    agrees(unpacked, np.ones((1, 3, 3)), True)
    fails_alike(unpacked, np.full((1, 2, 2), np.nan), True, match="a must not contain infs")


def test_a_complex_adjoint_solve():
    lu, b = normal(3, 6).view(complex), normal(6).view(complex)
    expected = scipy.linalg.lu_solve((lu, [2, 1, 2]), b, trans=2)
    assert_same(jitted(from_factors)(lu, np.array([2, 1, 2]), b), expected, ulps=64)


def test_singular_and_non_finite_matrices():
    a, b = normal(2, 3, 2, 2), normal(2, 3, 2, 1)
    a[1, 2] = [[1, 2], [3, 6]]
    with pytest.warns(Warning, match="Singular"):
        fails_alike(dense, a, b, 0, match=r"batch index \(1, 2\) has a pivot that is exactly zero")
    b[0, 1, 0] = np.inf
    fails_alike(dense, normal(2, 3, 2, 2), b, 0, match="b must not contain infs")
    a[0, 0, 0] = np.nan
    fails_alike(dense, a, b, 0, match="a must not contain infs")


def test_wrong_shapes():
    fails_alike(dense, normal(1, 1, 2, 3), normal(1, 1, 2, 1), 0, match=r"not \(1, 1, 2, 3\)")
    fails_alike(dense, normal(1, 1, 2, 2), normal(1, 1, 3, 1), 0, match=r"needs b to have shape \(2,\)")
    fails_alike(dense, normal(1, 2, 2, 2), normal(1, 3, 2, 1), 0, match="cannot broadcast")
    fails_alike(dense, normal(1, 1, 2, 2), normal(1, 1, 2, 1), 3, match="trans must be")
    fails_alike(
        lone, normal(3, 2).astype(np.float32), np.ones(3, np.float32), match=r"\(..., n, n\), not \(3, 2\)"
    )


def test_pivots_are_checked():
    lu, b = np.eye(3, dtype=complex), np.array([1, 2, 3j])
    assert jitted(from_factors)(lu, np.array([2, 0, 0]), b).tolist() == [1, 3j, 2]
    for pivots, message in [([0, 1, 3], "has 3"), ([-1, 1, 2], "has -1"), ([2**32, 1, 2], "has 4294967296")]:
        fails_alike(from_factors, lu, np.array(pivots), b, match=message)
    fails_alike(from_factors, lu, np.array([2, 0, 1]), b, match="an order of rows")
    fails_alike(from_factors, lu, np.array([0, 1]), b, match=r"piv to have shape \(..., 3\) .* not \(2,\)")


def tridiagonal(lower, diag, upper, b):
    return solve_tridiagonal(lower, diag, upper, b)


@pytest.mark.parametrize(
    ("count", "n", "k"), [(1, 0, 1), (4, 1, 1), (1, 9, 2), (1, 9, 5), (21, 30, 1), (0, 3, 1), (3, 20_000, 1)]
)
def test_tridiagonal(count, n, k):
    agrees(
        tridiagonal,
        normal(max(n - 1, 0)),
        normal(count, n),
        normal(count, max(n - 1, 0)),
        normal(count, n, k),
    )


def test_a_tridiagonal_right_side_that_would_underflow():
    n, bands = 5000, (1, 1, 1.5)
    b = np.eye(n, 1, -2)
    lower, diag, upper = (np.full((1, n - (i != 1)), x, float) for i, x in enumerate(bands))
    x = jitted(tridiagonal)(lower[0], diag, upper, b[None])
    np.testing.assert_allclose(x[0], toeplitz_by_elimination(bands[1::-1], bands[1:], b)[2], 1e-9, 1e-300)


def test_tridiagonal_failures():
    fails_alike(
        tridiagonal, normal(3), normal(1, 3), normal(1, 2), normal(1, 3, 1), match=r"lower .* not \(3,\)"
    )
    fails_alike(
        tridiagonal, normal(2), normal(1, 3), normal(1, 2), normal(1, 2, 1), match="needs b to have shape"
    )
    diag = np.array([[1.0, 5], [1, 6]])
    fails_alike(tridiagonal, np.array([3.0]), diag, np.array([[2.0]]), normal(1, 2, 1), match="batch index 1")


def test_toeplitz():
    def calls(c, r, z):
        return toeplitz(c[:, None], r), toeplitz(2.0, c), toeplitz(z), circulant(c), circulant(z)

    agrees(calls, normal(2, 19), normal(3, 5), normal(6).view(complex))
    agrees(calls, normal(2, 0), normal(3, 5), np.ones(0, complex))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, s: det(a[0]), "a must have at least 2 axes"),
        (lambda a, s: solve(a, 1.0), "b must have at least 1 axis"),
        (lambda a, s: solve(a, a, on_singular=s), "on_singular must be a constant"),
        (lambda a, s: solve(a, a, on_singular="ignore"), "must be 'raise' or 'nan'"),
        (lambda a, s: linalg.lu(a, len(s) > 1), "permute_l must be a constant"),
        (lambda a, s: lu_solve(a, a), "the pair that lu_factor gives"),
        (lambda a, s: lu_solve((a, a[0]), a), "piv must hold integers"),
    ],
)
def test_wrong_types(function, message):
    is_refused(function, np.eye(2), "nan", match=message)
