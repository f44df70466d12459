"""Filling the compile cache ahead of time."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def precompile(
    *subjects: str, dtypes: DTypeLike | Iterable[DTypeLike] = (np.float64, np.float32), progress: bool = True
) -> None:
    """Compile kernels and their adjoints into the disk cache now, so that no first call waits for one.

    Call it while building an image, say. It takes a few minutes, and reaches every CPU kernel. A first
    call may still compile for integer data, and for `matmul` of 10,000 or more tiny matrices, unless the
    left ones are square and the right ones square or single columns.

    Parameters
    ----------
    *subjects
        Names of subpackages, such as "special" or "linalg"; by default all.
    dtypes
        One or more of float64, float32, complex128 and complex64.
    progress
        Print a line to stderr for each function.

    Raises
    ------
    ValueError
        If a subject is unknown.
    TypeError
        If a dtype is another.
    """
    from nbops._warm_up import CALLS, COMPLEX  # its table is of no use to other programs

    for subject in subjects:
        if subject not in list(CALLS):
            raise ValueError(f"each subject must be one of {sorted(CALLS)}, not {subject!r}")
    several: Any = dtypes if np.iterable(dtypes) and not isinstance(dtypes, str) else [dtypes]
    chosen = [np.dtype(dtype) for dtype in several]
    if any(dtype.char not in "fdFD" for dtype in chosen):
        raise TypeError(f"dtypes must be float32, float64, complex64 or complex128, not {chosen}")
    jobs: list[tuple[str, np.dtype, Callable[[np.dtype], object]]] = [
        (f"{subject}.{name}", dtype, call)
        for subject in subjects or CALLS
        for name, call in CALLS[subject].items()
        for dtype in chosen
        if dtype.kind == "f" or name in COMPLEX
    ]
    for done, (name, dtype, call) in enumerate(jobs, 1):
        start = time.perf_counter()
        call(dtype)
        if progress:
            print(f"[{done}/{len(jobs)}] {name} {dtype} {time.perf_counter() - start:.1f} s", file=sys.stderr)
