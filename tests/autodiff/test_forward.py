"""`jvp`, and the Jacobians that take several passes at once."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbops import custom_vjp, grad, hessian, jacobian, jvp, value_and_grad, vmap
from nbops.ragged import from_row_lengths
from tests.autodiff.mapping import in_one_piece
from tests.compiler.checks import assert_same, compiled

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 3.0, -2.0])


def test_trees_dtypes_and_aux():
    def f(params, scale):
        wave = np.sin(params["x"]) * scale
        return {"wave": wave, "rest": (wave.argmax(), 2.0, params["unused"].astype(np.float32))}, "aux"

    out, tangent, aux = jvp(f, [{"x": X, "unused": V}, 2.0], [{"unused": None, "x": V}, 1], has_aux=True)
    assert_allclose(out["wave"], 2 * np.sin(X))
    wave, zero = 2 * np.cos(X) * V + np.sin(X), np.float64(0)
    assert_same(tangent, {"wave": wave, "rest": (zero, zero, np.zeros(3, np.float32))})
    assert aux == "aux"


@pytest.mark.parametrize("size", [1, 3])
def test_complex_numbers(size):
    z, v = (X + 1j * V)[:size], (V - 2j * X)[:size]
    assert_allclose(jvp(np.exp, (z,), (v,))[1], np.exp(z) * v)
    assert_allclose(jvp(np.conj, (z,), (v,))[1], np.conj(v))
    assert_allclose(jvp(abs, (z,), (v,))[1], (np.conj(z) * v).real / abs(z))
    assert_allclose(jvp(lambda x: np.exp(1j * x), (z.real,), (v.real,))[1], 1j * np.exp(1j * z.real) * v.real)


def test_ragged_and_pandas():
    x, v = from_row_lengths(X, [1, 2]), from_row_lengths(V, [1, 2])
    assert_allclose(jvp(lambda r: r * r, (x,), (v,))[1].flat_values, 2 * X * V)
    assert_allclose(jvp(lambda s: s * s, (pd.Series(X),), (pd.Series(V),))[1], 2 * X * V)
    with pytest.raises(ValueError, match="labels"):
        jvp(np.sin, (pd.Series(X),), (pd.Series(V)[::-1],))


@pytest.mark.parametrize(
    ("primals", "tangents", "error", "message"),
    [
        (X, V, TypeError, "primals must be a tuple"),
        ((X,), (V, V), TypeError, "tangents must have the structure"),
        ((X,), (V[:2],), ValueError, r"a tangent must have shape \(3,\), not \(2,\)"),
        ((X,), (1j * V,), TypeError, "a tangent must have dtype"),
        ((1,), (1.0,), TypeError, "floating-point"),
    ],
)
def test_errors(primals, tangents, error, message):
    with pytest.raises(error, match=message):
        jvp(np.sin, primals, tangents)


def test_nesting():
    def cube(x):
        return x**3

    def slope(x):
        return jvp(cube, (x,), (V,))[1]

    assert_allclose(jvp(grad(lambda x: cube(x).sum()), (X,), (V,))[1], 6 * X * V)
    assert_allclose(grad(lambda x: slope(x).sum())(X), 6 * X * V)
    assert_allclose(grad(lambda v: jvp(cube, (X,), (v,))[1].sum())(0 * V), 3 * X**2)
    assert_allclose(grad(lambda x: jvp(cube, (x,), (x,))[1])(2.0), 36)
    assert_allclose(jvp(slope, (X,), (V,))[1], 6 * X * V**2)
    assert_allclose(compiled(lambda x, v: jvp(cube, (x,), (v,)), V, X)(X, V)[1], 3 * X**2 * V)


@pytest.mark.parametrize(
    ("f", "x", "v", "expected"),
    [
        (np.sqrt, [0.0, 4], [0.0, 1], [0, 0.25]),
        (np.sqrt, [0.0, 4], [1.0, 1], [np.inf, 0.25]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [0.0, 4], [1.0, 1], [0, 0.25]),
        (lambda x: np.sqrt(0 * x), [0.0, 4], [1.0, 1], [0, 0]),
        (lambda x: 1 / (1 + np.exp(-x)), [-800.0, 0], [1.0, 1], [0, 0.25]),
        (lambda x: np.sqrt(x) ** 2, [0.0, 4], [1.0, 1], [np.nan, 1]),
        (lambda x: np.cbrt(x**3), [0.0, 4], [1.0, 1], [np.nan, 1]),
        (lambda x: np.exp(x[0]) * np.array([1, -1]), [800.0], [1.0], [np.inf, -np.inf]),
        (lambda x: np.maximum(x, 0) + abs(x), [0.0, 4], [1.0, 1], [0.5, 2]),
    ],
)
def test_zeros_poles_and_kinks(f, x, v, expected):
    with np.errstate(all="ignore"):
        assert_allclose(jvp(f, (np.array(x),), (np.array(v),))[1], expected)


def test_a_tie_is_shared_equally_under_a_gradient_too():
    def tangent(x):
        return jvp(lambda x: x.max() * np.ones(2), (x,), (V,))[1][0]

    assert_allclose([tangent(np.ones(3)), value_and_grad(tangent)(np.ones(3))[0]], V.mean())


@pytest.mark.parametrize(
    ("backward", "factor"),
    [(lambda g: 3 * g, 3), (lambda g: 3 * np.array(g.tolist()), 3), (lambda g: np.clip(g, -0.5, 0.5), 0.5)],
    ids=["linear", "plain", "not linear"],
)
def test_a_rule_of_the_users_means_what_it_does_in_a_jacobian(backward, factor):
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda saved, g: (backward(g),))
    assert_allclose(jacobian(f)(X), factor * np.eye(3))
    assert_allclose(jvp(f, (X,), (V,))[1], factor * V)
    assert_allclose(vmap(lambda v: jvp(f, (X,), (v,))[1])(np.eye(3)), factor * np.eye(3))


def test_an_op_with_no_second_derivative():
    def norms(x):
        return np.linalg.norm(np.diag(x), 2) * np.ones(2)

    assert_allclose(jvp(norms, (X,), (V,))[1], [V[2], V[2]])


@pytest.mark.parametrize("rows", [7, 700, 30_000])
def test_jacobians_take_many_passes_at_once(rows):
    rng = np.random.default_rng(0)
    a, w = rng.normal(size=(rows, 14)), rng.normal(size=14) / 4

    def f(params):
        return np.exp(a[:, :-1] @ params["slopes"] + a[:, -1] * params["last"])

    params, y = {"slopes": w[:-1], "last": w[-1]}, np.exp(a @ w)
    with in_one_piece():
        first, second = jacobian(f)(params), hessian(lambda w: np.exp(a @ w).sum())(w)
    assert_same(first, {"slopes": y[:, None] * a[:, :-1], "last": y * a[:, -1]})
    assert_same(second, a.T @ (y[:, None] * a), 1024)


def test_a_pole_spoils_only_its_own_entry_among_many():
    with np.errstate(all="ignore"):
        found = jacobian(lambda x: np.sqrt(x) ** 2)(np.arange(8.0) ** 2)
    assert_array_equal(found, np.diag([np.nan, *[1] * 7]))


def test_a_jacobian_takes_bounded_memory():
    data = np.linspace(0, 1, 20_000)
    tracemalloc.start()
    try:
        jacobian(lambda x: x * np.sin(data * x.sum()).sum())(np.ones(400))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400 * data.nbytes / 4
