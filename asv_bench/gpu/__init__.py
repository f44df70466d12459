"""nbops on a GPU beside CuPy, torch and a device copy: `python -m asv_bench.gpu [pattern]`.

Each module here has a list `ROWS`.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """Work to time.

    make
        `make(rng)` gives the arguments, from a CuPy generator. They are several times the L2 cache.
    ours, cupy, torch
        Functions of the arguments, whose results are compared first. `torch` is given tensors.
    moved
        `moved(*args)` is the fewest bytes that must be read and written, for work that memory bounds.
    target
        In words.
    """

    label: str
    make: Callable
    ours: Callable
    cupy: Callable | None = None
    torch: Callable | None = None
    moved: Callable | None = None
    target: str = ""
    tolerance: float = 1e-9
