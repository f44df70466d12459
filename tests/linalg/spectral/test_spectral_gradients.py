"""Derivatives at close and at equal values, beside differences in high precision."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import grad, hessian, linalg
from nbops.testing import check_grads
from tests.cases import spectral
from tests.linalg.spectral.matrices import EPS, normal, unitary, with_values
from tests.test_cases import GRADIENT_SIZE, arguments, as_function_of_wrt, assert_close

RNG = np.random.default_rng(0)
FRAME, WEIGHTS, DIRECTION = unitary(RNG, 3), normal(RNG, (3, 3)), normal(RNG, (3, 3))
DIRECTION += DIRECTION.T
GAPS = pytest.mark.parametrize("gap", [1e-3, 1e-7, 1e-11, 1e-14, 0])
FRAMES = pytest.mark.parametrize("frame", [FRAME, np.eye(3)], ids=["turned", "diagonal"])


def with_gap(gap, frame):
    a = (frame * [1, 1 + gap, 3]) @ frame.T
    return (a + a.T) / 2


def slopes(function, a, order=1):
    """Of a function of the matrix, along DIRECTION: ours, and that of its twin in mpmath."""
    ours, twin = function
    derivative = (grad if order == 1 else hessian)(lambda t: ours(a + t * DIRECTION))(0.0)
    with mpmath.workdps(60):
        start, step = mpmath.matrix(a.tolist()), mpmath.matrix(DIRECTION.tolist())
        return derivative, float(
            mpmath.diff(lambda t: twin(start + t * step), 0, order, h=mpmath.mpf(10) ** -20)
        )


def weighted(x):
    return sum(x[i, j] * WEIGHTS[i, j] for i in range(3) for j in range(3))


def logarithm(a):
    w, v = linalg.eigh(a)
    return weighted((v * np.log(w)) @ v.T)


def exact_logarithm(a):
    w, v = mpmath.eigsy(a)
    return weighted(v * mpmath.diag(w.apply(mpmath.log)) * v.T)


OF_VALUES = {
    "log det": (lambda a: np.log(linalg.eigvalsh(a)).sum(), lambda a: mpmath.log(mpmath.det(a))),
    "distance from I": (
        lambda a: ((np.linalg.eigh(a)[0] - 1) ** 2).sum(),
        lambda a: mpmath.mnorm(a - mpmath.eye(3), "f") ** 2,
    ),
    "product": (lambda a: linalg.svdvals(a).prod(), mpmath.det),
    "nuclear norm squared": (
        lambda a: np.linalg.norm(a, "nuc") ** 2,
        lambda a: sum(a[i, i] for i in range(3)) ** 2,
    ),
}
OF_VECTORS = {
    "logarithm": (logarithm, exact_logarithm),
    "inverse by SVD": (
        lambda a: weighted(((d := linalg.svd(a)).Vh.T / d.S) @ d.U.T),
        lambda a: weighted(a**-1),
    ),
}


@GAPS
@FRAMES
@pytest.mark.parametrize("name", OF_VALUES)
def test_a_symmetric_function_of_the_values(name, frame, gap):
    assert_allclose(*slopes(OF_VALUES[name], with_gap(gap, frame)), rtol=1e-12, atol=1e-14)
    ours, exact = slopes(OF_VALUES[name], with_gap(gap, frame), order=2)
    assert np.isnan(ours) if gap < 1e-12 else abs(ours - exact) <= 100 * EPS / gap * abs(exact)


@GAPS
@FRAMES
@pytest.mark.parametrize("name", OF_VECTORS)
def test_a_function_of_close_vectors_is_right_or_nan(name, frame, gap):
    ours, exact = slopes(OF_VECTORS[name], with_gap(gap, frame))
    assert np.isnan(ours) if gap < 1e-12 else abs(ours - exact) <= 100 * EPS / gap * abs(exact)


def test_a_cotangent_that_happens_to_be_zero_hides_no_pole():
    """The logarithms are 0 there, and so are the vectors' cotangents."""
    assert np.isnan(grad(logarithm)(np.eye(3))[np.tril_indices(3)]).all()
    assert np.isnan(slopes(OF_VALUES["distance from I"], np.eye(3), order=2)[0])
    assert np.isnan(hessian(lambda t: (linalg.svdvals(t * WEIGHTS[:, :2]) ** 2).sum())(0.0))
    for function in linalg.eigh, linalg.svd:
        assert np.isnan(nbops.jvp(function, [np.eye(3)], [DIRECTION])[1][-1]).all()


