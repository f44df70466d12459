import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.distributions import Categorical
from nbops.indexing import sequence_mask

inf = np.inf


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=7, max_dims=3), st.integers(1, 150))
def test_matches_the_sum_under_a_mask(shapes, classes):
    rng, (batch, own) = np.random.default_rng(0), shapes.input_shapes
    probs, k = rng.random((*batch, classes)), rng.integers(-1, classes + 3, own)
    g, mask = rng.normal(size=shapes.result_shape), sequence_mask(np.maximum(k, 0), classes)
    for ours, twin in [
        (lambda x: Categorical(x).cdf(k, inclusive=False), lambda x: np.sum(x * mask, -1)),
        (
            lambda x: Categorical(logits=x).cdf(k - 1),
            lambda x: np.sum(nbops.special.softmax(x, -1) * mask, -1),
        ),
        (
            lambda x: Categorical(logits=x).log_prob(k % classes),
            lambda x: np.sum(nbops.special.log_softmax(x, -1) * np.eye(classes)[k % classes], -1),
        ),
    ]:
        (got, pullback), (expected, twin_pullback) = nbops.vjp(ours, probs), nbops.vjp(twin, probs)
        assert_allclose(got, expected, rtol=1e-14, strict=True)
        assert_allclose(pullback(g)[0], twin_pullback(g)[0], atol=1e-13, strict=True)


def test_probs_are_used_as_given():
    distribution = Categorical([1.0, 2.0, 4.0])
    assert_array_equal(distribution.prob([0, 1, 2]), [1, 2, 4])
    assert_array_equal(distribution.cdf([-1, 0, 1.5, 2, 3]), [0, 1, 3, 7, 1])
    assert_array_equal(distribution.cdf([0, 0.5, 1, 3, 1e300], inclusive=False), [0, 1, 1, 7, 7])


def test_probs_that_do_not_add_up_have_no_moments_or_quantiles():
    distribution = Categorical([[1.0, 2.0, 4.0], [0.2, 0.2, 0.2], [0.33333, 0.33333, 0.33333]])
    results = distribution.mean(), distribution.variance(), distribution.entropy(), distribution.quantile(0.5)
    assert_array_equal(np.isnan(results), [[True, True, False]] * 4)
    assert np.isnan(nbops.grad(lambda p: Categorical(p).entropy())(np.ones(3))).all()


def test_the_exclusive_cdf_may_be_asked_one_past_the_end():
    assert Categorical([0.5, 0.5], validate_args=True).cdf(2, inclusive=False) == 1


def test_a_masked_class():
    def first(logits):
        return Categorical(logits=logits).log_prob(0)

    logits = np.array([0, -inf, 0])
    assert first(logits) == math.log(0.5)
    assert_array_equal(nbops.grad(first)(logits), [0.5, 0, -0.5])
    assert_array_equal(nbops.hessian(first)(logits), np.outer([-0.5, 0, 0.5], [0.5, 0, -0.5]))
    value, gradient = nbops.value_and_grad(lambda x: Categorical(logits=x).entropy())(logits)
    assert_allclose([value, *gradient], [math.log(2), 0, 0, 0], atol=1e-16)


def test_infinite_logits_take_all_the_mass():
    distribution = Categorical(logits=[[0, inf, 3], [inf, inf, 0], [-inf, -inf, -inf]])
    assert_allclose(distribution.prob([[0], [1], [2]]).T, [[0, 1, 0], [0.5, 0.5, 0], [np.nan] * 3])
    assert_array_equal(distribution.cdf(0), [0, 0.5, np.nan])


def test_a_row_that_is_not_used_gets_no_gradient():
    logits = np.array([[0.0, 0.0], [-inf, -inf], [np.nan, 0]])
    for method in ("log_prob", "cdf"):
        gradient = nbops.grad(lambda x, method=method: getattr(Categorical(logits=x), method)(0)[0])(logits)
        assert_array_equal(gradient[1:], 0)


def test_a_dominant_class_keeps_its_digits():
    logits, small = np.array([-50.0, 0.0]), math.exp(-50)
    for function in (lambda x: Categorical(logits=x).log_prob(1), lambda x: Categorical(logits=x).log_sf(0)):
        assert_allclose(function(logits), -small, rtol=1e-15)
        assert_allclose(nbops.grad(function)(logits), [-small, small], rtol=1e-15)
        assert_allclose(nbops.hessian(function)(logits), [[-small, small], [small, -small]], rtol=1e-14)


def test_log_tails_where_the_mass_underflows():
    logits = np.array([-2000.0, -2000.0, 0.0, -900.0])
    assert_allclose(Categorical(logits=logits).log_cdf([0, 1]), [-2000, math.log(2) - 2000], rtol=1e-15)
    assert Categorical(logits=logits).log_sf(2) == -900
    assert_allclose(
        nbops.grad(lambda x: Categorical(logits=x).log_cdf(1))(logits), [0.5, 0.5, -1, 0], atol=1e-13
    )


def test_long_sums_are_exact_to_rounding():
    probs = np.full(1_000_003, 0.1)
    assert_allclose(Categorical(probs).cdf(len(probs) - 1), math.fsum(probs), rtol=3e-16)
    logits = np.log(probs)
    logits[0] = 0
    assert_allclose(Categorical(logits=logits).log_prob(0), -math.log1p(100_000.2), rtol=3e-16)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_one_value_gives_the_bits_that_many_do(name, dtype):
    table, k = np.random.default_rng(0).dirichlet(np.ones(75)).astype(dtype), np.arange(74)
    distribution = Categorical(**{name: table})
    for method in (distribution.cdf, distribution.sf, distribution.log_prob):
        assert_array_equal(method(k), [method(j) for j in k])
    assert_array_equal(distribution.quantile(distribution.cdf(k)), k)


@pytest.mark.parametrize("method", ["log_prob", "cdf"])
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_a_broadcast_table_is_not_copied(name, method):
    table, k = np.full((20, 1, 500), 1 / 500), np.zeros((20, 300), int)

    def total(table):
        return getattr(Categorical(**{name: table}), method)(k).sum()

    calls = [lambda: nbops.grad(total)(table), lambda: total(np.broadcast_to(table, (20, 300, 500)))]
    for call in calls:
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * (k.nbytes + table.nbytes)


@pytest.mark.parametrize("method", ["log_sf", "quantile"])
def test_a_large_batch_goes_in_blocks_of_rows(method):
    rng = np.random.default_rng(0)
    logits, values = rng.normal(size=(1_500_000, 3)), rng.random(1_500_000)
    few = getattr(Categorical(logits=logits[::1001]), method)(values[::1001])
    tracemalloc.start()
    try:
        many = getattr(Categorical(logits=logits), method)(values)
        assert tracemalloc.get_traced_memory()[1] < many.nbytes + 16e6
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(many[::1001], few)
