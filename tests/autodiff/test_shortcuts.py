"""Where the tape takes a quicker way, it gives what the long way does, and is as safe against a write."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import grad, value_and_grad, vjp
from nbops._backend import single_threaded

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("classes", [(), (2,)])
@pytest.mark.parametrize("rows", [1, 40, 200_001])
def test_a_regression_whose_data_is_overwritten(rows, classes, order):
    given, w, g = (RNG.normal(size=shape) for shape in [(rows, 3), (3, *classes), (rows, *classes)])
    data = given.copy(order)
    out, pullback = vjp(lambda w: data @ w, w)
    data[:] = np.nan
    assert_allclose(out, np.einsum("ij,j...->i...", given, w), 0, 1e-14)
    assert_allclose(pullback(g)[0], np.einsum("ij,i...->j...", given, g), 0, 1e-10)


def test_a_regression_keeps_the_rule_for_zeros_and_its_higher_derivatives():
    data, w = np.array([[1.0, 2], [np.nan, np.inf], [0, 3]]), np.array([1.0, -1])
    assert_array_equal(grad(lambda w: (data @ w)[::2].sum())(w), [1, 5])
    assert_array_equal(vjp(lambda w: data[::2] @ w, w)[1](np.array([1, np.inf]))[0], [1, np.inf])
    assert_array_equal(nbops.jacobian(lambda w: data[::2] @ w)(w), data[::2])
    assert_array_equal(nbops.jvp(lambda w: data[::2] @ w, (w,), (w,))[1], [-1, -3])


@pytest.mark.parametrize("size", [3, 300_000])
def test_a_constant_and_an_argument_that_are_overwritten(size):
    constant, given = np.full(size, 2.0), np.full(size, 3.0)

    def f(x):
        product = constant * x * x
        constant[:] = given[:] = 0
        return product.sum()

    assert_array_equal(grad(f)(given), np.full(size, 12.0))


@single_threaded()  # a task that the pool has yet to start holds its arrays
def test_a_large_copy_serves_the_next_call_only_if_the_data_is_unchanged():
    data = np.ones((2**21, 2))

    def f(w, then):
        total = (data @ w).sum()
        data[-1, -1] = then
        return total

    gradient, w = grad(f), np.ones(2)
    tracemalloc.start()
    try:
        assert_array_equal(gradient(w, 1.0), [2**21, 2**21])
        assert_array_equal(gradient(w, 5.0), [2**21, 2**21])
        assert_array_equal(gradient(w, 5.0), [2**21, 2**21 + 4])
        assert tracemalloc.get_traced_memory()[1] < 1.9 * data.nbytes
        del gradient
        assert tracemalloc.get_traced_memory()[0] < 0.1 * data.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(1000, 3), (1031, 5), (300, 1), (20, 17, 2), (40, 2000)])
def test_the_sum_over_rows_that_were_broadcast(shape):
    g = RNG.integers(100, size=shape).astype(float)
    for kept in range(len(shape)):
        found = vjp(lambda x: x + g, np.zeros(shape[len(shape) - kept :]))[1](g)[0]
        assert_array_equal(found, g.sum(tuple(range(len(shape) - kept))), strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("other", [0, 0.0, -0.0, 1])
def test_where_against_a_number_has_numpys_bits(dtype, other):
    x, mask = RNG.choice([np.nan, -np.inf, -0.0, -2.5], 3000).astype(dtype), RNG.random((2, 3000)) < 0.5
    for f in (lambda x: np.where(mask, x, other)), (lambda x: np.where(~mask, other, x)):
        out, pullback = vjp(f, x)
        assert (out.dtype, out.tobytes()) == (x.dtype, f(x).tobytes())
        assert_array_equal(pullback(np.where(mask, 1, np.nan).astype(dtype))[0], mask.sum(0))


def test_the_gradient_of_a_sum_is_the_callers_to_write_to():
    for f, slope in (lambda x: -x.sum(), -1), (lambda x: (1 - x).sum(), -1), (lambda x: np.sum(x * x), 2):
        _, gradient = value_and_grad(f)(np.ones(2000))
        gradient[0] = 7
        assert_array_equal(gradient[1:], slope)
