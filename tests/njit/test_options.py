"""The options that a user may give to `njit`, and what becomes of exceptions."""

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from nbops.indexing import segment_sum
from nbops.special import xlogy
from tests.njit.checks import assert_same


def test_fastmath_does_not_reach_our_code():
    compiled = numba.njit(fastmath=True)(lambda x: xlogy(0.0, x))
    assert np.isnan(compiled(np.nan))
    assert compiled(np.inf) == 0
    code = compiled.inspect_llvm(compiled.signatures[0])
    assert "fadd" in code
    assert " fast " not in code


@pytest.fixture
def live_allocations():
    _nrt_python.memsys_enable_stats()
    yield lambda: rtsys.get_allocation_stats().alloc - rtsys.get_allocation_stats().free
    _nrt_python.memsys_disable_stats()


def test_an_exception_can_be_caught_and_nothing_leaks(live_allocations):
    @numba.njit
    def guarded(x, ids):
        try:
            return segment_sum(x[::2], ids, 2)
        except Exception:
            return np.zeros(1)

    guarded(np.ones(4), np.array([0, 1]))
    before = live_allocations()
    assert_same(guarded(np.ones(4), np.array([1, 1])), np.array([0.0, 2.0]))
    assert live_allocations() == before
    assert_same(guarded(np.ones(4), np.array([0, 2])), np.zeros(1))
    # Numba does not free its own two records of an exception that compiled code catches.
    assert live_allocations() <= before + 2
