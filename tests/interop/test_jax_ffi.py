"""Calls under `jax.jit`: XLA's interface, native code and its guards, and the tapes of forward passes."""

import gc
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import nbops
from nbops import distributions, linalg, special
from nbops.interop._plan import Plan

jax = pytest.importorskip("jax")
handler, site, tickets = (
    pytest.importorskip(f"nbops.interop._jax.{x}") for x in ("handler", "site", "tickets")
)
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)


@pytest.fixture
def runs(monkeypatch):
    """The public calls that have been made, plain or on a tape."""
    names, call = [], Plan.__call__
    monkeypatch.setattr(
        Plan, "__call__", lambda *args, **more: names.append(args[0].name) or call(*args, **more)
    )
    tickets._KEPT.clear()
    return names


def test_the_handler_reads_the_structures_of_jaxlibs_header():
    checks = "".join(
        f'_Static_assert({text} == {value}, "{name}");\n' for name, (text, value) in handler.ABI.items()
    )
    command = ["cc", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c", "-"]
    done = subprocess.run(
        command, input=f'#include "xla/ffi/api/c_api.h"\n{checks}', capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_only_the_first_run_calls_python(python_calls):
    def loss(loc, x):
        return distributions.Normal(loc, 2.0).log_cdf(x).sum() + special.erf(loc)

    both = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))
    assert "callback" not in both.lower(np.zeros(3), np.zeros(50)).as_text()
    jax.block_until_ready(both(np.ones(3), RNG.normal(size=50)))
    python_calls.clear()
    loc, x = RNG.normal(size=3), RNG.normal(size=50)
    z = (x - loc[:, None]) / 2
    value = scipy.special.log_ndtr(z).sum(1) + scipy.special.erf(loc)
    slope = (
        2 / np.sqrt(np.pi) * np.exp(-(loc**2)) - (scipy.stats.norm.pdf(z) / scipy.special.ndtr(z)).sum(1) / 2
    )
    assert_allclose(both(loc, x), (value, slope), 1e-12)
    assert not python_calls


@pytest.mark.parametrize("starts_well", [True, False])
def test_a_bad_value_raises_what_it_raises_without_jit(starts_well, python_calls):
    def density(scale):
        return distributions.Normal(float(starts_well), scale, validate_args=True).log_prob(1.0)

    with pytest.raises(ValueError, match="scale") as plain:
        density(np.array([1.0, -2.0]))
    jitted, good = jax.jit(density), np.array([1.0, 2.0])
    if starts_well:
        jitted(good).block_until_ready()
    for _ in range(2):
        with pytest.raises(
            (ValueError, jax.errors.JaxRuntimeError), match=re.escape(f"ValueError: {plain.value}")
        ):
            jitted(np.array([1.0, -2.0])).block_until_ready()
        python_calls.clear()
        assert_allclose(jitted(good), density(good), 1e-15)
    assert not python_calls


def test_a_long_trace_is_compiled_only_once_it_has_run_often(python_calls):
    class Long(distributions.Normal):
        def drifted(self, x):
            return sum([x] * site._MOST_STEPS_AT_ONCE, x + self.loc)

    jitted = jax.jit(lambda x: Long(1.0).drifted(x))
    assert [jitted(x) for x in np.arange(400.0)] == [
        1 + (site._MOST_STEPS_AT_ONCE + 1) * x for x in range(400)
    ]
    assert 100 < len(python_calls) < 300


def test_each_branch_becomes_native(python_calls):
    class Folded(distributions.Normal):
        def folded(self, x):
            return x - self.loc if x > 0 else 2 * x

    jitted = jax.jit(lambda x: Folded(1.0).folded(x))
    for _ in range(6):
        python_calls.clear()
        assert (jitted(3.0), jitted(-3.0)) == (2, -6)
    assert not python_calls


def test_a_users_method_is_traced_again_when_jax_traces_again():
    class Shifted(distributions.Normal):
        def shifted(self, x):
            return x + shift

    for shift in (1.0, 2.0):
        assert jax.jit(lambda x: Shifted().shifted(x))(0.0) == shift


def test_native_code_keeps_subnormal_numbers_and_xla_its_own_mode(python_calls):
    def both(x, tiny):
        y = special.ndtr(x)
        return y, (tiny + y) * 0.5

    jitted, x = jax.jit(both), np.array([-38.0, -37.8])
    jax.block_until_ready(jitted(x, 3e-308))
    python_calls.clear()
    y, halved = map(np.asarray, jitted(x, 3e-308))
    assert_allclose(y, np.exp(scipy.special.log_ndtr(x)), 1e-7)
    assert_array_equal(halved, np.full(2, jax.jit(lambda tiny: tiny * 0.5)(3e-308)))
    assert not python_calls


def test_many_threads_compile_and_run_one_call():
    jitted, points = jax.jit(lambda x: distributions.Normal(x, 3.0).log_prob(0.5)), RNG.normal(size=(400, 7))
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(jitted, points)), scipy.stats.norm(points, 3).logpdf(0.5), 1e-14)


@pytest.mark.parametrize("function", [special.erf, lambda x: distributions.Normal(x).cdf(1.0)])
def test_long_arrays_are_left_to_our_threads(function, python_calls):
    jitted, x = jax.jit(function), RNG.normal(size=10**6)
    for _ in range(2):
        assert_allclose(jitted(x), function(x), 1e-13)
    assert len(python_calls) == 2


