"""Say all that keeps this Python from running nbops on a GPU, so that one visit to the machine shows it."""

import configparser
import contextlib
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from pathlib import Path

INSTALL = 'pip install ".[test,torch,cuda13]" (or cuda12, by the driver\'s version)'
MODULES = ["cuda", "cupy", "numba", "numba_cuda", "numpy", "scipy", "torch"]
MODULES += ["hypothesis", "mpmath", "packaging", "pytest", "xdist"]
CUDA_LIBRARIES = ["nvvm", "nvrtc", "nvJitLink", "cublas", "cusolver", "cusparse", "cufft", "curand"]
TOOLKIT = "install the cuda12 or cuda13 extra, or set CUDA_HOME to a CUDA toolkit"


def settings():
    for name in "NBOPS_TEST_EMULATOR", "NUMBA_ENABLE_CUDASIM", "NUMBA_DISABLE_JIT", "NUMBA_DISABLE_CUDA":
        if os.environ.get(name, "0") not in ("", "0"):
            yield f"{name} is set: unset it"


def missing_modules():
    return [name for name in MODULES if not importlib.util.find_spec(name)]


def packages():
    if missing := missing_modules():
        yield f"these packages are missing: {', '.join(missing)}. Run {INSTALL}"


def versions():
    from packaging.requirements import Requirement

    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    lists = [setup["options.extras_require"][extra] for extra in ("cuda12", "cuda13", "torch")]
    lines = filter(None, "\n".join([setup["options"]["install_requires"], *lists]).splitlines())
    for name, admitted in dict.fromkeys((x.name, x.specifier) for x in map(Requirement, lines)):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if not admitted.contains(version := importlib.metadata.version(name), prereleases=True):
                yield f"{name} is {version}, but a GPU needs {name}{admitted}. Run {INSTALL}"


def libraries():
    from cuda import pathfinder

    missing = []
    for name in CUDA_LIBRARIES:
        try:
            pathfinder.load_nvidia_dynamic_lib(name)
        except pathfinder.DynamicLibNotFoundError:
            missing.append(name)
    if missing:
        yield f"these CUDA libraries are missing: {', '.join(missing)}; {TOOLKIT}"


def compiler():
    import numba
    import numba_cuda as package

    from nbops._gpu.toolkit import cuda as numba_cuda

    if not numba_cuda.__file__.startswith(package.__path__[0]):
        yield "numba.cuda is Numba's own: numba-cuda takes its place only when it is in a site directory"
        return
    try:
        numba_cuda.compile_ptx(lambda: None, (), cc=(8, 0))
    except Exception as error:
        yield f"numba-cuda cannot compile beside Numba {numba.__version__} ({first_line(error)}); {TOOLKIT}"


def device():
    import cupy

    driver, built_for = cupy.cuda.runtime.driverGetVersion(), cupy.cuda.driver.get_build_version()
    if not driver:
        yield "there is no NVIDIA driver: libcuda cannot be loaded"
    elif driver // 1000 < built_for // 1000:
        yield f"the driver is for CUDA {driver // 1000}, but CuPy for CUDA {built_for // 1000}. Run {INSTALL}"
    elif not cupy.cuda.is_available():
        yield f"the driver shows no GPU; CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r}"
    else:
        try:
            cupy.arange(3).sum().item()
        except Exception as error:
            yield f"CuPy cannot run a kernel ({first_line(error)}). If headers are missing, {TOOLKIT}"


def tensors():
    import torch

    if not torch.version.cuda:
        yield f"torch {torch.__version__} was built without CUDA"
    elif not torch.cuda.is_available():
        yield f"torch, which was built for CUDA {torch.version.cuda}, finds no GPU"


def first_line(error):
    return f"{type(error).__name__}: {error}".splitlines()[0]


def problems(checks=(settings, packages, versions, libraries, compiler, device, tensors)):
    for check in checks:
        try:
            yield from check()
        except Exception as error:
            if getattr(error, "name", None) not in missing_modules():
                yield f"the check of the {check.__name__} stopped at {first_line(error)}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if found := list(problems()):
        sys.exit("\n- ".join([f"{sys.executable} cannot run nbops on a GPU:", *found]))
