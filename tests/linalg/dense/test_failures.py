"""Singular members, infs and NaNs, bad arguments, and what must not be copied."""

import tracemalloc

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_array_equal
from scipy.linalg import LinAlgWarning

from nbops import linalg

EYE, ONES = np.eye(3), np.ones(3)
WITH_CHOICE = {
    "solve": lambda a, **options: linalg.solve(a, ONES, **options),
    "solvevec": lambda a, **options: linalg.solvevec(a, ONES, **options),
    "inv": linalg.inv,
    "cholesky": linalg.cholesky,
}
SQUARE = WITH_CHOICE | {
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "solve_triangular": lambda a: linalg.solve_triangular(a, ONES),
    "cho_solve": lambda a: linalg.cho_solve((a, True), ONES),
    "lu_solve": lambda a: linalg.lu_solve((a, [0, 1, 2]), ONES),
}


@pytest.fixture
def batch(normal):
    x = normal(5, 8, 3, 6)
    return x @ x.mT


@pytest.mark.parametrize("name", WITH_CHOICE)
def test_a_singular_member_is_named_or_made_nan(method, batch, name):
    function = WITH_CHOICE[name]
    expected = function(batch)
    batch[2, 3] = batch[4, 7] = np.diag([1, 0, 1])
    expected[2, 3] = expected[4, 7] = np.nan
    with pytest.raises(LinAlgError, match=r"batch index \(2, 3\)"):
        function(batch)
    assert_array_equal(function(batch, on_singular="nan"), expected)
    with pytest.raises(ValueError, match="on_singular must be 'raise' or 'nan', not 'ignore'"):
        function(batch, on_singular="ignore")


@pytest.mark.parametrize("name", [*WITH_CHOICE, "det"])
@pytest.mark.parametrize("where", [(0, 0), (2, 1)])
def test_a_nan_member_is_no_error_and_spoils_no_other(method, batch, name, where):
    expected = SQUARE[name](batch)
    batch[(2, 3, *where)] = np.nan
    got = SQUARE[name](batch)
    assert np.isnan(got[2, 3]).any()
    got[2, 3] = expected[2, 3]
    assert_array_equal(got, expected)


def test_the_first_singular_member_is_named_on_any_thread():
    a = np.tile(EYE, (60_000, 1, 1))
    a[[41_234, 59_999]] = 0
    with pytest.raises(LinAlgError, match="batch index 41234 "):
        linalg.inv(a)


def test_a_shared_singular_matrix_is_named_by_its_first_use(method):
    with pytest.raises(LinAlgError, match=r"batch index \(0, 1\)"):
        linalg.solve([EYE, 0 * EYE], np.ones((4, 1, 3, 1)))


def test_equal_rows_are_exactly_singular():
    """49 · (1 / 49) is not 1, so multiplying by a reciprocal would miss this."""
    with pytest.raises(LinAlgError, match="Singular matrix: the matrix has"):
        linalg.inv([[49, 1], [49, 1]])


def test_singular_factors(method):
    a = np.array([EYE, [[0, 1, 2], [0, 2, 4], [0, 4, 9]]])
    assert_array_equal(np.linalg.multi_dot(linalg.lu(a[1])), a[1])
    assert_array_equal(linalg.det(a), [1, 0])
    assert_array_equal(linalg.slogdet(a), [[1, 0], [0, -np.inf]])
    with pytest.warns(LinAlgWarning, match="batch index 1") as caught:
        linalg.lu_factor(a)
    assert caught[0].filename == __file__
    with pytest.raises(LinAlgError, match="batch index 1 has a zero on its diagonal"):
        linalg.solve_triangular(a, ONES)
    assert_array_equal(linalg.solve_triangular(a, ONES, unit_diagonal=True), [ONES, [2, -3, 1]])


