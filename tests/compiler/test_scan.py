"""`scan`: without `jit` against loops written by hand, and under `jit` against itself without."""

import itertools
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import nbops
import nbops.numpy as xp
from asv_bench.models import garch, hidden_markov, kalman, prepared
from nbops import grad, hessian, hvp, jit, scan, value_and_grad, vmap
from nbops._compiler.tasks import Recurrence, Repeat
from nbops._compiler.terms import in_order
from nbops.distributions import NegativeBinomial, Normal, StudentT
from nbops.testing import check_grads
from tests.compiler.checks import agrees, assert_same, compiled

RNG = np.random.default_rng(0)
Y = RNG.normal(size=60)
WITH_GAPS = np.where(np.arange(60) % 7 == 3, np.nan, Y)
COUNTS = RNG.poisson(2, 60)
THETA = np.array([0.3, 0.6, -0.4])


def smoothed(a, y=Y, reverse=False):
    return scan(lambda level, x: (a * level + x,) * 2, 0.0, y, reverse=reverse)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
@pytest.mark.parametrize("way", [1, -1])
def test_a_linear_filter_is_scipys(wrap, way):
    last, levels = wrap(smoothed)(0.7, Y, way < 0)
    assert_same(levels, scipy.signal.lfilter([1], [1, -0.7], Y[::way])[::way].copy())
    assert last == levels[::way][-1]


def test_a_kalman_filter_is_the_joint_density():
    def filtered(t):
        def step(state, y):
            mean, variance = state["mean"] * t[1], state["variance"] * t[1] ** 2 + 1
            spread, gain = variance + t[0], variance / (variance + t[0])
            new = {"variance": variance * (1 - gain), "mean": mean + gain * (y - mean)}
            return new, Normal(mean, np.sqrt(spread)).log_prob(y)

        return scan(step, {"mean": 0.0, "variance": 1 / (1 - t[1] ** 2)}, Y)[1].sum()

    cov = scipy.linalg.toeplitz(0.6 ** np.arange(60)) / (1 - 0.6**2) + 0.3 * np.eye(60)
    np.testing.assert_allclose(
        jit(filtered)(THETA), scipy.stats.multivariate_normal(cov=cov).logpdf(Y), 1e-13
    )
    check_grads(filtered, (THETA,), order=2)
    agrees(hessian(filtered), THETA)


def nested_state(t):
    def step(state, x):
        (a, b), n = state["pair"], state["count"]
        return {"pair": [np.tanh(a * t[0] + b[::-1]), b * t[1] + x["u"]], "count": n + x["k"]}, (a, n, None)

    start = {"pair": [t[:2], np.ones(2)], "count": 0}
    last, (a, n, _) = scan(step, start, {"u": Y[:, None] * t[1:], "k": COUNTS}, reverse=True)
    return np.sum(a[:, 0] * np.sqrt(n)) + last["pair"][1] @ t[1:] * last["count"]


def running_total(t):
    def step(state, y):
        h, total = state
        return (t[0] + 0.1 * y * y + t[1] * h, total - np.log(h) - y * y / h), None

    return scan(step, (1.0, 0), Y)[0][1]


def with_branches(t):
    def step(h, y):
        if np.isnan(y):
            return h * t[1], 0.0
        return (np.sin(h) + t[0] * y, h * y) if h > 0 else (h * t[2] + y, np.exp(h))

    return scan(step, 0.1, WITH_GAPS)[1].sum()


def with_masks(t):
    def step(h, y):
        return np.where(np.isnan(y), h, t[1] * h + t[0] * y), np.where(y > 0, np.log(y * t[0]) * h, 0.0)

    return scan(step, 0.1, WITH_GAPS)[1].sum()


def with_distributions(t):
    def step(h, data):
        k, y = data
        score = NegativeBinomial(np.exp(t[2]), mean=np.exp(h)).log_prob(k) + StudentT(4 + t[0], h).log_prob(y)
        return t[1] * h + 0.1 * (k - np.exp(h)), score

    return scan(step, t[0], (COUNTS, Y))[1].sum()


def with_lookups(t):
    emissions = np.exp(t[:2, None] * np.arange(COUNTS.max() + 1) / 10)

    def step(p, k):
        p = (p[::-1] * t[1] + p) * emissions[:, k] * emissions[0, k] * (p + 1)[k & 1]
        return p / p.sum(), np.log(p.sum())

    return scan(step, np.ones(2), COUNTS)[1].sum()


