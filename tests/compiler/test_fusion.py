"""What goes into loops, and how many there are."""

import tracemalloc

import numpy as np
import pytest

import nbops
from asv_bench.models import MODELS, NBOPS, logistic
from nbops import distributions, special
from tests.compiler.checks import agrees, assert_same, compiled

rng = np.random.default_rng(0)
X, WIDE = rng.normal(size=203), rng.normal(size=(45, 37))
COUNTS, GROUPS = 1.0 * rng.poisson(3, 203), rng.integers(7, size=203)


def operations(run, rows):
    """In the loops over so many rows."""
    loops = (plan for plan in run.program.loops if plan.loop.domain == (rows,))
    return [getattr(item, "op", None) for plan in loops for items in plan.passes for item in items]


@pytest.mark.parametrize("name", [name for name in MODELS if "5e5" not in name and "scan" not in name])
def test_a_whole_model_reads_its_data_in_one_loop(name):
    loss, start, data = MODELS[name][0](NBOPS, np.random.default_rng(0))
    f = nbops.value_and_grad(lambda t: loss(t, *data))
    run = agrees(f, start, tolerance=256)
    assert_same(run(0.9 * start), f(0.9 * start), 256)
    assert sum(plan.loop.domain == (len(data[-1]),) for plan in run.program.loops) <= 1


@pytest.mark.parametrize(
    "f",
    [
        special.logsumexp,
        special.softmax,
        special.log_softmax,
        lambda x: special.logsumexp(x[:, None] * X[:3], 0),
        lambda x: special.logsumexp(x[0] * WIDE),
        lambda x: special.logsumexp(x, b=COUNTS),
        lambda x: nbops.numpy.nanmean(np.where(X > 1, np.nan, x)),
        lambda x: x.max() - np.min(x[:, None] * X[:3], 0),
        np.std,
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_reductions_along_a_long_axis(f, dtype):
    agrees(nbops.value_and_grad(lambda x: np.sum(np.sin(f(x)))), X.astype(dtype))


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 1e308])
def test_a_reduction_with_an_odd_element(odd):
    def f(x):
        return special.logsumexp(x), special.softmax(x), x.max(), x.min(), (x > 0).all(), (x > 5).any()

    run = compiled(f, X)
    for x in np.where(np.arange(203) == 200, odd, X), np.full(203, odd):
        assert_same(run(x), f(x))


def test_integer_reductions_wrap_around():
    agrees(lambda i: (i.sum(), i.prod(), i.sum(dtype=np.int8), i.min(), i.max()), 2 * GROUPS - 7)


def test_a_slice_of_nothing_still_warns():
    jitted = nbops.jit(nbops.numpy.nanmean)
    jitted(X)
    with pytest.warns(RuntimeWarning, match="empty slice"):
        assert np.isnan(jitted(X * np.nan))


def test_a_call_reads_an_unchanged_cotangent_where_it_lies():
    run = agrees(nbops.grad(lambda x, w: (special.softmax(x, 1) * w).sum()), WIDE, WIDE + 1, calls=2)
    assert not [sink for plan in run.program.loops for sink in plan.loop.sinks if sink.kind == "store"]
    assert not np.shares_memory(compiled(lambda x: 1 * x, X)(X), X)


def test_work_on_parameters_alone_is_outside_the_loop():
    sizes = abs(X)  # the sum of X cancels to a thousandth, so that its order would show
    run = agrees(lambda t: np.sum(sizes * np.exp(special.gammaln(t[0]) + np.sqrt(t[1]))), np.ones(2))
    assert len(operations(run, 203)) <= 2


@pytest.mark.parametrize(
    "f",
    [
        lambda t: special.gammaln(t[0] + COUNTS) * X,
        lambda t: np.tanh(t[GROUPS]) * X,
        lambda t: special.betaln(t[0] + COUNTS, t[1] + (X > 0)) * X,
    ],
)
def test_costly_work_on_few_distinct_values_is_looked_up(f):
    run = agrees(f, t := rng.random(7))
    assert operations(run, 203).count("gather") == 1
    assert len(operations(run, 203)) <= 4
    agrees(nbops.grad(lambda t: f(t).sum()), t)


@pytest.mark.parametrize("rows", [203, 5000])
def test_sorted_groups(rows):
    groups, x = np.sort(rng.integers(5, size=rows)), rng.normal(size=rows)
    agrees(nbops.value_and_grad(lambda t: np.sum(np.exp(t[groups] * x))), rng.normal(size=40))


def test_an_iteration_does_not_repeat_its_earlier_steps():
    def work(steps):
        def f(w):
            for _ in range(steps):
                w = np.exp(-w * X)
                w = w / w.mean()
            return w @ X

        return len(operations(agrees(nbops.value_and_grad(f), abs(X), tolerance=1024), 203))

    assert work(16) < 2.6 * work(8)


