"""The families on a device: where arguments may lie, draws, checks, and how often the host waits."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops import distributions as nd
from nbops.ragged import from_row_lengths
from tests.distributions.test_interface import AT_VALUE, MOMENTS, argument, batched, each
from tests.gpu.devices import LIBRARIES, assert_same, to_device, to_host

KEY = nbops.random.key(0)
# Device and host differ by an ulp or two in each function of CuPy's that a formula calls.
TOLERANCE = 256


def moved(given, *names, library=LIBRARIES[0]):
    return given | {name: to_device(np.asarray(given[name]), library) for name in names}


@each
@pytest.mark.parametrize("batch", [(), (2, 1)])
def test_one_argument_alone_is_on_the_device(family, given, batch):
    """The others are numbers, or host arrays with another shape."""
    given = batched(given, next(iter(given)), batch) if batch else given
    here = family(**given)
    for method in AT_VALUE:
        x = np.full(len(batch), argument(family, method)) if batch else np.array(argument(family, method))
        assert_same(getattr(here, method)(to_device(x)), expected := getattr(here, method)(x), TOLERANCE)
        there = family(**moved(given, list(given)[-1]))
        assert_same(getattr(there, method)(x.tolist()), expected, TOLERANCE)
    for name in given:
        for method in MOMENTS:
            assert_same(getattr(family(**moved(given, name)), method)(), getattr(here, method)(), TOLERANCE)


@each
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_same_key_gives_the_hosts_draws(family, given, library):
    given = batched(given, name := list(given)[-1], (2,))
    there = family(**moved(given, name, library=library))
    assert_same(there.sample(KEY, 9), family(**given).sample(KEY, 9), 0, library)


ROWS = from_row_lengths(np.arange(6), [1, 3, 2])
#: Functions of a vector of six positive numbers.
MODELS = {
    "narrow and far": lambda x: nd.Normal(x).log_prob_between(
        [0, 1, 60, -60, 2, 3], [1, 1.001, 61, -59, 2.5, 9]
    ),
    "narrow counts": lambda x: nd.Poisson(x * 1e5).log_prob_between(10**5, 10**5 + 20),
    "beside a pole": lambda x: nd.Weibull(x * 1e-6).log_prob_between(1e-9, 0.5),
    "many classes": lambda x: nd.Categorical(logits=np.tile(x, 9)).log_prob_between([0, 7], [40, 9]),
    "ragged classes": lambda x: nd.Categorical(logits=ROWS.with_flat_values(x)).log_sf([-1, 1, 0]),
    "truncated draws": lambda x: nd.Truncated(nd.Normal(x), 9).sample(KEY),
    "truncated mean": lambda x: nd.Truncated(nd.Normal(x), 9).mean(),
    "truncated counts": lambda x: (
        (d := nd.Truncated(nd.Poisson(x), 1)).log_prob(d.sample(KEY)) + d.variance()
    ),
    "truncated classes": lambda x: nd.Truncated(nd.Categorical(logits=x), [1, 2], 4).entropy(),
    "gamma draws": lambda x: nd.Gamma(x, rate=x).sample(KEY),
    "Dirichlet draws": lambda x: nd.Dirichlet(x).sample(KEY, 2)[:, 0],
    **{
        f"{kind.__name__} covariance": lambda x, kind=kind, bands=bands: (
            d := nd.MultivariateNormal(0, kind(*bands(x)))
        ).log_prob(d.sample(KEY, 2) + 1, np.arange(6) != 2)
        for kind, bands in [
            (nbops.operators.Diagonal, lambda x: [x]),
            (nbops.operators.Tridiagonal, lambda x: [x[1:], x + 9, x[1:]]),
            (nbops.operators.Circulant, lambda x: [x[[5, 1, 0, 0, 0, 1]]]),
        ]
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_gradient(name):
    x, model = np.array([0.2, 0.4, 0.9, 1.1, 1.5, 3]), nbops.value_and_grad(lambda x: MODELS[name](x).sum())
    # Each of these is a difference of logs that are about a hundred times as large.
    assert_same(model(to_device(x)), model(x), 100 * TOLERANCE)


def test_a_key_on_the_device_puts_the_draws_there():
    assert_same(nd.Normal().sample(to_device(KEY)), nd.Normal().sample(KEY), 0)


def test_a_count_may_be_drawn_and_scored_under_a_gradient():
    def score(logits):
        distribution = nd.Categorical(logits=logits)
        return distribution.log_prob(distribution.sample(KEY))

    assert_same(nbops.grad(score)(to_device(np.zeros(2))), nbops.grad(score)(np.zeros(2)))


@pytest.mark.parametrize(
    "call",
    [
        lambda move: nd.Binomial(move([3, -2]), 0.5, validate_args=True),
        lambda move: nd.Binomial(move(2.5), 0.5).sample(KEY),
        lambda move: nd.Binomial(5, 0.5, validate_args=True).log_prob(move([1, 1.5])),
        lambda move: nd.Binomial(move(5), 0.5, validate_args=True).log_prob(6),
        lambda move: nd.Binomial(move([5, 2]), 0.5, validate_args=True).sf(3),
        lambda move: nd.Bernoulli(0.5, validate_args=True).log_prob(move([[0, 2]])),
        lambda move: nd.Beta(move([1, np.nan]), 1, validate_args=True),
        lambda move: nd.Beta(move([1, 2]), [1, 2, 3]),
        lambda move: nd.Normal(validate_args=True).quantile(move(2.0)),
        lambda move: nd.Categorical(move([0.5, 0.6]), validate_args=True),
        lambda move: nd.Categorical(move([0.5, 0.5]), validate_args=True).cdf(move(2)),
        lambda move: nd.Categorical(logits=move([-np.inf] * 2)).sample(KEY),
        lambda move: nd.NegativeBinomial(1, mean=move([1, 1e308])).entropy(),
    ],
)
def test_errors_are_worded_as_on_the_host(call):
    with pytest.raises(ValueError) as here:
        call(np.array)
    with pytest.raises(ValueError) as there:
        call(lambda x: to_device(np.array(x)))
    assert str(there.value) == str(here.value)


@each
def test_validation_changes_no_result(family, given):
    x, there = to_device(np.array([0.0, 1.0])), moved(given, *given)
    assert_same(family(**there, validate_args=True).log_prob(x), to_host(family(**there).log_prob(x)), 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_bernoulli_at_certain_outcomes_and_any_dtype_of_value(dtype):
    for name, chance in ("probs", dtype([0, 1])), ("logits", dtype([-np.inf, np.inf])):
        here, there = nd.Bernoulli(**{name: chance}), nd.Bernoulli(**{name: to_device(chance)})
        for k in np.uint64([[0], [1], [2**63]]), np.array([[False], [True]]), 1:
            assert_same(there.log_prob(to_device(k)), here.log_prob(k), 0)


def test_attributes_and_pickles():
    x = np.array([0.25, 0.75])
    there = to_device(x)
    assert nd.Categorical(there).probs is there
    assert nd.Binomial(3, there).batch_shape == (2,)
    for derived in (
        lambda x: nd.Bernoulli(x).logits,
        lambda x: nd.Categorical(x).logits,
        lambda x: nd.Categorical(logits=x).probs,
        lambda x: nd.NegativeBinomial(3, mean=x).probs,
    ):
        assert_same(derived(there), derived(x))
    assert_same(pickle.loads(pickle.dumps(nd.Normal(there))).mean(), x)


def test_ragged_values_and_parameters():
    labels, logits = from_row_lengths([0, 1, 1], [2, 1]), from_row_lengths(np.eye(3, 2), [2, 1])
    for call in (
        lambda k, x: nd.Categorical(logits=x).log_prob(k),
        lambda k, x: nd.Categorical(logits=x).sample(KEY),
        lambda k, x: nd.Normal(k).mean(),
        lambda k, x: nd.Binomial(3, 0.5).log_prob(k),
        lambda k, x: nbops.grad(lambda x: np.sum(nd.Categorical(logits=x).log_prob(k)))(x),
    ):
        assert_same(call(to_device(labels), to_device(logits)).flat_values, call(labels, logits).flat_values)


@pytest.mark.parametrize(
    ("call", "waits"),
    [
        (lambda x: nd.Categorical(x).cdf(1), 0),
        (lambda x: nd.Categorical(x).quantile(0.5), 0),
        (lambda x: nd.Categorical(logits=x).entropy(), 0),
        (nbops.grad(lambda x: nd.Categorical(logits=x).log_prob(1)), 1),
        (nbops.grad(lambda x: nd.Bernoulli(x).log_prob(1).sum()), 1),
        (lambda x: nd.Normal(x, 2.0).log_cdf(x), 2),
        (nbops.grad(lambda x: nd.Beta(x, x).log_prob(0.5).sum()), 3),
    ],
)
def test_the_host_waits_only_to_learn_whether_an_argument_is_valid_or_a_gradient_met_a_pole(
    call, waits, monkeypatch
):
    from nbops._gpu import DeviceArray

    fetched, to_host = [], DeviceArray.to_host
    monkeypatch.setattr(DeviceArray, "to_host", lambda x: fetched.append(x.size) or to_host(x))
    call(to_device(np.array([0.25, 0.75])))
    assert_array_equal(fetched, [1] * waits)
