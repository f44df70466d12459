import math

import numpy as np
import pytest

from nbops._families.batched import driver
from nbops.linalg._dense import backend

# The largest orders for one matrix to a lane, and for our kernels at all.
METHODS = {"across": (100, 100), "along": (0, 100), "lapack": (0, 0)}


@pytest.fixture
def use_method(monkeypatch):
    """Send every size to one method, so that small matrices test all three."""

    def use(name):
        across, along = METHODS[name]
        for limit in ("_MOST_ACROSS", "_MOST_ACROSS_IF_NARROW", "_MOST_ACROSS_IN_EMPTY_LANES"):
            monkeypatch.setattr(backend, limit, across)
        for limit in ("_MOST_ALONG", "_MOST_ALONG_ALONE"):
            monkeypatch.setattr(backend, limit, along)
        driver.task_for.cache_clear()

    yield use
    driver.task_for.cache_clear()


@pytest.fixture
def factored(monkeypatch):
    """How many matrices each call from now on factors."""
    counts, on_cpu = [], driver.Task.on_cpu

    def counting(task, inputs, params):
        if "a" in task.loops.takes.inputs and "sweeps" not in task.loops.params:
            counts.append(math.prod(task.batch))
        return on_cpu(task, inputs, params)

    monkeypatch.setattr(driver.Task, "on_cpu", counting)
    return counts


@pytest.fixture(params=METHODS)
def method(request, use_method):
    use_method(request.param)


@pytest.fixture(params=[np.float64, np.float32, np.complex128, np.complex64])
def dtype(request):
    return request.param


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)

    def draw(*shape, dtype=np.float64):
        x = rng.normal(size=shape)
        return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)

    return draw
