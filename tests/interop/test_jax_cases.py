"""The case table under JAX's own checker."""

import numpy as np
import pytest

from tests.interop.bridged import CASES, COMPLEX, DIFFERENTIABLE, SAMPLE, Bridged, each

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("x64")


def on_jax_arrays(function):
    """The checker takes its differences in NumPy arrays, which would not cross the bridge."""
    return lambda *point: function(*map(jax.device_put, point))


@each(CASES)
def test_values(case):
    f = Bridged(case, jax.device_put)
    f.assert_equal(f(*f.point), f(*f.plain))


@each(SAMPLE)
def test_values_and_gradients_in_compiled_code(case):
    f = Bridged(case, jax.device_put, only_wrt=True)

    def both(*point):
        return f(*point), jax.grad(lambda *x: sum(y.sum() ** 2 for y in f.inexact(*x)), range(len(point)))(
            *point
        )

    jitted, expected = jax.jit(both), both(*f.point)
    for _ in range(2):  # the first run goes through Python
        f.assert_equal(jitted(*f.point), expected)


# XLA compiles each of these. torch's tests map and differentiate the same programs for every case, and
# tests/compiler has nbops compile them.
@each(CASES[::2])
@pytest.mark.usefixtures("uncompiled")
def test_values_under_jit_and_vmap(case):
    f = Bridged(case, jax.device_put)
    axes, point, expected = next(f.mappings())
    f.assert_equal(jax.jit(jax.vmap(f, axes))(*point), expected)


@each(DIFFERENTIABLE[::4])
@pytest.mark.usefixtures("uncompiled")
def test_check_grads_under_jit_and_vmap(case):
    f = Bridged(case, jax.device_put, only_wrt=True)
    axes, point, _ = next(f.mappings())
    check_grads(jax.jit(jax.vmap(f.inexact, axes)), point, order=1, eps=1e-6)


@each(SAMPLE[::2])
@pytest.mark.usefixtures("uncompiled")
def test_second_derivatives_in_all_four_modes(case):
    f = Bridged(case, jax.device_put, only_wrt=True)
    axes, point, _ = next(f.mappings())
    check_grads(jax.jit(jax.vmap(f.inexact, axes)), point, order=2, eps=1e-6)


@each(COMPLEX[::6])
def test_check_grads_of_complex_numbers(case):
    f = Bridged(case, jax.device_put, np.complex128, only_wrt=True)
    check_grads(on_jax_arrays(f.inexact), f.point, order=1, eps=1e-6)
