"""The options that a user may give to `njit`, and what becomes of exceptions."""

import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from nbops.indexing import segment_sum
from nbops.special import xlogy
from tests.njit.checks import assert_same

# Numba's own threads are started in a child, since they would make this process unsafe to fork.
USER = """
import sys, numba, numpy as np
from nbops.indexing import segment_sum
from nbops.special import erf

# The import loads no translator, and not CUDA.
assert [m for m in sys.modules if "._numba." in m or m == "numba.cuda"] == ["nbops.interop._numba.calls"]

@numba.njit(cache=True, parallel=True)
def rows(x, ids):
    out = np.empty(len(x))
    segment_sum(x[0], ids[0], 2)
    for i in numba.prange(len(x)):
        out[i] = erf(segment_sum(x[i], ids[i], num_segments=2)[1])
    return out

x, ids = np.linspace(0, 1, 300).reshape(100, 3), np.tile([0, 1, 0], (100, 1))
assert (rows(x, ids) == erf(x[:, 1])).all()
ids[70, 0] = 2**40
try:  # This one may vanish, but nothing is written out of bounds.
    rows(x, ids)
except (IndexError, SystemError):
    pass
try:
    rows(x[:, :2].copy(), ids)
except ValueError as error:
    print(len(rows.stats.cache_hits), error)
"""


def test_a_parallel_function_is_cached_for_a_second_process(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    command = [
        sys.executable,
        "-Werror",
        "-c",
        f"import sys; sys.path.append({str(tmp_path)!r}); import user",
    ]
    message = "the shape of data, (2,), must begin with that of segment_ids, (3,)"
    for hits in (0, 1):
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
        assert done.stdout == f"{hits} {message}\n", done.stderr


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
