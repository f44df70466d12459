"""Every operator against its dense twin, which is built from the same arrays by indexing alone."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops.operators import (
    Circulant,
    Dense,
    Diagonal,
    Kronecker,
    LinearOperator,
    LowRankUpdate,
    Permutation,
    Toeplitz,
    Tridiagonal,
)
from nbops.testing import check_grads
from tests.cases import INEXACT
from tests.cases.operators import (
    dense_circulant,
    dense_diagonal,
    dense_kronecker,
    dense_low_rank,
    dense_permutation,
    dense_shifted_kronecker,
    shifted_kronecker,
)
from tests.cases.structured import dense_toeplitz, dense_tridiagonal
from tests.linalg.backward_error import assert_as_stable_as_lapack, random_array


class Kind(NamedTuple):
    """`cores(n)` gives the shape of each parameter of one member with n rows."""

    build: Callable
    twin: Callable
    cores: Callable


def grid(n, ndim):
    """`ndim` lengths whose product is n, the later ones n's smallest factors."""
    last = next((factor for factor in range(2, n) if n % factor == 0), 1)
    return (n,) if ndim == 1 else (*grid(n // last, ndim - 1), last)


def circulant_kind(ndim):
    return Kind(lambda k: Circulant(k, ndim), lambda k: dense_circulant(k, ndim), lambda n: [grid(n, ndim)])


def spectral_twin(spectrum):
    kernel = np.fft.ifft2(spectrum) if spectrum.size else spectrum
    return dense_circulant(kernel if spectrum.dtype.kind == "c" else kernel.real, 2)


def symmetric_tridiagonal_twin(off, diag):
    return dense_tridiagonal(off, diag, 1.01 * off)


def factor_cores(n):
    first, second = grid(n, 2)
    return [(first,), (second, second)]


def some_shift(col):
    return np.sum(col, axis=-1, keepdims=True)


KINDS = {
    "Toeplitz": Kind(Toeplitz, dense_toeplitz, lambda n: [(n,), (n,)]),
    "Toeplitz from a column": Kind(Toeplitz, dense_toeplitz, lambda n: [(n,)]),
    **{f"Circulant on {ndim} axes": circulant_kind(ndim) for ndim in (1, 2, 3)},
    "Circulant from a spectrum": Kind(
        lambda s: Circulant.from_spectrum(s, 2, s.dtype), spectral_twin, lambda n: [grid(n, 2)]
    ),
    # Independent bands would make the condition number grow exponentially.
    "Tridiagonal": Kind(
        lambda off, diag: Tridiagonal(off, diag, 1.01 * off),
        symmetric_tridiagonal_twin,
        lambda n: [(max(n - 1, 0),), (n,)],
    ),
    "Diagonal": Kind(Diagonal, dense_diagonal, lambda n: [(n,)]),
    "Dense": Kind(Dense, lambda a: a, lambda n: [(n, n)]),
    "Kronecker": Kind(
        lambda col, b: Kronecker(Toeplitz(col), b),
        lambda col, b: dense_kronecker(dense_toeplitz(col), b),
        factor_cores,
    ),
    "Kronecker with a shift": Kind(
        lambda col, b: shifted_kronecker(col, b, some_shift(col)),
        lambda col, b: dense_shifted_kronecker(col, b, some_shift(col)),
        factor_cores,
    ),
    "LowRankUpdate": Kind(
        lambda d, u: LowRankUpdate(Diagonal(d), u, u[..., ::-1, :]),
        lambda d, u: dense_low_rank(d, u, u[..., ::-1, :]),
        lambda n: [(n,), (n, 2)],
    ),
    "Permutation": Kind(
        lambda keys: Permutation(keys.real.argsort(), keys.dtype),
        lambda keys: dense_permutation(keys.real.argsort()).astype(keys.dtype),
        lambda n: [(n,)],
    ),
}
#: The batch shapes of the first parameter, of a second one, and of the argument.
BATCHES = [((), (), ()), ((3,), (), (2, 1)), ((2, 1), (3,), ()), ((), (), (2,)), ((0,), (1,), (1,))]

each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def random_parameters(kind, n, batches=((), ()), dtype=float):
    """Gaussian, so the matrices are indefinite and their condition grows with n."""
    rng = np.random.default_rng(n)
    return [random_array(rng, batch + core, dtype) for batch, core in zip(batches, kind.cores(n))]


def widened(x):
    return x.astype(np.result_type(x, float))


def assert_matches(got, expected, dtype, condition=1):
    assert (np.shape(got), got.dtype) == (np.shape(expected), dtype)
    allowed = 32 * float(np.finfo(dtype).eps) * condition * np.max(abs(expected), initial=1)
    assert_allclose(got, expected, rtol=0, atol=allowed)


def check_products(operator, a, x):
    dtype, vectors, adjoint = x.dtype, x[..., 0], a.conj().mT
    v = np.cos(np.arange(a.shape[-1])).astype(dtype)
    assert (operator.shape, operator.batch_shape, operator.dtype) == (a.shape, a.shape[:-2], dtype)
    for got, expected in [
        (operator.to_dense(), a),
        (operator.T.to_dense(), a.mT),
        (operator.H.to_dense(), adjoint),
        (operator.diagonal(), np.diagonal(a, 0, -2, -1)),
        (operator.trace(), np.trace(a, 0, -2, -1)),
        (operator @ x, a @ x),
        (operator @ v, a @ v),
        (x.mT @ operator, x.mT @ a),
        (v @ operator, v @ a),
        (operator.matvec(vectors), (a @ x)[..., 0]),
        (operator.matmul(x, adjoint=True), adjoint @ x),
        (operator.matmul(x.mT, adjoint_arg=True), a @ x.conj()),
    ]:
        assert_matches(got, expected, dtype)


def check_every_method(operator, a, x):
    check_products(operator, a, x)
    dtype, n, vectors, adjoint = x.dtype, a.shape[-1], x[..., 0], a.conj().mT
    v, condition = np.cos(np.arange(n)).astype(dtype), np.linalg.cond(a).max() if a.size else 1
    solution = np.linalg.solve(a, x)
    assert_matches(operator.solve(x), solution, dtype, condition)
    assert_matches(operator.solvevec(vectors), solution[..., 0], dtype, condition)
    assert_matches(operator.H.solve(x), np.linalg.solve(adjoint, x), dtype, condition)
    assert_matches(operator.solve(v), np.linalg.solve(a, v), dtype, condition)
    (sign, logarithm), expected = operator.slogdet(), np.linalg.slogdet(a)
    assert_matches(sign, expected.sign, dtype, condition + n)
    assert_matches(logarithm, expected.logabsdet, np.finfo(dtype).dtype, condition)


def check(kind, n, batches, dtype):
    parameters = random_parameters(kind, n, batches, dtype)
    x = random_array(np.random.default_rng(1), (*batches[2], n, 3), dtype)
    check_every_method(kind.build(*parameters), kind.twin(*map(widened, parameters)), x)


@each_kind
@pytest.mark.parametrize("n", [0, 1, 2, 12, 45, 130, 300])
def test_sizes(kind, n):
    check(kind, n, ((), (), ()), float)


@each_kind
@pytest.mark.parametrize("dtype", INEXACT)
def test_batches_and_dtypes(kind, dtype):
    for batches in BATCHES:
        for n in (0, 12, 66):
            check(kind, n, batches, dtype)


@each_kind
def test_mixed_dtypes_promote(kind):
    parameters = random_parameters(kind, 12, dtype=np.float32)
    operator, x = kind.build(*parameters), random_array(np.random.default_rng(0), (12, 2), complex)
    assert_matches(operator @ operator.solve(x), x, complex, np.linalg.cond(operator.to_dense()))
    assert operator.matvec(np.arange(12)).dtype == np.float64


@each_kind
def test_backward_error(kind):
    parameters = random_parameters(kind, 240)
    a, b = kind.twin(*parameters), np.random.default_rng(0).normal(size=(240, 2))
    assert_as_stable_as_lapack(a, kind.build(*parameters).solve(b), b)


@each_kind
def test_broadcast_to(kind):
    parameters = random_parameters(kind, 66, ((3,), ()))
    operator, a = kind.build(*parameters).broadcast_to((2, 3)), kind.twin(*parameters)
    check_every_method(operator, np.broadcast_to(a, (2, *a.shape)), np.ones((66, 2)))
    assert operator.broadcast_to((10**12, 2, 3)).shape == (10**12, 2, 3, 66, 66)
    with pytest.raises(ValueError, match=r"\(2, 3\) to batch_shape=\(3,\)"):
        operator.broadcast_to(3)


def every_result(kind):
    def results(x, *parameters):
        operator = kind.build(*parameters)
        return (
            operator.to_dense(),
            operator.matmul(x, adjoint=True),
            x.mT @ operator,
            operator.broadcast_to((2, 2)).solve(x),
            operator.T.solvevec(x[..., 0]),
            *operator.slogdet(),
            operator.trace(),
        )

    return results


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("name", "n"),
    [(name, n) for name in KINDS for n in ([4] if name.startswith(("Kron", "Low")) else [1, 2, 8])],
)
def test_first_and_second_derivatives(name, dtype, n):
    kind, x = KINDS[name], random_array(np.random.default_rng(0), (n, 2), dtype)
    check_grads(every_result(kind), (x, *random_parameters(kind, n, ((2,), ()), dtype)), order=2)


@each_kind
@pytest.mark.parametrize("n", [0, 150, 270])
def test_gradients_are_those_of_the_written_out_matrix(kind, n):
    def loss(build, x, *parameters):
        operator = build(*parameters)
        return np.sum(np.sin(operator @ x) + x * operator.solve(x)) + operator.slogdet().logabsdet

    point = (np.random.default_rng(0).normal(size=n), *random_parameters(kind, n))
    gradients = nbops.grad(lambda point, build: loss(build, *point))
    expected = gradients(point, lambda *parameters: Dense(kind.build(*parameters).to_dense()))
    for got, wanted in zip(gradients(point, kind.build), expected, strict=True):
        assert_matches(got, wanted, float, np.linalg.cond(kind.twin(*point[1:])) if n else 1)


@each_kind
@pytest.mark.parametrize("n", [4, 100])
def test_an_unused_member_adds_nothing_to_a_derivative(kind, n):
    def loss(point):
        operator = kind.build(*point[1:])
        return (operator @ point[0] + operator.solve(point[0]))[0].sum() + operator.slogdet().logabsdet[0]

    def derivatives():
        return *nbops.grad(loss)(point), *nbops.hvp(loss, point, [np.ones_like(x) for x in point])

    point = [np.ones(n), *random_parameters(kind, n, ((2,), ()))]
    expected = derivatives()
    point[1][1] = np.nan
    for got, wanted in zip(derivatives(), expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("name", [name for name in KINDS if name != "Permutation"])
def test_a_singular_member(name):
    parameters = random_parameters(KINDS[name], 4, ((3,), (3,)))
    for x in parameters:
        x[2] = 0
    operator = KINDS[name].build(*parameters)
    with pytest.raises(np.linalg.LinAlgError, match="batch index 2"):
        operator.solve(np.ones(4))
    assert [part[2] for part in operator.slogdet()] == [0, -np.inf]
    gradients = nbops.grad(lambda point: KINDS[name].build(*point).slogdet()[1][:2].sum())(parameters)
    assert all(np.isfinite(g).all() and not g[2].any() for g in gradients)


@each_kind
@pytest.mark.parametrize("dtype", [np.float32, complex])
def test_pickles_name_only_public_constructors(kind, dtype):
    operator = kind.build(*random_parameters(kind, 12, ((2,), ()), dtype)).H
    stored = pickle.dumps(operator, protocol=2)
    assert b"nbops.operators\n" in stored
    assert stored.count(b"nbops") == stored.count(b"nbops.operators\n")
    restored = pickle.loads(stored)
    assert type(restored) is type(operator)
    assert isinstance(restored, LinearOperator)
    assert_array_equal(restored.to_dense(), with_plain_strides(operator).to_dense(), strict=True)


def with_plain_strides(x):
    """As a pickle has them. The rounding of NumPy's products depends on them."""
    if not isinstance(x, LinearOperator):
        return x.copy("A")
    return x._with_parameters(*map(with_plain_strides, x._parameters))


@each_kind
def test_to_scipy(kind):
    parameters = random_parameters(kind, 12, dtype=complex)
    wrapped, a = kind.build(*parameters).to_scipy(), kind.twin(*parameters)
    for x in (np.arange(12.0), np.ones((12, 1)), np.eye(12, 3)):
        assert_matches(wrapped @ x, a @ x, complex)
        assert_matches(wrapped.H @ x, a.conj().T @ x, complex)


@each_kind
def test_results_are_new_arrays(kind):
    parameters, x = random_parameters(kind, 1), np.ones((1, 1))
    operator = kind.build(*parameters)
    before = operator.to_dense().copy()
    for result in (operator.to_dense(), operator.diagonal(), operator @ x, operator.solve(x)):
        result[...] = 7
    assert_array_equal(operator.to_dense(), before)
    assert x == 1


@each_kind
def test_errors_name_the_shapes(kind):
    operator = kind.build(*random_parameters(kind, 4, ((2,), ())))
    for method in (operator.matmul, operator.matvec, operator.solve, operator.solvevec, operator.__rmatmul__):
        for x in (np.ones(5), np.ones((3, 3, 4, 4)), np.array(1.0)):
            with pytest.raises(ValueError, match=r"\(2, 4, 4\)"):
                method(x)
    for method, other in ((operator.matmul, "matvec"), (operator.solve, "solvevec")):
        with pytest.raises(ValueError, match=f"batch of vectors, use {other}"):
            method(np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"batch shape is \(2,\)"):
        operator.to_scipy()
    with pytest.raises(TypeError, match="to_dense"):
        operator @ operator


@each_kind
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("result", ["sign", "logabsdet"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_derivatives_of_one_result_of_slogdet(kind, dtype, result, batch):
    point = random_parameters(kind, 4, (batch, ()), dtype)
    check_grads(lambda *point: getattr(kind.build(*point).slogdet(), result), point, order=2)
