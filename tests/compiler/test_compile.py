"""`jit(f).compile`, from Python and from `@njit`."""

import collections
import gc
import pickle
import sys
import warnings

import numba
import numpy as np
import pytest

import nbops
from nbops._compiler.program import NativeProgram
from tests.compiler.checks import agrees, assert_same

Y = np.linspace(-2, 3, 200)
Pair = collections.namedtuple("Pair", "scale shift")


def loss(theta, weight):
    if theta[0] > 10:
        return np.sum(theta**2) * weight
    return -weight * nbops.distributions.Normal(theta[0], np.exp(theta[1])).log_prob(Y).sum()


PLAIN = nbops.value_and_grad(loss)
COMPILED = nbops.jit(PLAIN).compile(np.zeros(2), 1.0)


@numba.njit
def caller(theta, weight):
    return COMPILED(theta, weight)


def python_calls(f, *args):
    """Those in nbops. Numba makes some of its own to hand an array to Python."""
    f(*args)
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(frame.f_globals.get("__name__", "")))
    try:
        f(*args)
    finally:
        sys.setprofile(None)
    return sum(module.startswith("nbops") for module in events)


def in_numbas_types(result):
    return float(result[0]), result[1]


def test_a_call_from_njit_runs_no_python():
    theta = np.array([0.3, -0.2])
    assert_same(caller(theta, 2.0), in_numbas_types(PLAIN(theta, 2.0)))
    assert python_calls(caller, theta, 2.0) == 0
    assert COMPILED.explain().endswith("needs no Python.")


def test_a_failed_guard_gives_the_right_result():
    theta = np.array([11.0, 1.0])
    assert_same(caller(theta, 2.0), in_numbas_types(PLAIN(theta, 2.0)))
    assert python_calls(caller, theta, 2.0) > 0


def test_arguments_as_users_hold_them():
    expected = PLAIN(np.array([1.0, 3.0]), 2.0)
    for theta in [1, 3], (1.0, 3.0), np.arange(1.0, 5.0)[::2], np.array([1, 3], ">f8"):
        assert_same(COMPILED(theta, 2), expected)
    strided = np.arange(1.0, 5.0)[::2]
    strided.flags.writeable = False
    assert_same(caller(strided, 2), in_numbas_types(expected))
    assert python_calls(caller, strided, 2) == 0


@pytest.mark.parametrize("call", [COMPILED, caller])
def test_another_shape_is_named(call):
    with pytest.raises(ValueError, match=r"theta of shape \(2,\), not \(3,\)"):
        call(np.zeros(3), 1.0)
    with pytest.raises(ValueError, match=r"theta of shape \(2,\), not \(1, 2\)"):
        call(np.zeros((1, 2)), 1.0)


def test_other_mistakes_are_named():
    with pytest.raises(TypeError, match="theta of dtype float64, not float32"):
        COMPILED(np.zeros(2, np.float32), 1.0)
    with pytest.raises(TypeError, match="2 arguments, not 1"):
        COMPILED(np.zeros(2))
    with pytest.raises(TypeError, match="holds a object"):
        nbops.jit(lambda x: x).compile(object())
    of_dict = nbops.jit(lambda p: p["a"] + 1).compile({"a": np.zeros(2)})
    assert_same(of_dict({"a": [1, 2]}), np.array([2.0, 3.0]))
    with pytest.raises(ValueError, match=r"p\['a'\] of shape \(2,\), not \(\)"):
        of_dict({"a": 1.0})
    with pytest.raises(numba.TypingError, match="not a dict"):
        numba.njit(lambda x: of_dict(x))(1.0)