def with_writes(t):
    def step(state, y):
        state[(y > 0) - 2] += y
        state[1:] = state[:-1] * t[1:]
        state[0] = np.cos(state[2]) + y
        shift = np.zeros_like(t)
        shift[1] = state[0]
        state += shift * 0.1
        return state, state

    return np.sum(scan(step, t, Y)[1] ** 2)


def with_a_wide_state(t):
    rates = np.linspace(0, 1, 50) * t[1]

    def step(state, x):
        state = np.tanh(state * rates + np.roll(state, 1) * t[2] + x) - state.mean() * t[0]
        return state, state[3]

    last, ys = scan(step, np.zeros(50), np.outer(Y, Y[:50]), reverse=True)
    return last.sum() + ys @ Y


def within_a_scan(t):
    def outer(level, row):
        last, ys = scan(lambda h, y: (np.tanh(h * t[1] + y * level), h * t[2]), level, row)
        return last + t[0], ys.sum()

    return np.sum(scan(outer, t[0], Y.reshape(5, 12))[1] ** 2)


def one_after_another(t):
    last, first = smoothed(t[1])
    scaled = scan(lambda c, _: (c * t[0] + 1, c), last, length=1)[0]
    return np.sum(smoothed(t[2], np.sin(first) * scaled, reverse=True)[1] ** 2)


@nbops.custom_vjp
def softsign(x):
    return x / (1 + np.sqrt(1 + x * x))


softsign.defvjp(lambda x: (x / (1 + np.sqrt(1 + x * x)), x), lambda x, g: (g / (2 + x * x),))


def with_own_rules(t):
    return scan(lambda h, y: (softsign(h * t[1]) + y * nbops.stop_gradient(h * t[0]), h), t[2], Y)[1] @ Y


MODELS = [nested_state, running_total, with_branches, with_masks, with_distributions, with_lookups]
MODELS += [with_writes, with_a_wide_state, within_a_scan, one_after_another, with_own_rules]


@pytest.mark.parametrize("f", MODELS)
def test_the_loops_of_a_gradient_are_native(f):
    run = agrees(value_and_grad(f), THETA, tolerance=256)
    with np.errstate(all="ignore"):
        assert_same(run(THETA + 0.01), value_and_grad(f)(THETA + 0.01), 256)
    assert run.program.scans


@pytest.mark.parametrize("f", [nested_state, with_branches, with_masks, within_a_scan, with_a_wide_state])
def test_second_derivatives(f):
    agrees(lambda t: hvp(f, t, THETA[::-1]), THETA, tolerance=1024)


@pytest.mark.parametrize("f", [running_total, with_masks, within_a_scan])
@pytest.mark.parametrize("count", [2, 40])
def test_under_vmap(f, count):
    points = THETA + 0.01 * RNG.normal(size=(count, 3))
    with np.errstate(all="ignore"):
        expected = np.array([grad(f)(t) for t in points[:2]])
    for g in vmap(grad(f)), grad(lambda t: vmap(f)(t).sum()):
        run = compiled(g, points)
        assert_same(run(points)[:2], expected, 256)
        assert not run.program.calls


def test_with_other_transformations():
    series = np.stack([Y, Y[::-1]])
    agrees(lambda a: vmap(smoothed, (None, 0))(a, series * a), 0.5)
    agrees(lambda t: nbops.jvp(running_total, (t,), (THETA,)), THETA)
    agrees(nbops.jacobian(lambda t: smoothed(t[1], Y * t[0])[1][:5]), THETA)
    agrees(vmap(with_branches), np.stack([THETA, -THETA]))
    agrees(
        grad(
            lambda t: scan(lambda h, y: (vmap(np.dot)(h, h)[:, None] * t / 9 + y, h), t[:, None] * t, Y)[
                0
            ].sum()
        ),
        THETA,
    )
    agrees(
        grad(
            lambda t: scan(
                lambda x, _: (x - 0.1 * grad(lambda x: np.cosh(x - t).sum())(x), None), t * t, length=9
            )[0].sum()
        ),
        THETA,
    )
    agrees(lambda t: scan(lambda h, i: (h * t + xp.take(Y, i), None), t, np.arange(60)), THETA)


