import inspect
import pickle

import numpy
import pytest
from numpy.testing import assert_array_equal

import nbops.numpy as np
from nbops import grad

X = numpy.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(("ours", "theirs"), [(np, numpy), (np.linalg, numpy.linalg), (np.fft, numpy.fft)])
def test_every_name_of_numpy_is_there(ours, theirs):
    assert set(theirs.__all__) <= set(dir(ours))
    for name in set(theirs.__all__) - {"core", "f2py", "test", "testing", "typing", "ctypeslib"}:
        found = getattr(ours, name)
        if isinstance(getattr(theirs, name), numpy.ufunc | type) and name != "matmul":
            assert found is getattr(theirs, name)
    assert not hasattr(ours, "no_such_name")


def test_forwarded_functions_look_like_numpys():
    assert inspect.signature(np.sum) == inspect.signature(numpy.sum)
    assert pickle.loads(pickle.dumps(np.linalg.norm)) is np.linalg.norm
    assert np.add.reduce(X) == 6
    assert np.sum(numpy.ma.masked_less(X, 2)) == 5


def test_broadcast_to_takes_any_dtype_and_many_axes():
    assert np.broadcast_to(["a", "b"], (2, 2)).tolist() == [["a", "b"]] * 2
    assert np.broadcast_to(True, (2,)).tolist() == [True, True]
    assert_array_equal(grad(lambda x: np.broadcast_to(x, (2,) * 11 + (3,)).sum())(X), [2048] * 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: np.sum([a, 2 * b]),
        lambda a, b: np.dot([a, b], [1, 2]),
        lambda a, b: np.mean([[a, b], (b, 0)]) * 4,
        lambda a, b: np.concatenate([[a], [b, b]]).sum(),
        lambda a, b: np.full(2, b).sum() + np.full_like(X, a)[0],
        lambda a, b: np.where([True, False], [a, 0], [0, 2 * b]).sum(),
        lambda a, b: (a * numpy.ones(2) / 2 + [b, b]).sum(),
        lambda a, b: np.pad([0.0], (1, 2), constant_values=(a, b)).sum(),
        lambda a, b: np.sum([0.0], initial=a) + 2 * b * np.array_equal([a, b], [5, 7]),
        lambda a, b: np.interp(0.5, [0, 1], [2 * a, 4 * b]),
    ],
)
def test_lists_of_traced_numbers_are_arrays(f):
    assert grad(f, (0, 1))(5.0, 7.0) == (1, 2)


def test_ufunc_options_on_traced_arrays():
    def f(x):
        out = np.zeros_like(x)
        assert np.divide(x, X - 2, out=out, where=X != 2) is out
        assert np.exp(x, dtype="f4").dtype == "f4"
        return np.add.reduce(out)

    assert_array_equal(grad(f)(X), [-1, 0, 1])
