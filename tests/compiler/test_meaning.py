"""`jit(f)` has the results and the exceptions of `f`."""

import math
import multiprocessing
import operator
import pickle
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special

import nbops
from nbops import distributions, linalg, ragged, special
from tests.compiler.checks import agrees, assert_same, compiled

rng = np.random.default_rng(0)
X = rng.normal(size=101)
COMPILED_BY_NUMBA = numba.njit(lambda x: x * 2)


class Pair(NamedTuple):
    first: object
    second: object


def same_on(f, *points):
    """Twice over, so that each variant is also found again."""
    jitted = nbops.jit(f)
    for args in 2 * [point if type(point) is tuple else (point,) for point in points]:
        with np.errstate(all="ignore"):
            assert_same(jitted(*args), f(*args))
    return jitted


def test_trees_keywords_and_settings():
    def f(tree, power, *, shift=0.0, name=None):
        return {"sum": Pair(tree["a"][0] ** power + shift, name), "same": [tree["b"].first, 3]}

    jitted = nbops.jit(f)
    for power, shift in (2, 1.5), (3, 2.5), (2, -1.0):
        tree = {"a": [rng.normal(size=40)], "b": Pair(np.float32(shift), None)}
        assert_same(jitted(tree, power, shift=shift, name="x"), f(tree, power, shift=shift, name="x"))
    assert jitted.explain(tree, 2, shift=9.0, name="x").startswith("Compiled, as 1 of 1")


def test_results_are_the_callers_own():
    constant = np.arange(40.0)
    jitted = nbops.jit(lambda x: (x, x[::2], y := x + 1, y, constant, np.sort(x), np.atleast_2d(x)))
    results = [*jitted(X), *jitted(X), X, constant]
    assert all(y.flags.writeable for y in results)
    assert not any(np.shares_memory(y, z) for i, y in enumerate(results) for z in results[:i])


def test_what_is_captured_is_read_once():
    data = np.ones(50)
    jitted = nbops.jit(lambda x: (x * data).sum())
    assert jitted(2.0) == 100
    data[:] = 7
    assert jitted(3.0) == 150


def test_a_buffer_that_changes_during_the_trace():
    def f(x):
        buffer, total = np.zeros(101), 0
        for i in range(3):
            buffer[i] = i + 1
            total = total + buffer * x
        return total

    agrees(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.exp(x) if x.sum() > 0 else np.cos(x),
        lambda x: x[x > 0] * 2,
        lambda x: x[: int(abs(x[0]) * 10)],
        lambda x: x[np.argmax(x)] * x,
        lambda x: math.exp(x[0]) + x,
        lambda x: np.asarray(x) + x.tolist()[3],
        lambda x: X[np.argsort(x)],
        lambda x: f"{x[0]:.2f}",
        lambda x: x.astype(int) if isinstance(x, np.ndarray) and isinstance(x[0], float) else None,
        lambda x: np.unique(np.round(x)),
        lambda x: np.count_nonzero(x > 0),
        lambda x: scipy.special.gammaln(x * x) + scipy.special.jv(1, x),
        lambda x: np.apply_along_axis(lambda row: row * x[0], 0, x),
        lambda x: pd.Series(X).mul(x).to_numpy(),
        lambda x: np.fft.rfft(x) * 2,
        lambda x: (x * 2)[1:].base.sum(),
        lambda x: COMPILED_BY_NUMBA(x[0]) + x,
        lambda x: COMPILED_BY_NUMBA(x),
        lambda x: x.sum() / len(np.where(x > 0)[0]),
        lambda x: np.repeat(x, (x > 0) + 0).size + np.tile(x, np.argmin(x)).size,
        lambda x: np.zeros_like(x, shape=np.argmax(x)),
        lambda x: np.ones_like(x, None, "K", True, np.argmax(x)),
        lambda x: np.sum(x, keepdims=np.argmax(x) % 2),
        lambda x: [1.0] * np.argmax(x),
        lambda x: [(np.iterable(y), hasattr(y, "__len__"), isinstance(y, Iterable)) for y in (x, x[0])],
        lambda x: ((x > 0) ** 2, scipy.special.xlogy(2, abs(x).astype("f4"))),
    ],
)
def test_python_that_reads_values(f):
    same_on(f, *(rng.normal(size=101) + shift for shift in (1, -1, 0, 0)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, s: nbops.numpy.asarray(x) * nbops.numpy.array([[x[0]], [s]]) + nbops.numpy.full(1, s),
        lambda x, s: special.logsumexp([x[0], x[1]]) + nbops.numpy.sum([x[2], nbops.numpy.array(s)]),
        lambda x, s: x[: int(s)] if s and s != "auto" else None,
        lambda x, s: np.clip(x, -s * math.inf, s)[: np.argmax(x > 0)],
        lambda x, s: x[:4].reshape(2, 2).trace(),
        lambda x, s: nbops.grad(lambda x: np.sort(np.sin(9 * x)) @ X + x[np.sin(9 * x).argmax()])(x),
        lambda x, s: linalg.solve_toeplitz(np.exp(-s * np.arange(101)), x),
    ],
)
def test_python_that_needs_no_guard_on_a_whole_value(f):
    assert_same(compiled(f, X, 2.25)(2 * X, 2.5), f(2 * X, 2.5))


