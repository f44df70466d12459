"""What nbops assumes of the other libraries, and that it leaves them as it found them."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import nbops
from nbops._core.bridge import is_compiling
from nbops._core.repeated_draws import may_be_in_vmap
from tests.interop.bridged import TORCH_WARNS

torch = pytest.importorskip("torch")
pytestmark = TORCH_WARNS


def test_torch_is_left_as_it_was(run_python):
    run_python("""
        import sys, numpy as np, torch

        def use(product, draw):
            x = torch.ones(2, requires_grad=True)
            torch.compile(product, fullgraph=True, backend="eager")(x).sum().backward()
            torch.func.vmap(draw, randomness="different")(x.detach())

        def tables():
            # Those of the compiler that are written in capitals, but for its counters, are its constants.
            return {
                (module, name): set(value) if isinstance(value, set) else dict(value)
                for module in list(sys.modules) if module.startswith("torch._dynamo.variables")
                for name, value in vars(sys.modules[module]).items()
                if name.isupper() and isinstance(value, (dict, set))
            }

        def settings():
            classes = dict(vars(torch.Tensor)), dict(vars(torch.autograd.Function))
            flags = torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()
            return classes, flags, torch._dynamo.config.get_config_copy(), torch.get_rng_state().tolist()

        with torch.device("cpu"):  # a function mode makes Dynamo fill its tables of operators
            use(lambda x: x @ x, torch.rand_like)
        before, set_before = tables(), settings()
        assert len(before) > 5

        import nbops
        operator, rng = nbops.operators.Diagonal([1.0, 2.0]), np.random.default_rng(0)
        use(lambda x: operator @ x, lambda x: nbops.distributions.Normal(x).sample(rng))
        after = tables()
        assert not [name for name in before if before[name] != after[name]]
        assert settings() == set_before
    """)


@pytest.mark.parametrize(
    "name",
    [
        "torch._C._AutoDispatchBelowAutograd",
        "torch._C._autograd._top_saved_tensors_default_hooks",
        "torch._C._len_torch_dispatch_stack",
        "torch.autograd.forward_ad._current_level",
        "torch._C._dynamo.eval_frame.get_eval_frame_callback",
        "torch._dynamo.variables.TensorVariable",
        "torch.autograd.forward_ad._set_fwd_grad_enabled",
    ],
)
def test_a_private_name_that_torch_drops_is_named(name, monkeypatch):
    module = importlib.import_module("nbops.interop._torch.private").__name__
    monkeypatch.delitem(sys.modules, module)
    monkeypatch.delattr(name)
    with pytest.raises(ImportError, match=f"nbops needs {name}, which torch .* lacks"):
        importlib.import_module(module)


def test_private_names_are_used_only_where_they_are_checked():
    private = re.compile(r"\b(torch|forward_ad|jax|dask|da)(\.\w+)*(\.| import )_[a-zA-Z]|\._(meta|C)\b")
    sources = Path(nbops.__file__).parent.rglob("*.py")
    users = {path.name for path in sources if private.search(path.read_text("utf-8"))}
    assert users == {"private.py", "bridge.py", "repeated_draws.py"}


def test_dynamo_is_noticed_below_a_frame_that_it_skips():
    skipped = torch.compiler.disable(is_compiling, recursive=False)
    assert torch.compile(lambda: skipped(), backend="eager")()
    assert not is_compiling()


def test_draws_outside_vmap_need_no_probe():
    assert not may_be_in_vmap()
    assert torch.func.vmap(lambda x: x * may_be_in_vmap())(torch.ones(1)) == 1


def test_dask_with_query_planning_is_refused_by_name(run_python):
    run_python("""
        import dask, numpy as np, pytest

        def compute(*args, **kwargs):
            raise AssertionError("something was computed")

        dask.config.set({"array.query-planning": True, "scheduler": compute})
        import dask.array as da
        import nbops, nbops.numpy
        from nbops.interop.dask import value_and_grad

        x = da.ones(4, chunks=2)
        for call in (
            lambda: nbops.special.erf(x),
            lambda: nbops.special.erf(da.core.from_array(np.ones(4))),
            lambda: nbops.special.softmax(x),
            lambda: nbops.special.logsumexp([x, x]),
            lambda: nbops.numpy.nansum(x),
            lambda: nbops.numpy.average(x),
            lambda: nbops.numpy.repeat(x, 2),
            lambda: nbops.numpy.tile(x, 2),
            lambda: nbops.linalg.matmul(np.ones(4), x),
            lambda: nbops.indexing.top_k(x, 1),
            lambda: nbops.indexing.segment_sum(x, [0, 0, 1, 1]),
            lambda: nbops.indexing.scatter_nd([[0]] * 4, x, 1),
            lambda: nbops.indexing.gather_nd(x, [[0]]),
            lambda: nbops.operators.Diagonal(x),
            lambda: nbops.distributions.Normal().cdf(x),
            lambda: value_and_grad(lambda w, x: (w * x).sum(), 1.0, x),
        ):
            with pytest.raises(NotImplementedError, match="array.query-planning"):
                call()
    """)


@pytest.mark.parametrize("maker", ["torch:tensor", "jax.numpy:asarray", "dask.array:from_array"])
def test_jit_calls_the_function_on_another_librarys_arrays(maker):
    pytest.importorskip(maker.partition(":")[0])
    x, jitted = np.float32([0.25, 0.5]), nbops.jit(nbops.special.erf)
    jitted(x)
    foreign = pkgutil.resolve_name(maker)(x)
    got = jitted(foreign)
    assert isinstance(got, type(foreign))
    np.testing.assert_array_equal(got, nbops.special.erf(x))
