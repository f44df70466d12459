import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# For the tests of sharding. JAX reads it when it is imported.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


@pytest.fixture
def x64():
    """JAX's 64-bit mode. Its context manager would not reach the threads that run callbacks."""
    config = pytest.importorskip("jax").config
    config.update("jax_enable_x64", True)
    yield
    config.update("jax_enable_x64", False)


@pytest.fixture
def python_calls(monkeypatch):
    """The programs for which the handler of JAX's FFI has called Python."""
    site = pytest.importorskip("nbops.interop._jax.site").Site
    calls, call = [], site.__call__
    monkeypatch.setattr(site, "__call__", lambda self, x: calls.append(self._program) or call(self, x))
    return calls


@pytest.fixture
def uncompiled(monkeypatch):
    """Under `jax.jit`, each call runs in Python, as one does that cannot be compiled."""
    site = pytest.importorskip("nbops.interop._jax.site")
    monkeypatch.setattr(site.Dispatcher, "trace", lambda *args: None)


@pytest.fixture
def run_python():
    """Run a script in a new process, which must succeed."""

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr

    return run
