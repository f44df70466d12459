import gc
import tracemalloc
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Barrier

import numpy
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import grad, hessian, hvp, jacobian, stop_gradient, value_and_grad, vjp

X = numpy.array([1.0, 2.0, 3.0])
Point = namedtuple("Point", "x y")


def test_nested_containers_keep_their_structure():
    def f(params):
        return params["w"][0].sum() * params["p"].y + params["w"][1] ** 2

    found = grad(f)(OrderedDict(w=[X, 4.0], p=Point(X, 2.0), unused=None))
    assert (type(found), type(found["w"]), type(found["p"]), found["unused"]) == (
        OrderedDict,
        list,
        Point,
        None,
    )
    assert_array_equal(found["w"][0], [2, 2, 2])
    assert_array_equal(found["p"].x, [0, 0, 0])
    assert (found["w"][1], found["p"].y) == (8, 6)


def test_argnums_and_untraced_arguments():
    def f(x, label, y, *, power):
        assert label == "text"
        return x * y**power

    assert grad(f, (2, 0))(2.0, "text", 3.0, power=2) == (12, 9)
    assert value_and_grad(f, -1)(2, "text", 3.0, power=2) == (18, 12)
    with pytest.raises(TypeError, match="argnums=3"):
        grad(f, 3)(2.0, "text", 3.0)
    with pytest.raises(ValueError, match="twice"):
        grad(f, (0, -3))(2.0, "text", 3.0)


def test_aux_comes_back_plain():
    (value, aux), gradient = value_and_grad(lambda x: (x @ x, {"twice": 2 * x, "name": "a"}), has_aux=True)(X)
    assert (value, aux["name"]) == (14, "a")
    assert_array_equal(aux["twice"], gradient, strict=True)
    assert grad(lambda x: grad(lambda y: (x * y, x * y * y), has_aux=True)(3.0)[1])(2.0) == 9
    with pytest.raises(TypeError, match="pair"):
        grad(lambda x: x, has_aux=True)(1.0)


@pytest.mark.parametrize("argument", [1, True, numpy.arange(3), [1.0, 2], "text", object()])
def test_only_floats_are_differentiated_by(argument):
    with pytest.raises(TypeError, match="floating-point"):
        grad(np.sum)(argument)


@pytest.mark.parametrize("f", [lambda x: x, lambda x: 1j * x[0], lambda x: (x[0], x[1]), lambda x: None])
def test_grad_needs_a_real_scalar(f):
    with pytest.raises(TypeError, match="real scalar"):
        grad(f)(X)


def test_gradients_are_fresh_arrays_of_the_arguments_dtype():
    first, second = grad(lambda x, y: np.sum(x + y, dtype=float), (0, 1))(X.astype("f4"), X.astype(">f8"))
    assert (first.dtype, second.dtype) == (np.float32, np.float64)
    first, second = grad(lambda x, y: np.sum(x + y), (0, 1))(X, X)
    first += 1
    assert_array_equal(second, [1, 1, 1])
    assert_array_equal(grad(lambda x: 5)(X), [0, 0, 0])


def test_a_gradient_is_never_an_array_that_another_holds():
    g, constant = numpy.ones(2000), numpy.arange(2000.0)
    constant.flags.writeable = False
    (passed_on,) = vjp(lambda x: x + 1, g + 1)[1](g)
    assert not numpy.shares_memory(passed_on, g)
    first, second = grad(lambda x, y: np.sum(2 * (x + y)), (0, 1))(g, g)
    assert not numpy.shares_memory(first, second)
    _, pullback = vjp(lambda x: np.sum(x * constant), g)
    pullback(1.0)[0].fill(-1)
    assert_array_equal(pullback(1.0)[0], numpy.arange(2000))
    assert_array_equal(pullback(2.0)[0], 2 * numpy.arange(2000))


def test_a_new_gradient_is_handed_over_without_a_copy():
    x = numpy.ones(10**5)
    _, pullback = vjp(lambda x: -x, x)
    tracemalloc.start()
    pullback(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.5 * x.nbytes


def test_control_flow_and_minimize():
    def rosenbrock(x, weight):
        return sum(weight * (b - a**2) ** 2 + (1 - a) ** 2 if a > -9 else -a for a, b in pairwise(x))

    assert_allclose(grad(rosenbrock)(X, 100), scipy.optimize.rosen_der(X))
    assert_allclose(hessian(rosenbrock)(X, 100), scipy.optimize.rosen_hess(X))
    assert_allclose(hvp(lambda x: rosenbrock(x, 100), X, [1, 0, 2]), scipy.optimize.rosen_hess(X) @ [1, 0, 2])
    assert_allclose(
        scipy.optimize.minimize(value_and_grad(rosenbrock), X, args=(100,), jac=True).x, 1, rtol=1e-5
    )


def test_nested_tapes_do_not_mix():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: grad(lambda y: x * y)(x))(5.0) == 1
    assert grad(lambda x: grad(lambda y: x)(2.0))(5.0) == 0
    assert grad(grad(grad(grad(lambda x: x**5))))(2.0) == 240


