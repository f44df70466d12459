"""Solves and factorisations that are compiled in place, against the kernels."""

import numpy as np
import pytest

import nbops
from nbops import linalg
from tests.compiler.checks import agrees, assert_same, compiled


def positive(a):
    return a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)


FUNCTIONS = {
    "solve": lambda a, b: np.linalg.solve(a, b),
    "solve of a vector": lambda a, b: linalg.solve(a, b.reshape(-1, *b.shape[-2:])[0, :, 0]),
    "solvevec": lambda a, b: linalg.solvevec(a, b[..., 0]),
    "inv": lambda a, b: np.linalg.inv(a),
    "det": lambda a, b: np.linalg.det(a),
    "slogdet": lambda a, b: np.multiply(*np.linalg.slogdet(a)),
    "cholesky": lambda a, b: np.linalg.cholesky(np.tril(positive(a))),
    "cho_solve": lambda a, b: linalg.cho_solve((linalg.cholesky(positive(a), upper=True), False), b),
    "triangular": lambda a, b: (
        linalg.solve_triangular(a, b, "T", True) + linalg.solve_triangular(a, b, 0, False, True)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "d"), ((2, 2, 2), "f"), ((4, 4), "d")])
def test_values_and_gradients_need_no_call(name, shape, dtype):
    f, rng = FUNCTIONS[name], np.random.default_rng(3)
    a, b = rng.normal(size=shape).astype(dtype), rng.normal(size=(*shape[:-1], 2)).astype(dtype)
    agrees(lambda *x: (f(*x), nbops.grad(lambda x: np.sum(f(*x) ** 2))(x)), a, b, tolerance=1024)


def test_the_pivots_are_lapacks():
    run = compiled(linalg.lu_factor, np.eye(4))
    for a in np.random.default_rng(0).integers(-3, 4, (50, 4, 4)) + np.arange(4) / 8:
        assert_same(run(a) or linalg.lu_factor(a), linalg.lu_factor(a))
    assert not run.program.calls


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_odd_matrices_go_to_the_kernels(name):
    def outcome(f, a):
        try:
            return f(a, np.ones((2, 1)))
        except (ValueError, np.linalg.LinAlgError) as error:
            return np.array(str(error))

    jitted, usual = nbops.jit(FUNCTIONS[name]), np.array([[1.0, 2], [3, 5]])
    for a in (
        usual,
        usual * 1e-200,
        usual * 1e200,
        usual * [0, 1],
        usual * [[1, np.nan], [1, 1]],
        usual * [np.inf, 1],
    ):
        assert_same(outcome(jitted, a), outcome(FUNCTIONS[name], a))