@GAPS
@FRAMES
def test_a_lone_vector_beside_close_ones(frame, gap):
    exact = lambda a: weighted((v := mpmath.eigsy(a)[1][:, 2]) * v.T)  # noqa: E731
    for vector in lambda a: linalg.eigh(a)[1][:, 2:], lambda a: linalg.svd(a)[0][:, :1]:
        function = (lambda a, vector=vector: weighted(vector(a) @ vector(a).T)), exact
        assert_allclose(*slopes(function, with_gap(gap, frame)), rtol=1e-12)


@GAPS
@pytest.mark.parametrize("order", [1, 2])
def test_functions_that_are_smooth_there(order, gap):
    for function in (
        (lambda a: weighted(linalg.expm(a)), lambda a: weighted(mpmath.expm(a))),
        (lambda a: weighted(linalg.pinv(a)), lambda a: weighted(a**-1)),
        (lambda a: weighted(linalg.lstsq(a, np.eye(3))[0]), lambda a: weighted(a**-1)),
    ):
        assert_allclose(*slopes(function, with_gap(gap, FRAME), order), rtol=1e-12)


def test_ties_share_the_gradient_and_a_norm_has_none_at_zero():
    assert_allclose(grad(lambda a: linalg.eigvalsh(a)[0])(np.diag([1.0, 1, 3])), np.diag([0.5, 0.5, 0]))
    assert_allclose(grad(lambda a: np.linalg.norm(a, 2))(FRAME), FRAME / 3, atol=1e-15)
    assert_array_equal(grad(lambda a: np.linalg.norm(a, "nuc"))(np.zeros((3, 2))), np.zeros((3, 2)))
    assert_allclose(
        grad(lambda a: np.log(linalg.eigvalsh(a)).sum())(np.diag([1e-30, 1e-20, 1])).diagonal(),
        [1e30, 1e20, 1],
    )


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_least_squares_below_full_rank(shape, dtype):
    rng = np.random.default_rng(1)
    left, right, b = (normal(rng, x, dtype) for x in ((shape[0], 2), (2, shape[1]), shape[0]))
    check_grads(lambda x, y, b: linalg.lstsq(x @ y, b, 1e-10)[0], [left, right, b], 2)
    # With a wide margin to the cutoff, the truncated inverse is smooth in every direction.
    check_grads(lambda a: linalg.pinv(a, 0.05), [with_values(rng, *shape, [3, 2], dtype)], 2)
    a = with_values(rng, *shape, [3, 2, 0.5], dtype)[None]
    check_grads(lambda a, b: linalg.lstsq(a, b, 0.4), [a, b], 2)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("library", [linalg, np.linalg])
def test_null_spaces(library, dtype):
    rng = np.random.default_rng(2)

    def projector(a, first):
        rows = library.svd(a)[2][first:]
        return rows.conj().T @ rows

    check_grads(lambda a: projector(a, 2), [normal(rng, (2, 5), dtype)], 2)
    check_grads(lambda a: projector(a, 2), [with_values(rng, 6, 3, [3, 2], dtype)], 1)
    # One of several vectors of a null space is an arbitrary choice.
    assert np.isnan(grad(lambda a: projector(a, 4).real[0, 1])(normal(rng, (2, 5), dtype))).all()


def test_what_depends_on_an_arbitrary_choice_is_nan():
    rng = np.random.default_rng(3)
    assert np.isnan(grad(lambda a: linalg.svd(a)[0][0, 2] ** 2)(with_values(rng, 5, 3, [3, 2]))).all()
    assert np.isnan(grad(lambda a: linalg.qr(a).Q.sum())(with_values(rng, 5, 3, [3]))).all()
    assert np.isnan(grad(lambda a: np.linalg.eigh(a)[1].real.sum())(normal(rng, (3, 3), complex))[1, 0])


@pytest.mark.parametrize("name", ["eigh", "svd", "qr", "pinv", "expm"])
def test_an_unused_member_adds_zero_and_spoils_no_other(name):
    a = np.array([WEIGHTS, np.full((3, 3), np.nan), np.zeros((3, 3)), np.eye(3)])

    def loss(a):
        return sum((y[0] ** 3).sum() for y in nbops.autodiff.tree.leaves(getattr(linalg, name)(a)))

    assert_allclose(grad(loss)(a), np.concatenate([grad(loss)(a[:1]), np.zeros((3, 3, 3))]), atol=1e-13)