def test_a_third_derivative():
    agrees(grad(grad(grad(lambda a: np.sin(smoothed(a)[0])))), 0.5)


@pytest.mark.parametrize("model", [garch, hidden_markov(3, 50), kalman(2, 2, 50)])
def test_small_states_stay_in_registers(model):
    loss, points, _ = prepared(model)
    scans = agrees(value_and_grad(loss), points[0]).program.scans
    assert [(type(x), x.reverse) for x in scans] == [(Recurrence, False), (Recurrence, True)]


def test_many_hidden_states_take_their_exponentials_once():
    loss, points, _ = prepared(hidden_markov(12, 20))
    forwards, backwards = (
        sum(len(in_order(sink.term for sink in loop.sinks)) for loop in x.stages if loop.domain)
        for x in agrees(value_and_grad(loss), points[0]).program.scans
    )
    assert 3 * backwards < forwards

    small, (point, *_), _ = prepared(hidden_markov(7, 5))
    agrees(grad(lambda t: grad(small)(t) @ point), point)


def counting_in_an_array(a):
    count = np.zeros(1)

    def step(x, y):
        count[0] += 1
        return a * x + count[0], y

    return scan(step, 0.0, Y)[0]


def counting_in_a_variable(a):
    count = 0

    def step(x, y):
        nonlocal count
        count += 1
        return a * x + count, y

    return scan(step, 0.0, Y)[0]


def emptying_a_list(a):
    left = list(Y) * 9
    return scan(lambda x, y: (a * x + left.pop(), y), 0.0, Y)[0]


def changing_the_end_of_a_long_list(a):
    counts = [0.0] * 300

    def step(x, y):
        counts[-1] += 1
        return a * x + counts[-1], y

    return scan(step, 0.0, Y)[0]


def iterating(make):
    def f(a):
        items = make()
        return scan(lambda x, y: (a * x + next(items), y), 0.0, Y)[0]

    return f


def drawing(a):
    rng = np.random.default_rng(0)
    return scan(lambda x, y: (a * x + rng.normal(), y), 0.0, Y)[0]


@pytest.mark.parametrize(
    "f",
    [
        counting_in_an_array,
        counting_in_a_variable,
        emptying_a_list,
        changing_the_end_of_a_long_list,
        drawing,
        *map(
            iterating,
            [
                itertools.count,
                Y.__iter__,
                Y.tolist().__iter__,
                lambda: (y for y in Y),
                lambda: map(abs, range(99)),
            ],
        ),
    ],
)
def test_a_body_that_changes_its_surroundings_does_so_at_each_step(f):
    jitted = jit(f)
    assert [jitted(0.5) for _ in range(5)] == [f(0.5)] * 5
    assert "Not compiled: a scan's body" in jitted.explain(0.5)


def test_a_body_may_read_a_frame():
    frame = pd.DataFrame({"rate": [1.0, 2.0]})
    agrees(lambda a: scan(lambda x, y: (a * x + frame["rate"].sum() * y, y), 0.0, Y)[0], 0.5)


def test_a_body_that_only_fills_a_cache_is_compiled_at_the_next_call():
    cache = {}
    jitted = jit(lambda a: scan(lambda x, y: (a * x + cache.setdefault("rate", 2.0) * y, y), 0.0, Y)[0])
    assert_same(jitted(0.5), 2 * smoothed(0.5)[0])
    assert jitted.explain(0.5).startswith("Compiled")


def test_a_wide_body_repeats_its_loops_and_one_with_calls_is_a_call():
    assert [type(x) for x in compiled(with_a_wide_state, THETA).program.scans] == [Repeat]

    def f(t):
        return scan(lambda h, y: (np.sort(h * t + y), h), t, Y)[1].sum()

    calls = agrees(value_and_grad(f), THETA, calls=4).program.calls
    assert sum(call.name.startswith("a scan with argsort") for call in calls) == 2
    agrees(lambda z: smoothed(z, Y * 1j), np.array(0.5 + 0.1j), calls=4)


