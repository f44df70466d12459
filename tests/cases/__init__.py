"""The case table: what each op is checked against, and on what it is timed.

Each module here has a list `CASES`. The generic tests and the benchmarks read them all.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

REAL = (np.float64, np.float32)
INEXACT = (*REAL, np.complex128, np.complex64)


@dataclass(frozen=True)
class Workload:
    """Arguments to time a case on, from `make(rng)`. `target` is the fastest peer's time over ours."""

    label: str
    make: Callable
    target: float | None = None


@dataclass(frozen=True)
class Case:
    """A public function beside an independent oracle.

    function, oracle
        Take the same arguments, and give an array or a tuple of arrays. The oracle is given double
        precision whatever the dtype under test.
    make
        `make(rng, n)` gives the arguments. Their size grows with `n`, which may be 0. They lie where the
        function is smooth and well conditioned. Float arrays are cast to each of `dtypes`; a complex dtype
        adds a small imaginary part.
    wrt, order
        The arguments in which derivatives are checked, and up to which order.
    tolerance
        The error allowed, in units of the dtype's epsilon times the largest element of the result.
    threaded
        An `n` at which our own kernel runs on several threads, to check that the bits stay the same.
    empty
        False if `n = 0` is an error.
    gpu
        Whether it runs on a GPU, where `tests/gpu` compares it with the CPU.
    """

    name: str
    function: Callable
    oracle: Callable
    make: Callable
    wrt: tuple[int, ...] = ()
    order: int = 2
    dtypes: tuple[type, ...] = REAL
    tolerance: float = 16
    threaded: int | None = None
    empty: bool = True
    gpu: bool = False
    workloads: tuple[Workload, ...] = ()


def all_cases():
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return [case for module in modules for case in module.CASES]
