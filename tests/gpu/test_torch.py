"""CUDA tensors in torch's graph, beside the same calls on CPU tensors."""

import numpy as np
import pytest

import nbops
from nbops import distributions, indexing, linalg, ragged, special
from nbops._core import GradientLostError
from tests.gpu.devices import HARDWARE

if not HARDWARE:
    pytest.skip("the emulator has no CUDA tensors", allow_module_level=True)
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

# Each takes a batch of 3×3 matrices with elements between 0 and 1.
FUNCTIONS = {
    "betainc": lambda x: special.betainc(x + 1, 2.0, x),
    "beside host arrays": lambda x: special.betainc([1.0, 2.0, 3.0], torch.tensor(2.0), x),
    "softmax": lambda x: special.softmax(x, axis=-1),
    "solve": lambda x: linalg.solve(x + 3 * torch.eye(3, device=x.device), x),
    "lu_factor": lambda x: linalg.lu_factor(x)[0],
    "segment_sum": lambda x: indexing.segment_sum(x, torch.arange(len(x), device=x.device) % 2, 2),
    "StudentT": lambda x: distributions.StudentT(x + 1, scale=2.0).log_sf(x),
}
EACH = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def point(device):
    return torch.tensor(np.random.default_rng(0).uniform(0.1, 0.9, (4, 3, 3)), device=device)


def assert_same_on_both(compute):
    got, expected = compute(point("cuda")), compute(point("cpu"))
    assert all(y.is_cuda for y in got)
    torch.testing.assert_close([y.cpu() for y in got], list(expected), rtol=1e-9, atol=1e-11)


@EACH
def test_two_orders_of_derivatives(function):
    def compute(x):
        y = function(x.requires_grad_())
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.square().sum(), x)

    assert_same_on_both(compute)


@EACH
def test_forward_mode_and_vmap(function):
    assert_same_on_both(
        lambda x: (
            torch.func.jvp(function, (x,), (x,))[1],
            torch.func.vmap(function)(torch.stack([x, x / 2])),
        )
    )


@EACH
def test_compile(function):
    def compute(x):
        torch.compiler.reset()
        y = torch.compile(function, fullgraph=True, backend="aot_eager")(x.requires_grad_())
        return y, *torch.autograd.grad(y.square().sum(), x)

    assert_same_on_both(compute)


def test_another_stream():
    def compute(x):
        if not x.is_cuda:
            return [special.erf(x / 2) * 2]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            y = special.erf(x / 2) * 2
        stream.synchronize()
        return [y]

    assert_same_on_both(compute)


@pytest.mark.parametrize("function", [special.erf, nbops.grad(lambda x: special.erf(x).sum())])
def test_record_stream_protects_a_result(function):
    x, side = point("cuda"), torch.cuda.Stream()
    expected, other = function(x).cpu(), -2 * x
    y, matrix = function(x), torch.ones(8192, 8192, dtype=torch.float64, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(5):
            matrix @ matrix
        late = y.clone()
    y.record_stream(side)
    del y
    function(other)
    side.synchronize()
    assert torch.equal(late.cpu(), expected)


def test_a_cpu_scalar_gets_its_gradient_on_the_cpu():
    weight, x = torch.tensor(2.0, dtype=torch.float64, requires_grad=True), point("cuda")
    special.xlogy(weight, x).sum().backward()
    torch.testing.assert_close(weight.grad, x.log().sum().cpu())


def test_results_share_no_memory():
    x = point("cuda")
    indexing.cast_exact(x, torch.float64).zero_()
    assert x.all()


def test_ragged_takes_tensors_that_need_no_gradient():
    x = torch.arange(3.0, device="cuda")
    dense = ragged.from_row_lengths(x, [1, 2]).to_dense()
    assert (dense.is_cuda, dense.tolist()) == (True, [[0, 0], [1, 2]])
    with pytest.raises(GradientLostError):
        ragged.from_row_lengths(x.requires_grad_(), [1, 2])