@pytest.mark.parametrize("bad", [np.nan, np.inf, complex(0, -np.inf)])
def test_check_finite(method, batch, bad):
    spoiled = batch.astype(type(bad))
    spoiled[4, 7, 2, 1] = bad
    for function in (
        lambda **options: linalg.lu(spoiled, **options),
        lambda **options: linalg.lu_factor(spoiled, **options),
        lambda **options: linalg.solve_triangular(spoiled, ONES, **options),
        lambda **options: linalg.cho_solve((batch, True), spoiled, **options),
        lambda **options: linalg.lu_solve(linalg.lu_factor(batch), spoiled, **options),
    ):
        with pytest.raises(ValueError, match=r"must not contain infs or NaNs, but has .* at \(4, 7, 2, 1\)"):
            function()
    assert np.isfinite(linalg.solve_triangular(spoiled, ONES, check_finite=False)).all()
    assert np.isfinite(linalg.lu_factor(EYE * 1.7e308)[0]).all()


@pytest.mark.parametrize(
    ("pivots", "error", "message"),
    [
        ([0, 7, 7], ValueError, r"from 0 to 2, but has 7 at \(1,\)"),
        (np.int32([0, 1, -1]), ValueError, "has -1"),
        (np.int8([-1, 1, 2]), ValueError, "has -1"),
        ([0, 2**32 + 1, 2], ValueError, "has 4294967297"),
        (np.uint64([0, 2**64 - 1, 2]), ValueError, "has 18446744073709551615"),
        ([1, 0, 2], ValueError, "is an order of rows, as lu_packed gives"),
        ([0, 1], ValueError, r"shape \(\.\.\., 3\)"),
        (0, ValueError, "shape"),
        ([0.0, 1.0, 2.0], TypeError, "integers, not float64"),
    ],
)
def test_bad_pivots(pivots, error, message):
    with pytest.raises(error, match=message):
        linalg.lu_solve((EYE, pivots), ONES)


@pytest.mark.parametrize("name", SQUARE)
def test_bad_matrices(name):
    for shape in [(), (3,), (2, 3)]:
        with pytest.raises(ValueError, match=rf"{name} needs \w+ to have shape \(\.\.\., n, n\)") as caught:
            SQUARE[name](np.ones(shape))
        assert caught.type is (LinAlgError if name == "solvevec" or hasattr(np.linalg, name) else ValueError)
    for dtype in (np.float16, object, str):
        with pytest.raises(TypeError, match="takes float32, float64, complex and integer arrays"):
            SQUARE[name](EYE.astype(dtype))
    with pytest.raises(TypeError, match="masked"):
        SQUARE[name](np.ma.array(EYE))


def test_bad_right_sides_and_options():
    a = np.tile(EYE, (5, 1, 1))
    with pytest.raises(ValueError, match=r"not \(5, 3\); for a batch of vectors, use b\[..., None\]"):
        linalg.solve(a, np.ones((5, 3)))
    with pytest.raises(ValueError, match=r"not \(\)"):
        linalg.solve(a, 1.0)
    with pytest.raises(ValueError, match=r"shapes \(5, 3, 3\) and \(4, 3, 1\)"):
        linalg.solve(a, np.ones((4, 3, 1)))
    with pytest.raises(ValueError, match=r"shapes \(5, 3, 3\) and \(4, 3\)"):
        linalg.solvevec(a, np.ones((4, 3)))
    with pytest.raises(ValueError, match=r"not \(5, 2\)"):
        linalg.solvevec(a, np.ones((5, 2)))
    with pytest.raises(ValueError, match="trans must be"):
        linalg.solve_triangular(a, ONES, trans=3)
    with pytest.raises(TypeError, match="index_dtype"):
        linalg.lu_packed(a, float)
    with pytest.raises(ValueError, match="int8 cannot number 129 rows"):
        linalg.lu_packed(np.ones((129, 1)), np.int8)
    assert linalg.lu_packed(a, np.int64)[1].dtype == np.int64


@pytest.mark.parametrize(("left", "right"), ["ff", "fd", "fF", "dF", "bf", "l?"])
def test_dtypes_are_numpys(left, right):
    a, b = EYE.astype(left), ONES.astype(right)
    assert_array_equal(linalg.solve(a, b), np.linalg.solve(a, b), strict=True)


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (0, 700, 700)])
def test_empty_matrices_and_batches(shape):
    a = np.ones(shape)
    for name in ("inv", "det", "slogdet", "cholesky"):
        assert_array_equal(getattr(linalg, name)(a), getattr(np.linalg, name)(a), strict=True)
    assert [x.shape for x in linalg.lu_packed(a)] == [shape, shape[:-1]]
    assert linalg.lu_solve(linalg.lu_factor(a), np.ones(shape[-1])).shape == shape[:-1]


