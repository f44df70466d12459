"""The emulator passes a sound kernel, and finds each fault that is planted in it."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbops._backend.simd import load
from nbops._gpu import BLOCK, dense, empty, kernel
from nbops._gpu.threads import block_step, cuda, first_block, first_item, lane, shuffle, thread
from tests.gpu.emulator.kernels import KernelFault

(
    SOUND,
    NO_BARRIER_BEFORE_READING,
    NO_BARRIER_BEFORE_REUSE,
    DIVERGENT_BARRIER,
    TWO_BARRIERS,
    DIVERGENT_SHUFFLE,
    WRITES_PAST_THE_EDGE,
    LOADS_PAST_THE_EDGE,
    READS_PAST_THE_TILE,
    NEEDS_A_BLOCK_FOR_EACH_TILE,
    SKIPS_THE_LAST,
    READS_WHAT_NOBODY_SHARED,
) = range(12)
X = np.arange(1.0, 5 * BLOCK + 8)
EXPECTED = np.concatenate([tile[::-1] for tile in np.split(X, range(BLOCK, len(X), BLOCK))])


@kernel()
def reverse_tiles(x, out, fault):
    tile = cuda.shared.array(BLOCK, np.float64)
    for start in range(first_block() * BLOCK, x.size, block_step() * BLOCK):
        count = min(BLOCK, x.size - start)
        if thread() < count + (fault == LOADS_PAST_THE_EDGE) - (fault == READS_WHAT_NOBODY_SHARED):
            tile[thread()] = load(x, start + thread(), 0.0)
        if fault == TWO_BARRIERS and thread() < 64:  # noqa: SIM114
            cuda.syncthreads()
        elif fault != NO_BARRIER_BEFORE_READING and (fault != DIVERGENT_BARRIER or thread() < count):
            cuda.syncthreads()
        if thread() < count + (fault == WRITES_PAST_THE_EDGE) - (fault == SKIPS_THE_LAST):
            value = tile[count - 1 - thread() + (fault == READS_PAST_THE_TILE)]
            out[start + thread()] = shuffle(value, lane()) if fault == DIVERGENT_SHUFFLE else value
        if fault != NO_BARRIER_BEFORE_REUSE:
            cuda.syncthreads()
        if fault == NEEDS_A_BLOCK_FOR_EACH_TILE:
            break


def run(fault):
    out = empty(len(X), np.float64)
    reverse_tiles.over(len(X), dense(X), out, fault)
    return out.to_host()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (NO_BARRIER_BEFORE_READING, "depends on the order of threads"),
        (NO_BARRIER_BEFORE_REUSE, "depends on the order of threads"),
        (NEEDS_A_BLOCK_FOR_EACH_TILE, "or on the grid"),
        (DIVERGENT_BARRIER, "divergent.* thread 7 of block 5"),
        (TWO_BARRIERS, "divergent.* thread 64 of block 0"),
        (DIVERGENT_SHUFFLE, "divergent.* thread 7 of block 5"),
        (WRITES_PAST_THE_EDGE, f"index {len(X)} is out of bounds .* thread 7 of block 5"),
        (LOADS_PAST_THE_EDGE, f"index {len(X)} is out of bounds .* thread 7 of block 5"),
        (READS_PAST_THE_TILE, f"index {BLOCK} is out of bounds .* thread 0 of block 0"),
    ],
)
def test_a_fault_is_named_and_spoils_no_later_launch(fault, message):
    with pytest.raises(KernelFault, match=f"reverse_tiles: .*{message}"):
        run(fault)
    assert_array_equal(run(SOUND), EXPECTED)


def test_an_unwritten_element_is_nan():
    assert np.isnan(run(SKIPS_THE_LAST)[[BLOCK - 1, -1]]).all()


def test_shared_memory_starts_as_nan():
    out = empty(BLOCK, np.float64)
    reverse_tiles.over(BLOCK, dense(X[:BLOCK]), out, READS_WHAT_NOBODY_SHARED)
    assert_array_equal(out.to_host(), [np.nan, *EXPECTED[1:BLOCK]])


def test_a_kernel_has_its_compiled_types_and_every_kind_of_shuffle():
    @kernel(threads=64)
    def exchange(out):
        i, everyone = first_item(), 0xFFFFFFFF
        out[0, i] = np.int32(i + 2**32)
        out[1, i] = cuda.shfl_up_sync(everyone, i, 3)
        out[2, i] = cuda.shfl_down_sync(everyone, i, 3)
        out[3, i] = cuda.shfl_xor_sync(everyone, i << 32, 5) >> 32
        out[4, i] = shuffle(i, -1)

    out, i = empty((5, 64), np.int64), np.arange(64)
    exchange.launch(1, out)
    assert_array_equal(out.to_host(), [i, i - 3 * (i % 32 >= 3), i + 3 * (i % 32 < 29), i ^ 5, i | 31])


def test_numpy_is_held_to_cupy():
    x = cupy.asarray(X)
    assert not hasattr(cupy, "geomspace")
    with pytest.raises(TypeError, match="unexpected keyword argument 'where'"):
        cupy.sum(x, where=x > 1)
    with pytest.raises(TypeError, match="takes no NumPy array"):
        cupy.add(x, X)
    with pytest.raises(AssertionError):
        cupy.fft.irfft(x * 1j)
