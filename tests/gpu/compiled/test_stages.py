"""The stages of `make gpu`: what they say of a machine that cannot run them, and how they stop and go on."""

import importlib.metadata
import os
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest.mock import Mock

import cupy
import numba.cuda
import pytest
from cuda import pathfinder

from tools import gpu_environment as environment
from tools import gpu_stage


def problems(check):
    return "\n".join(environment.problems([check]))


def test_a_stage_stops_at_its_start_and_names_every_cause(tmp_path):
    settings = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_DISABLE_JIT": "1", "PYTHONWARNINGS": "error"}
    command = [sys.executable, gpu_stage.__file__, "smoke", "--journals", tmp_path]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "NUMBA_DISABLE_JIT is set" in done.stderr
    assert "no NVIDIA driver" in done.stderr or "no GPU" in done.stderr
    assert "Traceback" not in done.stderr


def test_this_environment_is_admitted():
    assert not list(environment.problems([environment.versions, environment.compiler]))


def test_a_missing_package_is_named_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (problem,) = environment.problems([environment.packages, environment.tensors])
    assert "missing: torch. Run pip install" in problem


@pytest.mark.parametrize(
    ("name", "version"), [("numpy", "2.5.2"), ("numba-cuda", "0.31.0"), ("numba", "0.60")]
)
def test_a_version_that_the_extras_exclude(monkeypatch, name, version):
    real = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda x: version if x == name else real(x))
    assert problems(environment.versions).startswith(f"{name} is {version}, but a GPU needs {name}")


def test_a_gpu_array_beside_a_numpy_that_numba_cuda_cannot_import():
    program = "import numpy, nbops; del numpy.row_stack; import nbops._gpu"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ImportError: a GPU array needs NumPy below 2.5" in done.stderr


def test_no_toolkit(monkeypatch):
    missing = Mock(side_effect=pathfinder.DynamicLibNotFoundError("not found"))
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", missing)
    monkeypatch.setattr(numba.cuda, "compile_ptx", missing)
    assert "libraries are missing: nvvm, nvrtc" in problems(environment.libraries)
    assert all("set CUDA_HOME" in problems(check) for check in (environment.libraries, environment.compiler))


@pytest.mark.parametrize(
    ("driver", "has_device", "cause"),
    [
        (0, False, "no NVIDIA driver"),
        (11080, True, "the driver is for CUDA 11, but CuPy for CUDA 1"),
        (13000, False, "the driver shows no GPU"),
        (13000, True, "CuPy cannot run a kernel (RuntimeError: no headers)"),
    ],
)
def test_the_driver_and_the_device(monkeypatch, driver, has_device, cause):
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(cupy.cuda, "is_available", lambda: has_device)
    monkeypatch.setattr(cupy, "arange", Mock(side_effect=RuntimeError("no headers")))
    assert cause in problems(environment.device)


def test_a_torch_for_the_cpu(monkeypatch):
    torch = SimpleNamespace(__version__="2.13.0+cpu", version=SimpleNamespace(cuda=None))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert problems(environment.tensors) == "torch 2.13.0+cpu was built without CUDA"


TESTS = """
import pathlib, pytest, sys, unittest.mock
HERE = pathlib.Path(__file__).parent

@pytest.mark.parametrize("name", ["passes", "fails", "faults", "after"])
def test(name):
    with (HERE / "ran").open("a") as file:
        print(name, file=file)
    if name == "faults" and not (HERE / "mended").exists():
        runtime = unittest.mock.Mock(CUDARuntimeError=OSError, **{"deviceSynchronize.side_effect": OSError})
        sys.modules["cupy"] = unittest.mock.Mock(**{"cuda.runtime": runtime})
    assert name != "fails" or (HERE / "mended").exists()
"""


def test_a_stage_repeats_only_what_did_not_pass(tmp_path, capfd):
    (tmp_path / "test_some.py").write_text(TESTS)
    steps = {"tests": gpu_stage.pytest(str(tmp_path / "test_some.py"), 1)}

    def run():
        (tmp_path / "ran").write_text("")
        status = gpu_stage.run_steps(steps, tmp_path / "journals", time.monotonic() + 300)
        return status, (tmp_path / "ran").read_text().split()

    assert run() == (1, ["passes", "fails", "faults", "after"])
    assert "tests: failed" in capfd.readouterr().out
    (tmp_path / "mended").touch()
    assert run() == (0, ["fails", "faults"])
    assert not list((tmp_path / "journals").iterdir())


def test_a_step_that_ignores_the_interrupt_is_ended(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(gpu_stage, "GRACE_S", 0.2)
    hangs = ["-c", "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(10**4)"]
    assert gpu_stage.run_steps({"first": hangs, "second": hangs}, tmp_path, time.monotonic() + 1) == 1
    assert "first: out of time\nsecond: out of time" in capfd.readouterr().out
