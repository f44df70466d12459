"""The bridge to torch: one operator, `nbops::call`, which runs a program on the memory of tensors."""

import functools
from collections.abc import Sequence
from operator import matmul
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from nbops._core import Call, Portable, Shape, Spec, is_on_gpu, unrepeated
from nbops._core.bridge import load_bridge
from nbops._core.repeated_draws import KEY_IS_SHARED, check_shared_key, torch_draws_differ
from nbops.interop._dry_run import describe, outline
from nbops.interop._plan import plan_of, without_out
from nbops.interop._program import Program, from_text
from nbops.interop._torch.dynamo import as_constants, from_constants
from nbops.interop._torch.private import below_autograd, operator_is_on_the_left, set_forward_mode
from nbops.random import _keys_from

_TORCH_DTYPES = {np.dtype(code): getattr(torch, np.dtype(code).name) for code in "?bBhHiIqQefdFD"}
_NUMPY_DTYPES = {theirs: np.dtype(ours.name) for ours, theirs in _TORCH_DTYPES.items()}
# In bytes. Inductor's kernels assume it of an operator's results.
_ALIGNMENT = 16


def run(call: Call) -> Any:
    return _run_in_graph(as_constants(call)) if torch.compiler.is_dynamo_compiling() else _run_eagerly(call)


def inspect(call: Call) -> Any:
    compiling = torch.compiler.is_dynamo_compiling()
    empty = _inspect_in_graph(as_constants(call)) if compiling else _inspect_eagerly(call)
    return empty.dtype if call.args[1] == "dtype" else tuple(empty.shape[1:])


def product(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """An operator's `__torch_function__`: the only way in which torch.compile follows `@` beside a tensor.

    Where this declines, Python goes on to the operator's `__rmatmul__`.
    """
    # A strict torch.export passes Python's own function.
    if len(args) != 2 or kwargs or function not in (Tensor.matmul, Tensor.__rmatmul__, matmul):
        return NotImplemented
    left, right = args[::-1] if function is Tensor.__rmatmul__ else args
    comes_first = isinstance(left, Portable)
    operator, x = (left, right) if comes_first else (right, left)
    maybe_swapped = function is Tensor.matmul and torch.compiler.is_dynamo_compiling()
    on_the_left = operator_is_on_the_left() if maybe_swapped else comes_first
    if on_the_left is None:
        return _leave_to_python()
    return operator.__matmul__(x) if on_the_left else operator.__rmatmul__(x)


@torch.compiler.disable(reason="nbops cannot tell the sides of this product apart; use operator.matmul(x)")
def _leave_to_python() -> Any:
    return NotImplemented


def _run(call: Call) -> Any:
    call, out = without_out(call)
    plan, arrays = plan_of(call, _key_from)
    tensors = [_as_tensor(x) for x in arrays]
    if plan.has_key:
        check_shared_key(tensors[-1])
    if plan.sized_by:
        (result,) = _Primitive.apply(Program(plan), *tensors)
    else:
        found = outline(plan, [_spec(x) for x in tensors], _broadcast)
        result = found.rebuild(_Primitive.apply(Program(plan), *tensors))
    return result if out is None else _written(out, result)


def _inspect(call: Call) -> Tensor:
    """An empty tensor with the answer as its dtype or its last axes: a graph's nodes must be tensors."""
    plan, arrays = plan_of(call)
    found = describe(plan, [_spec(_as_tensor(x)) for x in arrays], _broadcast)
    return torch.empty(0, dtype=_TORCH_DTYPES[found]) if plan.name == "dtype" else torch.empty((0, *found))


# Dynamo, which reads bytecode, must not look inside. The later stages of torch.compile just run these.
_run_eagerly, _inspect_eagerly = torch.compiler.disable(_run), torch.compiler.disable(_inspect)
make_eagerly = torch.compiler.disable(Call.make)


# An argument that no graph can hold, such as a Generator, breaks the graph. Then Dynamo does enter these two.
@torch.compiler.allow_in_graph
def _run_in_graph(constants: Any) -> Any:
    return _run_eagerly(from_constants(constants))


@torch.compiler.allow_in_graph
def _inspect_in_graph(constants: Any) -> Tensor:
    return _inspect_eagerly(from_constants(constants))


def _as_tensor(x: Tensor | np.ndarray) -> Tensor:
    if isinstance(x, Tensor):
        return x.float() if x.dtype == torch.bfloat16 else x
    # A copy, because torch could not tell that an ndarray has changed before the backward pass.
    return torch.from_numpy(np.array(unrepeated(x), x.dtype.name, order="C")).expand(x.shape)


def _key_from(generator: np.random.Generator) -> np.ndarray | Tensor:
    """One key, or one for each member of a `vmap` that asks for different draws."""
    differ, (key,) = torch_draws_differ(), _keys_from(generator, 1)
    if not differ:
        return key
    # torch's generator has a seed of 32 bits, so its draws only tell the members apart.
    members = torch.Generator().manual_seed(int(key[0]))
    bits = torch.randint(2**32, key.shape, generator=members, device="cpu")
    return torch.from_numpy(key.astype(np.int64)) ^ bits


def _spec(x: Tensor) -> Spec:
    if x.dtype not in _NUMPY_DTYPES or x.layout != torch.strided or x.is_nested:
        raise TypeError(
            f"nbops takes dense tensors of NumPy's dtypes or bfloat16, not {x.layout} of {x.dtype}"
        )
    return Spec(tuple(x.shape), _NUMPY_DTYPES[x.dtype])


def _broadcast(*shapes: Shape) -> Shape:
    """torch's function takes symbolic lengths, and is slow."""
    concrete = all(type(n) is int for shape in shapes for n in shape)
    return np.broadcast_shapes(*shapes) if concrete else torch.broadcast_shapes(*shapes)


def _written(out: object, result: Tensor) -> Tensor:
    (out,) = out if isinstance(out, tuple) else (out,)
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, as an argument is, not {type(out).__name__}")
    if result.ndim > out.ndim or any(n not in (1, m) for n, m in zip(result.shape[::-1], out.shape[::-1])):
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
    if not torch.can_cast(result.dtype, out.dtype):
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold a result of {result.dtype}")
    return out.copy_(result)


class _Primitive(torch.autograd.Function):
    """The operator's rules. Its own registration could give neither forward mode nor `torch.func.grad`."""

    @staticmethod
    def forward(program: Program, *tensors: Tensor) -> tuple[Tensor, ...]:
        with below_autograd():
            return tuple(torch.ops.nbops.call.default(program.text, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.program, *tensors = inputs
        ctx.inexact = [y.is_floating_point() or y.is_complex() for y in output]
        ctx.mark_non_differentiable(*(y for y, inexact in zip(output, ctx.inexact) if not inexact))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        used = [i for i, g in enumerate(cotangents) if g is not None and ctx.inexact[i]]
        if not used:
            return (None,) * (1 + len(tensors))
        # torch's complex gradients are the conjugates of ours.
        program = ctx.program.derivative(False, wanted, used)
        found = _Primitive.apply(program, *tensors, *(cotangents[i].conj_physical() for i in used))
        gradients = {i: g.conj_physical().to(tensors[i].device) for i, g in zip(wanted, found)}
        return None, *map(gradients.get, range(len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor) -> tuple[Tensor | None, ...]:
        active = [i for i, t in enumerate(tangents) if t is not None]
        results = [i for i, inexact in enumerate(ctx.inexact) if inexact]
        if not results:
            return (None,) * len(ctx.inexact)
        program = ctx.program.derivative(True, active, results)
        # torch turns forward mode off in here, so an enclosing jvp would see a constant, and give zeros.
        with set_forward_mode(True):
            # There is only one level, but in a compiled graph `unpack_dual` does not know that it is open.
            tensors = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            found = _Primitive.apply(program, *tensors, *(tangents[i] for i in active))
        return tuple(map(dict(zip(results, found)).get, range(len(ctx.inexact))))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], program: Program, *tensors: Tensor) -> tuple[Any, int]:
        if info.randomness == "different" and program.plan.has_key and axes[len(program.plan.cores)] is None:
            raise TypeError(KEY_IS_SHARED)
        operands = [
            x.expand(1 if program.is_shared(i) else info.batch_size, *x.shape)
            if axis is None
            else x.movedim(axis, 0)
            for i, (x, axis) in enumerate(zip(tensors, axes[1:]))
        ]
        return _Primitive.apply(program.mapped(), *operands), 0


def _device(tensors: Sequence[Tensor]) -> torch.device:
    return next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))


