"""Limits, poles, dtypes, `out=` and dispatch of the elementwise functions."""

import math

import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import special

inf, nan = np.inf, np.nan
UNARY = ["gammaln", "digamma", "erf", "erfc", "ndtr", "log_ndtr", "ndtri", "expit", "log_expit", "logit"]
UNARY += ["erfcx", "erfinv", "erfcinv", "ndtri_exp", "gamma", "i0e", "i1e"]
BINARY = ["betaln", "xlogy", "xlog1py"]
EDGES = np.array([-inf, -3, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, inf, nan])
EXTREMES = np.array([-1.7e308, -1e20, -1e-300, 1e-300, 1e20, 1e300, 1.7e308])


def arguments(name, x):
    return (x, x[::-1]) if name in (*BINARY, "beta") else (x,)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_limits_are_scipys(name, dtype):
    args = (EDGES[:, None], EDGES) if name in BINARY else (EDGES,)
    got = getattr(special, name)(*(x.astype(dtype) for x in args))
    assert_allclose(got, getattr(sp, name)(*args), rtol=400 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", UNARY)
def test_extreme_arguments(name):
    assert_allclose(getattr(special, name)(EXTREMES), getattr(sp, name)(EXTREMES), rtol=1e-14)


def test_exact_values():
    assert_array_equal(special.gammaln([1, 2]), 0)
    assert special.betaln(1, 1) == 0
    assert special.gamma(np.arange(1, 24)).tolist() == list(map(math.factorial, range(23)))
    assert (special.i0(0), special.i0e(0), special.i1(0), special.erfcx(0), special.erfinv(0)) == (
        1,
        1,
        0,
        1,
        0,
    )
    assert (special.erfc(0), special.ndtr(0), special.expit(0)) == (1, 0.5, 0.5)
    assert (special.ndtri(0.5), special.logit(0.5)) == (0, 0)
    for dtype in (np.float32, np.float64):
        assert_array_equal(special.erf(np.array([-inf, -6, 6, 1e30], dtype)), [-1, -1, 1, 1])
        assert np.signbit(special.erf(dtype(-0.0)))


@pytest.mark.parametrize("n", [0, 1, 2, 3, 4, -1, 1.5, nan])
def test_polygamma_limits_are_scipys(n):
    with np.errstate(invalid="ignore"):
        expected = sp.polygamma(n, EDGES)
    assert_allclose(special.polygamma(n, EDGES), expected, rtol=1e-12)
    assert_array_equal(special.polygamma([n], EDGES), special.polygamma(n, EDGES))


def test_polygamma_of_huge_order_or_argument_ends_at_once():
    assert_array_equal(special.polygamma(1e300, [1e-300, 1, 1e299, 1e301, inf]), [-inf, -inf, -inf, 0, 0])
    assert_array_equal(special.polygamma([2, 3, inf], -1e300), [-inf, inf, nan])
    assert_allclose(special.polygamma(2, -1e12 - 0.5), -1e-24, rtol=1e-11)


def test_polygamma_keeps_float32_for_a_scalar_order_and_has_no_derivative_in_it():
    assert special.polygamma(np.int64(3), np.float32([1, 2])).dtype == np.float32
    with pytest.raises(TypeError, match="order n"):
        nbops.grad(special.polygamma)(2.0, 1.0)


@pytest.mark.parametrize("name", [*UNARY, *BINARY, "polygamma", "beta", "i0", "i1"])
def test_a_result_does_not_depend_on_its_neighbours(name):
    rng = np.random.default_rng(0)
    x = rng.permutation(np.r_[EDGES, EXTREMES, rng.normal(size=40) * 9, rng.random(20) ** 9])
    args = (rng.integers(0, 9, x.size), x) if name == "polygamma" else arguments(name, x)
    function = getattr(special, name)
    assert_array_equal(function(*args), [function(*point) for point in zip(*args)])


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_out_dtypes_and_scalars(name):
    function, args = getattr(special, name), arguments(name, np.linspace(0.1, 0.9, 7))
    out = np.empty(7)
    assert function(*args, out=out) is out
    assert_array_equal(out, function(*args))
    assert function(*(x.astype(np.float16) for x in args)).dtype == np.float16
    assert type(function(*[1] * len(args))) is np.float64


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64, np.longdouble])
@pytest.mark.parametrize("name", [*UNARY, *BINARY, "i0", "beta", "logsumexp", "softmax", "log_softmax"])
def test_other_dtypes_go_to_scipy_if_it_takes_them(name, dtype):
    x = np.linspace(0.1, 0.9, 7) + (0 if dtype is np.longdouble else 0.5j)
    function, args = getattr(special, name), arguments(name, x.astype(dtype))
    try:
        expected = getattr(sp, name)(*args)
    except TypeError:
        with pytest.raises(TypeError, match=r"takes real numbers|not supported for the input types"):
            function(*args)
    else:
        assert_array_equal(function(*args), expected, strict=True)


