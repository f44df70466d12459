"""Arrays across several devices, beside JAX's own functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbops import indexing, linalg, special

jax = pytest.importorskip("jax")
jnp, P, AxisType = jax.numpy, jax.P, jax.sharding.AxisType
pytestmark = pytest.mark.usefixtures("x64")
EAGER_AND_JIT = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])

RNG = np.random.default_rng(0)
X, W = RNG.uniform(0.5, 2, (4, 2)), RNG.uniform(0.5, 2, 2)
MATRIX = np.array([[2.0, 0.5], [0.25, 3.0]])
# Each takes replicated weights and sharded rows, and gives rows.
PAIRS = {
    "elementwise": (special.xlogy, lambda w, x: w * jnp.log(x)),
    "beside constants": (lambda w, x: special.xlogy(W, x * w), lambda w, x: W * jnp.log(x * w)),
    "replicated alone": (lambda w, x: special.erf(w) * x, lambda w, x: jax.lax.erf(w) * x),
    "along an axis": (lambda w, x: special.softmax(w * x, -1), lambda w, x: jax.nn.softmax(w * x, -1)),
    "batched": (lambda w, x: linalg.solvevec(MATRIX * w, x), lambda w, x: x @ np.linalg.inv(MATRIX).T / w),
    "mapped": (jax.vmap(special.xlogy, (None, 0)), lambda w, x: w * jnp.log(x)),
    "with integers": (lambda w, x: indexing.top_k(w * x, 1)[0], lambda w, x: (w * x).max(-1, keepdims=True)),
}
EACH_PAIR = pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("i", "j"), (kind, kind))


def put(x, mesh, *cuts):
    return jax.device_put(x, jax.NamedSharding(mesh, P(*cuts)))


def derivatives(f, order=2):
    """The value, the gradients in both arguments, a tangent, and the Hessian in the first."""

    def loss(w, x):
        return jnp.sin(f(w, x)).sum()

    def first(w, x):
        return f(w, x), *jax.grad(loss, (0, 1))(w, x)

    def second(w, x):
        return *first(w, x), jax.jvp(f, (w, x), (w, x))[1], jax.hessian(loss)(w, x)

    return first if order == 1 else second


def assert_all_close(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_each_shard_finds_its_own_tape(kind):
    a, b = RNG.normal(size=(2, 12, 12)) + 5 * np.eye(12), RNG.normal(size=12)

    def derivatives_by(solve):
        def summed(b, a):
            return jax.lax.psum(jnp.sin(solve(a[0], b)).sum(), "i")

        def linear(b, a):
            return jax.lax.psum(solve(a[0], b).sum(), "i")

        mesh = mesh_of(kind)
        f, g = (jax.shard_map(x, mesh=mesh, in_specs=(P(), P("i")), out_specs=P()) for x in (summed, linear))
        with jax.set_mesh(mesh):
            point = put(b, mesh), put(a, mesh, "i")
            return jax.tree.leaves(
                jax.jit(lambda *x: (jax.value_and_grad(f, (0, 1))(*x), jax.grad(g)(*x)))(*point)
            )

    assert_all_close(derivatives_by(linalg.solve), derivatives_by(jnp.linalg.solve))


@EACH_PAIR
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map(ours, theirs, check_vma):
    options = {"in_specs": (P(), P("i")), "out_specs": P("i"), "check_vma": check_vma}
    sharded = jax.shard_map(ours, mesh=mesh_of(AxisType.Auto), **options)
    assert_all_close(jax.jit(derivatives(sharded))(W, X), jax.jit(derivatives(theirs))(W, X))


@EAGER_AND_JIT
def test_shard_map_with_arguments_that_vary_along_different_axes(wrap):
    mesh, (ours, theirs) = mesh_of(AxisType.Explicit), PAIRS["elementwise"]
    with jax.set_mesh(mesh):
        sharded = jax.shard_map(ours, out_specs=P("i", "j"))
        got = wrap(derivatives(sharded, 1))(put(W, mesh, "j"), put(X, mesh, "i", "j"))
    assert_all_close(got, jax.jit(derivatives(theirs, 1))(W, X))


def test_derivatives_inside_shard_map_are_summed_over_the_shards():
    def fit(xlogy):
        def loss(w, x):
            return jax.lax.psum(jnp.sin(xlogy(w, x)).sum(), "i")

        def step(w, x):
            return jax.grad(loss)(w, x), jax.hessian(loss)(w, x), jax.jacrev(jax.grad(loss))(w, x)

        sharded = jax.shard_map(step, mesh=mesh_of(AxisType.Auto), in_specs=(P(), P("i")), out_specs=P())
        return jax.jit(sharded)(W, X)

    assert_all_close(*map(fit, PAIRS["elementwise"]))


def test_a_result_that_varies_cannot_pass_for_replicated():
    sharded = jax.shard_map(special.erf, mesh=mesh_of(AxisType.Auto), in_specs=P("i"), out_specs=P())
    with pytest.raises(ValueError, match="out_specs"):
        sharded(X)


def test_shard_map_over_a_part_of_the_mesh():
    mesh, (ours, theirs) = mesh_of(AxisType.Auto), PAIRS["along an axis"]
    sharded = jax.shard_map(ours, mesh=mesh, in_specs=(P(), P("i")), out_specs=P("i"), axis_names={"i"})
    got = jax.jit(derivatives(sharded, 1))(W, put(X, mesh, "i", "j"))
    assert_all_close(got, jax.jit(derivatives(theirs, 1))(W, X))


@EACH_PAIR
def test_explicit_sharding(ours, theirs):
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        got = jax.jit(derivatives(ours))(put(W, mesh), put(X, mesh, "i"))
    assert_all_close(got, jax.jit(derivatives(theirs))(W, X))


@EAGER_AND_JIT
@pytest.mark.parametrize("name", ["elementwise", "along an axis", "mapped"])
def test_a_result_is_cut_as_that_of_jax(wrap, name):
    mesh, (ours, theirs) = mesh_of(AxisType.Explicit), PAIRS[name]
    w, x = put(W, mesh), put(X, mesh, ("i", "j"))
    assert jax.typeof(wrap(ours)(w, x)) == jax.typeof(theirs(w, x))
    with jax.set_mesh(mesh):
        assert_all_close(wrap(derivatives(ours, 1))(w, x), jax.jit(derivatives(theirs, 1))(w, x))


def test_one_mesh_axis_cuts_different_axes_of_two_arguments():
    with jax.set_mesh(mesh := mesh_of(AxisType.Explicit)):
        got = special.xlogy(put(W, mesh, "i"), put(X, mesh, "i"))
    assert_allclose(got, W * np.log(X))


@EAGER_AND_JIT
def test_automatic_sharding_and_a_chosen_device(wrap):
    ours, theirs = PAIRS["along an axis"]
    got = wrap(derivatives(ours, 1))(W, put(X, mesh_of(AxisType.Auto), "i", "j"))
    assert_all_close(got, jax.jit(derivatives(theirs, 1))(W, X))
    assert wrap(special.erf)(jax.device_put(X, jax.devices()[1])).device == jax.devices()[1]
