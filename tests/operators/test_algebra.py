"""Multiples and sums of every kind of operator, beside those of the dense twins."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops
from nbops.operators import (
    Circulant,
    Dense,
    Diagonal,
    Kronecker,
    LowRankUpdate,
    Permutation,
    Sum,
    Toeplitz,
    Tridiagonal,
)
from nbops.testing import check_grads
from tests.operators.test_conformance import (
    KINDS,
    assert_matches,
    check_every_method,
    check_products,
    each_kind,
    random_parameters,
)

N = 6
X = np.sin(np.arange(2.0 * N)).reshape(N, 2)


def pair(kind, batch=(), dtype=float):
    parameters = random_parameters(kind, N, (batch, ()), dtype)
    return kind.build(*parameters), kind.twin(*parameters)


def check(operator, a, solves):
    (check_every_method if solves else check_products)(operator, a, X.astype(a.dtype))
    if not solves:
        for method in (operator.slogdet, lambda: operator.solve(X)):
            with pytest.raises((NotImplementedError, np.linalg.LinAlgError), match=r"Dense\(op.to_dense"):
                method()
    assert_matches(pickle.loads(pickle.dumps(operator)).to_dense(), a, a.dtype)


@each_kind
def test_multiples(kind):
    (operator, a), c = pair(kind, (2,)), np.array([[2.0], [-0.5], [3.0]])
    check(c * operator, c[..., None, None] * a, solves=True)
    assert type(c * operator) is {Permutation: Kronecker}.get(type(operator), type(operator))
    for got, expected in [
        (-operator, -a),
        (operator / 4, a / 4),
        (operator * 1j, 1j * a),
        (operator - operator, 0 * a),
    ]:
        assert_matches(got.to_dense(), expected, expected.dtype)


@each_kind
def test_python_numbers_do_not_widen(kind):
    operator, _ = pair(kind, dtype=np.float32)
    assert (2.5 * operator / 3).add_diagonal(1.5).dtype == np.float32
    assert (1j * operator).dtype == np.complex64
    assert (np.float64(2) * operator).dtype == operator.add_diagonal([1]).dtype == np.float64


@pytest.mark.parametrize("name", KINDS)
def test_add_diagonal(name):
    operator, a = pair(KINDS[name], dtype=complex)
    kind, shifts, d = type(operator), np.array([[2.0], [3j]]), np.arange(N) + 1.0
    shifted = operator.add_diagonal(shifts).add_diagonal(1)
    assert type(shifted) is (Sum if kind is Permutation else kind)
    check(shifted, a + (1 + shifts[..., None]) * np.eye(N), name not in ("Permutation", "Kronecker"))
    is_closed = kind in (Dense, Diagonal, Tridiagonal, LowRankUpdate)
    assert type(operator.add_diagonal(d)) is (kind if is_closed else Sum)
    check(operator.add_diagonal(d), a + np.diag(d), is_closed)


def test_sums():
    closed = {(Diagonal, Tridiagonal): Tridiagonal, (Tridiagonal, Diagonal): Tridiagonal}
    closed |= {(kind, kind): kind for kind in (Diagonal, Tridiagonal, Toeplitz, Circulant)}
    lefts, rights = ([pair(kind, *options) for kind in KINDS.values()] for options in ([(2,)], [(), complex]))
    for (left, a), (right, b) in itertools.product(lefts, rights):
        total, kinds = left + right, (type(left), type(right))
        expected = (
            Dense if Dense in kinds else LowRankUpdate if LowRankUpdate in kinds else closed.get(kinds, Sum)
        )
        assert type(total) is (Sum if expected is Circulant and left._grid != right._grid else expected)
        assert_matches(total.to_dense(), a + b, complex)
        assert_matches(
            (2 * total).H.broadcast_to((3, 2)).diagonal()[1],
            2 * np.diagonal(a + b, 0, -2, -1).conj(),
            complex,
        )


def test_a_long_sum_is_flat():
    operator, a = pair(KINDS["Permutation"])
    check(sum([operator] * 4, start=0) - 2 * operator, 2 * a, solves=False)
    assert_matches(sum([operator] * 400) @ X, 400 * a @ X, float, 4)


@each_kind
def test_derivatives(kind):
    def results(c, d, *parameters):
        operator = kind.build(*parameters)
        return (c * operator).solve(X), (operator / c - operator).add_diagonal(c).add_diagonal(d) @ X

    check_grads(results, (1.3, X[:, 0], *random_parameters(kind, N)), order=2)


@each_kind
def test_a_traced_number_beside_a_plain_operator(kind):
    def f(c):
        return (c * operator).slogdet().logabsdet + operator.add_diagonal(c).trace()

    (operator, _), c = pair(kind), np.array([2.0, -4.0])
    assert_matches(nbops.vmap(nbops.grad(f))(c), N / c + N, float, 100)


def test_operators_that_keep_copies_do_so_in_a_sum():
    kernel, shift = np.array([3.0, 1.0]), np.array(1.0)
    a = Toeplitz(kernel).to_dense()
    made = [
        Kronecker(a, Diagonal(kernel), shift),
        shift * Permutation([1, 0]),
        Circulant(kernel).add_diagonal(shift),
    ]
    before = [operator.to_dense() for operator in made]
    kernel[...] = shift[...] = a[...] = 7
    for operator, expected in zip(made, before):
        assert_array_equal(operator.to_dense(), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda op: op + 1.0, TypeError, "add_diagonal"),
        (lambda op: np.eye(3) - op, TypeError, "Dense for a matrix"),
        (lambda op: op * op, TypeError, "do not multiply"),
        (lambda op: op * "a", TypeError, "not <U1"),
        (lambda op: op + Diagonal([1, 2]), ValueError, r"\(2, 3, 3\) and \(2, 2\)"),
        (lambda op: op + Diagonal(np.ones((3, 3))), ValueError, "batch axes"),
        (lambda op: np.ones(3) * op, ValueError, r"batch axes of the shapes \(2, 3, 3\) and \(3,\)"),
        (lambda op: op.add_diagonal([1, 2]), ValueError, r"\(2, 3, 3\) and \(2, 2\)"),
        (lambda op: op.add_diagonal(np.ones(3)).slogdet(), NotImplementedError, "as one number"),
        (lambda op: Dense(np.ones((2, 3))).add_diagonal(1), ValueError, "square"),
        (lambda op: Sum(), ValueError, "one term"),
        (lambda op: Kronecker(op, [1, 2]), ValueError, "b with at least 2 axes"),
        (lambda op: LowRankUpdate(op, np.ones((2, 1))), ValueError, r"u of shape \(..., 3, k\)"),
        (
            lambda op: LowRankUpdate(op, np.ones((3, 1)), np.ones((3, 2))),
            ValueError,
            r"\(3, 1\) and \(3, 2\)",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(Toeplitz(np.ones((2, 3))))