def test_complex_numbers_and_lists_go_to_scipy_but_have_no_gradient():
    out = np.empty(2, complex)
    assert special.erf([1j, 2], out=out) is out
    assert_array_equal(out, sp.erf([1j, 2]))
    assert special.gamma(1j) == nbops.jit(special.gamma)(1j) == sp.gamma(1j)
    assert special.logsumexp([1j, 2], b=[1, 3]) == sp.logsumexp([1j, 2], b=[1, 3])
    x = np.array([1j, 2])
    assert_array_equal(
        nbops.jit(lambda x: special.erf(2 * x) + special.softmax(x))(x), sp.erf(2 * x) + sp.softmax(x)
    )
    with pytest.raises(TypeError, match="erf takes real numbers"):
        nbops.grad(lambda x: special.erf(1j * x).imag)(1.0)


@pytest.mark.parametrize("name", ["i0", "i1"])
def test_limits_of_the_bessel_functions(name):
    """At ±inf SciPy has NaN, and it overflows a little too soon."""
    function, x = getattr(special, name), EDGES[~np.isinf(EDGES)]
    assert_allclose(function(x), getattr(sp, name)(x), rtol=1e-14)
    assert_array_equal(function([-inf, -714, 1e300, inf]), [inf if name == "i0" else -inf] * 2 + [inf] * 2)


def test_bessel_derivatives_at_0():
    def derivatives(function):
        return nbops.grad(function)(0.0), nbops.hessian(function)(0.0)

    got = list(map(derivatives, (special.i0, np.i0, sp.i0, sp.i1, special.i0e, special.i1e)))
    assert_array_equal(got, [(0, 0.5)] * 3 + [(0.5, 0), (0, nan), (0.5, nan)])


def test_limits_of_beta():
    """At a pole, SciPy's sign follows the order of the arguments, and its result may hide a NaN."""
    a, b = EDGES[:, None], np.r_[EDGES, -1.5]
    expected, at_pole = sp.beta(a, b), np.isinf(sp.betaln(a, b)) & (np.maximum(a, b) < inf)
    expected = np.where(np.isnan(a + 0 * b.clip(-1, 1)), nan, np.where(at_pole, abs(expected), expected))
    assert_allclose(special.beta(a, b), expected, rtol=1e-14)
    assert nbops.grad(sp.beta)(2.0, 3.0) == nbops.grad(special.beta)(2.0, 3.0)


def test_multigammaln_outside_its_domain():
    a = np.float32([0.2, 1, nan, inf])
    assert_array_equal(special.multigammaln(a, 3.0), np.float32([nan, nan, nan, inf]), strict=True)
    slope = nbops.grad(lambda a: special.multigammaln(a, 3))
    assert np.isnan([slope(0.2), nbops.grad(slope)(0.2)]).all()
    for d in (-1, 2.5, nan, [2], 10**18):
        with pytest.raises(ValueError, match="d must be one whole number"):
            special.multigammaln(5.0, d)


@pytest.mark.parametrize("name", [*UNARY, *BINARY, "psi"])
def test_scipys_ufuncs_are_differentiable(name):
    def gradient(function):
        return nbops.grad(lambda x: function(*arguments(name, x)).sum())(np.array([0.2, 0.7]))

    assert_array_equal(
        gradient(getattr(sp, name)), gradient(getattr(special, name.replace("psi", "digamma")))
    )


@pytest.mark.parametrize(
    ("name", "x", "first", "second"),
    [
        ("erf", [-inf, inf], [0, 0], [0, 0]),
        ("ndtr", [-inf, inf], [0, 0], [0, 0]),
        ("log_ndtr", [-inf, inf], [inf, 0], [-1, 0]),
        ("ndtri", [0, 1], [inf, inf], [-inf, inf]),
        ("expit", [-inf, inf], [0, 0], [0, 0]),
        ("log_expit", [-inf, 0, inf], [1, 0.5, 0], [0, -0.25, 0]),
        ("logit", [0, 1], [inf, inf], [-inf, inf]),
        ("gammaln", [0, inf], [-inf, inf], [inf, 0]),
    ],
)
def test_derivatives_at_the_ends(name, x, first, second):
    slope = nbops.grad(getattr(special, name))
    assert [slope(float(end)) for end in x] == first
    assert [nbops.grad(slope)(float(end)) for end in x] == second


@pytest.mark.parametrize(("function", "pole"), [(special.xlogy, 0.0), (special.xlog1py, -1.0)])
def test_derivatives_of_products_at_zero(function, pole):
    assert nbops.grad(function, 1)(0.0, pole) == 0
    assert nbops.grad(nbops.grad(function, 1), 0)(0.0, pole + 4) == 0.25
    assert nbops.grad(function, 1)(1.0, pole) == inf


def test_xlogy_derivatives_do_not_overflow_on_the_way():
    assert_allclose(nbops.grad(nbops.grad(special.xlogy, 1), 1)(1e-200, 1e-200), -1e200, rtol=1e-15)


def test_third_derivatives():
    x = np.array([0.3, 0.6])
    for name in sorted({*UNARY, *BINARY, "beta", "i0"} - {"i0e", "i1e"}):
        args = arguments(name, -x if name == "ndtri_exp" else x)
        nbops.testing.check_grads(getattr(special, name), args, order=3)


@pytest.mark.parametrize("function", [special.i1, special.i0e, special.i1e])
def test_a_third_derivative_that_is_not_offered_raises(function):
    with pytest.raises(NotImplementedError, match="third derivative"):
        nbops.grad(nbops.grad(nbops.grad(function)))(0.5)
