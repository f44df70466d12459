"""On a cluster of two worker processes."""

import os
import runpy
import signal
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

import nbops  # noqa: E402
from asv_bench import dask_memory  # noqa: E402
from nbops import distributions, indexing, linalg, operators, special  # noqa: E402
from nbops.interop.dask import value_and_grad  # noqa: E402
from nbops.numpy import nanvar  # noqa: E402

X = np.random.default_rng(0).uniform(0.1, 0.9, (40, 3))


@pytest.fixture(scope="module")
def client():
    # Dask sets the workers' variables in this process, for them to inherit.
    with mock.patch.dict(os.environ):
        os.environ.pop("NBOPS_NUM_THREADS", None)
        with dask_memory.two_workers() as cluster, distributed.Client(cluster) as client:
            yield client


def test_the_regression_of_the_demo(client):
    demo = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "top_coded_regression.py"))
    _, regressors, visits = demo["load"]()
    theta, _, log_likelihood = demo["fit"](regressors, visits)
    data = dask.persist(da.from_array(regressors, (5000, -1)), da.from_array(visits, 5000))
    objective = partial(value_and_grad, demo["negative_log_likelihood"])
    best = scipy.optimize.minimize(objective, 0 * theta, data, "BFGS", jac=True, options={"gtol": 1e-3})
    assert_allclose(best.x, theta, atol=1e-6)
    assert_allclose(-best.fun, log_likelihood, rtol=1e-13)


def test_each_worker_compiles_a_jitted_function_once(client):
    def f(w, x):
        worker = distributed.get_worker()
        worker.traces = getattr(worker, "traces", 0) + 1
        return np.sum(np.exp(w * x))

    jitted, x = nbops.jit(f), da.from_array(X, (4, 3)).persist()
    for w in 0.5, 1.0, 2.0:
        assert_allclose(value_and_grad(jitted, w, x), [np.exp(w * X).sum(), np.sum(X * np.exp(w * X))], 1e-14)
    assert max(client.run(lambda dask_worker: getattr(dask_worker, "traces", 0)).values()) == 1


def test_results_have_the_same_bits_as_without_a_cluster(client):
    def results(x):
        return [
            special.betainc(x, 2, X[0]),
            special.softmax(x, axis=0),
            nanvar(x, axis=0),
            linalg.slogdet(linalg.circulant(x)),
            operators.Diagonal(x).T.solvevec(X),
            distributions.Normal(x).sample(nbops.random.key(0), 2),
            indexing.segment_mean(x, np.arange(40) % 3),
            indexing.top_k(x, 9, axis=0),
        ]

    x = da.from_array(X, (4, 3))
    (expected,) = dask.compute(results(x), scheduler="sync")
    for source in (x, x.persist(), x.persist() + 0, x.rechunk((40, 1)).rechunk(x.chunks, method="p2p")):
        np.testing.assert_equal(dask.compute(results(source))[0], expected)


def test_a_worker_has_one_thread_also_for_tasks_that_are_not_ours(client):
    assert list(client.run(nbops.get_num_threads).values()) == [1, 1]


@pytest.mark.parametrize("name", ["value_and_grad", "nanvar", "softmax", "segment_mean"])
def test_memory_is_flat_at_ten_times_the_data(client, name):
    rows, count = 250_000, 8
    _, small, large = (
        dask_memory.peak_bytes(client, dask_memory.WORK[name], rows, n * count) for n in (1, 1, 10)
    )
    # To hold its half of the further data, a worker would need 72 MB more.
    assert large - small < 20e6


def test_the_measure_of_memory_sees_chunks_that_are_held(client):
    small, large = (
        dask_memory.peak_bytes(client, lambda x: (x - x.max()).max().compute(), 250_000, n) for n in (8, 80)
    )
    assert large - small > 40e6


def test_a_worker_that_is_killed_does_not_change_the_answer(client, tmp_path):
    marker, x = tmp_path / "killed", da.from_array(np.linspace(0.1, 0.9, 400), 10)
    workers = set(client.run(os.getpid).values())

    def f(theta, x):
        return special.log_betainc(theta[0], theta[1], x).sum()

    def dying_once(theta, x):
        if x[0] <= 0.5 <= x[-1] + 0.01 and os.getpid() in workers and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return f(theta, x)

    expected = value_and_grad(f, np.array([2.0, 3.0]), x)
    value, gradient = value_and_grad(dying_once, np.array([2.0, 3.0]), x)
    assert value == expected[0]
    assert_array_equal(gradient, expected[1])
    client.wait_for_workers(2, timeout=60)
    assert workers - set(client.run(os.getpid).values()) == {int(marker.read_text())}


def test_names_are_the_same_in_another_process(client):
    def names():
        x = da.ones((4, 2, 2), chunks=2)
        draws = distributions.Normal(x).sample(nbops.random.key(0))
        return [y.name for y in (draws, nanvar(x, ddof=1), special.softmax(x), linalg.inv(x))]

    assert list(client.run(names).values()) == [names()] * 2
