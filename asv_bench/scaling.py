"""A case at one size and at ten times it: how its time grows, and its memory beside the data."""

import functools
import math
import sys
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asv_bench.limits import OPERATIONS, bytes_in, stream_seconds
from asv_bench.timing import best_time
from tests.cases import all_cases

# The smaller size has so many bytes in and out, or else takes so long. Ten times it is well beyond the 16 MB
# that any kernel may use, and beyond the caches.
BYTES, SECONDS = 8e6, 0.02
EXEMPT = {"nbops/autodiff/reverse.py": "the tape", "scipy/fft/": "an FFT", "numpy/fft/": "an FFT"}


class Scaling(NamedTuple):
    """`growth` is that of the time, over that of a copy or of the operations. Then come bytes, and
    what frees the case from the bound on memory, if anything does."""

    name: str
    growth: float
    output: int
    extra: int
    exemption: str | None


def scalable_cases():
    """Those with a kernel of ours, which are the ones that are timed or run on threads."""
    return [case for case in all_cases() if case.threaded or case.workloads]


def _made(case, n):
    args = case.make(np.random.default_rng(0), round(n))
    return args, bytes_in(args), bytes_in(case.function(*args))


def _sizes(case):
    """Two values of `n` whose work is a factor of ten apart, and a function from `_made` to the work."""

    def work(args, read, written):
        return OPERATIONS[case.name](*args) if case.name in OPERATIONS else read + written

    n, made = 8, _made(case, 8)
    while True:
        last, made, n = made, _made(case, 2 * n), 2 * n
        share = max(
            sum(made[1:]) / BYTES, best_time(lambda args=made[0]: case.function(*args), SECONDS) / SECONDS
        )
        if share > 0.25 and n > 16:
            power = math.log2(work(*made) / work(*last))
            n /= share ** (1 / power)
            return n, n * 10 ** (1 / power), work


def peak_bytes(call):
    """NumPy and Numba report their allocations, from every thread, to tracemalloc."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def exemption(call):
    """The allowance of memory leaves out the tape and FFTs. This notes whether a call reaches one."""
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename).as_posix()))
    try:
        call()
    finally:
        sys.setprofile(None)
    return next((name for part, name in EXEMPT.items() if any(part in file for file in files)), None)


def scaling(case):
    *sizes, work = _sizes(case)
    measured = []
    for n in sizes:
        args, read, written = _made(case, n)
        seconds = min(best_time(lambda args=args: case.function(*args)) for _ in range(2))
        measured.append((seconds, stream_seconds(read, written), work(args, read, written)))
    ours, copy, operations = np.divide(*measured[::-1])
    call = functools.partial(case.function, *args)
    return Scaling(
        case.name, ours / max(copy, operations), written, peak_bytes(call) - written, exemption(call)
    )
