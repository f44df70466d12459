import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import nbops
from nbops.indexing import top_k


def assert_as_stable_sort(x, k, axis, largest):
    ranks = np.searchsorted(np.sort(x, axis=None), x)
    expected = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    values, indices = top_k(x, k, axis, largest)
    assert_array_equal(indices, expected, strict=True)
    assert values.dtype == x.dtype
    assert values.tobytes() == np.take_along_axis(x, expected, axis).tobytes()


@settings(max_examples=300)
@given(
    hnp.arrays(
        st.sampled_from(["f8", "f4", "f2", ">f4", "i8", "u8", "i4", "u4", "i1", "?", "U1", "M8[s]"]),
        hnp.array_shapes(max_dims=3, min_side=0, max_side=5) | st.tuples(st.integers(0, 150)),
    ),
    st.booleans(),
    st.data(),
)
def test_top_k_is_a_stable_sort(x, largest, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    assert_as_stable_sort(x, data.draw(st.integers(0, x.shape[axis])), axis, largest)


ORDERS = {
    "shuffled": lambda x: x,
    "sorted": np.sort,
    "ties": np.round,
    "constant": np.zeros_like,
    "gaps": lambda x: np.where(x > 1, np.nan, np.where(x < -1, -np.inf, x)),
    "rising spikes": lambda x: np.where(np.arange(x.shape[1]) % 32, x, np.arange(x.shape[1], dtype=x.dtype)),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((9, 1001), 1),
        ((9, 1001), 10),
        ((9, 1001), 70),
        ((9, 1001), 500),
        ((1, 131_075), 17),
        ((1, 131_075), 300),
    ],
)
def test_long_rows_in_any_order(shape, k, dtype, order):
    x = ORDERS[order](np.random.default_rng(0).normal(size=shape).astype(dtype))
    for largest in (True, False):
        assert_as_stable_sort(x, k, -1, largest)


def test_zeros_tie_and_nan_is_greatest_whatever_their_signs():
    x = np.array([-0.0, -np.nan, 0.0, np.nan, np.inf])
    assert_array_equal(top_k(x, 5)[1], [1, 3, 4, 0, 2])
    assert_array_equal(top_k(x, 5, largest=False)[1], [0, 2, 4, 1, 3])


def test_the_gradient_goes_to_the_chosen_elements():
    x = np.array([[1.0, 5], [3, 5], [2, 4]])
    gradient = nbops.grad(lambda x: (top_k(x, 2, axis=0)[0] * np.array([[1], [10]])).sum())(x)
    assert_array_equal(gradient, [[0, 1], [1, 10], [10, 0]])


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (([1, 2], 3), ValueError, "k is 3, but x has only 2"),
        (([1, 2], -1), ValueError, "k must be at least 0"),
        (([1, 2], 1.0), TypeError, "k must be an integer"),
        (([1j], 1), TypeError, "no order"),
        ((1.0, 1), np.exceptions.AxisError, "out of bounds"),
    ],
)
def test_errors(args, error, message):
    with pytest.raises(error, match=message):
        top_k(*args)
