"""Dense factors and solves on a device, by each route: registers, shared memory and cuSOLVER."""

import itertools

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_array_equal
from scipy.linalg import LinAlgWarning

import nbops
from nbops import linalg
from nbops._core import portable
from nbops.linalg._dense._cuda import in_registers, in_shared
from tests.cases import INEXACT
from tests.cases.linalg import dominant, shuffled
from tests.gpu.devices import HARDWARE, assert_same, large, to_device, to_host

EYE, ONES = np.eye(3), np.ones(3)


@pytest.fixture(params=["registers", "shared", "large"])
def route(request, monkeypatch):
    if request.param != "registers":
        monkeypatch.setattr(in_registers, "fits", lambda *args: False)
    if request.param == "large":
        monkeypatch.setattr(in_shared, "teams", lambda *args: None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def batch(rng):
    x = rng.normal(size=(2, 4, 3, 6))
    return x @ x.mT


def cast(x, dtype):
    return (x * (1 + 0.1j * np.cos(1e3 * x)) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def check(function, *args, tolerance=64):
    assert_same(function(*to_device(args)), function(*args), tolerance)


def through_factors(a, b, trans):
    return linalg.lu_solve(linalg.lu_factor(a), b, trans)


def through_cholesky(a, b, upper):
    factor = linalg.cholesky(a, upper=upper)
    return factor, linalg.cho_solve((factor, not upper), b)


def check_all(rng, count, n, width, dtype):
    a, b = cast(shuffled(rng, count, n), dtype), cast(rng.normal(size=(count, n, width)), dtype)
    tolerance = 64 + 4 * n
    for function in linalg.lu_packed, linalg.inv, linalg.slogdet:
        check(function, a, tolerance=tolerance)
    check(linalg.det, a / 3, tolerance=16 * tolerance)
    check(linalg.solve, a, b, tolerance=tolerance)
    for trans in range(3):
        check(through_factors, a, b, trans, tolerance=tolerance)
    for upper in False, True:
        check(through_cholesky, cast(dominant(rng, count, n), dtype), b, upper, tolerance=tolerance)


@pytest.mark.parametrize("dtype", INEXACT if HARDWARE else (np.float64, np.complex128))
def test_every_route(route, rng, dtype):
    check_all(rng, 3001 if HARDWARE else 300, 3, 2, dtype)


def test_registers_in_single_precision_and_in_several_turns(rng):
    a = shuffled(rng, large(2**22 + 99), 2).astype(np.float32)
    check(linalg.lu_factor, a)
    check(linalg.solvevec, a, a[:, 0])
    check(linalg.inv, a[:5])


@pytest.mark.parametrize("n", range(1, 9) if HARDWARE else [8])
def test_every_order_in_registers(rng, n):
    a, b = rng.normal(size=(2, large(10_001), n, n))
    check(linalg.lu_factor, a, tolerance=1024)
    (x,) = to_host(linalg.solve(*to_device((a, b))))
    residual, sizes = np.linalg.norm(a @ x - b, axis=1), np.linalg.norm(a, axis=(1, 2))[:, None]
    assert (residual <= max(n, 2) * np.finfo(float).eps * sizes * np.linalg.norm(x, axis=1)).all()


ORDERS = 1, 9, 16, 17, 27, 33, 54, 55, 64, 73, 77, 78, 109, 111, 300
# The largest order that shared memory holds, and the next, are different for each item size.
EDGES = [(54, np.complex128), (55, np.complex128), (109, np.float32), (111, np.float32)]


@pytest.mark.parametrize(
    ("n", "dtype"),
    [*itertools.product(ORDERS, INEXACT if HARDWARE else [np.float64]), *EDGES * (not HARDWARE)],
)
def test_every_size_of_team(rng, n, dtype):
    check_all(rng, min(999, 1 + large(500_000 // n**2)), n, 1 + n % 5, dtype)
    check_all(rng, 1, n, 300, dtype)


@pytest.mark.parametrize("shape", [(33, 2), (2, 5), (1, 4), (1500, 1), (2, 2000), (200, 90)])
def test_tall_and_wide(route, rng, shape):
    check(linalg.lu, rng.normal(size=(2, *shape)), tolerance=64 * min(shape))


def test_shared_matrices(route, rng):
    a, b = shuffled(rng, 2, 3)[:, None], rng.normal(size=(2, 1, 3, 3, 2))
    check(linalg.solve, a, b)
    check(linalg.solve, a, b[0, 0, 0])
    check(through_factors, a, b, 1)
    a[1] = 0
    with pytest.raises(LinAlgError, match=r"batch index \(0, 1, 0\)"):
        linalg.solve(*to_device((a, b)))


@pytest.mark.parametrize("function", [linalg.lu_factor, linalg.slogdet, linalg.cholesky, linalg.inv])
def test_views(batch, function):
    check(portable(None)(lambda a: function(np.broadcast_to(a[:, :1], a.shape))), batch)
    check(portable(None)(lambda a: function(a[::-1, ::2].mT)), batch)


WITH_CHOICE = {
    "solve": lambda a, **options: linalg.solve(a, ONES, **options),
    "inv": linalg.inv,
    "cholesky": linalg.cholesky,
}


@pytest.mark.parametrize("name", WITH_CHOICE)
def test_singular_and_nan_members(route, batch, name):
    function = WITH_CHOICE[name]
    expected = function(batch)
    batch[0, 1, 0, 0] = np.nan
    (got,) = to_host(function(to_device(batch)))
    assert np.isnan(got[0, 1]).any()
    got[0, 1] = expected[0, 1]
    np.testing.assert_allclose(got, expected, 1e-12)
    batch[1, 1] = batch[1, 3] = np.diag([1, 0, 1])
    with pytest.raises(LinAlgError, match=r"batch index \(1, 1\)"):
        function(to_device(batch))
    (got,), expected = (
        to_host(function(to_device(batch), on_singular="nan")),
        function(batch, on_singular="nan"),
    )
    assert np.isnan(got[1, 1::2]).all()
    np.testing.assert_allclose(got[1], expected[1], 1e-12)


def test_proportional_rows_are_exactly_singular():
    a = to_device(np.array([[[49.0, 1, 0], [49, 1, 0], [0, 0, 1]], [[1, 2, 0], [3, 6, 0], [0, 0, 1]]]))
    assert_array_equal(*to_host(linalg.det(a)), [0, 0])
    assert np.isnan(to_host(linalg.inv(a, on_singular="nan"))).all()


@pytest.mark.parametrize("dtype", INEXACT if HARDWARE else (np.complex128,))
def test_singular_factors(route, dtype):
    a = np.array([EYE, [[0, 1, 2], [0, 2, 4], [0, 4, 9]]], dtype)
    check(lambda a: linalg.inv(a, on_singular="nan"), a)
    for function in linalg.lu, linalg.det, linalg.slogdet:
        check(function, a)
    with pytest.warns(LinAlgWarning, match="batch index 1") as caught:
        linalg.lu_factor(to_device(a))
    assert caught[0].filename == __file__
    with pytest.raises(LinAlgError, match="batch index 1 has a zero on its diagonal"):
        linalg.solve_triangular(to_device(a), ONES)
    check(lambda a: linalg.solve_triangular(a, ONES, unit_diagonal=True), a)


def test_a_determinant_overflows_only_if_it_must(route):
    a = np.array([[1e300, 1e300, 1e-300], [1e300, 1e300, -1], [1e-300, 1e-300, 1e300]])[:, None] * EYE
    np.testing.assert_allclose(*to_host(linalg.det(to_device(a))), [1e300, -np.inf, 1e-300], 1e-15)
    check(linalg.slogdet, a)


def test_determinants_that_other_libraries_get_wrong():
    check(linalg.det, np.where(EYE, 41932.215, 41927.867).astype(np.float32))
    check(linalg.slogdet, np.full((2, 1, 1), -0.01))
    singular = np.array([[1.0, 2], [2, 4]])
    assert_same(nbops.grad(linalg.det)(to_device(singular)), np.array([[4.0, -2], [-2, 1]]))
    check(lambda a: nbops.hvp(lambda a: linalg.det(a).sum(), a, a), np.stack([singular, np.eye(2)]))


def test_check_finite(route, batch):
    spoiled = batch.copy()
    spoiled[1, 2, 2, 1] = np.inf
    batch, spoiled = to_device((batch, spoiled))
    for function in (
        lambda: linalg.lu_factor(spoiled),
        lambda: linalg.solve_triangular(spoiled, ONES),
        lambda: linalg.lu_solve((batch, [0, 1, 2]), spoiled),
    ):
        with pytest.raises(ValueError, match=r"must not contain infs or NaNs, but has inf at \(1, 2, 2, 1\)"):
            function()
    assert np.isfinite(*to_host(linalg.solve_triangular(spoiled, ONES, check_finite=False))).all()


@pytest.mark.parametrize(
    ("pivots", "message"),
    [
        (np.int64([0, 7, 7]), r"from 0 to 2, but has 7 at \(1,\)"),
        (np.int8([-1, 1, 2]), "has -1"),
        (np.int64([0, 2**32 + 1, 2]), "has 4294967297"),
        (np.uint64([0, 2**64 - 1, 2]), "has 18446744073709551615"),
        (np.int32([1, 0, 2]), "is an order of rows"),
    ],
)
def test_bad_pivots(pivots, message):
    with pytest.raises(ValueError, match=message):
        linalg.lu_solve(to_device((EYE, pivots)), ONES)


def test_a_singular_member_that_is_not_used_has_no_gradient(batch):
    batch[0, 0] = 0
    check(nbops.grad(lambda a: linalg.solve(a, ONES, on_singular="nan")[1].sum()), batch, tolerance=1024)


@pytest.mark.parametrize(("left", "right"), ["fd", "dF", "bf", "l?"])
def test_dtypes_are_numpys(left, right):
    check(linalg.solve, EYE.astype(left), ONES.astype(right))


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 700, 700)])
def test_empty_matrices_and_batches(shape):
    for function in linalg.inv, linalg.det, linalg.slogdet, linalg.cholesky, linalg.lu:
        check(function, np.ones(shape))
    check(through_factors, np.ones(shape), np.ones(shape[-1]), 0)
    check(linalg.lu_packed, np.ones((3, 0)))


@pytest.mark.parametrize("function", [*WITH_CHOICE.values(), linalg.det, linalg.lu_factor])
def test_too_large_a_result_is_refused(function):
    with pytest.raises((MemoryError, ValueError)):
        portable(None)(lambda a: function(np.broadcast_to(a, (2**50, 3, 3))))(to_device(EYE))