def test_writes_to_views_of_a_long_column():
    def f(x):
        y = x * 1
        y[1:] += 1
        y.T[0, ::2] += 2
        return y

    agrees(f, np.arange(9000.0)[:, None], calls=2)


def test_a_function_among_the_results_is_never_stale():
    jitted = nbops.jit(lambda x: nbops.vjp(lambda z: (z**2).sum(), x))
    for x in X, -X:
        assert_same(jitted(x)[1](1.0)[0], 2 * x)


@pytest.mark.parametrize("change", [lambda p: p.update(w=p["w"] * 2), lambda p: p["seen"].append(1)])
def test_a_change_to_a_container_happens(change):
    jitted, ours, theirs = nbops.jit(change), {"w": X, "seen": []}, {"w": X, "seen": []}
    for _ in range(2):
        jitted(ours), change(theirs)
        assert_same(ours, theirs)


def test_numpy_is_told_to_raise():
    jitted = nbops.jit(np.log)
    jitted(X)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        jitted(X)


def test_a_write_that_shows_in_one_layout_only():
    def f(x):
        (y := x * 2).ravel()[1] = 0
        return y

    same_on(f, x := X[:100].reshape(10, 10), np.asfortranarray(x))


def test_captured_pandas_data():
    column = pd.Series(X)
    jitted = same_on(nbops.value_and_grad(lambda t: np.exp(column * t).sum()), 0.5, 1.0)
    assert ".to_numpy() (test_meaning.py" in jitted.explain(0.5)


def test_a_while_loop():
    def root(a):
        x = a
        while abs(x * x - a).max() > 1e-9:
            x = (x + a / x) / 2
        return x

    same_on(root, X**2 + 1, X**2 + 1.001, X**2 + 1e6)


def test_writes_show_in_views_and_bases():
    def f(x):
        y = x.reshape(10, 10) * 2
        row, column, total = y[1], y.T[2], x[0]
        row += 1
        column[3:5] = x[:2]
        y[y > 1] = 0.5
        y[0][0] = -1
        kept = total
        total += 1
        return y, row, column, kept, total

    agrees(f, X[:100], calls=4)


@pytest.mark.parametrize("write", [lambda x: x.fill(1), lambda x: np.copyto(x, 1), lambda x: x.put(0, 1)])
def test_a_write_to_an_argument_happens(write):
    jitted = nbops.jit(write)
    for _ in range(3):
        jitted(x := np.zeros(3))
        assert x[0] == 1


def test_a_write_to_a_plain_array_and_a_swallowed_failure():
    def f(x):
        total = np.zeros(101)
        try:
            total += x
        except BaseException:
            return None
        return total

    assert "a = a + b" in same_on(f, X, -X).explain(X)


def test_python_floats_stay_pythons():
    def f(x, s):
        t = 1 / (s * s - 1)
        return x * t, t, t > 0, distributions.Normal(x, s).log_prob(t), np.exp(s) * x

    jitted = same_on(f, (X.astype("f4"), 2.0), (X.astype("f4"), 0.5))
    with pytest.raises(ZeroDivisionError):
        jitted(X.astype("f4"), 1.0)
    same_on(nbops.value_and_grad(lambda s, x: (s * x).sum()), (2.0, X.astype("f4")))


