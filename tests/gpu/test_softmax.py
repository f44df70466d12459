"""softmax, log_softmax and logsumexp."""

import numpy as np
import pytest

import nbops
from nbops import special
from nbops._core import as_array
from tests.gpu.devices import to_device
from tests.gpu.parity import check
from tests.gpu.slices import each_layout, each_view

FUNCTIONS = [special.softmax, special.log_softmax, special.logsumexp]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
# One thread takes a short column, and several blocks a long one.
each_length = pytest.mark.parametrize("length", [5, 9000])


def pullback(function):
    return lambda x, g, axis: nbops.vjp(lambda x: function(x, axis), x)[1](g)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", FUNCTIONS)
@each_layout
def test_layouts(shape, axis, function, dtype):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=shape) + 9).astype(dtype)
    check(function, x, axis, ulps=16 if dtype is np.float64 else 2)
    g = rng.uniform(1, 2, np.shape(function(x, axis))).astype(dtype)
    largest = abs(pullback(function)(x, g, axis)[0]).max()
    check(pullback(function), x, np.asarray(g), axis, ulps=32, floor=largest)


@each_view
@pytest.mark.parametrize("axis", [0, 2, (0, 2), (1, 2)])
def test_views(view, axis):
    x = np.random.default_rng(0).normal(size=(2, 3, 2))
    got = special.softmax(view(as_array(to_device(x), "x")), axis)
    np.testing.assert_allclose(got.to_host(), special.softmax(view(x), axis), 2e-15, strict=True)


def extremes(length):
    """Columns that are masked in part or whole, hold inf or NaN, overflow, or have a dominant element."""
    x = np.full((length, 8), -np.inf)
    x[0] = 0, -np.inf, np.inf, np.inf, np.nan, 1000, 0, -np.inf
    x[-1] = -np.inf, -np.inf, 1, np.inf, 1, 1000, -50, -1000
    return x


@each_function
@each_length
def test_extreme_values_and_their_gradients(length, function):
    x = extremes(length)
    g = np.random.default_rng(0).uniform(1, 2, function(x, 0).shape)

    def value_and_gradient(x, g):
        out, pull = nbops.vjp(lambda x: function(x, 0), x)
        return out, pull(g)

    check(value_and_gradient, x, g, ulps=64)


@each_length
def test_weights_and_signs(length):
    x = extremes(length)
    for first, last in [(1, -2), (0, 3), (-1, 1)]:
        b = np.ones((length, 1))
        b[0], b[-1] = first, last
        check(special.logsumexp, x, 0, b, return_sign=True, ulps=8)
    check(special.logsumexp, x[:5, 0], b=-2.0, ulps=8)


def test_weights_of_any_size():
    check(special.logsumexp, np.array([[0.0, -800], [0, 0]]), 1, [[1e-300, 1e300], [1e308, 1e308]], ulps=8)


def test_weights_broadcast_against_the_terms():
    rng = np.random.default_rng(0)
    check(special.logsumexp, rng.random((3, 1)), 0, rng.uniform(1, 2, (2, 1, 4)), keepdims=True, ulps=8)
    check(special.logsumexp, 0.5, 1, np.float32([[1, 2], [3, 0]]), ulps=2)


@each_function
def test_other_dtypes_and_no_axes(function):
    for x in np.array([1, 2, 4]), np.float16([1, 2, 4]), np.array([True, False]), np.array(2.0):
        check(function, x, ulps=4)
    check(function, np.ones((2, 0)), 1)


def test_the_sign_without_weights():
    check(special.logsumexp, extremes(5), 0, return_sign=True, ulps=8)
