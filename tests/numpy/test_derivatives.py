"""Where the derivatives of NumPy's composite functions are delicate, and what they cost."""

import pickle
import tracemalloc

import mpmath
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import grad, hessian, jacobian, jit, vmap
from nbops.testing import check_grads
from tests.autodiff.mapping import agrees
from tests.numpy.test_against_numpy import METHODS

INF, NAN = numpy.inf, numpy.nan


def normal(*shape):
    return numpy.random.default_rng(sum(shape)).normal(size=shape)


def test_sinc_beside_mpmath():
    x, f = numpy.array([0, 1e-200, -1e-9, 1e-4, 0.1, 0.636, 0.637, -1.2, 30.3]), np.sinc
    for order in (1, 2, 3):
        f = grad(lambda x, f=f: f(x).sum())
        with mpmath.workdps(250):
            expected = [float(mpmath.diff(mpmath.sincpi, mpmath.mpf(point), order)) for point in x]
        assert_allclose(f(x), expected, rtol=1e-13, atol=1e-240)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.logaddexp.accumulate(x)[-1], [1e300] * 3, [1 / 3] * 3),
        (np.logaddexp.reduce, [1e300] * 3, [1 / 3] * 3),
        (lambda x: np.logaddexp.accumulate(x)[2:].sum(), [-INF, -INF, -900, 900], [0, 0, 1, 1]),
        (lambda x: np.logaddexp.accumulate(x)[-1], [0, INF, 1], [0, 1, 0]),
        (lambda x: np.logaddexp.accumulate(x)[1], [0, -700, NAN], [1, numpy.exp(-700), 0]),
        (lambda x: np.convolve(x, [1, 2, NAN])[1], [1, INF], [2, 1]),
        (lambda x: np.convolve([INF, 1, 2, 3], x, "valid")[1:].sum(), [1, 1], [5, 3]),
        (lambda x: np.add.reduceat(x, [0, 2, 3]) @ [1e30, 1, 0], [1, 1, 1, INF], [1e30, 1e30, 1, 0]),
        (lambda x: np.quantile(x, 0.4), [INF, 1, 2, -INF], [0, 0.8, 0.2, 0]),
        (lambda x: np.quantile(x, [0, 1]) @ [1, 6], [2, 1, 2, 1, 2], [2, 0.5, 2, 0.5, 2]),
        (lambda x: np.percentile(x, 99, method="higher"), [2, 1, 2], [0.5, 0, 0.5]),
        (
            lambda x: np.quantile(x, 0, method="inverted_cdf", weights=[0, 1, 2, 0]),
            [1, 1, 1, 0],
            [0, 0.5, 0.5, 0],
        ),
        (lambda q: np.quantile([4, 1, 2], q).sum(), [0, 0.5, 1], [2, 4, 4]),
        (lambda q: np.percentile([4, 1, 2], q, method="weibull").sum(), [10, 30, 90], [0, 0.04, 0]),
        (lambda x: np.select([x > 0], [np.sqrt(x)]).sum(), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: np.gradient(x, [0, 1, 2])[1], [1, NAN, 2], [-0.5, 0, 0.5]),
        (lambda x: np.r_[x[0] : 3 : x[1], x[0] : x[1] : 3j].sum(), [0, 1], [4.5, 4.5]),
    ],
)
def test_edges(f, x, expected):
    with numpy.errstate(all="ignore"):
        assert_allclose(grad(f)(numpy.array(x, float)), expected, rtol=1e-14)


def test_a_perfect_correlation_is_no_kink():
    x = numpy.array([0.1, 0.7, 0.3, 1.9])
    bends = [hessian(lambda y: np.corrcoef(x, y)[0, 1])(3 * x + [0, 0, 0, shift]) for shift in (0, 1e-5)]
    assert_allclose(*bends, atol=1e-5)
    assert numpy.trace(bends[0]) == pytest.approx(-2 / np.sum((3 * (x - x.mean())) ** 2))


def test_even_coordinates_may_each_move():
    check_grads(lambda f, x: np.gradient(f, x, edge_order=2), (normal(5), numpy.arange(5.0)), order=2)


@pytest.mark.parametrize("method", METHODS)
def test_quantiles_in_the_data_and_the_level(method):
    point = normal(2, 7), numpy.array([0.01, 0.37, 0.62])
    check_grads(lambda x, q: np.quantile(x, q, 1, method=method), point, order=2)


@settings(max_examples=40)
@given(st.integers(1, 70).flatmap(lambda n: st.tuples(st.just(n), st.lists(st.integers(0, n - 1)))))
def test_reduceat_is_numpys_linear_map(case):
    n, indices = case
    found = jacobian(lambda x: np.add.reduceat(x, indices))(normal(n))
    assert_array_equal(found, numpy.add.reduceat(numpy.eye(n), indices))


@pytest.mark.parametrize("members", [2, 9])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_batches_of_convolutions(members, mode):
    agrees(lambda a, v: np.correlate(a, v, mode), normal(members, 4), normal(members, 7))
    agrees(lambda a, v: np.convolve(a, v, mode), normal(members, 7) > 0, numpy.arange(4), in_axes=(0, None))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: np.bincount(i, x, 6),
        lambda x, i: np.bincount(i, minlength=6) @ np.r_[x, 1],
        lambda x, i: np.add.reduceat(x, i),
        lambda x, i: np.insert(x, i, x),
        lambda x, i: np.quantile(i, 0.3) * np.cov(x, i, fweights=i + 1) * np.gradient(i)[0],
    ],
)
def test_integer_arguments_may_be_mapped_and_compiled(f):
    def both(x, i):
        return f(x, i), grad(lambda x: np.sum(np.sin(f(x, i))))(x)

    xs, indices = normal(3, 5), numpy.array([[0, 2, 2, 4, 1], [4, 3, 0, 0, 1], [1, 1, 1, 1, 0]])
    compiled = jit(both)
    for x, i, *mapped in zip(xs, indices, *vmap(both)(xs, indices)):
        for expected, *found in zip(both(x, i), compiled(x, i), mapped):
            assert_allclose(found, [expected] * 2, rtol=1e-12)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.convolve(x, x[:300]),
        lambda x: np.correlate(x, x[3:]),
        lambda x: np.bincount(numpy.arange(len(x)) // 2, x),
        np.logaddexp.accumulate,
        lambda x: np.add.reduceat(x, [0, len(x) - 1] * 1000),
        lambda x: np.quantile(x, numpy.linspace(0, 1, 1000)),
    ],
)
def test_memory_follows_the_data(f):
    x, gradient = normal(50_000), grad(lambda x: np.sum(f(x) ** 2))
    gradient(x[:400])
    tracemalloc.start()
    try:
        gradient(x)
        assert tracemalloc.get_traced_memory()[1] < 30 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_concatenators_are_numpys_on_plain_data():
    a = numpy.eye(2)
    assert_array_equal(np.r_["a, a"], numpy.c_[a, a])
    assert_array_equal(np.c_[["a"], ["b"]], [["a", "b"]])
    assert pickle.loads(pickle.dumps(np.r_)) is np.r_
