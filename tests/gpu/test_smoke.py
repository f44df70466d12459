"""The first thing to run on a GPU: each kernel that has an aim for its speed, beside the CPU's."""

import numpy as np
import pytest

import nbops
import nbops.numpy as nnp
from nbops import distributions, linalg, ragged, special
from tests.gpu.devices import LIBRARIES, assert_same, to_device

COUNT = 3000
rng = np.random.default_rng(0)
X, COUNTS = rng.random((COUNT, 4)), rng.integers(0, 4, COUNT)
CALLS = {
    "betainc": (special.betainc, 30 * X[::-1], 1 + X, X),
    "gradient": (nbops.grad(lambda x: special.erf(x).sum()), X),
    "solve": (linalg.solve, rng.random((COUNT, 4, 4)) + 4 * np.eye(4), X[..., None]),
    "toeplitz": (linalg.toeplitz, X, X[::-1]),
    "repeat": (nnp.repeat, X[:, 0], COUNTS),
    "cdf": (lambda probs, k: distributions.Categorical(probs).cdf(k), X / X.sum(1, keepdims=True), COUNTS),
    "to_dense": (lambda x, n: ragged.from_row_lengths(x, n).to_dense(), rng.random(COUNTS.sum()), COUNTS),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_runs(name):
    function, args = CALLS[name][0], CALLS[name][1:]
    assert_same(function(*to_device(args)), function(*args), 256)


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_librarys_arrays_come_and_go(library):
    assert_same(special.erf(to_device(X, library)), special.erf(X), 0, library)
