"""What is particular to torch: memory, the graph, its transformations and its compiler."""

import functools
import re
import tracemalloc

import numpy as np
import pytest

import nbops
from nbops import distributions, indexing, linalg, operators, special
from nbops._core import GradientLostError
from nbops.interop._plan import Plan
from tests.interop.bridged import TORCH_WARNS

torch = pytest.importorskip("torch")
_torch = pytest.importorskip("nbops.interop._torch")
assert_close, func = torch.testing.assert_close, torch.func
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
pytestmark = TORCH_WARNS


def tensor(values, requires_grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=requires_grad)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def test_tensors_are_not_copied(monkeypatch):
    seen, call = [], Plan.__call__

    def spy(plan, *arrays):
        seen.extend([*arrays, call(plan, *arrays)])
        return seen[-1]

    monkeypatch.setattr(Plan, "__call__", spy)
    x = torch.rand(6, 4).T[::2]
    y = special.erf(x)
    assert [array.ctypes.data for array in seen[-2:]] == [x.data_ptr(), y.data_ptr()]


def test_results_share_no_memory():
    x = torch.ones(2, 2)
    for y in (*linalg.broadcast_batch(x, x), indexing.cast_exact(x, torch.float32)):
        y += 1
        assert (y == 2).all()
    assert (x == 1).all()


def test_a_saved_tensor_that_changes_is_noticed():
    x = tensor([0.5], True) * 1
    y = special.erf(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_the_gradient_survives_changes_of_an_ndarray_and_of_the_result():
    x, weights = tensor([0.5], True), np.array([2.0])
    y = special.xlogy(weights, x)
    weights += 1
    y += 1
    y.backward()
    assert x.grad == 4


def count_runs(monkeypatch):
    runs, call = [], Plan.__call__
    monkeypatch.setattr(Plan, "__call__", lambda *args: runs.append(args[0].name) or call(*args))
    return runs


@pytest.mark.parametrize("size", [3, 1000])
def test_the_backward_pass_does_not_run_the_call_again(size, monkeypatch):
    x = tensor(np.linspace(-1, 1, size), True)
    model = distributions.Normal(x)
    runs = count_runs(monkeypatch)
    y = model.log_prob(2.0).sum()
    y.backward(retain_graph=True)
    assert runs == ["log_prob"]
    assert_close(x.grad, 2 - x)
    y.backward(retain_graph=True)
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    assert_close(
        (x.grad, slope, *torch.autograd.grad(slope.sum(), x)), (4 - 2 * x, 2 - x, -torch.ones_like(x))
    )


def test_no_write_to_a_result_or_a_gradient_reaches_the_tape():
    x, g = tensor(np.linspace(-1, 1, 1000), True), tensor(np.linspace(0, 1, 1000))
    y = special.softmax(x)
    y.detach().numpy()[:] = 0  # which torch does not notice
    assert_close(*(torch.autograd.grad(z, x, g) for z in (y, x.softmax(0))))
    found = torch.autograd.grad(linalg.broadcast_batch(x[None], x[None])[0], x, g[None])[0]
    assert found.equal(g)
    assert found.data_ptr() != g.data_ptr()


@pytest.mark.parametrize("size", [3, 1000])
def test_an_operand_that_changes_under_the_tape_is_noticed(size):
    loc, data = tensor(np.ones(size), True), tensor(np.ones(size))
    y = distributions.Normal(loc).log_cdf(data)
    data += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_tape_is_freed_by_the_backward_pass_and_not_kept_by_a_checkpoint():
    def kept_bytes(function, backward):
        tracemalloc.start()
        y = function(x)
        if backward:
            torch.autograd.grad(y, x)
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return kept

    def loss(x):
        return special.softmax(x)[0].clone()

    x = tensor(np.linspace(-1, 1, 50_000), True)
    checkpointed = functools.partial(checkpoint, loss, use_reentrant=False)
    assert_close(*(torch.autograd.grad(f(x), x) for f in (loss, checkpointed)))
    assert (
        kept_bytes(loss, False) > x.nbytes > 10 * max(kept_bytes(loss, True), kept_bytes(checkpointed, False))
    )


def test_a_tensor_that_outlives_its_transformation_keeps_its_graph():
    x, leaked = tensor([0.5], True), []
    torch.func.grad(lambda t: leaked.append(x * t) or t)(tensor(2.0))
    assert_close(
        *(torch.autograd.grad(erf(leaked[0]), x, retain_graph=True) for erf in (special.erf, torch.erf))
    )


def test_out():
    x, out = tensor([0.0, 1.0], True), torch.empty(3, 2)
    assert special.erf(x, out) is out
    out.sum().backward()
    assert_close(x.grad, 6 / np.sqrt(np.pi) * torch.exp(-x * x), rtol=1e-6, atol=0)
    assert special.erf([0.0], out=torch.ones(2)).tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"out has shape \(1,\)"):
        special.erf(x, out=torch.empty(1))
    with pytest.raises(TypeError, match=r"out has dtype torch\.int32"):
        special.erf(x, out=torch.empty(2, dtype=torch.int32))
    with pytest.raises(TypeError, match="out must be a tensor"):
        special.erf(x, out=np.empty(2))