def test_tuples_settings_and_errors_in_a_function_that_is_an_argument():
    def f(pair, x, index, power):
        picked = x[index] ** power
        return Pair(picked * pair.scale, pair.shift), x, power, None, picked.sum() > 0

    example = Pair(2.0, np.float32(1)), np.arange(40.0).reshape(20, 2), np.array([1, 5]), 2
    compiled, call = nbops.jit(f).compile(*example), numba.njit(lambda g, *args: g(*args))
    for args in example, (*example[:3], 3):
        np.testing.assert_equal(call(compiled, *args), f(*args))
    assert python_calls(call, compiled, *example) == 0
    assert not np.shares_memory(call(compiled, *example)[1], example[1])
    with pytest.raises(IndexError):
        call(compiled, *example[:2], np.array([1, 20]), 2)


def test_a_program_with_calls_goes_through_python_and_outlives_its_name():
    def make():
        compiled = nbops.jit(lambda x: np.sort(x).T * 2).compile(np.zeros((2, 3)))
        assert "needs Python for sort" in compiled.explain()
        call = numba.njit(lambda x: compiled(x))
        call(np.zeros((2, 3)))
        compiled = None
        return call

    call, x = make(), np.array([[3.0, 1, 2], [0, -1, 5]])
    gc.collect()
    assert_same(call(x), np.sort(x).T * 2)


def test_scans_solves_and_temporaries_in_a_parallel_loop():
    data = np.random.default_rng(0).normal(size=(20_000, 2))

    def f(a):
        last, ys = nbops.scan(lambda c, x: (np.linalg.solve(a, np.tanh(c)) + x, c), np.zeros(2), data)
        return np.sum(ys**2) + last[0]

    points = 2 * np.eye(2) + 0.1 * np.random.default_rng(1).normal(size=(6, 2, 2))
    compiled = nbops.jit(nbops.grad(f)).compile(points[0])
    assert compiled.explain().endswith("needs no Python.")

    @numba.njit(parallel=True)
    def gradients(points):
        out = np.empty_like(points)
        for i in numba.prange(len(points)):
            out[i] = compiled(points[i])
        return out

    np.testing.assert_array_equal(gradients(points), [compiled(a) for a in points])


def test_numbas_cache_does_not_keep_an_address():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        numba.njit(cache=True)(caller.py_func)(np.zeros(2), 1.0)
    assert any("Cannot cache" in str(warning.message) for warning in caught)


def test_it_pickles_and_is_differentiable():
    theta = np.array([0.3, -0.2])
    assert_same(pickle.loads(pickle.dumps(COMPILED))(theta, 2.0), COMPILED(theta, 2.0))
    value = nbops.jit(loss).compile(theta, 1.0)
    assert_same(nbops.grad(value)(theta, 2.0), PLAIN(theta, 2.0)[1])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x @ x[0, 0],
        lambda x: x[0, :, 0] @ x,
        lambda x: x[0, :35, :34] @ x[1, :34, :33],
        lambda x: np.sum(x, axis=1),
        lambda x: x.max(axis=(0, 2), keepdims=True),
        lambda x: np.mean(x, axis=-1),
        lambda x: nbops.special.logsumexp(x[0], axis=0),
        lambda x: nbops.special.softmax(x, axis=1),
        lambda x: np.cumsum(x),
        lambda x: np.cumsum(x, axis=-2),
        lambda x: np.cumsum(x[0, :3, :2], axis=1),
        lambda x: np.linalg.inv(x.reshape(-1, 2, 2) + 9 * np.eye(2)),
    ],
)
def test_what_is_a_call_under_jit_needs_no_python_here(f):
    x = np.random.default_rng(0).normal(size=(2, 40, 50))
    agrees(
        lambda x: (f(x), nbops.grad(lambda x: np.sum(np.sin(f(x))))(x)),
        x,
        program=NativeProgram,
        tolerance=1024,
    )


def test_a_result_is_not_cut_down_to_the_examples_type():
    compiled = nbops.jit(lambda x: x.sum() if x[0] > 0 else 0).compile(-np.ones(2))
    with pytest.raises(TypeError, match="cannot hold"):
        numba.njit(lambda x: compiled(x))(np.full(2, 0.7))