def test_lu_without_rows_or_columns():
    assert_array_equal(linalg.lu_packed(np.ones((3, 0)))[1], [0, 1, 2])
    assert [x.shape for x in linalg.lu(np.ones((0, 3)))] == [(0, 0), (0, 0), (0, 3)]


def test_too_large_a_result_is_refused_at_once():
    for function in SQUARE.values():
        with pytest.raises((MemoryError, ValueError)):
            function(np.broadcast_to(EYE, (2**50, 3, 3)))


@pytest.mark.parametrize("n", [8, 40])
def test_a_shared_matrix_is_factored_once_and_never_copied(factored, normal, n):
    a, b = normal(n, n), normal(20_000, n)
    linalg.solvevec(a, b)
    tracemalloc.start()
    x = linalg.solvevec(np.broadcast_to(a, (len(b), n, n)), b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert factored == [1, 1]
    assert peak < 1.1 * x.nbytes + 2**18


@pytest.mark.parametrize("name", ["det", "slogdet", "cholesky", "lu_factor", "inv"])
def test_a_broadcast_view_is_factored_once(factored, batch, name):
    view, function = np.broadcast_to(batch[:, :1], batch.shape), getattr(linalg, name)
    np.testing.assert_equal(function(view), function(view.copy()))
    assert factored == [5, 5 * batch.shape[1]]


def test_a_failure_in_a_broadcast_view_is_named(batch):
    batch[2] = 0
    with pytest.raises(LinAlgError, match=r"batch index \(2, 0\)"):
        linalg.cholesky(np.broadcast_to(batch[:, :1], batch.shape))


def test_a_tall_matrix_needs_little_scratch_space(normal):
    a = normal(2, 400_000, 1)
    linalg.lu_factor(a)
    tracemalloc.start()
    linalg.lu_factor(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * a.nbytes


def test_broadcast_batch_gives_views():
    a, b = np.ones((2, 3, 1, 4, 4)), np.ones((1, 3, 2, 5, 5))
    views = linalg.broadcast_batch(a, b)
    assert [x.shape for x in views] == [(2, 3, 2, 4, 4), (2, 3, 2, 5, 5)]
    assert all(map(np.shares_memory, views, (a, b)))
    with pytest.raises(ValueError, match=r"\(2, 4, 4\) and \(3, 5, 5\)"):
        linalg.broadcast_batch(np.ones((2, 4, 4)), np.ones((3, 5, 5)))


@pytest.mark.parametrize(("n", "k"), [(2, 2), (3, 1), (5, 2), (9, 1)])
def test_a_long_batch_has_the_bits_and_the_failures_of_short_ones(n, k):
    """It gets a kernel for its shape. Small whole numbers make ties, and pivots that are exactly zero."""
    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(10_003, n, n)), rng.normal(size=(10_003, n, k))
    a[5001:] = rng.integers(-2, 3, (5002, n, n)) * (rng.random((5002, n, n)) < 0.6)
    a[:300:3, -1, 0], a[:300:6, :-1, 0], a[1:300:3, 0, -1], b[2:300:3, 0] = np.nan, 0, np.inf, -np.inf
    a[300:400] *= 1e-310
    for right in b, np.broadcast_to(b[-1], b.shape):
        parts = [
            linalg.solve(a[i : i + 5001], right[i : i + 5001], on_singular="nan") for i in (0, 5001, 10_002)
        ]
        np.testing.assert_array_equal(linalg.solve(a, right, on_singular="nan"), np.concatenate(parts))
    first = 5001 + np.isnan(parts[1][:, 0, 0]).argmax()
    with pytest.raises(np.linalg.LinAlgError, match=f"batch index {first} "):
        linalg.solve(a, b)
