"""Where a library runs a function's Python once for many results, the draws differ or the call raises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbops import random
from nbops._core import GradientLostError
from nbops.distributions import Bernoulli, Normal
from tests.interop.bridged import TORCH_WARNS

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
da = pytest.importorskip("dask.array")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
jnp, vmap = jax.numpy, torch.func.vmap
pytestmark = TORCH_WARNS

KEY, ZEROS = random.key(0), torch.zeros(4, dtype=torch.float64)
WITHOUT_ARRAYS = [
    random.normal,
    random.uniform,
    lambda key: random.normal(random.split(key)[0]),
    lambda key: random.bernoulli(key, shape=40) @ 2.0 ** np.arange(40),
    lambda key: Normal().sample(key),
]


def distinct(draws):
    return len(np.unique(np.asarray(draws)))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", **options)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("mapped", [True, False])
def test_a_generator_follows_the_randomness_of_torch_vmap(wrap, mapped):
    def draws(randomness):
        rng = np.random.default_rng(0)
        return wrap(vmap(lambda x: Normal(x if mapped else ZEROS[0]).sample(rng), randomness=randomness))(
            ZEROS
        )

    state = torch.get_rng_state()
    assert distinct(draws("different")) == 4
    assert_array_equal(draws("different"), draws("different"))
    assert_array_equal(draws("same"), Normal().sample(random.split(np.random.default_rng(0), 1)[0]))
    with pytest.raises(RuntimeError, match="randomness error mode"):
        draws("error")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("outer", "inner"), [("different",) * 2, ("different", "same"), ("same", "different")]
)
def test_nested_torch_vmaps(outer, inner):
    rng = np.random.default_rng(0)
    draw = vmap(vmap(lambda x: Normal(x).sample(rng), randomness=inner), randomness=outer)
    draws = draw(ZEROS.expand(3, 4))
    assert distinct(draws) == (3 if outer == "different" else 1) * (4 if inner == "different" else 1)


def test_masks_differ_in_gradients_for_each_member():
    rng = np.random.default_rng(0)
    gradient = torch.func.grad(lambda x: (x * Bernoulli(x * 0 + 0.5).sample(rng)).sum())
    masks = vmap(gradient, randomness="different")(torch.zeros(8, 500))
    assert abs(np.corrcoef(masks) - np.eye(8)).max() < 0.2


@pytest.mark.parametrize("randomness", ["error", "same", "different"])
def test_torch_vmap_over_keys(randomness):
    keys = random.split(KEY, 4)
    draws = vmap(lambda x, key: Normal(x).sample(key), randomness=randomness)(ZEROS, torch.tensor(keys))
    assert_array_equal(draws, [Normal().sample(key) for key in keys])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: Normal(x).sample(KEY),
        lambda x: Normal(ZEROS[0]).sample(KEY),
        lambda x: x + Normal().sample(KEY),
        lambda x: x + random.normal(KEY),
    ],
)
def test_one_key_cannot_give_different_draws(draw):
    for randomness in ("error", "same"):
        assert_array_equal(vmap(draw, randomness=randomness)(ZEROS), random.normal(KEY))
    with pytest.raises(TypeError, match="all its members have one key"):
        vmap(draw, randomness="different")(ZEROS)


def test_every_torch_vmap_that_asks_for_different_draws_must_map_the_key():
    keys = torch.tensor(random.split(KEY, 4))

    def draws(randomness):
        inner = vmap(Normal().sample, randomness="different")
        return vmap(lambda x: x + inner(keys), randomness=randomness)(ZEROS)

    assert distinct(draws("same")) == 4
    with pytest.raises(TypeError, match="all its members have one key"):
        draws("different")


def test_a_key_may_be_split_inside_torch_vmap():
    def draw(i):
        return Normal().sample(torch.tensor(random.split(KEY, 4), dtype=torch.int64)[i[None]][0])

    draws = vmap(draw, randomness="different")(torch.arange(4))
    assert_array_equal(draws, [Normal().sample(key) for key in random.split(KEY, 4)])


def test_one_key_cannot_give_different_draws_in_a_compiled_vmap():
    draw = vmap(lambda x, key: Normal(x).sample(key), (0, None), randomness="different")
    with pytest.raises(Exception, match="all its members have one key"):
        compiled(draw, fullgraph=True)(ZEROS, torch.tensor(KEY))


@pytest.mark.parametrize("draw", WITHOUT_ARRAYS)
def test_a_draw_without_tensors_in_torch_vmap(draw):
    rng = np.random.default_rng(0)
    assert distinct(vmap(lambda x: x + draw(rng), randomness="same")(ZEROS)) == 1
    with pytest.raises(TypeError, match="this call has no tensor"):
        vmap(lambda x: x + draw(rng), randomness="different")(ZEROS)
    with pytest.raises(RuntimeError, match="randomness error mode"):
        vmap(lambda x: x + draw(rng))(ZEROS)


@pytest.mark.parametrize("draw", [*WITHOUT_ARRAYS, lambda key: Normal(ZEROS).sample(key)])
def test_torch_compile_draws_as_without_it(draw):
    def draws(wrap):
        rng = np.random.default_rng(0)
        function = wrap(lambda x: x + draw(rng) + draw(KEY))
        return [function(ZEROS) for _ in range(3)]

    assert_array_equal(draws(compiled), draws(lambda f: f))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_torch_records_a_key_and_refuses_a_generator():
    rng = np.random.default_rng(0)

    class Model(torch.nn.Module):
        def forward(self, x, key=rng):
            return Normal(x).sample(key)

    def traced(model, args):
        return torch.fx.experimental.proxy_tensor.make_fx(lambda x: model(x))(*args)

    first, second = torch.tensor(random.split(KEY))
    exported = torch.export.export(Model(), (ZEROS, first)).module()
    assert_array_equal(exported(ZEROS, second), Normal(ZEROS).sample(second))
    for record in (torch.export.export, traced, *([torch.jit.trace] if hasattr(torch.jit, "trace") else [])):
        with pytest.raises(TypeError, match="Generator cannot be exported or traced"):
            record(Model(), (ZEROS,))


def test_another_thread_may_draw_during_an_export():
    class Model(torch.nn.Module):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return x + float(pool.submit(random.normal, np.random.default_rng(0)).result())

    assert_array_equal(torch.export.export(Model(), (ZEROS,)).module()(ZEROS), Model()(ZEROS))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_again_or_raises(reentrant):
    def value_and_gradient(key):
        w = torch.ones(4, dtype=torch.float64, requires_grad=True)
        y = checkpoint(lambda w: w * Normal(ZEROS).sample(key), w, use_reentrant=reentrant)
        y.sum().backward()
        return y.detach(), w.grad

    assert_array_equal(*value_and_gradient(KEY))
    with pytest.raises(TypeError, match="cannot be used in a checkpointed function"):
        value_and_gradient(np.random.default_rng(0))


def test_a_hook_may_add_noise_to_a_gradient():
    w, rng = ZEROS.clone().requires_grad_(), np.random.default_rng(0)
    w.register_hook(lambda g: Normal(g).sample(rng))
    w.sum().backward()
    assert distinct(w.grad) == 4


def test_uniform_does_not_drop_the_tangent_of_a_bound():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(GradientLostError, match="torch or JAX bound"):
        random.uniform(KEY, minval=torch.autograd.forward_ad.make_dual(ZEROS, ZEROS + 1))


def sharded(function):
    mesh = jax.sharding.Mesh(jax.devices(), "i")
    return jax.shard_map(function, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))


def scanned(function):
    return lambda x: jax.lax.scan(lambda _, item: (None, function(item)), None, x)[1]


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, scanned, sharded, jax.checkpoint])
@pytest.mark.parametrize("draw", [*WITHOUT_ARRAYS, lambda key: Normal(jnp.zeros(())).sample(key)])
def test_jax_refuses_a_generator_where_it_would_repeat(transform, draw):
    rng = np.random.default_rng(0)
    with pytest.raises(TypeError, match="Generator cannot be used under JAX's jit"):
        transform(lambda x: x + draw(rng))(jnp.zeros(4))


def test_jax_takes_a_generator_where_python_runs_for_each_result():
    rng = np.random.default_rng(0)
    gradient = jax.grad(lambda x: x * (Normal(jnp.zeros(())).sample(rng) + random.normal(rng)))
    assert gradient(1.0) != gradient(1.0)

    @jax.jit
    def with_a_constant(x):
        with jax.ensure_compile_time_eval():
            return x + random.normal(np.random.default_rng(1))

    assert with_a_constant(0.0) == np.float32(np.random.default_rng(1).normal())


@pytest.mark.parametrize("keys", [jax.random.split(jax.random.key(0), 4), jnp.array(random.split(KEY, 4))])
@pytest.mark.parametrize("transform", [jax.vmap, scanned, lambda f: sharded(jax.vmap(f))])
def test_jax_gives_each_key_its_draw(transform, keys):
    draw = Normal(jnp.zeros(())).sample
    draws = jax.jit(transform(draw))(keys)
    assert_array_equal(draws, [draw(key) for key in keys])
    assert distinct(draws) == 4


def test_dask_draws_anew_for_each_chunk_and_call():
    rng, normal = np.random.default_rng(0), Normal(da.zeros((4, 1), chunks=2), da.ones(4, chunks=2))
    both = da.stack([normal.sample(rng, 2), normal.sample(rng, 2)])
    assert distinct(both) == both.size
    assert_array_equal(both.compute(), both.compute())