@pytest.mark.parametrize(
    ("f", "good", "bad", "error"),
    [
        (lambda i: (np.sin(i)[i]).sum(), np.arange(-50, 50), np.arange(100) * 10**12, IndexError),
        (lambda a: linalg.solve(a, X[:2]), np.eye(2), np.ones((2, 2)), np.linalg.LinAlgError),
        (lambda a: (np.linalg.inv(a), a)[1], np.eye(2), np.ones((2, 2)), np.linalg.LinAlgError),
        (lambda s: distributions.Normal(0, s, validate_args=True).cdf(X), X**2, X, ValueError),
        (lambda i: nbops.indexing.segment_sum(X, i, 3), np.zeros(101, int), np.full(101, 3), IndexError),
        (
            lambda i: np.zeros_like(i, "i1").__setitem__(0, i[0]),
            np.ones(2, int),
            np.full(2, 300),
            OverflowError,
        ),
        (lambda i: i**i, np.arange(3), -np.arange(3), ValueError),
    ],
)
@pytest.mark.parametrize("bad_first", [False, True])
def test_errors_are_the_functions_own_and_leave_it_usable(f, good, bad, error, bad_first):
    jitted = nbops.jit(f)
    with pytest.raises(error) as expected:
        f(bad)
    for x in [bad] * bad_first + [good, bad, good]:
        if x is good:
            assert_same(jitted(good), f(good))
            continue
        with pytest.raises(error) as caught:
            jitted(bad)
        assert str(caught.value) == str(expected.value)
    assert jitted.explain(good).startswith("Compiled")


@pytest.mark.parametrize(
    "f",
    [
        lambda v: (np.sqrt(v) ** 2).sum(),
        lambda v: np.where(v > 0, np.log(v), 0).sum(),
        lambda v: (0 * np.sqrt(v)).sum() + special.expit(1000 * v).sum(),
        lambda v: np.nansum(v * np.where(X > 1, np.nan, X)),
        lambda v: np.log1p(np.exp(-abs(v))).sum() + np.maximum(v, 0).sum(),
        lambda v: np.where(X > 1, 0, np.where(X[:, None] > 1, np.nan, X[:, None] + X[:3]) @ v[:3]).sum(),
    ],
)
def test_zeros_poles_and_kinks(f):
    ordinary, edge = X**2, np.where(X > 0, X, 0)
    for points in (ordinary, edge), (edge, ordinary):
        same_on(nbops.value_and_grad(f), *points)
        same_on(lambda v: nbops.hvp(f, v, X), *points)


def test_an_extremum_finds_its_element_in_another_loop():
    rows = rng.normal(size=(37, 3))
    f = nbops.grad(lambda b: np.max(rows @ b) + np.abs(rows * b).max(1).sum() + (rows * b).sum(1).min())
    run = compiled(f, X[:3])
    for b in rng.normal(size=(50, 3)):
        assert_same(run(b), f(b))


@pytest.mark.parametrize("op", [operator.mul, operator.sub, operator.truediv, operator.pow, np.logaddexp])
def test_a_float_argument_does_not_widen_a_traced_float32(op):
    agrees(nbops.value_and_grad(lambda x, s: np.sum(op(x, s) + op(s, x))), abs(X).astype("f4"), 2.5)


def test_labels_as_an_argument():
    f = nbops.value_and_grad(lambda x, labels: -special.log_softmax(x, 1)[np.arange(50), labels].mean())
    x, (first, second) = rng.normal(size=(50, 4)), rng.integers(4, size=(2, 50))
    assert_same(compiled(f, x, first)(x, second), f(x, second))


def test_nesting():
    def f(x):
        return np.sum(np.sin(x) * x)

    jitted = nbops.jit(f)
    jitted(X)
    assert_same(nbops.grad(jitted)(X), nbops.grad(f)(X))
    agrees(lambda x: jitted(2 * x) + nbops.grad(jitted)(x), X)
    agrees(nbops.hessian(jitted), X[:5])
    assert_same(nbops.grad(lambda w: nbops.jit(lambda x: (x * w).sum())(X))(2.0), X.sum())


def test_ragged_arguments_and_results():
    def f(r, w):
        return special.softmax(r * w, axis=1), np.sum(r, axis=1)

    jitted = nbops.jit(f)
    for lengths in 2 * [[1, 100], [100, 1], [0, 101]]:
        r = ragged.from_row_lengths(rng.normal(size=101), lengths)
        assert_same(got := jitted(r, 2.0), f(r, 2.0))
        assert got[0].row_lengths().tolist() == lengths
    assert jitted.explain(r, 1.0).startswith("Compiled")


def test_an_argument_that_may_change_is_never_stale():
    class Model:
        scale = 2.0

    jitted, model = nbops.jit(lambda m, x: m.scale * x), Model()
    assert jitted(model, 1.0) == 2
    model.scale = 3.0
    assert jitted(model, 1.0) == 3
    draw = nbops.jit(lambda generator, x: x + generator.random())
    assert draw(rng, 1.0) != draw(rng, 1.0)
    sample = nbops.jit(lambda loc: distributions.Normal(loc).sample(rng))
    assert len({float(sample(X)[0]) for _ in range(4)}) == 4