def test_tracing_does_not_grow_with_the_steps_and_memory_only_for_a_gradient(capsys):
    def f(a, length):
        def step(x, _):
            print("traced")
            return a * x * (1 - x), None

        return scan(step, np.float64(0.3), length=length)[0]

    peaks = []
    for g in f, grad(f):
        run = compiled(g, 2.5, 10**6)
        tracemalloc.start()
        result = run(2.5, 10**6)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert result == pytest.approx(1 / 2.5**2)
    assert capsys.readouterr().out.count("traced") == 2
    assert peaks[0] < 10**4
    assert peaks[1] < 4 * 8 * 10**6


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_dtypes_and_short_loops(wrap):
    single = Y.astype(np.float32)
    assert [x.dtype for x in wrap(smoothed)(0.5, single)] == [np.float32] * 2
    assert_same(wrap(smoothed)(0.5, single[:0]), (np.float32(0), single[:0]))
    assert_same(wrap(smoothed)(0.5, Y[:1]), (Y[0], Y[:1]))
    assert_same(wrap(smoothed)(0.5, np.array([4, 2])), (np.float64(4), np.array([4.0, 4.0])))
    flags = wrap(lambda x: scan(lambda on, x: (on ^ (x > 0), on), False, x))(Y)[1]
    np.testing.assert_array_equal(flags[1:], np.cumsum(Y > 0)[:-1] % 2)


def test_pandas_and_ragged_arrays():
    def f(table):
        return scan(lambda c, row: (c + row[0] * row[1], None), 0.0, table)[0]

    table = pd.DataFrame(Y.reshape(30, 2), columns=[1, 0])
    assert_same(f(table), np.sum(Y[::2] * Y[1::2]))
    np.testing.assert_array_equal(grad(f)(table), Y.reshape(30, 2)[:, ::-1])
    rows = nbops.ragged.constant([[1.0, 2.0], [3.0]])
    assert jit(lambda r: scan(lambda c, x: (c * x, None), r, np.array([2.0, 3.0]))[0])(rows).to_list() == [
        [6, 12],
        [18],
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_pythons_numbers_become_numpys(wrap):
    x = np.arange(1, 5, dtype=np.float32)
    signed = wrap(lambda x: scan(lambda on, x: (~on, np.where(on, x, -x)), True, x))(x)
    assert_same(signed, (np.True_, x * np.float32([1, -1, 1, -1])))
    assert_same(wrap(lambda x: scan(lambda c, x: (c + x, c), 0.0, x))(x), (x.sum(), np.cumsum(x) - x))
    last, ys = wrap(lambda x: scan(lambda c, x: (c + x, 0 if x < 2 else c / 2), 0, x))(x.astype(float))
    assert_same((last, ys), (np.float64(10), np.array([0, 0.5, 1.5, 3])))
    assert (
        wrap(lambda a: scan(lambda c, x: ((c[1] * a, x), None), (0.0, 0.0), x)[0][0])(np.float64(0.1))
        == 3 * 0.1
    )


def test_each_step_takes_its_own_path():
    """Distributions choose their methods by the values, and an index is in range only on its own path."""
    xs = np.array([-2.0, 2, 5, -3, 0, 1e9, np.inf])
    agrees(lambda xs: scan(lambda c, x: (c, StudentT(4.0).log_cdf(x)), None, xs)[1], xs)
    agrees(
        value_and_grad(lambda t: scan(lambda h, k: (h * t[k] if k < 3 else h + 1, None), 1.0, COUNTS)[0]),
        THETA,
    )


@pytest.mark.parametrize("gap", ["if", "where"])
def test_a_solve_beside_missing_values(gap):
    def f(t):
        def step(h, y):
            if gap == "if" and np.isnan(y):
                return h, None
            new = np.linalg.solve(np.outer(t[:2], t[1:]) + np.eye(2), h / 2 + y)
            return np.where(np.isnan(y), h, new), None

        return scan(step, np.ones(2), WITH_GAPS)[0].sum()

    agrees(value_and_grad(f), THETA)


def test_ratings_and_the_likeliest_path():
    def ratings(t):
        def step(rating, game):
            i, j, y = game
            surprise = y - np.tanh(rating[i] - rating[j])
            rating[i] += t[0] * surprise
            rating[1:] *= t[1]
            return rating, surprise**2

        return scan(step, np.zeros(9) * t[2], (COUNTS, COUNTS[::-1], Y))[1].sum()

    def viterbi(moves):
        def step(best, y):
            scores = best[:, None] + moves
            return scores.max(axis=0) - (y - THETA) ** 2, scores.argmax(axis=0)

        last, pointers = scan(step, np.zeros(3), WITH_GAPS[4:] if moves[0, 0] else Y)
        return scan(lambda state, row: (row[state], state), last.argmax(), pointers, reverse=True)[1]

    agrees(value_and_grad(ratings), THETA)
    agrees(viterbi, np.outer(THETA, THETA))
    agrees(viterbi, np.eye(3) - 1)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_rows_are_not_written_to(wrap):
    def step(c, x):
        x -= c
        return x, None

    xs = np.ones((3, 2))
    assert_same(wrap(lambda xs: scan(step, np.full(2, 0.25), xs)[0])(xs), np.full(2, 0.75))
    assert np.all(xs == 1)
    assert scan(lambda c, a: (np.linalg.solve(a, c), c), np.ones(2), np.ones((0, 2, 2)))[1].shape == (0, 2)


def test_the_first_carry_is_not_written_to():
    def step(state, x):
        state += x
        return state, state

    start = np.zeros(2)
    assert_same(scan(step, start, np.ones((3, 2)))[1], np.cumsum(np.ones((3, 2)), 0))
    assert not start.any()


@pytest.mark.parametrize("wrap", [lambda f: f, jit, lambda f: jit(grad(f))])
@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (
            lambda t: scan(lambda c, x: ({"h": c["h"] + t}, x), {"h": t[0]}, Y),
            TypeError,
            r"carry\['h'\].*\(\).*\(3,\)",
        ),
        (lambda t: scan(lambda c, x: (c * x, x), t.astype("f"), Y), TypeError, "carry.*float32.*float64"),
        (lambda t: scan(lambda c, x: ((c, c), x), [t], Y), TypeError, "structure"),
        (lambda t: scan(lambda c, x: c, t, Y), TypeError, "pair"),
        (lambda t: scan(lambda c, x: (c, t[: 1 + (x > 0)]), t, Y), TypeError, r"y must.*\(2,\).*\(1,\)"),
        (lambda t: scan(None, t, (Y, {"u": t})), ValueError, r"xs\[0\].*\(60,\).*xs\[1\]\['u'\].*\(3,\)"),
        (lambda t: scan(None, t, Y, length=3), ValueError, r"length is 3.*\(60,\)"),
        (lambda t: scan(None, t, [nbops.ragged.constant([[1.0], []])]), TypeError, r"xs\[0\] is a Ragged"),
        (lambda t: scan(None, t), ValueError, "xs or a length"),
        (lambda t: scan(None, t, length=-1), ValueError, "negative"),
        (lambda t: scan(None, t, t[0]), ValueError, "scalar"),
        (lambda t: scan(lambda c, k: (c + t[k], c), t[0], COUNTS), IndexError, "out of bounds"),
    ],
)
def test_mistakes_are_named(wrap, f, error, message):
    with pytest.raises(error, match=message):
        wrap(f)(THETA)