@pytest.mark.parametrize("length", [0.1, 10.0])
def test_a_dense_gaussian_process_settles(length):
    def f(t):
        matrix = np.exp(-((np.arange(50.0)[:, None] - np.arange(50)) ** 2) * length * t[0]) + t[1] * np.eye(
            50
        )
        return X[:50] @ np.linalg.solve(matrix, X[:50]) + np.linalg.slogdet(matrix)[1]

    both = nbops.value_and_grad(f)
    assert_same(compiled(both, np.ones(2))(t := np.array([1.1, 0.9])), both(t), 1024)


def test_a_censored_likelihood_settles():
    y = np.minimum(X, 1.0)

    def log_likelihood(df, loc):
        t = distributions.StudentT(df, loc)
        return np.where(y < 1, t.log_prob(y), t.log_sf(y)).sum()

    f = nbops.value_and_grad(log_likelihood, (0, 1))
    run = agrees(f, 4.0, float(y[0]) + 1e-3, tolerance=256)
    for df, loc in rng.uniform((1, -2), (20, 2), (5, 2)).tolist():
        assert_same(run(df, loc), f(df, loc), 256)


TIMES, SHARES = np.floor(4 * np.exp(X / 2)) / 4, special.softmax(WIDE[:, :3], -1)
LIKELIHOODS = {
    "narrow, far and open": lambda t: distributions.Normal(t[0] * X, t[1]).log_prob_between(
        9 * X, 9 * X + np.resize([1e-4, 1, np.inf], 203)
    ),
    "between visits": lambda t: distributions.Weibull(*t).log_prob_between(TIMES, 2 * TIMES + 1),
    "entered late": lambda t: distributions.Truncated(distributions.Weibull(*t), TIMES / 2).log_sf(
        TIMES + 0.25
    ),
    "no zeros": lambda t: distributions.Truncated(distributions.Poisson(t[0] + t[1] * TIMES), 1).log_prob(
        COUNTS + 1
    ),
    "ordinal": lambda t: distributions.Categorical(
        logits=np.stack([t[0] * X, t[1] * X, 0 * X], -1)
    ).log_prob_between(COUNTS % 2 - 1, COUNTS % 2 + 1),
    "shares": lambda t: distributions.Dirichlet(t[np.array([0, 1, 1])]).log_prob(SHARES),
    "draws": lambda t: distributions.LogNormal(*t).sample(nbops.random.key(0), 203),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_censored_and_truncated_likelihoods(name):
    f, start = nbops.value_and_grad(lambda t: LIKELIHOODS[name](t).sum()), np.array([0.9, 1.2])
    run = agrees(f, start, tolerance=256)
    for factor in (0.7, 1.5):
        assert_same(run(factor * start), f(factor * start), 256)


@pytest.mark.parametrize("method", ["log_prob", "cdf", "sf"])
@pytest.mark.parametrize("given", ["logits", "probs"])
@pytest.mark.parametrize("rows", [1, 50])
def test_a_few_classes(method, given, rows):
    def f(table, values):
        table = table if given == "logits" else special.softmax(table)
        return getattr(distributions.Categorical(**{given: table[0] if rows == 1 else table}), method)(values)

    def with_gradient(table, values):
        value, pullback = nbops.vjp(lambda table: f(table, values), table)
        return value, pullback(X[:50])

    table, values = rng.normal(size=(rows, 4)), rng.integers(4, size=50) * 1.0
    calls = (given, method) == ("probs", "log_prob")  # it looks up positions by an argument
    run, jitted = agrees(with_gradient, table, values, calls=calls), nbops.jit(with_gradient)
    assert_same(run(-table, values[::-1]), with_gradient(-table, values[::-1]))
    for first, value in (-np.inf, 1.5), (np.inf, -1), (np.nan, 9), (40, np.nan):
        table[0, 0], values[0] = first, value
        with np.errstate(all="ignore"):
            assert_same(jitted(table, values), with_gradient(table, values))


def test_the_slope_of_a_nearly_certain_class_keeps_its_digits():
    slope = nbops.grad(lambda logits: distributions.Categorical(logits=logits).log_prob(0))
    np.testing.assert_allclose(
        agrees(slope, t := np.array([50.0, 0]))(t), np.exp(-50) * np.array([1, -1]), 1e-15
    )


def test_float32_stays_and_adds_up_in_float64():
    x = np.float32([1e8, *[1] * 1000, -1e8])
    assert_same(compiled(lambda x: np.sum(x * 2), x)(x), np.float32(2000), 0)


@pytest.mark.parametrize("as_arguments", [False, True])
def test_no_temporary_grows_with_the_rows(as_arguments):
    def peak(rows):
        loss, start, data = logistic(rows, 3)(NBOPS, rng)
        given = data if as_arguments else ()
        run = compiled(nbops.value_and_grad(lambda t, *args: loss(t, *args or data)), start, *given)
        run(start, *given)
        tracemalloc.start()
        try:
            run(start, *given)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_000_000) < peak(100_000) + 10_000
