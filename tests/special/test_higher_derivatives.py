"""Derivatives whose textbook forms cancel, or are 0 / 0 at the end of a domain."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp
from numpy.testing import assert_allclose

import nbops
from nbops import special
from nbops.ragged import from_row_lengths
from tests.special.differences import check_derivatives, derivative


def log_ndtr(x):
    return mp.log(mp.ncdf(x))


def test_log_ndtr_on_both_sides():
    assert_allclose(derivative(special.log_ndtr, (0, 0, 0))(-1e5), 1.9999999976e-15, rtol=1e-14)
    assert derivative(special.log_ndtr, (0, 0, 0))(-np.inf) == 0
    points = [(x,) for x in (-1e9, -300, -9, -5.01, -4.99, -1.5, 0.5, 9)]
    check_derivatives(special.log_ndtr, log_ndtr, points, (3, 4), rtol=1e-10)


@given(st.floats(-1, 8))
def test_third_derivative_of_log_ndtr_on_the_left(exponent):
    x = -(10**exponent)
    with mp.workdps(120):
        slope = mp.npdf(x) / mp.ncdf(x)
        expected = slope * ((x + slope) * (x + 2 * slope) - 1)
    assert_allclose(derivative(special.log_ndtr, (0, 0, 0))(x), float(expected), rtol=1e-12)


def test_erfcx_and_ndtri_exp_far_out():
    points = [(x,) for x in (-9, 0.5, 3.5, 3.6, 40, 1e9)]
    check_derivatives(special.erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), points, (3, 4), rtol=1e-10)
    for y in (-1e12, -30, -0.5, -1e-50):
        x = special.ndtri_exp(y)
        with mp.workdps(100):
            first = mp.npdf(x) / mp.ncdf(x)
            second, third = -first * (x + first), first * ((x + first) * (x + 2 * first) - 1)
            expected = float((3 * second**2 - first * third) / first**5)
        assert_allclose(derivative(special.ndtri_exp, (0, 0, 0))(float(y)), expected, rtol=1e-10)


def test_third_derivatives_of_a_lopsided_betaln():
    def betaln(a, b):
        return (mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)).real

    points = [(1e15, 3), (2500, 2.4), (2500, 2.6), (0.3, 1e-12), (1e-4, 1e9), (-2.3, 1e-9), (3, -1e-9)]
    check_derivatives(special.betaln, betaln, points, (3,))


@pytest.mark.parametrize("upper", [False, True])
def test_inverses_at_the_ends(upper):
    def inverse(a, b, p):
        return special.betainccinv(a, b, 1 - p) if upper else special.betaincinv(a, b, p)

    options = {"orders": (1, 2), "atol": 1e-12}
    points = list(itertools.product((0.25, 0.5, 0.75, 1, 2), (0, 1)))
    check_derivatives(lambda a, p: inverse(a, 1, p), lambda a, p: p ** (1 / a), points, **options)
    check_derivatives(lambda b, p: inverse(1, b, p), lambda b, p: 1 - (1 - p) ** (1 / b), points, **options)
    check_derivatives(lambda p: inverse(0.5, 0.5, p), lambda p: mp.sinpi(p / 2) ** 2, [(0,), (1,)], **options)


def test_slopes_of_a_root_that_underflows():
    for sign, inverse in (
        (1, lambda p: special.betaincinv(0.5, 1, p)),
        (-1, lambda p: special.betainccinv(1, 0.5, p)),
    ):
        assert_allclose(nbops.grad(inverse)(1e-200), sign * 2e-200, rtol=1e-14)
        assert_allclose(nbops.hessian(inverse)(1e-200), sign * 2, rtol=1e-14)


def test_ends_among_other_elements_of_a_ragged_float32():
    p, a = (from_row_lengths(np.float32(x), [3, 1]) for x in ([0, 0.75, 1, 0], [1, 1, 1, -1]))
    gradient = nbops.grad(lambda p: np.sum(special.betaincinv(a, 2, p)))(p)
    assert_allclose(gradient.flat_values, np.float32([0.5, 1, np.inf, np.nan]), rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["betainc", "betaincc", "log_betainc", "log_betaincc"])
def test_second_derivative_in_a_tiny_shape(name):
    def truth(a, b):
        mass = mp.betainc(a, b, *((0.25, 1) if name.endswith("cc") else (0, 0.25)), regularized=True)
        return mp.log(mass) if name.startswith("log") else mass

    def ours(a, b):
        return getattr(special, name)(a, b, 0.25)

    tiny = [(1e-20, 2.5), (1e-9, 0.3)]
    check_derivatives(ours, truth, tiny, (2,), argnums=[0], rtol=1e-8)
    check_derivatives(ours, truth, [point[::-1] for point in tiny], (2,), argnums=[1], rtol=1e-8)


def test_second_derivative_at_a_shape_of_zero():
    assert_allclose(nbops.hessian(special.betainc)(0.0, 1.0, 0.25), np.log(0.25) ** 2, rtol=1e-8)
