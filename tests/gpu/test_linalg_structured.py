"""Toeplitz and tridiagonal matrices on a device, the operators, and what is refused there."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import nbops
from nbops import linalg, operators
from nbops.linalg._toeplitz._cuda import diagonals
from tests.cases import INEXACT
from tests.cases.structured import bands, decaying, dense_tridiagonal
from tests.core.weighted_means import means
from tests.gpu.devices import HARDWARE, assert_same, large, to_device, to_host

SHAPES = [(1, 1, 1), (3, 1, 70), (3, 70, 1), (2, 9, 64), (500, 3, 3), (1, 67, 65)]
SHAPES += [
    (1, large(3001), 2999),
    (large(10**6), 2, 3),
    (1, large(10**6), 3),
    (1, 3, large(10**6)),
    (large(1001), 64, 256),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def toeplitz_pullback(c, r, g):
    return nbops.vjp(linalg.toeplitz, c, r)[1](g)


@pytest.mark.parametrize("shape", SHAPES)
def test_toeplitz_and_its_adjoint_in_every_shape(rng, shape):
    c, r, g = rng.normal(size=shape[:2]), rng.normal(size=shape[::2]), rng.normal(size=shape)
    assert_same(linalg.toeplitz(*to_device((c, r))), linalg.toeplitz(c, r), 0)
    assert_same(toeplitz_pullback(*to_device((c, r, g))), toeplitz_pullback(c, r, g), 4)


@pytest.mark.parametrize("dtype", "?hefF" if HARDWARE else "iF")
def test_toeplitz_moves_every_dtype(rng, dtype):
    c = rng.integers(0, 3, (2, 5)).astype(dtype)
    assert_same(linalg.circulant(to_device(c)), linalg.circulant(c), 0)


def test_toeplitz_only_moves_data_also_with_wide_indices(monkeypatch):
    monkeypatch.setattr(diagonals, "_MOST_FOR_32_BITS", 0)
    c, r = np.array([np.nan, np.inf, -0.0]), np.array([np.nan, 2, 3])
    (got,) = to_host(linalg.toeplitz(*to_device((c, r))))
    assert got.tobytes() == linalg.toeplitz(c, r).tobytes()


def test_too_large_a_toeplitz_matrix_is_refused():
    with pytest.raises((MemoryError, ValueError)):
        linalg.toeplitz(to_device(np.ones(2**22)))


@pytest.mark.parametrize("dtype", INEXACT if HARDWARE else (np.float64,))
@pytest.mark.parametrize("n", [1, 2, 3, 131, 1000])
def test_tridiagonal_systems(rng, n, dtype):
    count = 1001 if HARDWARE or n < 100 else 70
    args = [x.astype(dtype) for x in (*bands(rng, n, (count,), (count,), ()), rng.normal(size=(count, n, 2)))]
    assert_same(linalg.solve_tridiagonal(*to_device(tuple(args))), linalg.solve_tridiagonal(*args), 64)


def test_tridiagonal_backward_error(rng):
    count, n = large(2000), 100
    lower, diag, upper, b = (rng.normal(size=(count, *s)) for s in ((n - 1,), (n,), (n - 1,), (n, 1)))
    (x,), a = (
        to_host(linalg.solve_tridiagonal(*to_device((lower, diag, upper, b)))),
        dense_tridiagonal(lower, diag, upper),
    )
    assert (
        abs(a @ x - b).max(1) <= 8 * np.finfo(float).eps * abs(a).max((1, 2))[:, None] * abs(x).max(1)
    ).all()


def test_a_tridiagonal_right_side_that_would_underflow():
    n = 700
    args = (
        *(np.full(n - (i != 1), x, np.float32) for i, x in enumerate((1, 1, 1.5))),
        np.eye(n, 1, -2, np.float32),
    )
    (x,), expected = to_host(linalg.solve_tridiagonal(*to_device(args))), linalg.solve_tridiagonal(*args)
    np.testing.assert_allclose(x, expected, 0, 1e-4 * abs(expected).max())


def test_singular_and_nan_tridiagonal_members():
    lower, diag, upper = np.array([3.0]), np.array([[1, 1], [np.nan, 1], [1, 6]]), np.array([2.0])
    with pytest.raises(LinAlgError, match="batch index 2"):
        linalg.solve_tridiagonal(lower, to_device(diag), upper, [1, 1])
    args = lower, diag[:2], upper, np.ones(2)
    assert_same(linalg.solve_tridiagonal(*to_device(args)), linalg.solve_tridiagonal(*args))
    assert_same(
        operators.Tridiagonal(*to_device((lower, diag, upper))).slogdet(),
        operators.Tridiagonal(lower, diag, upper).slogdet(),
    )


PARAMETERS = {
    "Circulant": lambda rng: (decaying(rng, 2, 4),),
    "Dense": lambda rng: (rng.normal(size=(2, 4, 4)) + 4 * np.eye(4),),
    "Diagonal": lambda rng: (rng.uniform(-3, -2, (2, 4)),),
    "Permutation": lambda rng: (rng.random((2, 4)).argsort(),),
    "Toeplitz": lambda rng: (decaying(rng, 2, 4), decaying(rng, 4)),
    "Tridiagonal": lambda rng: bands(rng, 4, (2,), (), (2,)),
}
METHODS = {
    "to_dense": lambda operator, x: operator.to_dense(),
    "matmul": lambda operator, x: (operator @ x, x.T @ operator.H),
    "matvec": lambda operator, x: operator.broadcast_to((3, 2)).matvec(x[:, 0]),
    "solve": lambda operator, x: operator.solve(x),
    "slogdet": lambda operator, x: operator.slogdet(),
    "trace": lambda operator, x: operator.trace(),
}
REFUSED = {("Toeplitz", "solve"), ("Toeplitz", "slogdet"), ("Permutation", "slogdet")}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", PARAMETERS)
def test_an_operator_is_right_or_refuses(rng, name, method):
    args = rng.normal(size=(4, 2)), *PARAMETERS[name](rng)

    def function(x, *parameters):
        return METHODS[method](getattr(operators, name)(*parameters), x)

    if (name, method) in REFUSED:
        with pytest.raises(NotImplementedError, match=f"{name}.{method} has no GPU kernel"):
            function(*to_device(args))
        return
    assert_same(function(args[0], *to_device(args[1:])), function(*args), 64)
    if method in ("matvec", "solve"):
        assert_same(nbops._core.portable(None)(function)(to_device(args[0]), *args[1:]), function(*args), 64)


@pytest.mark.parametrize("dtype", INEXACT if HARDWARE else (np.float64, np.float32))
@pytest.mark.parametrize("name", ["Circulant", "Diagonal", "Tridiagonal"])
def test_gradients_of_an_operator(rng, name, dtype):
    def likelihood(y, *parameters):
        operator = getattr(operators, name)(*parameters)
        return (operator.solve(y) * y).real.sum() + operator.slogdet().logabsdet.sum()

    args = tuple(x.astype(dtype) for x in (rng.normal(size=4), *PARAMETERS[name](rng)))
    gradient = nbops.grad(likelihood, tuple(range(len(args))))
    assert_same(gradient(*to_device(args)), gradient(*args), 256)


@pytest.mark.parametrize(
    "make",
    [
        lambda c, d, u: (c * operators.Kronecker(u[:2] @ u[:2].T, operators.Toeplitz(d[:2]))).add_diagonal(c),
        lambda c, d, u: operators.LowRankUpdate(operators.Diagonal(d), u) / c,
        lambda c, d, u: operators.LowRankUpdate(operators.Circulant(d), u).add_diagonal(c),
        lambda c, d, u: (
            operators.Tridiagonal(*u.T[:1, 1:], d, d[1:]).add_diagonal(c) - operators.Diagonal(2 * d)
        ),
    ],
)
def test_operators_combine(make):
    def likelihood(*parameters):
        operator = make(*parameters)
        return operator.solve(np.ones(4)).sum() + operator.slogdet().logabsdet + operator.trace()

    args = np.array(1.5), np.array([3, 0, 1, 2.0]), np.sin(np.arange(1.0, 9)).reshape(4, 2)
    both = nbops.value_and_grad(likelihood, (0, 1, 2))
    assert_same(both(*to_device(args)), both(*args), 256)


def test_what_else_is_refused(rng):
    c = decaying(rng, 4)
    for args in (to_device(c), c), (c, to_device(c)):
        with pytest.raises(NotImplementedError, match="solve_toeplitz has no GPU kernel"):
            linalg.solve_toeplitz(*args)
    with pytest.raises(NotImplementedError, match=r"Toeplitz\.solve has no GPU kernel"):
        operators.Toeplitz(c).solve(to_device(c))
    with pytest.raises(NotImplementedError, match="to_scipy needs an operator on the host"):
        operators.Diagonal(to_device(c)).to_scipy()


def test_a_kernel_for_one_member_gets_a_thread_for_each():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(2, 1, 3, 4)), rng.uniform(1, 2, (700, 3))
    for dtype in (np.float64, np.float32):
        args = x.astype(dtype), weights.astype(dtype)
        assert_same(means(*to_device(args), 2), means(*args, 2), 64)
    weights[400:] = 0
    with pytest.raises(ZeroDivisionError, match=r"batch index \(0, 400\)"):
        means(*to_device((x, weights)), 2)
