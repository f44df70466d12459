"""A question about an array's type has the same answer under grad."""

import numpy
import pandas as pd
import pytest

import nbops
import nbops.numpy as np

QUESTIONS = {
    name: getattr(np, name)
    for name in (
        *("isscalar", "iterable", "ndim", "shape", "size", "isrealobj", "iscomplexobj", "isfortran"),
        *("result_type", "min_scalar_type", "common_type", "finfo"),
    )
} | {
    "can_cast": lambda x: np.can_cast(x, "f4"),
    "issubdtype": lambda x: np.issubdtype(x.dtype, np.floating),
}
VALUES = [numpy.float64(2), numpy.float32(2), numpy.array(2.0), numpy.ones(2, "c8"), numpy.ones((2, 3)).T]


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize("x", [*VALUES, pd.Series([1.0, 2.0])], ids=lambda x: f"{x.dtype}{x.shape}")
def test_the_answer_is_that_for_the_plain_value(name, x):
    ask, answers = QUESTIONS[name], []
    try:
        expected = ask(x)
    except (TypeError, ValueError, AttributeError):
        return
    nbops.vjp(lambda x: nbops.vjp(lambda y: answers.extend([ask(x), ask(y)]) or y, x)[0], x)
    assert answers == [expected] * 2


def test_a_python_float_is_differentiated_as_a_float64():
    def f(s):
        return (s * numpy.float32([0.1, 0.7])).sum()

    numpy.testing.assert_array_equal(nbops.value_and_grad(f)(0.3)[0], f(numpy.float64(0.3)), strict=True)
