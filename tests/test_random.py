import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from nbops import distributions, grad, jit, random

KEY = random.key(2024)


@pytest.mark.parametrize(
    "draw", [random.normal, random.uniform, lambda key, shape: random.bernoulli(key, 0.5, shape)]
)
def test_a_key_decides_the_draw(draw):
    first, second = random.split(KEY)
    assert_array_equal(draw(first, 100), draw(first.tolist(), (100,)))
    assert len({draw(key, 100).tobytes() for key in (KEY, first, second, random.key(2025))}) == 4
    assert isinstance(draw(KEY, ()), np.generic)
    assert draw(KEY, (0, 2)).shape == (0, 2)


def test_a_generator_is_a_key_that_advances():
    generator = np.random.default_rng(1)
    assert_array_equal(
        [random.normal(generator), random.normal(generator)], np.random.default_rng(1).normal(size=2)
    )
    assert random.split(generator, 3).shape == (3, 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_goodness_of_fit(dtype):
    normal, uniform = random.normal(KEY, 5000, dtype), random.uniform(KEY, 5000, dtype, -1, 3)
    assert normal.dtype == uniform.dtype == dtype
    assert scipy.stats.kstest(normal.astype(float), "norm").pvalue > 0.01
    assert scipy.stats.kstest(uniform.astype(float), "uniform", (-1, 4)).pvalue > 0.01


def test_bernoulli_follows_its_mean():
    assert_allclose(random.bernoulli(KEY, [0, 0.3, 1], (20_000, 3)).mean(0), [0, 0.3, 1], rtol=0.04)


def test_uniform_stays_below_maxval_and_is_differentiable_in_its_bounds():
    assert random.uniform(KEY, 50_000, np.float16).max() < 1
    assert np.isfinite(random.uniform(KEY, 100, float, -1.7e308, 1.7e308)).all()
    fraction = random.uniform(KEY)
    assert_allclose(
        grad(lambda *bounds: random.uniform(KEY, (), float, *bounds), (0, 1))(2.0, 5.0),
        (1 - fraction, fraction),
    )


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: random.key(-1), "seed"),
        (lambda: random.normal(0), "key"),
        (lambda: random.normal(random.split(KEY)), "key"),
        (lambda: random.normal(KEY, -1), "shape"),
        (lambda: random.normal(KEY, 2, int), "dtype"),
        (lambda: random.split(KEY, 1.5), "n must"),
        (lambda: random.uniform(KEY, minval=2), "minval"),
        (lambda: random.bernoulli(KEY, np.nan), "mean"),
        (lambda: random.bernoulli(KEY, [0.5, 0.5], ()), "mean"),
    ],
)
def test_bad_arguments_are_named(call, argument):
    with pytest.raises((TypeError, ValueError), match=argument):
        call()


def test_jit_compiles_draws_from_a_key_and_a_shape_that_change():
    runs = []

    def draws(a, key):
        runs.append(a)
        first, second = random.split(key)
        # The second draws of this family start where the first, of a varying count of bits, have ended.
        return distributions.NegativeBinomial(a, 0.5).sample(first, 9), random.normal(second, 3, np.float32)

    jitted, calls = jit(draws), list(zip([0.3, 2.0, 7.5], random.split(KEY, 3)))
    found = [jitted(*call) for call in calls]
    assert len(runs) == 1
    np.testing.assert_equal(found, [draws(*call) for call in calls])
    with pytest.raises(ValueError, match="n must be positive"):
        jitted(-1.0, KEY)