def test_dtypes():
    x = torch.tensor([0.5], dtype=torch.bfloat16, requires_grad=True)
    y = special.erf(x)
    y.backward()
    assert (y.dtype, x.grad.dtype) == (torch.float32, torch.bfloat16)
    assert special.betainc(2.0, 3, x.half()).dtype == torch.float16
    assert special.gammaln(torch.arange(3)).dtype == torch.float64
    assert not indexing.top_k(x, 1)[1].requires_grad
    with pytest.raises(TypeError, match="dense tensors"):
        special.erf(torch.ones(2).to_sparse())


def test_lazy_conjugates_are_resolved():
    a = torch.tensor([[1j]])
    assert linalg.det(a.conj()) == -1j
    assert linalg.det(a.conj().imag) == -1


def test_meta_tensors_and_inference_mode():
    assert linalg.lu_factor(torch.empty(10**9, 5, 5, device="meta"))[1].shape == (10**9, 5)
    with torch.inference_mode():
        assert special.erf(torch.zeros(1)) == 0


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_hessians_in_every_mode(outer, inner):
    a = tensor([[2.0, 0.5], [0.25, 3.0]])
    ours = outer(inner(lambda a: special.gammaln(linalg.det(a))))(a)
    assert_close(
        ours,
        func.hessian(lambda a: torch.lgamma(a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]))(a),
        atol=1e-7,
        rtol=0,
    )


def test_unsupported_derivatives_raise():
    x = tensor(2.0)
    for mode in (func.jacfwd, func.grad):
        with pytest.raises(NotImplementedError, match="nbops has no"):
            mode(mode(mode(lambda a: special.betainc(a, 3.0, 0.5))))(x)


def test_draws_are_differentiable():
    def total(x):
        gaussian = distributions.MultivariateNormal(x, nbops.operators.Diagonal(x))
        return distributions.Gamma(x, rate=2).sample(key, 5).sum() + gaussian.sample(key, 5)[..., 0].sum()

    x, key = np.array([[1.0, 2.0, 0.5], [3.0, 1.0, 4.0]]), nbops.random.key(0)
    for mode in (func.jacfwd, func.grad):
        assert_close(mode(total)(tensor(x)), tensor(nbops.grad(total)(x)))


def test_a_derivative_is_not_dropped_where_values_are_read():
    with pytest.raises(GradientLostError, match="ddof is a setting"):
        nbops.numpy.nanvar(tensor([1.0, 2.0]), ddof=tensor(1.0, True))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(tensor([1.0]), tensor([1.0]))
        with pytest.raises(GradientLostError, match="ddof is a setting"):
            nbops.numpy.nanvar(tensor([1.0, 2.0]), ddof=dual[0])
        with pytest.raises(GradientLostError, match="torch array"):
            nbops.ragged.from_row_lengths(dual, [1])


@pytest.mark.parametrize("mode", [func.jacfwd, func.jacrev])
def test_zero_factors_beat_infinite_partials(mode):
    assert mode(lambda x: special.xlogy(1.0, x))(tensor([1.0, 0.0])).tolist() == [[1, 0], [0, np.inf]]


