"""Under NUMBA_BOUNDSCHECK=1, every word that touches memory catches an overrun of one element."""

import os
from functools import partial

import numba
import numpy as np
import pytest

from nbops._array._cpu.copying import copy_bytes
from nbops._backend import inline, kernel, load_operands, simd, store_results
from nbops._backend.simd import packs, tiles
from nbops._backend.simd.transpose import copy_transposed
from tests.reliability.child import assert_all_pass

LENGTH = 256


@inline
def four(x):
    return simd.zeros(x, 4)


@inline
def places(i):
    return simd.iota(simd.zeros(np.int64, 4)) + i


@inline
def second(x, i):
    return x[i + 1 if i >= 0 else -LENGTH - 1]  # -1 would count from the end


#: A use of x from element i on, the number of elements that it spans, and the dtype.
ACCESSES = {
    "load": (lambda x, i: simd.lane(simd.load(x, i, four(x)), 0), 4, "d"),
    "scalar load": (lambda x, i: simd.load(x, i, 0.0), 1, "d"),
    "masked load": (lambda x, i: simd.lane(simd.load(x, i, four(x), 3), 0), 3, "d"),
    "store": (lambda x, i: simd.store(x, i, four(x)), 4, "d"),
    "masked store": (lambda x, i: simd.store(x, i, four(x), 3), 3, "d"),
    "gather": (lambda x, i: simd.lane(simd.gather(x, places(i), four(x), places(0) < 3), 0), 3, "d"),
    "scatter": (lambda x, i: simd.scatter(x, places(i), four(x), places(0) < 3), 3, "d"),
    "operands": (lambda x, i: simd.lane(load_operands((x,), i, four(x), 3)[0], 0), 3, "d"),
    "results": (lambda x, i: store_results((x,), i, four(x), 4), 4, "d"),
    "pack load": (lambda x, i: simd.lane(packs.load(x, i)[0], 0), 8, "D"),
    "pack store": (lambda x, i: packs.store(x, i, packs.zeros(x), 5), 5, "D"),
    "aligned scratch": (lambda x, i: packs.element(packs.aligned(x), i), 9, "d"),
    "tile load": (lambda x, i: simd.lane(tiles.load(tiles.short(x), x, i, 10, 3)[0], 0), 28, "d"),
    "columns load": (lambda x, i: simd.lane(tiles.load_columns(tiles.narrow(x), x, i, 10, 3)[0], 0), 22, "d"),
    "columns store": (lambda x, i: tiles.store_columns(tiles.narrow(x), x, i, 10, 3), 22, "d"),
    "tile store": (lambda x, i: tiles.store(tiles.short(x), x, i, 10, 3, 2), 22, "d"),
    "transposed read": (lambda x, i: copy_transposed(x, 100, 4, x, i, 4, four(x)), 16, "d"),
    "transposed write": (lambda x, i: copy_transposed(x, i, 4, x, 100, 4, four(x), 3, 2), 7, "d"),
    "memcpy read": (lambda x, i: copy_bytes(x, 100, x, i, 5), 5, "B"),
    "memcpy write": (lambda x, i: copy_bytes(x, i, x, 100, 5), 5, "B"),
    "an index in an inlined piece": (lambda x, i: second(x, i), 2, "d"),
}


def plant_overruns(access, span, dtype):
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    numba.config.reload_config()
    loop, x = kernel(access), np.zeros(3 * LENGTH, dtype)[LENGTH:-LENGTH]
    loop(x, 0)
    loop(x, LENGTH - span)
    for start in (-1, LENGTH - span + 1):
        with pytest.raises(IndexError):
            loop(x, start)


def test_planted_overruns_are_caught():
    assert_all_pass((name, partial(plant_overruns, *access)) for name, access in ACCESSES.items())
