"""How a function becomes a CUDA kernel, and is launched."""

import functools
from collections.abc import Callable
from typing import Any

from nbops._gpu import toolkit
from nbops._gpu.launch import Launcher

#: Threads in a block, unless a kernel asks for another number.
BLOCK = 256
# Hundreds for each multiprocessor: the last ones to finish then leave little of the device idle.
_MOST_BLOCKS = 2**16


class Kernel:
    """A `@cuda.jit` kernel. Its arguments are C-ordered `DeviceArray`s, numbers, and tuples of them.

    It must be right for any number of blocks, so its outer loop is one of those in `threads`.
    """

    def __init__(self, function: Callable[..., None], threads: int, resident: int) -> None:
        self.threads = threads
        self.compiled = Launcher(toolkit.jit(function, threads, resident))

    def over(self, count: int, *args: Any) -> None:
        """Launch with about `count` threads, in whole blocks."""
        self.launch(-(-count // self.threads), *args)

    def launch(self, blocks: int, *args: Any) -> None:
        """Launch with about `blocks` blocks."""
        if blocks:
            self.compiled(min(blocks, _MOST_BLOCKS), self.threads, args)


def kernel(threads: int = BLOCK, resident: int = 1) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel with `threads` in a block, whose registers leave room for `resident` blocks."""
    return lambda function: Kernel(function, threads, resident)


def kernel_factory(factory: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Declare a function that makes a kernel from constants, such as a matrix's order or a dtype."""
    return functools.cache(factory)