@torch.compiler.disable
def _compute(text: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    program, device = from_text(text), _device(tensors)
    arrays = tuple(x.detach() if x.is_cuda else x.numpy(force=True) for x in tensors)
    on_gpu = device.type == "cuda"
    results = load_bridge("gpu").run(Call(program.__call__, arrays, {})) if on_gpu else program(*arrays)
    # An operator's results are contiguous and aligned, and share no memory with its operands or each other.
    seen = list(tensors)
    for y in results:
        y = _as_result(y).to(device).contiguous()
        needs_copy = y.data_ptr() % _ALIGNMENT or any(map(functools.partial(_overlap, y), seen))
        seen.append(y.clone() if needs_copy else y)
    return seen[len(tensors) :]


def _as_result(y: Any) -> Tensor:
    if is_on_gpu(y):
        return y if isinstance(y, Tensor) else torch.from_dlpack(y)
    y = np.require(y, requirements=("C", "A", "W"))
    # A reversed axis of length 1 counts as contiguous, but torch takes no negative stride.
    return torch.from_numpy(y.copy() if min(y.strides, default=0) < 0 else y)


def _overlap(x: Tensor, y: Tensor) -> bool:
    a, b = x.untyped_storage(), y.untyped_storage()
    return -b.nbytes() < b.data_ptr() - a.data_ptr() < a.nbytes()


def _fake(text: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    specs = from_text(text).specs([_spec(x) for x in tensors], _broadcast)
    return [torch.empty(shape, dtype=_TORCH_DTYPES[dtype], device=_device(tensors)) for shape, dtype in specs]


_LIBRARY = torch.library.Library("nbops", "DEF")
# A CUDA graph would replay the launches, but not the checks on the host, nor CuPy's allocations.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
_LIBRARY.define("call(str program, Tensor[] operands) -> Tensor[]", tags=_TAGS)
_LIBRARY.impl("call", _compute, "CompositeExplicitAutograd")
_LIBRARY.impl("call", lambda text, tensors: list(_Primitive.apply(from_text(text), *tensors)), "Autograd")
torch.library.register_fake("nbops::call", _fake, lib=_LIBRARY)
