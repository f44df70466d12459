"""NumPy's and SciPy's arguments, result types and errors; and members that are not finite."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

from nbops import linalg
from nbops._core import OPS
from nbops.autodiff.tree import leaves
from tests.linalg.spectral.matrices import normal

RNG = np.random.default_rng(0)
CALLS = {
    "svd": lambda library, a: library.svd(a),
    "thin svd": lambda library, a: library.svd(a, False),
    "svd's values": lambda library, a: library.svd(a, compute_uv=False),
    "svdvals": lambda library, a: library.svdvals(a),
    **{f"qr {x}": lambda library, a, x=x: library.qr(a, x) for x in ("reduced", "complete", "r", "raw")},
    "pinv": lambda library, a: library.pinv(a, rtol=None),
    "eigh": lambda library, a: library.eigh(a, "u"),
    "eigvalsh": lambda library, a: library.eigvalsh(a),
    "hermitian svd": lambda library, a: library.svd(a, hermitian=True),
    "matrix_power": lambda library, a: [library.matrix_power(a, n) for n in (0, 1, 2, 5, -2)],
}
SQUARE = ("eigh", "eigvalsh", "hermitian svd", "matrix_power")


def assert_alike(ours, theirs, signs=True):
    assert type(ours) is type(theirs)
    for x, y in zip(leaves(ours), leaves(theirs), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        tolerance = 1e-4 if x.dtype.char in "fF" else 1e-11
        assert_allclose(*((x, y) if signs else (abs(x), abs(y))), tolerance, tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.complex64])
@pytest.mark.parametrize("name", CALLS)
def test_results_are_numpys(name, dtype):
    for shape in (3, 3), (2, 1, 2, 2), (0, 0), (0, 2, 2), (3, 2), (2, 3), (1, 0), (2, 0, 1):
        a = (9 * RNG.normal(size=shape)).astype(dtype)
        if shape[-1] != shape[-2] and name in SQUARE:
            with pytest.raises(LinAlgError):
                CALLS[name](linalg, a)
        elif dtype is not np.int16 or name != "pinv":  # for which NumPy finds no eps
            has_signs = "svd" not in name and name != "eigh"
            assert_alike(CALLS[name](linalg, a), CALLS[name](np.linalg, a), has_signs)


@pytest.mark.parametrize("rcond", [None, -1, 0.4])
@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (2, 4), (0, 2), (3, 0)])
def test_lstsq_of_one_matrix_is_numpys(shape, rcond):
    for a in normal(RNG, shape), np.eye(*shape) * (np.arange(shape[1]) > 0), normal(RNG, shape, "f"):
        for b in normal(RNG, shape[0], a.dtype), normal(RNG, (shape[0], 2), "D"), np.ones((shape[0], 0)):
            assert_alike(linalg.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond))


def test_lstsq_and_pinv_broadcast():
    a, b = normal(RNG, (2, 1, 5, 3)), normal(RNG, (4, 5, 2))
    for left in a, a[0, 0]:
        whole = np.broadcast_to(left, (2, 4, 5, 3)[-left.ndim - (left.ndim == 2) :]).copy()
        assert_alike(linalg.lstsq(left, b), linalg.lstsq(whole, b))
    assert [y.shape for y in linalg.lstsq(a, b[0, :, 0])] == [(2, 1, 3), (2, 1, 1), (2, 1), (2, 1, 3)]
    cutoffs = np.array([[0.0], [0.9]])
    assert_alike(linalg.pinv(a, cutoffs), np.linalg.pinv(a, cutoffs))


def test_expm_and_cho_factor_are_scipys():
    for a in 0.5, [[1, 2], [3, 4]], np.ones((2, 0, 0)), np.eye(2, dtype="f"), np.eye(2, dtype=bool):
        assert_allclose(
            linalg.expm(a),
            scipy.linalg.expm(np.multiply(a, 1.0, dtype=linalg.expm(a).dtype)),
            1e-6,
            strict=True,
        )
    for dtype in bool, np.int8, np.uint16, np.int32:
        a = np.eye(2, dtype=dtype)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of small dtypes
            expected = scipy.linalg.cho_factor(a)[0]
        assert_allclose(linalg.cho_factor(a)[0], expected, strict=True)
    a = np.array([[4, 2 + 1j], [1, 10]])
    for lower, triangle in (False, np.triu), (True, np.tril):
        c, flag = linalg.cho_factor(a, lower)
        assert flag is lower
        assert_allclose(c, triangle(scipy.linalg.cho_factor(a, lower)[0]))


@pytest.mark.parametrize("order", [3, 9, 345])
@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd", "svdvals", "qr", "pinv", "lstsq", "expm"])
def test_a_member_that_is_not_finite_gives_nan_and_spoils_no_other(name, order):
    order = 515 if order > 9 and name == "qr" else order  # for LAPACK
    a = normal(RNG, (3 if order > 9 else 20, order, order)) / order
    function = (lambda a: linalg.lstsq(a, np.ones(order))) if name == "lstsq" else getattr(linalg, name)
    clean = function(a)
    a[0, -1, 0], a[-1, 0, 0] = np.nan, np.inf
    for y, expected in zip(leaves(function(a)), leaves(clean)):
        assert_array_equal(y[[0, -1]], np.full_like(y[[0, -1]], 0 if y.dtype.kind == "i" else np.nan))
        assert_array_equal(y[1:-1], expected[1:-1])


@pytest.mark.parametrize("order", [3, 130])
def test_eigh_ignores_what_it_does_not_read(order):
    a = normal(RNG, (order, order), complex)
    spoiled = np.where(np.tri(order), a, np.nan)
    spoiled.imag[np.diag_indices(order)] = np.inf
    assert_array_equal(linalg.eigh(spoiled)[1], linalg.eigh(a)[1])
    assert_allclose(linalg.eigh(spoiled.conj().T, "U")[1], linalg.eigh(a)[1], atol=1e-11)


@pytest.mark.parametrize("name", ["eigh", "svd", "pinv"])
def test_a_member_that_does_not_converge_is_named(name):
    a = np.tile(np.eye(3), (4, 9, 1, 1))
    a[2, 5] = a[3, 1] = normal(RNG, (3, 3))
    with pytest.raises(LinAlgError, match=r"did not converge: the matrix at batch index \(2, 5\)"):
        OPS[name](a, *[np.zeros(())] * (name == "pinv"), most_sweeps=0)


def test_a_member_on_which_lapack_fails_is_named(monkeypatch):
    def failing(a, uplo):
        if a.any():
            raise LinAlgError

    monkeypatch.setattr(np.linalg, "eigvalsh", failing)
    with pytest.raises(LinAlgError, match="batch index 1"):
        linalg.eigvalsh(np.arange(3)[:, None, None] * np.eye(300))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.eigh(np.eye(2), "X"), ValueError, "UPLO"),
        (lambda: linalg.eigvalsh(np.eye(2, dtype="e")), TypeError, "eigvalsh takes float32"),
        (lambda: linalg.svd([1.0]), LinAlgError, "svd needs a"),
        (lambda: linalg.svd(np.ma.masked_all((2, 2))), TypeError, "masked"),
        (lambda: linalg.qr(np.eye(2), "full"), ValueError, "mode"),
        (lambda: linalg.lstsq(np.eye(2), np.ones(3)), LinAlgError, "Incompatible dimensions"),
        (lambda: linalg.lstsq(np.ones(2), np.ones(2)), LinAlgError, "lstsq needs a"),
        (lambda: linalg.pinv(np.eye(2), 0.1, rtol=0.1), ValueError, "not both"),
        (lambda: linalg.pinv(np.eye(2), 1j), TypeError, "rcond must hold real numbers"),
        (lambda: linalg.expm(np.ones((2, 3))), LinAlgError, "expm needs A"),
        (lambda: linalg.matrix_power(np.eye(2), 0.5), TypeError, "integer"),
        (lambda: linalg.matrix_power(np.ones((2, 2)), -1), LinAlgError, "Singular"),
        (lambda: linalg.cho_factor([[1, 0], [np.nan, 1]]), ValueError, "infs or NaNs"),
        (lambda: linalg.cho_factor([np.eye(2), -np.eye(2)]), LinAlgError, "batch index 1"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
