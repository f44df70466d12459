"""A user's parallel loops. Numba's threads would make a process unsafe to fork, so a child runs this."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import nbops.numpy as nnp
from nbops import linalg
from nbops.indexing import segment_sum

# The import loads no driver for compiled code, and not CUDA.
assert [m for m in sys.modules if m.startswith("nbops.") and m.endswith((".njit", ".symbols"))] == []
assert "numba.cuda" not in sys.modules

ROWS = 16


@numba.njit(cache=True)
def second_sum(x, ids):
    return segment_sum(x, ids, 2)[1]


@numba.njit(cache=True, parallel=True, nogil=True)
def directly(a, b, counts):
    out = np.zeros_like(b)
    for i in numba.prange(len(a)):
        out[i] = linalg.solve(a[i], nnp.repeat(b[i], counts[i]))
    return out


@numba.njit(cache=True, parallel=True, nogil=True)
def through_another(x, ids):
    total = 0.0
    for i in numba.prange(len(x)):
        total += second_sum(x[i], ids[i])
    return total


@numba.njit(cache=True)
def caught(x, ids):
    try:
        return through_another(x, ids)
    except Exception:
        return -1.0


@numba.guvectorize(["void(f8[::1], i8[::1], f8[:])"], "(n),(n)->()", target="parallel", cache=True)
def generalized(x, ids, out):
    out[0] = second_sum(x, ids)


def replaced(x, row, value):
    x = x.copy()
    x[row] = value
    return x


def check_every_kind():
    a, b, counts = np.tile(2 * np.eye(3), (ROWS, 1, 1)), np.ones((ROWS, 3)), np.ones((ROWS, 3), int)
    for threads, chunk in itertools.product(range(1, numba.config.NUMBA_NUM_THREADS + 1), (0, 1)):
        numba.set_num_threads(threads)
        numba.set_parallel_chunksize(chunk)
        for row in range(ROWS):
            with pytest.raises(np.linalg.LinAlgError, match="Singular"):
                directly(replaced(a, row, 0), b, counts)
            with pytest.raises(ValueError, match="repeats may not be negative"):
                directly(a, b, replaced(counts, row, -1))
            with pytest.raises(ValueError, match=r"needs b to have shape \(3,\)"):
                directly(a, b, replaced(counts, row, 2))
            # Every later row fails too, and the first one's exception is raised.
            ids = replaced(counts, slice(row, None), 100 + np.arange(row, ROWS)[:, None])
            for function in through_another, generalized:
                with pytest.raises(IndexError, match=f"segment_ids holds {100 + row},"):
                    function(b, ids)
            assert caught(b, ids) == -1
        assert (directly(a, b, counts) == 0.5).all()
        assert caught(b, counts) == generalized(b, counts).sum() == b.size


def check_callers_do_not_mix():
    x, ids = np.ones((ROWS, 3)), np.ones((ROWS, 3), int)

    def outcome(n):
        try:
            return through_another(x, replaced(ids, n % ROWS, n) if n % 2 else ids)
        except IndexError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        for n, got in enumerate(pool.map(outcome, range(2, 400)), 2):
            assert got == (f"segment_ids holds {n}, but num_segments is 2" if n % 2 else x.size)


def check_new_loops():
    """Around a function that comes from the cache, in a process that has typed no call of nbops."""
    x, ids = np.ones((ROWS, 3)), replaced(np.ones((ROWS, 3), int), 10, 7)
    signature = numba.float64(numba.float64[::1], numba.int64[::1])

    @numba.vectorize(["f8(i8)"], target="parallel")
    def elementwise(n):
        return second_sum(np.ones(1), np.full(1, n))

    @numba.njit((signature.as_type(), numba.typeof(x), numba.typeof(ids)), parallel=True)
    def first_class(function, x, ids):
        for i in numba.prange(len(x)):
            x[i, 0] = function(x[i], ids[i])

    for call in (lambda: elementwise(ids[:, 0])), (lambda: first_class(second_sum, x, ids)):
        with pytest.raises(IndexError, match="segment_ids holds 7"):
            call()

    @numba.njit(parallel=True)
    def without_nbops(x):
        for i in numba.prange(len(x)):
            x[i] = 0

    without_nbops(x[0])
    assert "nbops.launcher" not in without_nbops.inspect_llvm(without_nbops.signatures[0])
