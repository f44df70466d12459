import contextlib
import hashlib
import importlib
import inspect
import pickle
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from tests.gpu.devices import HARDWARE, LAUNCHES, SIMULATED

# The tests in `compiled` need the real compiler and no GPU; the others need a GPU or the simulator.
collect_ignore_glob = [] if HARDWARE or SIMULATED else [str(Path(__file__).with_name("test_*.py"))]
collect_ignore = ["compiled"] if SIMULATED or not LAUNCHES else []


def pytest_configure(config):
    if HARDWARE:
        # The extras admit releases of these that deprecate each other's names.
        for category in "DeprecationWarning", "PendingDeprecationWarning", "FutureWarning":
            config.addinivalue_line(
                "filterwarnings", rf"ignore::{category}:(cuda|cupyx?|numba|nvmath|torch)\b.*"
            )


def type_on_hardware(x):
    from nbops._gpu import DeviceArray, toolkit

    if type(x) is tuple:
        return numba.types.BaseTuple.from_types([type_on_hardware(part) for part in x])
    return toolkit.array_type(x.dtype, x.ndim) if type(x) is DeviceArray else numba.typeof(x)


def name_in_any_process(x):
    return f"{x.__module__}.{x.__qualname__}" if hasattr(x, "__qualname__") else repr(x)


def note_launches(monkeypatch):
    from nbops._gpu import kernels

    start = kernels.Kernel._start

    def noting(kernel, blocks, threads, args):
        types = tuple(map(type_on_hardware, args))
        place = kernel.__module__, kernel.function.__name__
        constants = () if type(kernel.recipe) is str else kernel.recipe[1]
        label = f"{place[1]}({', '.join(map(name_in_any_process, constants))})"
        path = Path(LAUNCHES, hashlib.sha256(repr((place, label, types)).encode()).hexdigest())
        if not path.exists():
            note = {"kernel": pickle.dumps(kernel), "types": types, "place": place, "label": label}
            path.write_bytes(pickle.dumps(note))
        start(kernel, blocks, threads, args)

    monkeypatch.setattr(kernels.Kernel, "_start", noting)


def assert_hermitian(a, n, axis, norm):
    """cuFFT's real inverse is undefined for any other input."""
    own_mirrors = [k for k in range(min(a.shape[axis], n // 2 + 1)) if 2 * k % n == 0]
    assert not np.take(a, own_mirrors, axis).imag.any()


def hold_numpy_to_cupy(monkeypatch):
    """The simulator's arrays are NumPy's. Refuse a function or an argument that CuPy lacks."""
    from nbops._gpu import array

    counterpart = array.counterpart

    def checked(function, module):
        ours = counterpart(function, module)
        theirs = getattr(importlib.import_module(module.replace("numpy", "cupy", 1)), function.__name__, None)
        if theirs is None or not inspect.isfunction(theirs):
            return theirs and ours

        def call(*args, **kwargs):
            arguments = inspect.signature(theirs).bind(*args, **kwargs).arguments
            if function.__name__.startswith("irfft"):
                assert_hermitian(**arguments)
            return ours(*args, **kwargs)

        return call

    monkeypatch.setattr(array, "counterpart", checked)


@pytest.fixture(autouse=True, scope="package")
def simulator():
    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.ExitStack() as stack:
        if SIMULATED:
            # The simulator's main thread polls the others, and would hold the interpreter for 5 ms each time.
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(2e-5)
            hold_numpy_to_cupy(monkeypatch)
            if LAUNCHES:
                note_launches(monkeypatch)
        yield
