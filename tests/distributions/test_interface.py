"""What the scalar families share: broadcasting, dtypes, the ends of the support, bad input, pickles."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from asv_bench.scaling import peak_bytes
from nbops import distributions as nd
from nbops.ragged import from_row_lengths

EXAMPLES = [
    (nd.Bernoulli, {"probs": 0.25}),
    (nd.Bernoulli, {"logits": -0.5}),
    (nd.Binomial, {"n": 6, "probs": 0.25}),
    (nd.Binomial, {"n": 6, "logits": 0.5}),
    (nd.NegativeBinomial, {"n": 2.5, "probs": 0.25}),
    (nd.NegativeBinomial, {"n": 2.5, "mean": 3.0}),
    (nd.BetaBinomial, {"n": 6, "a": 0.5, "b": 2.0}),
    (nd.Categorical, {"probs": [0.25, 0.25, 0.5]}),
    (nd.Categorical, {"logits": [0.5, -1.0, 2.0]}),
    (nd.Beta, {"a": 2.0, "b": 3.5}),
    (nd.Normal, {"loc": 0.5, "scale": 2.0}),
    (nd.StudentT, {"df": 4.5, "loc": 0.5, "scale": 2.0}),
    (nd.F, {"dfn": 3.0, "dfd": 7.0}),
    (nd.Poisson, {"rate": 2.5}),
    (nd.Gamma, {"a": 2.5, "rate": 2.0}),
    (nd.Gamma, {"a": 0.75, "scale": 2.0}),
    (nd.Exponential, {"rate": 2.0}),
    (nd.Exponential, {"scale": 2.0}),
    (nd.Weibull, {"shape": 1.5, "scale": 2.0}),
    (nd.LogNormal, {"loc": 0.5, "scale": 0.75}),
    (nd.Logistic, {"loc": 0.25, "scale": 2.0}),
]
ON_THE_LINE = (nd.Normal, nd.StudentT, nd.Logistic)
CONTINUOUS = (*ON_THE_LINE, nd.Beta, nd.F, nd.Gamma, nd.Exponential, nd.Weibull, nd.LogNormal)
AT_VALUE = ("log_prob", "prob", "cdf", "sf", "log_cdf", "log_sf", "quantile")
MOMENTS = ("mean", "variance", "entropy")

each = pytest.mark.parametrize(
    ("family", "given"), EXAMPLES, ids=[f"{family.__name__}-{list(given)[-1]}" for family, given in EXAMPLES]
)


def batched(given, name, shape):
    return given | {name: np.broadcast_to(given[name], shape + np.shape(given[name])).copy()}


def argument(family, method):
    return 0.5 if family in CONTINUOUS or method == "quantile" else 0


@each
@pytest.mark.parametrize(
    ("batch", "values"), [((2, 1), (3,)), ((3,), (2, 1)), ((2,), ()), ((0,), (2, 1)), ((), (0,))]
)
def test_every_parameter_broadcasts_both_ways(family, given, batch, values):
    single = family(**given)
    for name in given:
        distribution = family(**batched(given, name, batch))
        assert distribution.batch_shape == batch
        assert distribution.sample(nbops.random.key(0), 4).shape == (4, *batch)
        for method in AT_VALUE:
            x = argument(family, method)
            expected = np.full(np.broadcast_shapes(batch, values), getattr(single, method)(x))
            assert_array_equal(getattr(distribution, method)(np.full(values, x)), expected, strict=True)
        for method in MOMENTS:
            expected = np.full(batch, getattr(single, method)())
            assert_array_equal(getattr(distribution, method)(), expected, strict=True)


@each
def test_shapes_that_do_not_fit(family, given):
    distribution = family(**batched(given, next(iter(given)), (3,)))
    for method in AT_VALUE:
        with pytest.raises(ValueError, match=r"cannot broadcast .* \(2,\) and a batch of shape \(3,\)"):
            getattr(distribution, method)([0, 1])


@each
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_scalars_keep_the_parameters_dtype(family, given, dtype):
    narrow = family(**{name: np.int64(x) if type(x) is int else dtype(x) for name, x in given.items()})
    for method in AT_VALUE + MOMENTS:
        args = [argument(family, method) or np.int64(0)] * (method in AT_VALUE)
        result, expected = getattr(narrow, method)(*args), getattr(family(**given), method)(*args)
        assert type(result) is dtype
        assert_allclose(result, expected, rtol=np.finfo(dtype).eps)
    assert type(narrow.sample(nbops.random.key(0))) is (dtype if family in CONTINUOUS else np.int64)


@each
def test_outside_the_support(family, given):
    distribution, inf = family(**given), np.inf
    low, high = distribution.quantile([0, 1])
    assert low == (-inf if family in ON_THE_LINE else 0)
    x = [-inf, low - 1, high + 1, inf, np.nan]
    assert_array_equal(distribution.log_prob(x), [-inf, -inf, -inf, -inf, np.nan])
    assert_array_equal(distribution.prob(x), [0, 0, 0, 0, np.nan])
    assert_array_equal(distribution.cdf(x), [0, 0, 1, 1, np.nan])
    assert_array_equal(distribution.sf(x), [1, 1, 0, 0, np.nan])
    assert_array_equal(distribution.log_cdf(x), [-inf, -inf, 0, 0, np.nan])
    assert_array_equal(distribution.log_sf(x), [0, 0, -inf, -inf, np.nan])
    assert np.isnan(distribution.quantile([-0.1, 1.1, np.nan])).all()
    if family not in CONTINUOUS:
        assert distribution.log_prob(0.5) == -inf
        assert distribution.cdf(0.5) == distribution.cdf(0)


@each
@pytest.mark.parametrize("method", AT_VALUE[:-1])
def test_masked_values_leave_the_derivatives_alone(family, given, method):
    name, x = list(given)[-1], argument(family, method)

    def first(parameter, values):
        results = getattr(family(**given | {name: parameter}), method)(values)
        return np.sum(np.where(np.arange(len(values)) == 0, results, 0))

    for derivative in (nbops.grad, nbops.hessian):
        point = np.array(given[name])
        with_others = derivative(first)(point, [x, -np.inf, -1, 0, 1, 1e300, np.inf, np.nan])
        assert_allclose(with_others, derivative(first)(point, [x]), rtol=1e-14, equal_nan=False)


@each
def test_a_bad_parameter_gives_nan_for_its_member_alone(family, given):
    for name in given:
        for bad in [np.nan] if name in ("logits", "loc") else [np.nan, -1.0]:
            pair = batched(given, name, (2,))
            pair[name] = pair[name].astype(float)
            pair[name][1] = bad
            for method in AT_VALUE + MOMENTS:
                args = [argument(family, method)] * (method in AT_VALUE)
                expected = [getattr(family(**given), method)(*args), np.nan]
                assert_array_equal(getattr(family(**pair), method)(*args), expected)
            with pytest.raises(ValueError, match=rf"{name}.*{bad}"):
                family(**pair, validate_args=True)
            with pytest.raises(ValueError, match=rf"{name}.*{bad}"):
                family(**pair).sample(nbops.random.key(0))


def test_the_gradient_at_a_bad_parameter_is_nan():
    gradient = nbops.grad(lambda scale: nd.Normal(0, scale).log_prob(0).sum())(np.array([1.0, -1.0]))
    assert_array_equal(gradient, [-1, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda check: nd.Binomial(2.5, 0.5, **check), r"n = 2\.5"),
        (lambda check: nd.Binomial([3, -2], 0.5, **check), r"n\[1\] = -2"),
        (
            lambda check: nd.BetaBinomial(2**60, 1, 1, **check),
            r"n must be .* to 2\*\*53, not 1152921504606846976",
        ),
        (lambda check: nd.Binomial(5, 0.5, **check).log_prob([1, 1.5]), r"value\[1\] = 1\.5"),
        (lambda check: nd.Binomial(5, 0.5, **check).cdf(-1), r"value = -1"),
        (lambda check: nd.Binomial(5, 0.5, **check).log_prob(6), r"from 0 to 5, not 6"),
        (lambda check: nd.Binomial([5, 2], 0.5, **check).sf(3), r"in the support, not 3 at index 1"),
        (lambda check: nd.Bernoulli(0.5, **check).log_prob([[0, 2]]), r"not 2 at index \(0, 1\)"),
        (lambda check: nd.NegativeBinomial(2, 0.5, **check).log_prob(1e30), r"cannot exceed"),
        (lambda check: nd.NegativeBinomial(np.inf, 0.5, **check), r"n must be positive and finite"),
        (lambda check: nd.Categorical([0.5, 0.5], **check).cdf(2), r"from 0 to 1, not 2"),
        (lambda check: nd.Categorical([0.5, 0.6], **check), r"the sum of probs must be 1, not 1\.1"),
        (lambda check: nd.Categorical(logits=[-np.inf] * 2, **check), r"greatest of the logits"),
        (lambda check: nd.Beta(1, 1, **check).log_prob(1.5), r"from 0 to 1, not 1\.5"),
        (lambda check: nd.Normal(**check).cdf(np.nan), r"not nan"),
        (lambda check: nd.Normal(**check).quantile(2), r"p must be from 0 to 1, not 2"),
    ],
)
def test_validate_args(call, message):
    call({})
    with pytest.raises(ValueError, match=message):
        call({"validate_args": True})


@each
def test_validation_changes_no_result(family, given):
    x = np.array([0.0, 1.0])
    for method in AT_VALUE:
        checked = getattr(family(**given, validate_args=True), method)(x)
        assert_array_equal(checked, getattr(family(**given), method)(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nd.Bernoulli(), ValueError, "exactly one of probs and logits, but got neither"),
        (lambda: nd.NegativeBinomial(1, 0.5, 2), ValueError, "exactly one of probs and mean, but got both"),
        (lambda: nd.Gamma(2), ValueError, "exactly one of rate and scale, but got neither"),
        (lambda: nd.Gamma(2, 3), TypeError, "positional"),
        (lambda: nd.Exponential(rate=1, scale=1), ValueError, "exactly one of rate and scale, but got both"),
        (lambda: nd.Beta([1, 2], [1, 2, 3]), ValueError, r"a of shape \(2,\) and b of shape \(3,\)"),
        (lambda: nd.Categorical(0.5), ValueError, "last axis of classes"),
        (lambda: nd.Categorical(logits=np.zeros((2, 0))), ValueError, "last axis of classes"),
        (lambda: nd.Normal(1j), TypeError, "loc takes real numbers"),
        (lambda: nd.Normal().cdf("1"), TypeError, "value takes real numbers"),
        (lambda: nd.Normal(np.ma.zeros(2)), TypeError, "masked"),
        (lambda: nbops.grad(lambda n: nd.Binomial(n, 0.5).mean())(3.0), TypeError, "n is a count"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@each
def test_pickles_name_only_the_public_constructor(family, given):
    original = family(**given, validate_args=True)
    pickled = pickle.dumps(original, protocol=4)
    strings = {x for _, x, _ in pickletools.genops(pickled) if isinstance(x, str)}
    assert {x for x in strings if "nbops" in x or x in vars(original)} == {"nbops.distributions"}
    for restored in (pickle.loads(pickled), copy.deepcopy(original)):
        assert repr(restored) == repr(original)
        assert restored.log_prob(1) == original.log_prob(1)


@each
def test_parameters_are_attributes_and_results_do_not_alias_them(family, given):
    arrays = batched(given, list(given)[-1], (2,)) | ({"loc": np.zeros(2)} if "loc" in given else {})
    distribution = family(**arrays)
    for name, x in arrays.items():
        assert name == "mean" or getattr(distribution, name) is x
        assert not np.shares_memory(distribution.mean(), x)


def test_the_other_parametrisation_is_derived():
    assert_allclose(nd.Binomial(3, logits=np.log(3)).probs, 0.75)
    assert_allclose(nd.Bernoulli(0.75).logits, np.log(3))
    assert_allclose(nd.NegativeBinomial(3, mean=1).probs, 0.75)
    assert (nd.Gamma([1, 2], rate=4).scale, nd.Exponential(scale=4.0).rate) == (0.25, 0.25)
    assert_allclose(nd.Categorical(logits=[[0, np.log(3)]]).probs, [[0.25, 0.75]])
    assert_allclose(nd.Categorical([0.25, 0.75]).logits, np.log([0.25, 0.75]))


@each
def test_ragged_values_and_parameters(family, given):
    name, lengths, single = list(given)[-1], [2, 0, 1], family(**given)
    flat = batched(given, name, (3,))[name]
    distribution = family(**given | {name: from_row_lengths(flat, lengths)})
    assert distribution.batch_shape == (3, None)
    assert_array_equal(distribution.sample(nbops.random.key(0)).row_lengths(), lengths)
    for method in AT_VALUE:
        x = argument(family, method)
        values, expected = from_row_lengths(np.full(3, x), lengths), getattr(single, method)(x)
        for result in (getattr(single, method)(values), *map(getattr(distribution, method), (values, x))):
            assert result.to_list() == [[expected] * length for length in lengths]
    for method in MOMENTS:
        assert_array_equal(getattr(distribution, method)().flat_values, [getattr(single, method)()] * 3)


def test_a_sequence_loss_on_ragged_logits():
    labels, logits = from_row_lengths([0, 1, 1], [2, 1]), from_row_lengths(np.zeros((3, 2)), [2, 1])
    gradient = nbops.grad(lambda x: np.sum(nd.Categorical(logits=x).log_prob(value=labels)))(logits)
    assert gradient.to_list() == [[[0.5, -0.5], [-0.5, 0.5]], [[-0.5, 0.5]]]
    assert nd.Categorical(logits=logits).cdf(labels, False).to_list() == [[0, 0.5], [0.5]]
    assert nd.Categorical(logits=logits).probs.to_list() == [[[0.5, 0.5]] * 2, [[0.5, 0.5]]]
    with pytest.raises(ValueError, match="ragged parameters"):
        nd.Categorical(logits=logits).sample(nbops.random.key(0), 2)


@pytest.mark.parametrize("shapes", [((10**6,), ()), ((70_000, 1), (15,)), ((3, 1, 90_000), (4, 1))])
def test_a_large_call_has_the_same_bits_and_no_large_temporaries(shapes, threads):
    rng = np.random.default_rng(0)
    k, n = rng.integers(-1, 9, shapes[0]), rng.uniform(-1, 9, shapes[1]) + 2

    def log_prob(k, n):
        return nd.NegativeBinomial(n, 0.4).log_prob(k)

    some = [x.ravel()[::97] for x in np.broadcast_arrays(k, n)]
    assert_array_equal(log_prob(k, n).ravel()[::97], log_prob(*some))
    threads(2)
    assert peak_bytes(lambda: log_prob(k, n)) < log_prob(k, n).nbytes + 8e6


def test_a_large_call_on_threads_is_silent_and_keeps_its_dtype():
    levels = np.resize(np.float32([0, 0.3, 1, np.nan]), 10**6)
    for distribution in nd.LogNormal(np.float32(0)), nd.Poisson(np.float32(3)):
        assert_array_equal(distribution.quantile(levels)[-4:], distribution.quantile(levels[:4]), strict=True)