def test_native_code_lives_as_long_as_its_executable():
    def forget():
        site.site_for.cache_clear()
        jax.clear_caches()
        gc.collect()

    x = RNG.normal(size=17)
    lowered = jax.jit(special.erf).lower(x)
    (key,), executable = map(int, re.findall(r"key = (\d+)", lowered.as_text())), lowered.compile()
    del lowered
    executable(x).block_until_ready()
    forget()
    assert_allclose(executable(x), scipy.special.erf(x), 1e-14)
    del executable
    forget()
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="compiled in another process"):
        jax.ffi.ffi_call(handler.TARGET, jax.typeof(x))(x, key=np.uint64(key)).block_until_ready()


def test_a_call_is_not_exported():
    with pytest.raises(NotImplementedError, match="host_callbacks"):
        jax.export.export(jax.jit(special.erf))(np.ones(2))


def solved(solve):
    return lambda a, b: jnp.sin(solve(a, b)).sum()


def system(*batch):
    """Too large to be compiled in place."""
    return jnp.array(RNG.normal(size=(*batch, 40, 40)) + 9 * np.eye(40)), jnp.array(RNG.normal(size=40))


TRANSFORMED = {
    "value_and_grad": (lambda f: jax.value_and_grad(f, (0, 1)), ()),
    "grad": (jax.grad, ()),
    "jvp": (lambda f: lambda *point: jax.jvp(f, point, point), ()),
    "vmap of grad": (lambda f: jax.vmap(jax.value_and_grad(f, 1), (0, None)), (3,)),
    "grad of vmap": (lambda f: jax.value_and_grad(lambda a, b: jax.vmap(f, (0, None))(a, b).sum(), 1), (3,)),
    "grad of jit": (lambda f: jax.value_and_grad(jax.jit(f)), ()),
}


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("transform", "batch"), TRANSFORMED.values(), ids=TRANSFORMED)
def test_a_derivative_uses_the_tape_of_the_forward_pass(transform, batch, wrap, runs):
    ours, point = wrap(transform(solved(linalg.solve))), system(*batch)
    jax.block_until_ready(ours(*system(*batch)))
    runs.clear()
    got = jax.block_until_ready(ours(*point))
    assert (runs, tickets._KEPT) == (["solve"], {})
    for x, y in zip(*map(jax.tree.leaves, (got, transform(solved(jnp.linalg.solve))(*point))), strict=True):
        assert_allclose(x, y, 1e-10, 1e-14)


def test_a_costly_function_of_long_arrays_is_not_run_again(runs):
    both, x = jax.jit(jax.value_and_grad(lambda x: special.betainc(2.0, 3.0, x).sum())), RNG.random(10**5)
    jax.block_until_ready(both(x))
    runs.clear()
    assert_allclose(both(x)[1], 12 * x * (1 - x) ** 2, 1e-13)
    assert runs == ["betainc"]


def test_a_pullback_is_right_without_its_tape(runs):
    def looped(solve):
        def step(x, _):
            return jnp.sin(solve(a, x)) * 9, None

        return jax.grad(lambda x: jax.lax.scan(step, x, length=tickets._MOST_TAPES + 3)[0].sum())(b)

    a, b = system()
    assert_allclose(looped(linalg.solve), looped(jnp.linalg.solve), 1e-7)
    pullback, inverse = jax.vjp(lambda b: linalg.solve(a, b), b)[1], np.linalg.inv(a)
    for _ in range(2):
        assert_allclose(pullback(b)[0], b @ inverse, 1e-10)
    assert_allclose(jax.jacrev(linalg.solve, 1)(a, b), inverse, 1e-10, 1e-16)
    # The members of a mapped pullback may be taken apart and put in another order.
    stack, _ = system(3)
    pullbacks = jax.vmap(lambda a: jax.vjp(lambda b: linalg.solve(a, b), b)[1])(stack)
    found = jax.vmap(lambda f: f(b)[0])(jax.tree.map(lambda x: x[np.array([0, 2, 1])], pullbacks))
    assert_allclose(found, b @ np.linalg.inv(stack)[[0, 2, 1]], 1e-10)


def test_an_empty_batch_has_empty_gradients():
    found = jax.jit(jax.vmap(jax.value_and_grad(solved(linalg.solve)), (0, None)))(*system(0))
    assert [y.shape for y in found] == [(0,), (0, 40, 40)]


def test_tapes_that_nobody_needs_are_not_kept(runs, monkeypatch):
    a, b = system()
    pullback = jax.vjp(linalg.solve, a, b)[1]
    assert len(tickets._KEPT) == 1
    del pullback
    gc.collect()
    jax.block_until_ready(jax.jit(jax.value_and_grad(jax.checkpoint(solved(linalg.solve))))(a, b))
    jax.block_until_ready(jax.jit(jax.grad(lambda a: linalg.solve(a, b).sum()))(a))
    assert not tickets._KEPT
    monkeypatch.setattr(tickets, "_MOST_BYTES", 3 * a.nbytes)
    for _ in range(6):
        jax.block_until_ready(jax.vjp(jax.jit(linalg.solve), a, b))
    assert len(tickets._KEPT) == 3


def test_jax_inside_a_function_that_nbops_differentiates_or_compiles():
    erf, x = jax.jit(special.erf), np.array([0.5, 0.25, 2.0, 3.0, 4.0])
    for transform in (nbops.jit, nbops.grad):
        assert_allclose(transform(lambda t: t * float(erf(x)[0]))(1.0), scipy.special.erf(0.5), 1e-14)