def test_equal_settings_of_other_types_are_other_variants():
    same_on(lambda x, n: x * n, *((np.arange(3, dtype="i1"), n) for n in (1, True, np.int64(1), 1 + 0j)))


@pytest.mark.parametrize(
    "hold", [np.asfortranarray, lambda x: x[::-1, ::2], lambda x: x.astype(">f8"), pd.DataFrame]
)
def test_layouts(hold):
    x = rng.normal(size=(50, 6))
    same_on(lambda x: np.asarray(np.exp(x).sum(axis=0)), hold(x), hold(-x))


class Fit:
    def __init__(self, data):
        self.data = data

    @nbops.jit
    def loss(self, w):
        return ((self.data - w) ** 2).sum()


def test_methods():
    fits = Fit(X), Fit(2 * X)
    for fit in 2 * fits:
        assert_same(fit.loss(1.0), ((fit.data - 1) ** 2).sum())
    assert "Loops: 1" in fits[0].loss.explain(1.0)
    assert_same(pickle.loads(pickle.dumps(fits[1].loss))(1.0), fits[1].loss(1.0))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_it_pickles_and_serves_an_optimiser():
    jitted = pickle.loads(pickle.dumps(nbops.jit(nbops.value_and_grad(rosenbrock))))
    found = scipy.optimize.minimize(jitted, np.full(40, 0.5), jac=True, method="L-BFGS-B", tol=1e-14)
    np.testing.assert_allclose(found.x, 1, atol=1e-5)


def test_a_traced_array_that_is_kept_is_plain_afterwards():
    kept = []
    nbops.jit(lambda x: kept.append(2 * x))(X)
    assert_same(kept[0] + 1, 2 * X + 1)
    nbops.jit(lambda s: kept.append(2 * s))(1.25)
    assert (int(kept[1]), bool(kept[1])) == (2, True)
    assert_same(nbops.jit(lambda x: x + kept[0])(X), 3 * X)


ROWS = rng.normal(size=300_000)
GROUPS = rng.integers(50, size=len(ROWS))
LARGE = nbops.value_and_grad(lambda t: np.sum(np.exp(t[GROUPS] * ROWS) / 3))


def test_bits_are_the_same_for_any_number_of_threads(threads):
    run, found = compiled(LARGE, X[:50]), set()
    assert max(loop.parts for loop in run.program.loops) > 1
    for count in 1, 2, 5:
        threads(count)
        found.add(np.hstack(run(X[:50])).tobytes())
    assert len(found) == 1


def test_a_guard_fails_on_whichever_thread_meets_it(threads):
    threads(4)
    x = np.ones(200_000)
    run = compiled(lambda x: np.exp(x).sum() if (x > 0).all() else 0.0, x)
    for place in range(0, len(x), 499):
        x[place] = -1
        assert run(x) is None
        x[place] = 2
        assert run(x) == pytest.approx(np.exp(x).sum(), rel=1e-14)


def test_a_function_that_draws_for_itself_draws_anew_at_each_call():
    own = np.random.default_rng(1)
    noisy = nbops.jit(lambda x: x + own.normal())
    assert len({noisy(1.0) for _ in range(8)}) == 8
    assert "draws random numbers" in noisy.explain(1.0)


def test_many_threads_at_once():
    jitted, points = nbops.jit(LARGE), rng.normal(size=(24, 50))
    with ThreadPoolExecutor(6) as pool:
        for got, point in zip(pool.map(jitted, points), points):
            assert_same(got, LARGE(point))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork():
    jitted = nbops.jit(LARGE)
    expected = jitted(X[:50])

    def child():
        assert_same(jitted(X[:50]), expected, 0)
        assert_same(nbops.jit(np.exp)(X), np.exp(X))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_long_sums_keep_their_digits():
    for dtype in np.float64, np.float32:
        x = np.full(10**6 + 1, 0.1, dtype)
        assert compiled(np.sum, x)(x) == pytest.approx(
            math.fsum(x.tolist()), rel=4 * float(np.finfo(dtype).eps)
        )


def test_an_exponent_beside_a_plain_base_is_not_read():
    run = agrees(lambda y: np.arange(1.0, 4.0) ** y, np.ones(3))
    assert_same(run(np.full(3, 2.0)), np.array([1.0, 4.0, 9.0]))
