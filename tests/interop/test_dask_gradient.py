"""`value_and_grad` over chunks, and the threads that tasks use, on Dask's local schedulers."""

import doctest
import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

dask = pytest.importorskip("dask")
import dask.array as da  # noqa: E402

import nbops  # noqa: E402
from nbops._backend import run_chunks  # noqa: E402
from nbops._backend import threads as pool  # noqa: E402
from nbops.interop.dask import value_and_grad  # noqa: E402
from tests.interop.lazy import chunked, filtered, never_computing  # noqa: E402

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 4)), RNG.normal(size=30)


def squares(beta, x, y):
    return np.sum((x @ beta - y) ** 2)


@pytest.mark.parametrize(
    "data",
    [(chunked(X, (7, 2)), chunked(Y, 4)), (chunked(X, -1), chunked(Y, -1)), (filtered(X), filtered(Y))],
    ids=["unequal chunks", "one chunk", "unknown lengths"],
)
def test_least_squares(data):
    beta = np.arange(4.0)
    value, gradient = value_and_grad(squares, beta, *data)
    assert_allclose(value, np.sum((X @ beta - Y) ** 2), rtol=1e-14)
    assert_allclose(gradient, 2 * X.T @ (X @ beta - Y), rtol=1e-14)


def test_structures_and_dtypes_are_kept_and_other_arguments_pass_whole():
    def f(params, data, power, table, scalar):
        assert (power, table.shape, scalar) == (2, (30,), 5)
        return np.sum(abs(params["z"] * data["x"][:, 0] + params["rest"][0] * data["y"]) ** power)

    params = {"z": 1 + 2j, "rest": [np.float32(3), np.ones(2)]}
    data = {"x": chunked(X, 4), "y": chunked(Y, 4)}, 2, Y, chunked(5)
    value, gradient = value_and_grad(f, params, *data)
    expected_value, expected = nbops.value_and_grad(f)(params, *dask.compute(*data))
    assert_allclose([value, gradient["z"]], [expected_value, expected["z"]], rtol=1e-14)
    assert_allclose(gradient["rest"][0], expected["rest"][0], rtol=1e-6, strict=True)
    assert_allclose(gradient["rest"][1], np.zeros(2), strict=True)


def test_float32_is_summed_in_double_precision():
    x = RNG.random(300, np.float32)
    results = value_and_grad(lambda a, x: np.sum(a * x), np.float32(1), chunked(x, 1))
    assert [(type(y), y) for y in results] == [(np.float32, np.float32(math.fsum(x)))] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: value_and_grad(squares, X[0], X, Y), TypeError, "no Dask array"),
        (lambda: value_and_grad(squares, X[0], chunked(X), chunked(Y[:1])), ValueError, r"\(30, 4\), \(1,\)"),
        (lambda: value_and_grad(squares, X[0], chunked(X), filtered(Y)), ValueError, "compute_chunk_sizes"),
        (lambda: value_and_grad(squares, chunked(X[0]), chunked(X)), TypeError, "params"),
        (lambda: value_and_grad(squares, X[0], dask.delayed(X)), TypeError, "lazy Delayed"),
        (lambda: nbops.grad(lambda b: value_and_grad(squares, b, chunked(X))[0])(X[0]), TypeError, "traced"),
    ],
)
def test_errors_come_at_once(call, error, message):
    with never_computing(), pytest.raises(error, match=message):
        call()


def test_errors_from_a_chunk():
    y = chunked(Y, 10)
    with pytest.raises(TypeError, match="real scalar"):
        value_and_grad(np.multiply, 1.0, y)
    with pytest.raises(ValueError, match="equally many rows"):
        value_and_grad(lambda a, x, y: a, 1.0, y[y > 0], y[y > -9])


def test_a_task_keeps_to_its_thread_and_leaves_other_callers_theirs(threads):
    threads(4)
    inside, seen = threading.Barrier(2, timeout=30), []

    def f(a, x):
        inside.wait()
        seen.append(set(run_chunks(lambda *_: threading.get_ident(), 64, 1e7)) == {threading.get_ident()})
        seen.append(nbops.get_num_threads() == 1)
        inside.wait()
        return a

    caller = threading.Thread(target=value_and_grad, args=(f, 1.0, da.ones(1)))
    caller.start()
    inside.wait()
    assert nbops.get_num_threads() == 4
    inside.wait()
    caller.join()
    assert seen == [True, True]


def test_lazy_ops_hand_nothing_to_the_pool(threads, monkeypatch):
    threads(4)
    handed, x = [], da.full(2_000_000, 0.5, chunks=1_000_000)
    submit = pool._pool.submit
    monkeypatch.setattr(pool._pool, "submit", lambda *args: handed.append(args) or submit(*args))
    lazy = nbops.special.erf(x), nbops.special.logsumexp(x)
    for scheduler in ("threads", "sync"):
        dask.compute(lazy, scheduler=scheduler)
    assert not handed
    nbops.special.erf(x.compute())
    assert handed


def test_the_example_in_the_docstring():
    example = doctest.DocTestFinder().find(
        value_and_grad, globs={"np": np, "value_and_grad": value_and_grad}
    )[0]
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 2)


def test_a_jitted_function_is_traced_once_for_each_shape_of_chunk():
    traced = []

    @nbops.jit
    def f(beta, x, y):
        traced.append(len(x))
        return squares(beta, x, y)

    for beta in RNG.normal(size=(4, 4)):
        with dask.config.set(scheduler="sync"):
            value, gradient = value_and_grad(f, beta, chunked(X, 7), chunked(Y, 7))
        assert_allclose(value, np.sum((X @ beta - Y) ** 2), rtol=1e-14)
        assert_allclose(gradient, 2 * X.T @ (X @ beta - Y), rtol=1e-13)
    assert sorted(traced) == [2, 7]