def test_results_that_torch_cannot_take_as_they_are():
    assert _torch.tensors.from_array(np.ones(1)[::-1]) == 1
    assert func.grad(lambda col: linalg.toeplitz(col, [0.0, 2.0]).sum())(tensor([1.0])) == 1


def test_nested_and_empty_vmaps():
    a, x = torch.rand(2, 3, 3) + 3 * torch.eye(3), torch.rand(4, 3)
    nested = func.vmap(func.vmap(linalg.solve, (None, 0)), (0, None))
    assert_close(nested(a, x), torch.linalg.solve(a, x.T).mT)
    sums = func.vmap(func.vmap(lambda x: indexing.segment_sum(x, [1, 1, 0], 2)))
    assert_close(sums(a), torch.stack([a[..., 2], a[..., 0] + a[..., 1]], -1))
    assert sums(a[:0]).shape == (0, 3, 2)


def test_a_shape_that_depends_on_the_data():
    x, ids = tensor([1.0, 2.0], True), torch.tensor([0, 3])
    indexing.segment_sum(x, ids)[3].backward()
    assert x.grad.tolist() == [0, 1]
    with pytest.raises(Exception, match="depends on the data through num_segments"):
        compiled(lambda x: indexing.segment_sum(x, ids))(x)


def test_objects_in_a_compiled_function():
    col = np.array([3.0, 1.0])
    plain, holding = operators.Toeplitz(col), distributions.Normal(tensor([1.0, 2.0]))

    def function(x):
        made = operators.Circulant.from_spectrum(x, dtype=float).T
        scalars = made.slogdet().logabsdet + made.shape[-1] + len(holding.batch_shape) + holding.loc
        inside = distributions.StudentT([4.0, 5.0], scale=2).cdf(x) + operators.Diagonal(col).solve(x)
        inside = inside + (x[0] * plain * x[1] - made / x[1]).add_diagonal(x[0]).add_diagonal(x).matvec(x)
        return plain.solve(x) + holding.log_sf(x) + made.matmul(x).to(made.dtype) + inside + scalars

    x = tensor([0.5, 0.25], True)
    got, expected = compiled(function)(x), function(x)
    assert_close(got, expected)
    assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_both_sides_of_a_product_compile():
    plain = operators.Toeplitz([1.0, 2.0], [1.0, 5.0])

    def function(x, dense=lambda operator: operator):
        made = dense(operators.Toeplitz(x[0], x[1]))
        return made @ x, x @ made, x[0] @ dense(plain), dense(plain.T) @ x

    x = tensor([[0.5, 0.25], [2.0, 3.0]], True)
    got, expected = compiled(function)(x), function(x, lambda operator: torch.as_tensor(operator.to_dense()))
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(sum(y.sum() for y in ys), x) for ys in (got, expected)))


