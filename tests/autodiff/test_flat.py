"""`ravel_pytree`, and its way back."""

import collections
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbops import grad, ravel_pytree, vmap
from nbops.ragged import from_row_lengths
from tests.autodiff.mapping import agrees
from tests.compiler import checks

Pair = collections.namedtuple("Pair", "first second")
TREE = {
    "matrix": np.arange(6.0).reshape(3, 2).T,
    "count": np.int8(7),
    "rest": [Pair(np.float32([8, 9]), None), np.zeros((0, 2)), np.True_],
}


def test_the_order_and_the_way_back():
    vector, unravel = ravel_pytree(TREE)
    assert_array_equal(vector, np.array([7.0, 0, 2, 4, 1, 3, 5, 8, 9, 1]), strict=True)
    for back in (unravel(vector), unravel(vector.tolist()), pickle.loads(pickle.dumps(unravel))(vector)):
        floats = {"count": np.float64(7), "rest": [*TREE["rest"][:2], np.float64(1)]}
        checks.assert_same(back, TREE | floats, 0)
        assert list(back) == list(TREE)
        assert not np.shares_memory(back["matrix"], vector)
    assert b"nbops.autodiff" not in pickle.dumps(unravel)


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (2.0, [2.0]),
        ({}, np.zeros(0)),
        (collections.OrderedDict(b=1.0, a=2.0), [1.0, 2]),
        ({"b": 1.0, 0: 2.0}, [1.0, 2]),
        ((np.float32(1), np.complex64(2j)), np.complex64([1, 2j])),
    ],
)
def test_other_trees(tree, expected):
    vector, unravel = ravel_pytree(tree)
    assert_array_equal(vector, np.asarray(expected), strict=True)
    assert unravel(vector) == tree


def test_ragged_and_pandas_leaves():
    vector, unravel = ravel_pytree([from_row_lengths([1.0, 2, 3], [2, 1]), pd.Series([4.0])])
    rows, column = unravel(2 * vector)
    assert (rows.to_list(), column.tolist()) == ([[2, 4], [6]], [8])
    assert_array_equal(grad(lambda s: ravel_pytree([s])[0].prod())(pd.Series([2.0, 3])), [3, 2])


def test_under_the_transformations():
    vector, unravel = ravel_pytree({"w": np.ones((2, 2), np.float32), "b": 1.0})

    def loss(vector):
        params = unravel(vector)
        assert params["w"].dtype == np.float32
        return params["b"] ** 2 + np.trace(params["w"])

    assert_allclose(grad(loss)(3 * vector), [6, 1, 0, 0, 1])
    checks.agrees(grad(loss), vector)
    agrees(grad(loss), np.stack([vector, 2 * vector]))
    assert_allclose(
        grad(lambda tree: ravel_pytree(tree)[0] @ np.arange(5.0))(unravel(vector))["w"], [[1, 2], [3, 4]]
    )
    assert vmap(lambda x: ravel_pytree((x, 1.0))[0])(np.eye(2)).tolist() == [[1, 0, 1], [0, 1, 1]]


def test_a_start_of_integers_can_move():
    vector, unravel = ravel_pytree({"beta": np.array([0, 0])})
    assert_array_equal(grad(lambda v: np.sum((unravel(v)["beta"] - [1.5, 0.5]) ** 2))(vector), [-3, -1])


def test_errors():
    with pytest.raises(ValueError, match=r"shape \(10,\), not \(3,\)"):
        ravel_pytree(TREE)[1](np.zeros(3))
    with pytest.raises(TypeError, match="not a str"):
        ravel_pytree({"name": "x"})
