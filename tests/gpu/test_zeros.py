"""The rules for zeros and kinks, with the data on a device."""

import numpy as np
import pytest

from nbops import grad, hessian, special
from tests.gpu.devices import assert_same, to_device

X = np.array([0.0, 1.0, 4.0])
FUNCTIONS = {
    "a pole": lambda x, data: special.logsumexp(np.log(x) + data),
    "a masked pole": lambda x, data: np.where(data > 0, np.sqrt(x), 0).sum() ** 3,
    "a pole behind an index": lambda x, data: np.sqrt(x * (data + 1))[data > 0].sum() ** 3,
    "a constant zero": lambda x, data: np.sqrt((x + 1) * data * (x + 1)).sum(),
    "a masked class": lambda x, data: special.logsumexp(2 * np.log(special.softmax(x + np.log(data)))),
    "a kink": lambda x, data: np.cosh(abs(x - data) + np.maximum(x, data) - x).sum(),
    "a cone": lambda x, data: np.cosh(np.linalg.norm(x - data)),
}


@pytest.mark.parametrize("derivative", [grad, hessian])
@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_derivatives_are_those_on_the_host(f, derivative):
    with np.errstate(all="ignore"):
        expected = derivative(f)(X, X)
        assert_same(derivative(f)(to_device(X), to_device(X)), expected, 64)