@pytest.mark.parametrize("dtype", [float, complex])
def test_numpys_functions_give_numpys_values_under_transformations(dtype):
    a = normal(np.random.default_rng(4), (2, 3, 3), dtype)

    def results(a):
        conditions = [np.linalg.cond(a, p) for p in (None, -2, 1, "nuc")]
        vectors = *np.linalg.eigh(a, "U"), *np.linalg.svd(a), *np.linalg.svd(a + a.conj().mT, hermitian=True)
        others = (
            np.linalg.pinv(a, hermitian=True),
            np.linalg.matrix_norm(a, ord=2),
            np.linalg.matrix_power(a, 3),
        )
        return *conditions, *vectors, *others, *np.linalg.qr(a), np.linalg.matrix_rank(a)

    for found in nbops.vjp(results, a)[0], nbops.vmap(results)(a), nbops.jit(results)(a):
        for ours, theirs in zip(found, results(a), strict=True):
            assert_allclose(ours, theirs, atol=1e-12)
    check_grads(lambda a: (*results(a)[:4], *results(a)[12:15]), [a], 2)


@pytest.mark.parametrize("case", [case for case in spectral.CASES if case.wrt], ids=lambda case: case.name)
def test_complex_numbers(case):
    """Most of the table's cases are real, to spare the other environments their complex kernels."""
    args = arguments(case, GRADIENT_SIZE, complex)
    assert_close(case.function(*args), case.oracle(*args), complex, case.tolerance)
    check_grads(*as_function_of_wrt(case, args), 2)


@pytest.mark.parametrize("library", [linalg, np.linalg])
def test_functions_that_vanish_at_the_values(library):
    def rebuilt(a):
        u, s, vh = library.svd(a, False)
        return ((u * s) @ vh)[1, 1]

    def log_of(a):
        w, v = library.eigh(a)
        return ((v * np.log(w)) @ v.T)[1, 0]

    squares = lambda a: (library.svdvals(a) ** 2).sum()  # noqa: E731
    assert_allclose(grad(rebuilt)(np.diag([1.0, 0])), np.diag([0, 1]))
    assert_allclose(hessian(squares)(np.diag([1.0, 0])).reshape(4, 4), 2 * np.eye(4))
    for a in np.zeros((2, 2)), np.eye(3, 2) * [1, 0]:
        assert np.isnan(grad(rebuilt)(a)[1, 1])
        assert np.isnan(hessian(squares)(a)[-1, 1, -1, 1])
    for slope in grad(log_of), nbops.jit(grad(log_of)):
        assert np.isnan(slope(np.eye(2))[1, 0])
    assert np.isnan(hessian(lambda a: (np.log(library.eigvalsh(a)) ** 2).sum())(np.eye(2))[1, 0, 1, 0])


FITS = {"lstsq": lambda a, b: linalg.lstsq(a, b)[0], "pinv": lambda a, b: linalg.pinv(a) @ b}


@pytest.mark.parametrize("name", FITS)
def test_an_ill_conditioned_fit_loses_its_condition_only_once(name):
    t, g = np.linspace(0, 1, 30), (-1.0) ** np.arange(12)
    a, b = np.vander(t, 12), np.exp(t)
    with mpmath.workdps(60):
        exact, y = mpmath.matrix(a.tolist()), mpmath.matrix(b.tolist())
        inverse = (exact.T * exact) ** -1
        x, z = inverse * exact.T * y, inverse * mpmath.matrix(g.tolist())
        expected = np.array(((y - exact * x) * z.T - exact * z * x.T).tolist(), float)
    found = grad(lambda a: FITS[name](a, b) @ g)(a)
    assert abs(found - expected).max() <= 100 * EPS * np.linalg.cond(a) * abs(expected).max()


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(("dtype", "scale"), [(float, 2.0**660), (float, 2.0**-660), (np.float32, 2.0**83)])
def test_a_fit_has_its_gradient_at_any_scale(name, dtype, scale):
    for a in WEIGHTS[:, :2].astype(dtype), WEIGHTS[:2].astype(dtype):
        b = DIRECTION[0, : len(a)].astype(dtype)
        found, expected = (s * grad(lambda a, b=b * s: FITS[name](a, b)[0])(a * s) for s in (scale, 1))
        assert_allclose(found, expected, 100 * np.finfo(dtype).eps)


def test_zero_cotangents_hide_no_pole_of_qr():
    assert np.isnan(grad(lambda a: np.matmul(*linalg.qr(a))[1, 0])(np.zeros((2, 2)))).all()