@pytest.mark.parametrize("strict", [False, True])
def test_both_sides_of_a_product_are_exported(strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            operator = operators.Toeplitz(x, 5 * x)
            return operator @ x, x @ operator

    x = tensor([1.0, 10.0])
    left, right = torch.export.export(Model(), (x,), strict=strict).module()(x)
    assert (left.tolist(), right.tolist()) == ([501, 20], [101, 60])


def test_both_sides_of_an_augmented_product_compile():
    def product(left, right):
        left @= right
        return left

    operator, x = operators.Toeplitz([1.0, 2.0], [1.0, 5.0]), tensor([1.0, 10.0])
    left, right = compiled(lambda x: (product(operator, x), product(x.clone(), operator)))(x)
    assert (left.tolist(), right.tolist()) == ([51, 12], [21, 15])


def test_products_under_a_function_mode_and_inside_another_product():
    operator, x = operators.Toeplitz([1.0, 2.0], [1.0, 5.0]), tensor([[0.5, 0.25], [2.0, 3.0]])
    dense = torch.as_tensor(operator.to_dense())
    with torch.device("cpu"):
        assert_close(compiled(lambda x: (operator @ x, x @ operator))(x), (dense @ x, x @ dense))

    class Other:
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return args[0].matmul(operator)

    other = Other()
    with pytest.raises(Exception, match="cannot tell the sides"):
        compiled(lambda x: other @ x)(x)


def test_a_product_whose_sides_cannot_be_told_apart_breaks_the_graph(monkeypatch):
    monkeypatch.setattr("nbops.interop._torch.private._TRACE_BUILTIN", None)
    operator, x = operators.Toeplitz([1.0, 2.0], [1.0, 5.0]), tensor([1.0, 10.0])
    left, right = compiled(lambda x: (operator @ x, x @ operator), fullgraph=False)(x)
    assert (left.tolist(), right.tolist()) == ([51, 12], [21, 15])
    with pytest.raises(Exception, match=r"use operator\.matmul\(x\)"):
        compiled(lambda x: operator @ x)(x)


def test_calls_without_tensors_are_left_out_of_the_graph():
    data, graphs = np.array([0.5, 0.25]), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def function(x):
        normal = distributions.Normal(0, 2)
        return special.logsumexp(data), normal.cdf(data), linalg.det(np.diag(data)), normal

    *got, escaped = compiled(function, fullgraph=False, backend=backend)(torch.ones(1))
    for ours, expected in zip(got, function(None)):
        np.testing.assert_array_equal(ours, expected)
    assert escaped.cdf(1) == special.ndtr(0.5)
    traces = [node.meta.get("stack_trace") or "" for graph in graphs for node in graph.graph.nodes]
    assert not [trace for trace in traces if re.search(r"nbops.(special|linalg|distributions)", trace)]


def test_a_compiled_function_follows_its_numbers_and_settings():
    def function(x, weight, k):
        return indexing.top_k(special.xlogy(weight, x), k)[0]

    follower = compiled(function)
    for args in [(tensor([1, 2]), 2.0, 1), (tensor([1, 2, 3]), 3.0, 2), (tensor([1, 2, 3]), 4.0, 3)]:
        assert_close(follower(*args), function(*args))


def test_forward_mode_in_a_compiled_function():
    x = tensor([0.5, 0.25])
    assert_close(compiled(lambda x: func.jvp(special.erf, (x,), (x,)))(x), func.jvp(torch.erf, (x,), (x,)))


def test_batch_axes_may_change_without_compiling_again():
    function = compiled(
        lambda x: distributions.Categorical(logits=x).cdf(1) + special.erf(x[:, 0]), dynamic=True
    )
    function(torch.rand(4, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert function(torch.rand(7, 3)).shape == (7,)


def test_values_are_checked_in_a_compiled_function():
    function = compiled(lambda a: linalg.inv(a))
    assert_close(function(torch.eye(2)), torch.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        function(torch.zeros(2, 2))


def test_an_exported_graph_keeps_both_modes():
    class Model(torch.nn.Module):
        def forward(self, x):
            return special.erf(x)

    x = tensor([0.5, 0.25])
    exported, slope = torch.export.export(Model(), (x,)).module(), 2 / np.sqrt(np.pi) * torch.exp(-x * x)
    with torch.autograd.forward_ad.dual_level():
        y = exported(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))
        assert_close(torch.autograd.forward_ad.unpack_dual(y).tangent, slope)
    assert_close(torch.autograd.grad(exported(x.requires_grad_()).sum(), x)[0], slope)


def test_first_use_is_in_a_compiled_function(run_python):
    run_python("""
        import sys, nbops
        assert not {"torch", "jax", "dask"} & set(sys.modules)
        import torch
        shift, x = nbops.operators.Permutation([1, 2, 0]), torch.arange(3.0)
        assert torch.compile(lambda x: shift @ x, fullgraph=True, backend="eager")(x).tolist() == [1, 2, 0]
        f = lambda df: nbops.distributions.StudentT(df).log_sf(1.0)
        df = torch.tensor(3.0, requires_grad=True)
        torch.compile(f, fullgraph=True, backend="aot_eager")(df).backward()
        assert df.grad == torch.func.grad(f)(df) and "jax" not in sys.modules
    """)


def test_a_scalar_order_does_not_widen_polygamma():
    n, x = torch.tensor(2), torch.tensor([1.0, 2.0])
    expected = torch.polygamma(2, x)
    assert_close(compiled(special.polygamma)(n, x), expected)
    assert_close(func.vmap(special.polygamma, (None, 0))(n, x), expected)
    assert special.polygamma(n.to("meta"), x.to("meta")).dtype == torch.float32
