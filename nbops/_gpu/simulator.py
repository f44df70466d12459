"""What Numba's simulator lacks: warps, and barriers at which its threads sleep."""

import functools
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from nbops._gpu.toolkit import numba_cuda, simulated_launch

_WARP = 32
# Threads that wait this long at a barrier have parted ways, which on a GPU would be undefined.
_PATIENCE_S = 300


class _Team:
    """The threads of a warp or of a block."""

    def __init__(self, size: int) -> None:
        self.barrier = threading.Barrier(size, self._publish, _PATIENCE_S)
        self.offered: list[Any] = [None] * size
        self.arrays: dict[Any, np.ndarray] = {}

    def _publish(self) -> None:
        self.published = tuple(self.offered)

    def exchange(self, member: int, value: Any) -> tuple[Any, ...]:
        self.offered[member] = value
        self.barrier.wait()
        return self.published


_thread = threading.local()


def _shared_array(shape: Any, dtype: Any) -> np.ndarray:
    """One for each line that asks. In Numba's own, two threads can race and get an array each."""
    caller, dtype = sys._getframe(1), np.dtype(getattr(dtype, "name", dtype))
    return _thread.block.arrays.setdefault((caller.f_code, caller.f_lasti), poisoned(shape, dtype))


def poisoned(shape: Any, dtype: Any) -> np.ndarray:
    """New memory, in which an element that no kernel writes shows."""
    return np.full(shape, np.nan if np.dtype(dtype).kind in "fc" else 99, dtype)


class SimulatedCuda:
    """`cuda` inside kernels and their pieces."""

    shared = SimpleNamespace(array=_shared_array)

    def __getattr__(self, name: str) -> Any:
        return getattr(simulated_launch(), name)

    def syncthreads(self) -> None:
        _thread.block.barrier.wait()

    def syncwarp(self) -> None:
        _thread.warp.barrier.wait()

    def shfl_sync(self, mask: int, value: Any, lane: int) -> Any:
        return _thread.warp.exchange(self.laneid, value)[lane % _WARP]


# The simulator has one launch at a time.
_launching = threading.Lock()


def simulate(function: Callable[..., None], blocks: int, threads: int, args: tuple[Any, ...]) -> None:
    teams = [[_Team(threads), *(_Team(_WARP) for _ in range(0, threads, _WARP))] for _ in range(blocks)]
    errors: list[Exception] = []

    @functools.wraps(function)
    def thread() -> None:
        launch = simulated_launch()
        _thread.block, *warps = teams[launch.blockIdx.x]
        _thread.warp = warps[launch.threadIdx.x // _WARP]
        try:
            with np.errstate(all="ignore"):
                function(*args)
        except Exception as error:
            errors.append(error)
            for team in teams[launch.blockIdx.x]:
                team.barrier.abort()

    with _launching:
        numba_cuda.jit(thread)[blocks, threads]()
    if errors:
        raise errors[0]
