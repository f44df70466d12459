"""Residuals, orthogonality and errors, in the lanes, one matrix at a time, and through LAPACK."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from nbops import linalg
from nbops.autodiff.tree import leaves
from tests.linalg.spectral.matrices import EPS, hard_matrices, hermitian, normal, unitary, with_values

DTYPES = pytest.mark.parametrize("dtype", [float, complex])
SHAPES = [(1, 1), (2, 2), (3, 3), (4, 4), (8, 8), (17, 17), (40, 40), (1, 5), (5, 2), (7, 16), (40, 9)]


def sizes(x):
    return np.linalg.norm(x, axis=(-2, -1))


def assert_product(a, product, *frames):
    """The budget is 10 n eps."""
    allowed = 10 * max(a.shape[-2:]) * np.finfo(a.dtype).eps
    peak = abs(a).max(axis=(-2, -1), keepdims=True).clip(np.finfo(a.dtype).tiny)
    assert (sizes((product - a) / peak) <= allowed * sizes(a / peak)).all()
    for x in frames:
        assert (sizes(hermitian(x) @ x - np.eye(x.shape[-1])) <= allowed).all()


def check_decompositions(a):
    k = min(a.shape[-2:])
    for full in False, True:
        u, s, vh = linalg.svd(a, full)
        assert_product(a, (u[..., :k] * s[..., None, :]) @ vh[..., :k, :], u, vh.mT)
        assert (np.diff(s) <= 0).all()
        assert not np.signbit(s).any()
        q, r = linalg.qr(a, "complete" if full else "reduced")
        assert_product(a, q @ r, q)
        assert_array_equal(r, np.triu(r))
    if a.shape[-2] == a.shape[-1]:
        a = a + hermitian(a)
        w, v = linalg.eigh(a)
        assert_product(a, (v * w[..., None, :]) @ hermitian(v), v)
        assert (np.diff(w) >= 0).all()


@DTYPES
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_hard_matrices_at_every_scale(shape, dtype):
    a = hard_matrices(np.random.default_rng(0), *shape, dtype)
    check_decompositions(np.concatenate([a, 1e200 * a, 1e-200 * a]))
    check_decompositions(a.astype(np.dtype(dtype).char.lower() if dtype is float else "F")[:11])


@DTYPES
@pytest.mark.parametrize("shape", [(165, 165), (3, 8200)], ids=str)
def test_large_matrices(shape, dtype):
    a = normal(np.random.default_rng(0), shape, dtype)
    u, s, vh = linalg.svd(a, False)
    assert_product(a, (u * s) @ vh, u, vh.mT)
    assert_allclose(linalg.svdvals(a), s, atol=1e-12)
    assert_allclose(linalg.qr(a, "r"), linalg.qr(a).R, atol=1e-12)
    assert_allclose(linalg.pinv(a), np.linalg.pinv(a), atol=1e-11)
    assert_allclose(linalg.lstsq(a, a[:, 0])[0], np.linalg.pinv(a) @ a[:, 0], atol=1e-11)
    if shape[0] == shape[1]:
        # A batch goes to our kernels, which choose the same vectors.
        for function in linalg.eigh, linalg.svd, linalg.qr, linalg.expm:
            for alone, together in zip(leaves(function(a)), leaves(function([a, a]))):
                assert_allclose(together[0], alone, atol=1e-10 * abs(alone).max())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=7),
        elements=st.integers(-2, 2).map(float) | st.floats(-1e100, 1e100).filter(lambda x: abs(x) > 1e-200),
    )
)
def test_any_matrix(a):
    check_decompositions(a)


@DTYPES
@pytest.mark.parametrize("shape", [(3, 3), (5, 5), (16, 16), (9, 5), (5, 9)], ids=str)
def test_a_member_has_the_same_bits_alone_and_in_any_company(shape, dtype):
    rng = np.random.default_rng(1)
    a, b = hard_matrices(rng, *shape, dtype), normal(rng, (shape[0], 2), dtype)
    functions = [linalg.svd, linalg.svdvals, linalg.qr, linalg.pinv, lambda a: linalg.lstsq(a[None], b)]
    for function in functions + [linalg.eigh, linalg.eigvalsh, linalg.expm] * (shape[0] == shape[1]):
        for i, results in enumerate(zip(*(y.reshape(len(a), -1) for y in leaves(function(a))))):
            assert [y.tobytes() for y in results] == [y.tobytes() for y in leaves(function(a[i]))], (
                function,
                i,
            )


def exactly(function, *matrices):
    with mpmath.workdps(90):
        return np.array(function(*(mpmath.matrix(x.tolist()) for x in matrices)).tolist(), complex)


def test_graded_matrices_keep_their_small_values():
    rng, scales = np.random.default_rng(2), np.logspace(0, -24, 5)
    a = normal(rng, (5, 5)) + 4 * np.eye(5)
    covariance = a @ a.T * scales * scales[:, None]
    expected = exactly(lambda x: mpmath.eigsy(x, eigvals_only=True), covariance)
    ours, lapacks = (abs(x.eigvalsh(covariance) / expected.ravel() - 1).max() for x in (linalg, np.linalg))
    assert ours <= min(4 * lapacks, 1e-11)
    expected = exactly(lambda x: mpmath.svd_r(x, compute_uv=False), a * scales)
    assert_allclose(linalg.svdvals(a * scales), expected.real.ravel(), rtol=1e-13)
    assert_array_equal(linalg.eigvalsh(np.diag([1e200, 1e-200])), [1e-200, 1e200])
    assert_allclose(linalg.qr(a[:, :2] * [1e300, 1e-300]).R / [1e300, 1e-300], np.linalg.qr(a[:, :2]).R)


def assert_as_accurate(ours, theirs, expected):
    """Within 4 times their error, for the worst member and for the median one."""
    ours, theirs = (sizes(np.array(x) - expected) / sizes(expected) for x in (ours, theirs))
    for summary in np.max, np.median:
        assert summary(ours) <= 4 * summary(theirs.clip(EPS / 2))


@DTYPES
@pytest.mark.parametrize(
    ("shape", "condition"), [((12, 4), 1), ((12, 4), 1e7), ((4, 4), 1e12), ((3, 7), 1e7)]
)
def test_lstsq(shape, condition, dtype):
    rng, (m, n) = np.random.default_rng(3), shape
    a = np.array(
        [with_values(rng, m, n, np.geomspace(1, 1 / condition, min(shape)), dtype) for _ in range(8)]
    )
    b = a @ normal(rng, (8, n, 1), dtype) + 1e-6 * normal(rng, (8, m, 1), dtype)

    def solution(a, b):
        return (a.H * a) ** -1 * a.H * b if m >= n else a.H * (a * a.H) ** -1 * b

    expected = np.array([exactly(solution, *pair) for pair in zip(a, b)])
    theirs = [np.linalg.lstsq(*pair)[0] for pair in zip(a, b)]
    for scale in 1, 2.0**660, 2.0**-660:
        assert_as_accurate(linalg.lstsq(a * scale, b * scale)[0], theirs, expected)


@DTYPES
@pytest.mark.parametrize("shape", [(6, 4), (4, 4), (3, 9), (21, 18)], ids=str)
def test_the_solution_of_least_norm_at_every_rank(shape, dtype):
    rng, k = np.random.default_rng(4), min(shape)
    a = np.array([with_values(rng, *shape, rng.uniform(1, 2, rank), dtype) for rank in range(k + 1)] * 2)
    b, inverse = normal(rng, (len(a), shape[0], 3), dtype), np.linalg.pinv(a, 1e-10)
    x, residuals, ranks, _ = linalg.lstsq(a, b, 1e-10)
    assert_allclose(x, inverse @ b, atol=1e-13)
    assert_allclose(linalg.pinv(a, 1e-10), inverse, atol=1e-13)
    assert_array_equal(ranks, [*range(k + 1)] * 2)
    assert_allclose(residuals, (abs(b - a @ x) ** 2).sum(axis=-2)[:, : 3 * (shape[0] > shape[1])])


def generator(rng):
    rates = 10.0 ** rng.uniform(-4, 4, (4, 4))
    return rates - np.diag(rates.sum(axis=1))


EXPONENTS = {
    "tiny": lambda rng: 1e-5 * normal(rng, (4, 4)),
    "ordinary": lambda rng: normal(rng, (4, 4)),
    "large": lambda rng: 30 * normal(rng, (4, 4), complex),
    "decaying": lambda rng: normal(rng, (4, 4)) - 80 * np.eye(4),
    "rotating": lambda rng: 100 * ((a := normal(rng, (3, 3))) - a.T),
    "stiff Markov chain": generator,
    "triangular": lambda rng: (
        np.triu(normal(rng, (4, 4)) * 10.0 ** rng.integers(0, 9, (4, 4)), 1) + np.diag(40 * normal(rng, 4))
    ),
    "diagonal": lambda rng: np.diag(100 * normal(rng, 3, complex)),
    "lopsided": lambda rng: normal(rng, (3, 3)) * (d := np.logspace(0, 8, 3)) / d[:, None],
    "far from normal": lambda rng: (
        (q := unitary(rng, 3)) @ np.triu(normal(rng, (3, 3)) * [1, 30, 30]).clip(-30, 9) @ q.T
    ),
}


@pytest.mark.parametrize("kind", EXPONENTS)
def test_expm(kind):
    rng = np.random.default_rng(5)
    a = np.array([EXPONENTS[kind](rng) for _ in range(8)])
    expected, theirs = np.array([exactly(mpmath.expm, x) for x in a]), scipy.linalg.expm(a)
    # Every element of a lopsided result counts, and not only its largest, which may cancel.
    weights = (d := np.logspace(0, 8, 3))[:, None] / d if kind == "lopsided" else 1
    expected, theirs = expected * weights, theirs * weights
    assert_as_accurate(linalg.expm(a) * weights, theirs, expected)
    # The same method in NumPy's products, which takes a lone large matrix.
    padded = np.pad(a, [(0, 0), (0, 130), (0, 130)])
    assert_as_accurate([linalg.expm(x)[: len(a[0]), : len(a[0])] * weights for x in padded], theirs, expected)


@pytest.mark.parametrize("padding", [0, 130])
def test_expm_at_the_ends_of_the_range(padding):
    def expm(a):
        return linalg.expm(np.pad(a, (0, padding)))[:2, :2]

    assert_array_equal(expm(np.diag([2000.0, 0])), np.diag([np.inf, 1]))
    assert_array_equal(expm(-1e300 * np.array([[2, 1], [1, 2]])), np.zeros((2, 2)))
    assert_allclose(expm(np.array([[1, 1e300], [0, -1]]))[0], [np.e, 1e300 * np.sinh(1)], rtol=1e-13)


@DTYPES
@pytest.mark.parametrize("bits", [100, 600, 1000])
def test_expm_of_a_badly_scaled_matrix_keeps_every_element(bits, dtype):
    rng = np.random.default_rng(6)
    chain = np.triu(np.tril(normal(rng, (24, 24), dtype), 1), -1)
    for a in (
        normal(rng, (2, 2), dtype),
        normal(rng, (5, 5), dtype),
        np.triu(normal(rng, (4, 4), dtype)),
        chain,
    ):
        n, expected = len(a), scipy.linalg.expm(a)
        weights = np.exp2(np.rint(rng.permutation(np.linspace(-bits / 2, bits / 2, n))))
        ratios = weights / weights[:, None]
        batch = linalg.expm([a * ratios, a] * 8)
        assert_array_equal(batch[:2], [linalg.expm(a * ratios), linalg.expm(a)])
        for found in batch[0], linalg.expm(np.pad(a * ratios, (0, 130)))[:n, :n]:
            assert abs(found / ratios - expected).max() <= 100 * EPS * abs(expected).max()


@pytest.mark.parametrize("shape", [(70, 70), (90, 37), (37, 90)], ids=str)
def test_a_matrix_of_several_strips(shape):
    a = normal(np.random.default_rng(7), shape)
    check_decompositions(a)
    for ours, theirs in zip(linalg.qr(a), np.linalg.qr(a)):
        assert_allclose(ours, theirs, atol=1e-12)
