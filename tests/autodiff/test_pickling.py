"""A transformed function pickles if the function does, and otherwise behaves as a function."""

import copy
import functools
import inspect
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops import grad, hessian, jacobian, value_and_grad


def cube(x, factor=1.0):
    """Its docstring."""
    return factor * x**3


def with_aux(a, x):
    return a * x**3, "aux"


@grad
@grad
def curvature(x):
    return x**3


@nbops.custom_vjp
def steep(x):
    return x


steep.defvjp(lambda x: (x, None), lambda saved, g: (5 * g,))


def unchanged(x):
    return x, None


def tripled(saved, g):
    return (3 * g,)


steeper = nbops.custom_vjp(np.positive)
steeper.defvjp(unchanged, tripled)


class Model:
    def __init__(self, factor):
        self.factor = factor

    def loss(self, x):
        return self.factor * x**3

    slope = grad(loss, 1)

    @functools.partial(hessian, argnums=1)
    def curvature(self, x):
        return self.factor * x**3


@pytest.mark.parametrize(
    ("f", "args", "expected"),
    [
        (grad(cube), (2.0,), 12),
        (value_and_grad(cube), (2.0,), (8, 12)),
        (jacobian(grad(cube)), (2.0,), 12),
        (grad(hessian(cube)), (2.0,), 6),
        (grad(with_aux, (0, 1), has_aux=True), (1.0, 2.0), ((8, 12), "aux")),
        (grad(functools.partial(cube, factor=2.0)), (2.0,), 24),
        (grad(np.square), (2.0,), 4),
        (grad(Model(2.0).loss), (2.0,), 24),
        (curvature, (2.0,), 12),
        (grad(steep), (2.0,), 5),
        (grad(steeper), (2.0,), 3),
        (grad(curvature), (2.0,), 6),
        (Model(2.0).slope, (2.0,), 24),
        (Model.slope, (Model(2.0), 2.0), 24),
        (Model(2.0).curvature, (2.0,), 24),
    ],
)
def test_a_pickle_is_the_same_function_and_names_nothing_private(f, args, expected):
    pickled = pickle.dumps(f)
    assert f(*args) == pickle.loads(pickled)(*args) == copy.deepcopy(f)(*args) == expected
    names = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert not [name for name in names if name.startswith(("nbops.", "_"))]


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(curvature)) is curvature


@pytest.mark.parametrize("transform", [grad, value_and_grad, jacobian, hessian])
def test_metadata(transform):
    f = transform(cube)
    assert (f.__name__, f.__qualname__, f.__module__, f.__doc__) == ("cube", "cube", __name__, cube.__doc__)
    assert (f.__wrapped__, inspect.signature(f)) == (cube, inspect.signature(cube))
    assert str(inspect.signature(Model(1.0).curvature)) == "(x)"


SCRIPT = """
import multiprocessing
from nbops import grad, hessian

def cube(x):
    return x**3

@grad
@grad
def curvature(x):
    return x**4

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for f in (grad(cube), hessian(cube), curvature, grad(curvature), curvature):
            print(pool.apply(f, (2.0,)))
"""


def test_a_script_sends_them_to_a_spawned_pool(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(Path(nbops.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert_array_equal(done.stdout.split(), ["12.0", "12.0", "48.0", "48.0", "48.0"], done.stderr)


def test_a_gradient_shows_the_signature_of_its_function():
    assert inspect.getfullargspec(nbops.grad(lambda x, scale=2: scale * x)).args == ["x", "scale"]
