"""logsumexp, softmax and average in compiled code. The reductions that skip NaN are in `test_arrays`."""

import numpy as np
import pytest

import nbops.numpy as nnp
from nbops.special import log_softmax, logsumexp, softmax
from tests.njit.checks import agrees, fails_alike, is_refused, jitted

rng = np.random.default_rng(0)


def normalised(x, axis):
    return logsumexp(x, axis), softmax(x, axis), log_softmax(x, axis=axis)


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 1), (5, 200, 3), (2, 3, 40_000), (2, 0, 3)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_along_an_axis_known_at_run_time(shape, axis):
    x = 9 + rng.normal(size=shape)
    x[rng.random(shape) < 0.1] = -np.inf
    agrees(normalised, x, axis, ulps=8)


def test_softmax_of_other_layouts_and_dtypes():
    x = 9 + rng.normal(size=(4, 6, 5))
    agrees(normalised, x[::-1, ::2], 1, ulps=8)
    agrees(normalised, x.astype(int), 1, ulps=8)
    fails_alike(normalised, x, 3, match="axis 3 is out of bounds")


def test_softmax_along_axes_that_alternate():
    def call(x, axes):
        return softmax(x, axes)

    x = rng.normal(size=(2, 3, 4, 5, 2))
    for axes in [(0, 2, 4), (1, 2, 3), (4, 0, 1)]:
        agrees(call, x, axes, ulps=8)


def test_logsumexp_with_weights_that_broadcast():
    def calls(a, b):
        signed = logsumexp(a, 1, b, True, True)
        return signed, logsumexp(a, 0, b), logsumexp(a, b=2.0), logsumexp(a, return_sign=True), logsumexp(3.0)

    a = rng.uniform(2, 3, (3, 4))
    agrees(calls, a, np.array([[1.0], [-9], [0]]), ulps=8)
    fails_alike(calls, a, np.ones((2, 1)), match="broadcast")


def averages(x, axis, along, everywhere):
    return (
        nnp.average(x),
        nnp.average(x, axis, returned=True),
        nnp.average(x, axis, along, True),
        nnp.average(x, weights=everywhere, keepdims=True),
    )


def test_average():
    x, everywhere = rng.uniform(1, 2, (2, 3, 4, 5))
    for axis in (0, 1, -1):
        agrees(averages, x, axis, rng.integers(1, 9, x.shape[axis]), everywhere, ulps=4)
    fails_alike(averages, x, 0, np.ones(4, int), everywhere, match="weights has shape")
    with pytest.raises(ZeroDivisionError, match="sum to zero"):
        jitted(averages)(x, 0, np.array([1, -2, 1]), everywhere)


def test_average_of_complex_numbers():
    def calls(z, weights):
        return nnp.average(z), nnp.average(z, weights=weights)

    agrees(calls, rng.random(6).view(complex), rng.random(3), ulps=4)


def test_wrong_types():
    is_refused(lambda z: softmax(z), np.ones(2, complex), match="real numbers")
    is_refused(lambda x: nnp.average(x, weights=x[0]), np.ones((2, 2)), match="axis must be given")
