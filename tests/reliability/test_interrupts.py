"""Ctrl-C ends a call long before its work is done, and the library works afterwards."""

import gc
import itertools
import os
import signal
import threading

import numba.core.event
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbops
import nbops.numpy as nnp
from nbops._backend import kernel, run_chunks
from nbops.linalg import solve_toeplitz
from nbops.linalg._toeplitz import cauchy, levinson
from tests.reliability.child import assert_all_pass


def in_child(test):
    """The child takes the signals, and its cap on CPU time ends a call that does not stop."""

    def run():
        # Hypothesis leaves one behind, and Python drops an interrupt that falls in it.
        gc.callbacks.clear()
        for number in (signal.SIGINT, signal.SIGVTALRM):
            signal.signal(number, signal.default_int_handler)
        nbops.set_num_threads(2)
        test()
        both = threading.Barrier(2)
        assert sorted(run_chunks(lambda start, stop: both.wait(), 2, 1e7)) == [0, 1]

    assert_all_pass([("interrupted", run)])


def interrupt_after(cpu_seconds, function, *args, **kwargs):
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    with pytest.raises(KeyboardInterrupt):
        function(*args, **kwargs)


def test_an_elementwise_call_leaves_most_of_its_output_unwritten():
    expected = nbops.special.betaincinv(2.0, 3.0, np.full(10, 0.3))

    def test():
        out = np.zeros(2**27)
        interrupt_after(0.1, nbops.special.betaincinv, 2.0, 3.0, np.broadcast_to(0.3, out.shape), out=out)
        assert 0 < np.count_nonzero(out[:: 2**14]) < 2**13 // 4
        assert (nbops.special.betaincinv(2.0, 3.0, np.full(10**4, 0.3)) == expected[0]).all()

    in_child(test)


@pytest.mark.parametrize("axis", [None, 1])
def test_a_reduction_that_would_take_hours(axis):
    x = np.arange(8.0)[:, None]
    nnp.nanmean(np.broadcast_to(x, (8, 2**16)), axis)

    def test():
        interrupt_after(0.1, nnp.nanmean, np.broadcast_to(x, (8, 2**39)), axis)
        assert nnp.nanmean(np.broadcast_to(x, (8, 2**18))) == 3.5

    in_child(test)


@pytest.mark.parametrize(("module", "step"), [(levinson, "levinson"), (cauchy, "eliminate")])
def test_a_pool_thread_leaves_its_toeplitz_system_unfinished(module, step, monkeypatch):
    """Two systems, one for each thread. A zero on the diagonal sends them on to the pivoted method."""
    column, original, taken = np.eye(1, 2**15, 2**14)[[0, 0]], getattr(module, step), itertools.count()
    assert_allclose(solve_toeplitz(np.eye(1, 300, 150)[0], np.ones(300)), 1)

    def slow_step(*args):
        if threading.current_thread() is not threading.main_thread() and next(taken) == 0:
            os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait(0.01)
        original(*args)

    def test():
        with pytest.raises(KeyboardInterrupt):
            solve_toeplitz(column, np.ones(2**15))
        assert next(taken) < 1000

    monkeypatch.setattr(module, "ELEMENTS_PER_CALL", 1)  # at least 4095 steps
    monkeypatch.setattr(module, step, slow_step)
    in_child(test)


def test_no_moment_of_a_hand_off_leaves_a_lock_held():
    def is_interrupted(delay):
        """Python drops an interrupt that falls in a finalizer, so the loop has an end."""
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            for _ in range(10_000):
                run_chunks(max, 2, 1e6)
        except KeyboardInterrupt:
            return True
        return False

    def test():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        gc.freeze()
        assert sum(map(is_interrupted, np.random.default_rng(0).uniform(1e-5, 3e-4, 3000).tolist())) > 2900
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)

    in_child(test)


def test_a_compilation_neither_delays_an_interrupt_nor_swallows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NBOPS_CACHE_DIR", str(tmp_path))
    answered = threading.Event()

    class Swallowing(numba.core.event.Listener):
        """As LLVM's callbacks into Python do."""

        def on_start(self, event):
            try:
                if not answered.is_set():
                    os.kill(os.getpid(), signal.SIGINT)
                    answered.wait()
            except KeyboardInterrupt:
                pass

        def on_end(self, event):
            pass

    def test():
        double = kernel(lambda x: 2 * x)
        with numba.core.event.install_listener("numba:compile", Swallowing()):
            with pytest.raises(KeyboardInterrupt):
                double(4)
            answered.set()
            assert double(4) == 8

    in_child(test)