def test_an_error_at_a_later_step_leaves_the_function_usable():
    def f(a):
        return scan(lambda m, _: (m - np.eye(2), np.linalg.inv(m)), a, length=5)[1]

    jitted, good = jit(f), np.diag([0.5, 9.0])
    assert_same(jitted(good), f(good))
    with pytest.raises(np.linalg.LinAlgError):
        jitted(np.diag([3.0, 9.0]))
    assert_same(jitted(good), f(good))


def escaping(t):
    seen = []
    scan(lambda h, y: (seen.append(h) or h * t[1] + y, None), t[0], Y)
    return seen[-1]


def writing_outside(t):
    total = t * 1

    def step(h, y):
        total[0] += t[1]
        return h + total[0] * y, None

    return scan(step, t[0], Y)[0]


@pytest.mark.parametrize("transform", [lambda f: f, value_and_grad])
@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (escaping, "changes something that it closes over"),
        (writing_outside, "closes over"),
        (
            lambda t: scan(lambda h, y: (h * t[1] + float(nbops.stop_gradient(h)) / 9, h), t[0], Y)[0],
            "reads a float",
        ),
        (lambda t: scan(lambda h, i: (h * t[1] + Y[i], h), t[0], np.arange(60))[0], "paths"),
    ],
)
def test_what_is_not_compiled_is_right_and_explained(transform, f, reason):
    jitted = jit(transform(f))
    assert_same(jitted(THETA), transform(f)(THETA))
    assert re.search(reason, jitted.explain(THETA))


