"""The case table under torch's own checkers."""

import numpy as np
import pytest

from nbops.interop._program import from_text
from tests.interop.bridged import CASES, COMPLEX, DIFFERENTIABLE, SAMPLE, TORCH_WARNS, Bridged, each
from tests.test_cases import pulled_back

torch = pytest.importorskip("torch")
pytestmark = TORCH_WARNS


def variable(x):
    return torch.tensor(x, requires_grad=x.dtype.kind in "fc")


def calls_of(function, *point):
    """The arguments of each `nbops::call` that the function makes."""
    calls = []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "nbops":
                calls.append(args)
            return op(*args, **kwargs or {})

    with Spy():
        function(*point)
    assert calls
    return calls


@each(CASES)
def test_values_in_each_dtype(case):
    for dtype in case.dtypes:
        f = Bridged(case, torch.tensor, dtype)
        for got, expected in zip(f(*f.point), f(*f.plain), strict=True):
            np.testing.assert_array_equal(got.numpy(), expected, strict=True)


@each(CASES)
def test_vmap(case):
    f = Bridged(case, torch.tensor)
    for axes, point, expected in f.mappings():
        f.assert_equal(torch.func.vmap(f, axes)(*point), expected)


def check_derivatives(f):
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(f.inexact, f.point, check_forward_ad=True, fast_mode=True)
    if f.case.order == 2:
        assert torch.autograd.gradgradcheck(
            f.inexact, f.point, check_fwd_over_rev=True, check_undefined_grad=False, fast_mode=True
        )


@each(DIFFERENTIABLE)
def test_gradcheck(case):
    check_derivatives(Bridged(case, variable, only_wrt=True))


@each(COMPLEX)
def test_gradcheck_of_complex_numbers(case):
    check_derivatives(Bridged(case, variable, np.complex128, only_wrt=True))


@each(DIFFERENTIABLE)
def test_gradients_per_member(case):
    f = Bridged(case, torch.tensor, only_wrt=True)
    gradient = torch.func.grad(lambda point: sum(y.square().sum() for y in f.inexact(*point)))
    axes, point, _ = next(f.mappings())
    members = [[x if axis is None else x[..., i] for x, axis in zip(point, axes)] for i in range(2)]
    expected = [torch.stack(pair) for pair in zip(*map(gradient, members))]
    torch.testing.assert_close(torch.func.vmap(gradient, (list(axes),))(point), expected)


@each(CASES)
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")  # opcheck reads that of its own clones
def test_opcheck(case):
    f = Bridged(case, torch.tensor)
    for i in case.wrt:
        f.point[f.places.index(i)].requires_grad_()
    # The other two checks compile.
    checks = {} if case in SAMPLE[::2] else {"test_utils": ["test_schema", "test_faketensor"]}
    call = calls_of(f, *f.point)[-1]  # which loads the bridge
    torch.library.opcheck(torch.ops.nbops.call, call, **checks)


@each(SAMPLE)
def test_compile(case):
    f = Bridged(case, variable, only_wrt=True)
    torch.compiler.reset()
    results = torch.compile(f, fullgraph=True, backend="aot_eager")(*f.point)
    f.assert_equal([y.detach() for y in results], f(*f.plain))
    rng = np.random.default_rng(0)
    sum((y * torch.tensor(rng.uniform(0.5, 1, y.shape))).sum() for y in results if y.requires_grad).backward()
    f.assert_equal([x.grad for x in f.point], pulled_back(f, *f.plain))


@each(SAMPLE)
def test_a_derivative_is_one_more_call(case):
    f = Bridged(case, variable, only_wrt=True)
    loss = f.inexact(*f.point)[-1].sum()
    ((text, _),) = calls_of(loss.backward)
    assert repr(from_text(text)).startswith("vjp(")
