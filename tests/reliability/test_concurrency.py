"""Calls from many threads at once, and from the workers of process pools."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba.core.event
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops._backend import kernel, run_chunks
from tests.reliability.child import assert_all_pass
from tests.reliability.table import each_subject, value_and_gradients
from tests.test_cases import SIZE, arguments, assert_close

CALLERS = 8


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(before)


@each_subject
def test_eight_callers_share_a_function_and_the_pool(cases, threads, frequent_switches, monkeypatch):
    """Each caller has a size of its own, so that no shared buffer can hold the right answer by luck."""
    jobs = [(case, arguments(case, SIZE // 2 + caller % 2)) for case in cases for caller in range(CALLERS)]
    expected = [value_and_gradients(*job) for i, job in enumerate(jobs) if i % CALLERS < 2]
    # Even these small arrays are then cut up for the pool.
    monkeypatch.setattr("nbops._backend.threads._SHORTEST_CHUNK_NS", 50)
    monkeypatch.setattr("nbops._backend.threads._CHUNKS_WANTED", 3)
    threads(3)
    with ThreadPoolExecutor(CALLERS) as callers:
        for i, got in enumerate(callers.map(value_and_gradients, *zip(*jobs))):
            case = jobs[i][0]
            assert_close(got, expected[i // CALLERS * 2 + i % 2], case.dtypes[0], case.tolerance)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_starts_while_another_thread_computes(method, threads):
    threads(2)
    rng, finished = np.random.default_rng(0), threading.Event()
    x, rows = rng.random(10**6), nbops.ragged.from_row_lengths(rng.random(10**6), np.full(10**5, 10))
    calls = [
        (nbops.special.erf, (x,)),
        (nbops.distributions.Beta(2.0, 3.0).cdf, (x[: 10**5],)),
        (nbops.linalg.inv, (x.reshape(-1, 4, 4),)),
        (nbops.numpy.sum, (rows, 1)),
    ]
    expected = [function(*args) for function, args in calls]

    def compute():
        while not finished.is_set():
            assert_array_equal(nbops.special.erf(x), expected[0])

    with ThreadPoolExecutor(1) as background:
        computing = background.submit(compute)
        try:
            pool = multiprocessing.get_context(method).Pool(2)
        finally:
            finished.set()
        with pool:
            for result, wanted in zip([pool.apply_async(*call) for call in calls], expected):
                assert_array_equal(result.get(600), wanted)
        computing.result()


def test_a_child_forked_during_a_compilation_can_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("NBOPS_CACHE_DIR", str(tmp_path))
    compiling = threading.Event()

    class Announcing(numba.core.event.Listener):
        def on_start(self, event):
            compiling.set()

        on_end = on_start

    def compile_another():
        assert kernel(lambda x: 3 * x)(4) == 12

    with numba.core.event.install_listener("numba:compile", Announcing()), ThreadPoolExecutor(1) as thread:
        result = thread.submit(kernel(lambda x: 2 * x), 4)
        compiling.wait()
        assert_all_pass([("compile", compile_another)])
    assert result.result() == 8


def test_the_caller_does_it_all_when_no_thread_can_start(threads, tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    threads(4)
    monkeypatch.setenv("NBOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run_chunks(kernel(lambda start, stop: stop - start), 8, 1e7) == [1] * 8
