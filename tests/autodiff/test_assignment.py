"""Writes to traced arrays give NumPy's values, and gradients that agree with those."""

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nbops.numpy as np
from nbops import grad, jacobian, vjp
from nbops.testing import check_grads

A = numpy.arange(1.0, 13.0).reshape(3, 4)

# Some give views and some copies, and for reshape and ravel that depends on what came before.
DERIVATIONS = [
    lambda a: a[..., ::-1],
    lambda a: a[:2],
    lambda a: a[-1, ...] if a.ndim > 1 else a[None],
    lambda a: a[[0, -1]],
    lambda a: a.T,
    lambda a: a.reshape(-1),
    lambda a: a.reshape(1, -1, order="F"),
    lambda a: a.ravel(),
    lambda a: a.ravel("K"),
    lambda a: a.flatten(),
    lambda a: a.copy(),
    lambda a: a + 0.0,
    lambda a: a.real,
    lambda a: np.asarray(a),
    lambda a: np.array(a),
    lambda a: np.atleast_3d(a),
    lambda a: np.array_split(a, 2, -1)[0],
    lambda a: np.moveaxis(a, 0, -1),
    lambda a: np.ascontiguousarray(a),
    lambda a: np.zeros_like(a),
    lambda a: a.conj(),
    lambda a: np.take(a, [0, -1], -1),
    lambda a: np.delete(np.concatenate([a, a], -1), 0, -1),
    lambda a: np.pad(a, 1),
    lambda a: np.negative(a, order="F"),
    lambda a: np.einsum("...i->i...", a),
    lambda a: np.einsum("...i,j->j...i", a, [1.0, 2.0]),
]


def set_first(a, value):
    a[0] = value


def set_masked(a, value):
    a[numpy.arange(a.size).reshape(a.shape) % 2 == 0] = value


def add_in_place(a, value):
    a += value


def scale_slice(a, value):
    a[..., -1:] *= value


def ufunc_out(a, value):
    np.subtract(value, a, out=a)


WRITES = [set_first, set_masked, add_in_place, scale_slice, ufunc_out]
STEPS = st.lists(
    st.tuples(st.sampled_from(DERIVATIONS) | st.sampled_from(WRITES), st.integers(0, 9)), max_size=8
)


@settings(max_examples=400)
@given(STEPS)
def test_any_program_of_views_and_writes(steps):
    def program(a, value):
        arrays = [a.copy()]
        for step, choice in steps:
            target = arrays[-1 - choice % len(arrays)]
            if step in WRITES:
                step(target, value * value)
            else:
                arrays.append(step(target))
        return np.concatenate(arrays, None)

    assert_array_equal(vjp(program, A, 0.5)[0], program(A, 0.5))
    check_grads(program, (A, 0.5))


def test_the_callers_array_is_not_changed():
    def f(a, b):
        a[0][1] = b * b
        a[2] += a[0]
        return a.sum()

    a = A.copy()
    of_a, of_b = grad(f, (0, 1))(a, 3.0)
    assert_array_equal(a, A)
    assert_array_equal(of_a, [[2, 0, 2, 2], [1, 1, 1, 1], [1, 1, 1, 1]])
    assert of_b == 12
    check_grads(f, (A, 3.0), order=2)


def test_a_recurrence_written_into_zeros_like():
    def powers(theta):
        out = np.zeros_like(theta, shape=4)
        out[0] = 1
        for i in range(1, 4):
            out[i] = out[i - 1] * theta
        return out

    assert_array_equal(jacobian(powers)(2.0), [0, 1, 4, 12])
    assert_array_equal(jacobian(jacobian(powers))(2.0), [0, 0, 2, 12])


def test_a_scalar_is_immutable_as_in_numpy():
    def f(x):
        total = first = x[0]
        total += x[1]
        return first * total

    assert_array_equal(grad(f)(numpy.array([2.0, 3.0])), [7, 2])


def test_a_write_after_an_inner_tape_saved_the_array():
    def f(x):
        x = x.copy()
        _, pullback = vjp(lambda y: x * y, numpy.ones(2))
        x[0] = 0
        return pullback(numpy.ones(2))[0].sum()

    assert_array_equal(grad(f)(numpy.array([2.0, 3.0])), [1, 1])


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda a: set_first(np.broadcast_to(a, (2, 3, 4)), 1.0), ValueError),
        (lambda a: set_first(a.diagonal(), 1.0), ValueError),
        (lambda a: set_first((a * 1j).imag, 1.0), ValueError),
        (lambda a: set_first(a, numpy.ones(3)), ValueError),
        (lambda a: add_in_place(a[0], a), ValueError),
        (lambda a: add_in_place(a, 1j), TypeError),
        (lambda a: set_first(a[0, 0], 1.0), TypeError),
        (lambda a: set_first(a[:0], 1.0), IndexError),
    ],
)
def test_refused_writes(write, error):
    with pytest.raises(error):
        vjp(write, A)


def test_of_repeated_writes_the_one_that_stays_gets_the_gradient():
    def f(x):
        target = np.zeros_like(x, shape=2)
        target[numpy.array([[1, 0], [0, 1]]).T] = x.T
        return target

    assert_array_equal(numpy.tensordot(jacobian(f)(A[:2, :2]), A[:2, :2]), vjp(f, A[:2, :2])[0])


def test_add_at_adds_in_the_targets_dtype():
    def f(x):
        np.add.at(x, [0] * 200, numpy.ones(200, "i1"))
        return x

    assert vjp(f, numpy.ones(1))[0] == 201
