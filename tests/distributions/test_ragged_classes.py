"""`Categorical` on rows with different numbers of classes, against a dense one for each row."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.distributions import Categorical
from nbops.ragged import constant, from_row_lengths, unstack
from tests.distributions.test_interface import AT_VALUE, MOMENTS

KEY = nbops.random.key(0)


@pytest.mark.parametrize("name", ["logits", "probs"])
@settings(max_examples=20)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=4))
def test_each_row_is_its_own_distribution(name, lengths):
    logits = from_row_lengths(np.sin(np.arange(sum(lengths))), lengths)
    table = logits if name == "logits" else nbops.special.softmax(logits, -1)
    ours, rows = (
        Categorical(**{name: table}, validate_args=False),
        [Categorical(**{name: x}) for x in unstack(table)],
    )
    counts, levels = np.array([-1, 0, 1, 2.5, 5, 33, 50, np.nan]), np.array([0, 0.35, 1])
    calls = {method: [levels if method == "quantile" else counts] for method in AT_VALUE}
    for method, args in (
        calls | {"log_prob_between": [counts, counts + 3]} | dict.fromkeys(MOMENTS, ())
    ).items():
        expected = np.stack([getattr(row, method)(*args) for row in rows], -1)
        assert_allclose(getattr(ours, method)(*(x[:, None] for x in args)), expected, rtol=1e-13, atol=1e-15)
    for attribute in ("logits", "probs"):
        expected = np.concatenate([getattr(row, attribute) for row in rows])
        assert_allclose(getattr(ours, attribute).flat_values, expected, rtol=1e-13)


def test_a_choice_model():
    logits, chosen = constant([[0.0, 1.0, 2.0], [0.5], [1.0, -1.0]]), np.array([2, 0, 1])
    gradient = nbops.grad(lambda x: Categorical(logits=x).log_prob(chosen).sum())(logits)
    expected = [0, 0, 1, 1, 0, 1] - nbops.special.softmax(logits, -1).flat_values
    assert_allclose(gradient.flat_values, expected, rtol=1e-14)
    restored = pickle.loads(pickle.dumps(Categorical(logits=logits, validate_args=True)))
    assert [set(column) for column in restored.sample(KEY, 300).T] == [{0, 1, 2}, {0}, {0, 1}]
    with pytest.raises(ValueError, match="in the support, not 1 at index 1"):
        restored.log_prob([2, 1, 1])


def test_a_batch_that_is_ragged_too():
    distribution = Categorical(logits=constant([[[0, 0], [0, 0, 0, 0]], [], [[7]]]))
    assert distribution.batch_shape == (3, None)
    assert distribution.prob(constant([[1, 3], [], [0]])).to_list() == [[0.5, 0.25], [], [1]]
    assert distribution.probs.to_list() == [[[0.5] * 2, [0.25] * 4], [], [[1]]]
    assert_array_equal(distribution.sample(KEY).row_lengths(), [2, 0, 1])
    several = Categorical(constant([[0.5, 0.5], [1.0]])[:, None]).prob(constant([[0, 1, 2], [0]]))
    assert several.to_list() == [[0.5, 0.5, 0], [1]]


def test_one_long_row_does_not_widen_the_others():
    lengths = np.append(np.full(5000, 2), 5000)
    distribution = Categorical(logits=from_row_lengths(np.zeros(lengths.sum()), lengths))
    assert_allclose(distribution.log_prob(0), -np.log(lengths), rtol=1e-15)
    tracemalloc.start()
    try:
        distribution.log_prob(0)
        assert tracemalloc.get_traced_memory()[1] < 20 * 8 * lengths.sum()
    finally:
        tracemalloc.stop()


def test_refusals():
    with pytest.raises(ValueError, match="each row of logits must be positive, not 0 at index 1"):
        Categorical(logits=constant([[0.0], []]))
    with pytest.raises(ValueError, match=r"the sum of probs must be 1, not 0\.5 at index 1"):
        Categorical(constant([[0.5, 0.5], [0.5]])).sample(KEY)
