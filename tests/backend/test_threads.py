import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbops
from nbops._backend import run_chunks

MILLISECOND = 1e6


def edges(start, stop):
    return start, stop


@given(st.integers(0, 10**6), st.floats(0, 1e4), st.integers(1, 100))
def test_chunks_tile_the_range(count, cost, grain):
    starts, stops = zip(*run_chunks(edges, count, cost, grain=grain))
    assert (*starts, count) == (0, *stops)
    assert all(start % grain == 0 for start in starts)


def test_edges_do_not_depend_on_the_threads(threads):
    found = set()
    for count in (1, 2, 7):
        threads(count)
        assert nbops.get_num_threads() == count
        found.add(tuple(run_chunks(edges, 1000, MILLISECOND)))
    assert len(found) == 1


def meet_in_two_threads():
    """Returns only if two chunks run at the same time."""
    barrier = threading.Barrier(2)
    return sorted(run_chunks(lambda start, stop: barrier.wait(60), 2, 10 * MILLISECOND))


def test_large_work_is_shared_and_small_work_is_not(threads):
    threads(2)
    assert meet_in_two_threads() == [0, 1]
    assert run_chunks(lambda start, stop: threading.get_ident(), 1000, 1) == [threading.get_ident()]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_pool_works_in_a_forked_child(threads):
    threads(2)
    meet_in_two_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(meet_in_two_threads).get(120) == [0, 1]


def test_many_callers_and_nested_calls(threads):
    def count(start, stop):
        return sum(run_chunks(lambda first, last: last - first, (stop - start) * 10, MILLISECOND))

    threads(2)
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(lambda n: sum(run_chunks(count, n, MILLISECOND)), range(40))) == list(
            range(0, 400, 10)
        )


@pytest.mark.parametrize("failing", [0, 99])
def test_an_exception_reaches_the_caller(failing):
    with pytest.raises(ZeroDivisionError):
        run_chunks(lambda start, stop: 1 / (start - failing), 100, 10 * MILLISECOND)


@pytest.mark.parametrize("count", [0, -1, 10**6, 1.5, "2"])
def test_bad_thread_counts(count):
    with pytest.raises((ValueError, TypeError)):
        nbops.set_num_threads(count)


def test_the_environment_sets_the_count_and_work_may_run_at_exit():
    def run(setting):
        program = """
import atexit, nbops
atexit.register(lambda: print(nbops.get_num_threads(), len(nbops._backend.run_chunks(max, 8, 1e7))))
"""
        environment = os.environ | {"NBOPS_NUM_THREADS": setting}
        return subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )

    assert run("3").stdout == "3 8\n"
    assert "NBOPS_NUM_THREADS must be" in run("many").stderr


@pytest.mark.parametrize(
    ("own", "share", "expected"), [("", "2", 2), ("", "99", 8), ("", "4,2", 8), ("", "0", 8), ("3", "1", 3)]
)
def test_the_default_is_at_most_the_share_that_openmp_is_given(monkeypatch, own, share, expected):
    monkeypatch.setattr("numba.config.NUMBA_DEFAULT_NUM_THREADS", 8)
    monkeypatch.setenv("NBOPS_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    assert nbops._backend.threads._threads_from_environment() == expected