@pytest.mark.parametrize(
    "g",
    [
        grad(
            lambda a: scan(
                lambda h, x: (np.where(x, np.sqrt(h), h * h), None), a - 1, np.array([True, False])
            )[0]
        ),
        grad(lambda a: scan(lambda h, _: (h * h, None), np.sqrt(a - 1), length=2)[0]),
        grad(lambda a: np.sqrt(scan(lambda h, _: (h * h, None), a - 1, length=2)[0])),
        grad(lambda a: scan(lambda h, x: (x * x, h), 0.0, np.sqrt(a - np.arange(2.0)[::-1]))[1][1]),
        grad(grad(lambda a: scan(lambda h, _: (abs(h), None), a - 1, length=2)[0] ** 2)),
        grad(grad(lambda a: scan(lambda h, _: (h * h, None), abs(a - 1), length=1)[0])),
    ],
)
def test_poles_and_kinks_are_as_without_jit(g):
    jitted = jit(g)
    for a in 1.5, 1.0:
        assert_same(jitted(a), g(a))
    assert_same(jit(g)(1.0), g(1.0))


_UPDATES = [
    lambda a, b, x, t: np.tanh(a * t[0] + x),
    lambda a, b, x, t: a + b * x,
    lambda a, b, x, t: a,
    lambda a, b, x, t: b,
    lambda a, b, x, t: np.where(x > 0, a * t[1], np.cos(b)),
    lambda a, b, x, t: a - np.sum(b) / 99 if np.sum(x) > 0 else np.sin(a + t[2]),
    lambda a, b, x, t: xp.full(a.shape, t[2]),
    lambda a, b, x, t: x,
]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(_UPDATES), min_size=3, max_size=3),
    st.sampled_from([(), (2,), (3, 2), (41,)]),
    st.sampled_from([1, 2, 7, 17, 40]),
    st.booleans(),
    st.booleans(),
)
def test_random_bodies(updates, shape, length, reverse, is_second):
    xs = np.random.default_rng(length).normal(size=(length, *shape))

    def f(t, xs):
        def step(state, x):
            a, b = state
            return (updates[0](a, b, x, t), updates[1](b, a, x, t)), updates[2](a, b, x, t)

        (a, b), ys = scan(step, (xs[0] * t[0], np.ones(shape)), xs, reverse=reverse)
        return np.sum(np.sin(a) * b) + np.sum(ys * xs)

    g = value_and_grad(f, (0, 1))
    agrees(grad(lambda t, xs: np.sum(np.sin(g(t, xs)[1][0]))) if is_second else g, THETA, xs, tolerance=4096)


@pytest.mark.parametrize("backward", [lambda x, g: (g + 0.1 * x,), lambda x, g: (g / abs(x - 4),)])
@pytest.mark.parametrize("is_inside", [True, False])
@np.errstate(all="ignore")
def test_a_rule_is_not_run_for_a_carry_that_nothing_uses(backward, is_inside):
    """The first rule is not linear. The second has a pole at 4, which is the first and the last carry."""
    rule = nbops.custom_vjp(lambda x: x)
    rule.defvjp(lambda x: (x, x), backward)

    def f(t, xs):
        if is_inside:
            return scan(lambda c, x: (rule(c + x), c), t, xs)[1].sum()
        return scan(lambda c, x: (2 * c, x * t), rule(t + 4), xs)[1].sum()

    jitted = jit(grad(f))
    for t in (0.5, 0.0, 0.0):
        assert_same(jitted(t, np.ones(4)), grad(f)(t, np.ones(4)))


@pytest.mark.parametrize(
    "terms", [(1e308, -1e308, 1, 0), (1e16, -1e16, 1, 0), (1e308, 1e308, -1e308, -1e308)]
)
@np.errstate(over="ignore")
def test_a_total_is_added_in_the_order_of_the_loop(terms):
    run = agrees(lambda xs: scan(lambda total, x: (total + x, None), 0.0, xs)[0], np.ones(200))
    assert run(np.tile(terms, 50)) == list(itertools.accumulate(terms * 50))[-1]