def test_tapes_in_threads_do_not_mix():
    barrier = Barrier(4)

    def f(x, k):
        for _ in range(20):
            barrier.wait(60)
            x = x + k * x
        return x

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: grad(f)(1.0, k), range(4))) == [(1 + k) ** 20 for k in range(4)]
        assert grad(lambda x: sum(pool.map(lambda k: x**k, range(4))))(2.0) == 17


def test_a_long_chain_does_not_overflow_the_stack():
    def f(x):
        for _ in range(50_000):
            x = (x + 1.0)[:]
        for _ in range(20_000):
            x = x[:]
        return x[0]

    assert_array_equal(grad(f)(X), [1, 0, 0])


def test_memory_is_held_only_for_what_adjoints_read_and_freed_with_the_pullback():
    x = numpy.ones(100_000)
    gc.disable()
    tracemalloc.start()
    try:
        _, pullback = vjp(lambda x: np.sum(np.exp(((x + 1) - 2)[::-1] + 3)), x)
        held = tracemalloc.get_traced_memory()[0]
        del pullback
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert x.nbytes < held < 1.5 * x.nbytes
    assert left < x.nbytes / 10


def test_later_changes_to_plain_arrays_do_not_reach_the_tape():
    def f(x):
        buffer, index, total = numpy.empty(3), [0], 0
        for k in range(3):
            buffer[:], index[0] = k, k
            total = total + x @ buffer + x[index][0] * k
        return total

    assert_array_equal(grad(f)(X), [3, 4, 5])
    x = X.copy()
    out, pullback = vjp(lambda x: np.exp(x * x), x)
    x[:], out[:] = 0, 0
    for _ in range(2):
        assert_allclose(pullback([1, 1, 1])[0], 2 * X * numpy.exp(X * X))


def test_pullback_checks_its_cotangent():
    _, pullback = vjp(lambda x: {"a": x, "b": x[0]}, X)
    assert_array_equal(pullback({"b": 2, "a": X})[0], [3, 2, 3])
    with pytest.raises(ValueError, match=r"shape \(3,\), not \(2,\)"):
        pullback({"a": X[:2], "b": 1.0})
    with pytest.raises(TypeError, match="structure"):
        pullback((X, 1.0))
    with pytest.raises(TypeError, match="dtype"):
        pullback({"a": X, "b": 1j})


def test_stop_gradient_cuts_every_tape():
    assert grad(grad(lambda x: x**3 * stop_gradient({"x": x})["x"]))(2.0) == 24


def test_complex_gradients_follow_jax():
    assert_allclose(grad(lambda z: abs(z) ** 2)(3 + 4j), 6 - 8j)
    assert vjp(lambda z: z * z, 1 + 2j)[1](1j) == ((2 + 4j) * 1j,)


@pytest.mark.parametrize("rows", [0, 1, 2, 50])
def test_jacobian_by_rows_and_by_columns(rows):
    a = numpy.random.default_rng(0).normal(size=(rows, 3))
    found = jacobian(lambda p: (np.sin(a @ p["x"]) * p["s"], p["s"] ** 2))({"x": X, "s": 2.0})
    assert_allclose(found[0]["x"], 2 * numpy.cos(a @ X)[:, None] * a)
    assert_allclose(found[0]["s"], numpy.sin(a @ X))
    assert (found[1]["s"], found[1]["x"].tolist()) == (4, [0, 0, 0])


@pytest.mark.parametrize("shape", [(2, 300), (300, 2)])
def test_jacobian_takes_the_fewer_passes(shape, monkeypatch):
    from nbops.autodiff.tape import Tape

    passes, pull, a = [], Tape.pull, numpy.random.default_rng(0).normal(size=shape)
    monkeypatch.setattr(Tape, "pull", lambda *args, **kwargs: passes.append(1) or pull(*args, **kwargs))
    assert_allclose(jacobian(lambda x: a @ x)(numpy.ones(shape[1])), a)
    assert len(passes) <= 4


def test_hessian_of_containers_with_aux():
    blocks, aux = hessian(lambda x, s: (s * x @ x, "aux"), (0, 1), has_aux=True)(X, 2.0)
    assert_array_equal(blocks[0][0], 4 * numpy.eye(3))
    assert_array_equal([blocks[0][1], blocks[1][0]], [2 * X, 2 * X])
    assert (blocks[1][1], aux) == (0, "aux")


def test_traced_arrays_win_against_pandas_and_numpy():
    series, frame = pd.Series(X, index=[7, 8, 9]), pd.DataFrame([X, X])
    for f in (
        lambda x: series * x,
        lambda x: numpy.multiply(series, x),
        lambda x: X * x,
        lambda x: (frame * x.to_numpy() / 2).sum(),
    ):
        assert_array_equal(grad(lambda x, f=f: f(x).sum())(series), X)
    assert_array_equal(grad(lambda x: np.dot(frame, x).sum() + np.matmul(frame, x).sum())(X), 4 * X)


def test_a_constant_that_a_loop_reuses_is_saved_once():
    matrix = numpy.eye(300)

    def f(x):
        for turn in range(40):
            matrix[0, 0] = 1 + (turn == 39)
            x = matrix @ x
        return x[0]

    tracemalloc.start()
    found = grad(f)(numpy.ones(300))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[0] == 2
    assert peak < 4 * matrix.nbytes
