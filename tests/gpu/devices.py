"""Arrays of each library on the device, and back."""

import importlib.util
import os
import warnings

import numpy as np

from nbops.autodiff.tree import leaves
from nbops.ragged import Ragged

EMULATED = bool(os.environ.get("NBOPS_TEST_EMULATOR"))


def has_gpu():
    if EMULATED or not all(map(importlib.util.find_spec, ("cupy", "numba_cuda"))):
        return False
    # A library's warnings about its own imports are no failure of ours.
    with warnings.catch_warnings(action="ignore"):
        import cupy
        import numba.cuda  # noqa: F401

    return cupy.cuda.is_available()


HARDWARE = has_gpu()
#: The libraries whose arrays are tested. The first is the one for tests that are not about libraries.
LIBRARIES = ("cupy",) if EMULATED else ("cupy", "torch", "numba")
#: Where the emulator leaves the IR of each kernel that it runs, for the tests that assemble it.
LAUNCHES = os.environ.get("NBOPS_TEST_LAUNCHES")


def large(count):
    """A count that keeps a GPU busy. The emulator's share of it still spans many blocks."""
    return count if HARDWARE else -(-count // 32)


def to_device(x, library=LIBRARIES[0]):
    """Each numeric array in `x` as one of that library's on the device."""
    if type(x) is tuple:
        return tuple(to_device(part, library) for part in x)
    if isinstance(x, Ragged):
        return x.with_flat_values(to_device(x.flat_values, library))
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "biufc":
        return x
    x = np.array(x, order="C")
    if library == "numba":
        from numba import cuda

        return cuda.to_device(x)
    module = importlib.import_module(library)
    return module.asarray(x, device="cuda") if library == "torch" else module.asarray(x)


def library_of(x):
    return "numba" if hasattr(x, "copy_to_host") else type(x).__module__.partition(".")[0]


def to_host(x, library=LIBRARIES[0]):
    """The list of the arrays in a result, each of which must be that library's, on the device."""
    arrays = leaves(x)
    assert [library_of(y) for y in arrays] == [library] * len(arrays)
    if library == "torch":
        assert all(y.is_cuda for y in arrays)
        return [y.detach().cpu().numpy() for y in arrays]
    return [np.asarray(y.copy_to_host() if library == "numba" else y.get()) for y in arrays]


def assert_same(got, expected, tolerance=16, library=LIBRARIES[0]):
    """A device's result is the host's, to within `tolerance` epsilons of the largest element."""
    for ours, theirs in zip(to_host(got, library), map(np.asarray, leaves(expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs)
            continue
        largest = float(np.max(abs(theirs[np.isfinite(theirs)]), initial=0))
        np.testing.assert_allclose(ours, theirs, 0, tolerance * float(np.finfo(theirs.dtype).eps) * largest)
