"""How a function becomes a CUDA kernel, and is launched."""

import functools
from collections.abc import Callable
from typing import Any

from nbops._gpu import toolkit
from nbops._gpu.array import DeviceArray
from nbops._gpu.launch import Launcher
from nbops._gpu.simulator import simulate
from nbops._gpu.toolkit import SIMULATED

#: Threads in a block, unless a kernel asks for another number. The simulator pays for each one.
BLOCK = 64 if SIMULATED else 256
# Hundreds for each multiprocessor: the last ones to finish then leave little of the device idle.
_MOST_BLOCKS = 2**16
# Enough to make the simulator's threads go round their grid-stride loops.
_SIMULATED_GRID = 2


class Kernel:
    """A `@cuda.jit` kernel. Its arguments are C-ordered `DeviceArray`s, numbers, and tuples of them.

    It must be right for any number of blocks, so its outer loop is one of those in `threads`.
    """

    def __init__(self, function: Callable[..., None], threads: int, resident: int) -> None:
        self.function, self.threads, self.resident = function, threads, resident
        self.recipe: Any = function.__name__
        self.__module__ = function.__module__
        self.compiled = None if SIMULATED else Launcher(toolkit.jit(function, threads, resident))

    def __reduce__(self) -> Any:
        return self.recipe

    def over(self, count: int, *args: Any) -> None:
        """Launch with about `count` threads, which do not cooperate."""
        if count:
            self._start(-(-count // self.threads), _SIMULATED_GRID if SIMULATED else self.threads, args)

    def launch(self, blocks: int, *args: Any) -> None:
        """Launch with about `blocks` whole blocks."""
        if blocks:
            self._start(blocks, self.threads, args)

    def _start(self, blocks: int, threads: int, args: tuple[Any, ...]) -> None:
        if self.compiled is None:
            simulate(self.function, min(blocks, _SIMULATED_GRID), threads, _marshalled(args))
        else:
            self.compiled(min(blocks, _MOST_BLOCKS), threads, args)


def _marshalled(x: Any) -> Any:
    if type(x) is DeviceArray:
        if not x.data.flags.c_contiguous:
            raise ValueError("a kernel takes arrays in C order")
        return x.data
    return tuple(map(_marshalled, x)) if type(x) is tuple else x


def kernel(threads: int = BLOCK, resident: int = 1) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel with `threads` in a block, whose registers leave room for `resident` blocks."""
    return lambda function: Kernel(function, threads, resident)


def kernel_factory(factory: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Declare a function that makes a kernel from constants, such as a matrix's order or a dtype."""

    @functools.wraps(factory)
    @functools.cache
    def member(*constants: Any) -> Kernel:
        made = factory(*constants)
        made.recipe = member, constants
        return made

    return member
