"""Filling the compile cache ahead of time."""

import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbops._core import OPS, Op
from nbops.autodiff.tree import map_leaves

#: For each subject, the packages whose ops it runs.
_PACKAGES = {
    "numpy": ["_array"],
    "indexing": ["indexing"],
    "special": ["special"],
    "linalg": ["linalg", "_array.linalg"],
    "operators": ["operators", "linalg", "indexing"],
    "ragged": ["ragged", "indexing"],
    "distributions": ["distributions", "special"],
}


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
        Print a line to stderr for each op.

    Raises
    ------
    ValueError
        If a subject is unknown.
    TypeError
        If a dtype is another.
    """
    for subject in subjects:
        if subject not in list(_PACKAGES):
            raise ValueError(f"each subject must be one of {sorted(_PACKAGES)}, not {subject!r}")
    several: Any = dtypes if np.iterable(dtypes) and not isinstance(dtypes, str) else [dtypes]
    chosen = [np.dtype(dtype) for dtype in several]
    if any(dtype.char not in "fdFD" for dtype in chosen):
        raise TypeError(f"dtypes must be float32, float64, complex64 or complex128, not {chosen}")
    modules = tuple(f"nbops.{name}." for subject in subjects or _PACKAGES for name in _PACKAGES[subject])
    jobs = [
        (op, dtype)
        for op in OPS.values()
        if op.examples and op.module.startswith(modules)
        for dtype in chosen
    ]
    for done, (op, dtype) in enumerate(jobs, 1):
        start = time.perf_counter()
        for inputs, params in op.examples(dtype) if op.examples else ():
            with np.errstate(all="ignore"):
                _call_and_pull_back(op, inputs, params)
        if progress:
            seconds = time.perf_counter() - start
            print(f"[{done}/{len(jobs)}] {op.name} {dtype} {seconds:.1f} s", file=sys.stderr)


def _call_and_pull_back(op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> None:
    """An adjoint may reach kernels that the forward function does not."""
    out = op(*inputs, **params)
    if op.adjoint and not op.signature.is_elementwise:
        wanted = tuple(np.asarray(x).dtype.kind in "fc" for x in inputs)
        op.adjoint(map_leaves(np.ones_like, out), out, wanted, *inputs, **params)
