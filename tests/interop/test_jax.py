"""What is particular to JAX: its dtypes, its transformations and its callbacks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy
from nbops import distributions, indexing, linalg, operators, special
from nbops._core import Call
from nbops.interop._plan import plan_of
from nbops.interop._program import Program

jax = pytest.importorskip("jax")
_jax = pytest.importorskip("nbops.interop._jax")
jnp = jax.numpy
EAGER_AND_JIT = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@EAGER_AND_JIT
def test_without_x64(wrap):
    x = jnp.array([0.5, 0.25])
    values, indices = wrap(lambda x: indexing.top_k(x, 1))(x)
    assert (values.dtype, indices.dtype) == (np.float32, np.int32)
    # An integer array makes NumPy's result float64.
    value, gradient = wrap(jax.value_and_grad(lambda x: special.xlogy(jnp.arange(2), x).sum()))(x)
    assert (value.dtype, gradient.dtype, gradient.tolist()) == (np.float32, np.float32, [0, 4])
    assert operators.Permutation(jnp.arange(2)).dtype == np.float32


@EAGER_AND_JIT
@pytest.mark.parametrize(
    ("call", "value"),
    [
        (lambda x: indexing.segment_sum(x, [0, 2**32], 2), 2**32),
        (lambda x: nbops.numpy.nansum(x.astype(int) * 2**29), 2**31),
        (lambda x: indexing.cast_exact(x * 2.0**39, np.int64), 2**40),
        (lambda x: indexing.cast_exact(x.astype(int) + 2**25, np.float64), 2**25 + 2),
    ],
)
def test_without_x64_no_integer_wraps_and_no_exact_cast_rounds(wrap, call, value):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"holds {value}.* set jax_enable_x64"):
        wrap(call)(jnp.full(2, 2.0)).block_until_ready()


@pytest.mark.usefixtures("x64")
@EAGER_AND_JIT
def test_weak_numbers_and_bfloat16(wrap):
    x = jnp.array([0.5], np.float32)
    assert wrap(special.betainc)(2.0, 3, x).dtype == np.float32
    assert wrap(special.erf)(x.astype(jnp.bfloat16)).dtype == np.float32
    assert wrap(jax.grad(special.erf))(x[0].astype(jnp.bfloat16)).dtype == jnp.bfloat16


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_hessians_in_every_mode(outer, inner):
    a = jnp.array([[2.0, 0.5], [0.25, 3.0]])
    ours = jax.jit(outer(inner(lambda a: special.gammaln(linalg.det(a)))))(a)
    theirs = jax.jit(jax.hessian(lambda a: jax.lax.lgamma(jnp.linalg.det(a))))(a)
    assert_allclose(ours, theirs, 1e-12)


def test_control_flow_and_checkpoints():
    def loop(erf):
        step = jax.checkpoint(lambda x, _: (jax.lax.cond(x > 0, erf, jnp.sin, x), None))
        return jax.grad(lambda x: jax.lax.scan(step, x, length=3)[0])(0.5)

    assert_allclose(loop(special.erf), loop(jax.lax.erf), 1e-6)


def test_a_pullback_transposes_and_a_function_does_not():
    x = jnp.array([0.5, 0.25])
    pullback = jax.vjp(special.softmax, x)[1]
    assert_allclose(jax.linear_transpose(pullback, x)((x,))[0], jax.jvp(jax.nn.softmax, (x,), (x,))[1], 1e-6)
    with pytest.raises(NotImplementedError, match="cannot transpose erf"):
        jax.linear_transpose(special.erf, x)(x)


def test_unsupported_derivatives_raise():
    for mode in (jax.jacfwd, jax.grad):
        with pytest.raises(NotImplementedError, match="nbops has no"):
            mode(mode(mode(lambda a: special.betainc(a, 3.0, 0.5))))(2.0)


def test_draws_are_differentiable():
    def total(alpha):
        return distributions.Dirichlet(alpha).sample(nbops.random.key(0), 5)[..., 0].sum()

    alpha = np.array([[1.0, 2.0, 0.5], [3.0, 1.0, 4.0]])
    for mode in (jax.jacfwd, jax.grad):
        np.testing.assert_allclose(
            jax.jit(mode(total))(jnp.asarray(alpha)), nbops.grad(total)(alpha), rtol=1e-6
        )


def test_a_shape_that_depends_on_the_data():
    x, ids = jnp.array([1.0, 2.0]), jnp.array([0, 3])
    assert jax.jacobian(indexing.segment_sum)(x, ids).tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]
    with pytest.raises(ValueError, match="depends on the data through num_segments"):
        jax.jit(indexing.segment_sum)(x, ids)
    with pytest.raises(ValueError, match="depends on the data through maxlen"):
        jax.jit(indexing.sequence_mask)(ids)

    def repeat_by_list(x, counts):
        return nbops.numpy.repeat(x, list(counts))

    assert repeat_by_list(x, ids).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="depends on the data through repeats"):
        jax.jit(repeat_by_list)(x, jnp.array([1, 0]))
    with pytest.raises(jax.errors.ConcretizationTypeError):
        jax.jit(indexing.top_k)(x, 1)


def test_an_error_under_jit_keeps_its_message():
    with pytest.raises(jax.errors.JaxRuntimeError, match="LinAlgError"):
        jax.jit(linalg.inv)(jnp.zeros((2, 2))).block_until_ready()
    assert_array_equal(jax.jit(linalg.inv)(jnp.eye(2)), np.eye(2))


def test_out_is_refused():
    with pytest.raises(TypeError, match="out is not supported"):
        special.erf(jnp.ones(2), out=np.ones(2))


def test_sample_takes_the_keys_of_jax():
    keys = jax.random.split(jax.random.key(0), 3)
    for loc in (1.0, jnp.ones(())):
        normal = distributions.Normal(loc)
        draws = jax.jit(jax.vmap(lambda key, normal=normal: normal.sample(key, 2)))(keys)
        assert_array_equal(draws, [normal.sample(key, 2) for key in keys])
        assert len(np.unique(draws)) == 6


def test_subnormal_numbers_survive_a_callback_and_the_threads_that_it_starts(run_python):
    run_python("""
        import jax, nbops, numpy as np
        jax.config.update("jax_enable_x64", True)
        nbops.set_num_threads(2)
        x = np.full(10**6, -38.0)
        assert np.asarray(jax.jit(nbops.special.ndtr)(x)).all() and nbops.special.ndtr(x).all()
    """)


def test_the_callback_for_other_platforms():
    x = jnp.array([0.5, 0.25])
    program = Program(plan_of(Call(indexing.top_k, (x, 1), {}))[0])
    values, indices = jax.jit(lambda x: _jax._staged_elsewhere(x, program=program, specs=None))(x)
    assert (values.tolist(), indices.tolist()) == ([0.5], [0])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: jax.vmap(f, (None, 0))])
@pytest.mark.usefixtures("x64")
def test_a_scalar_order_does_not_widen_polygamma(wrap):
    x = np.float32([1, 2])
    found = wrap(special.polygamma)(jnp.array(2, np.int64), jnp.array(x))
    assert_array_equal(found, special.polygamma(2, x), strict=True)
