"""The operator `nbops::call`, which runs a program, and its rules for each of torch's transformations."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from nbops._core import Call, is_on_gpu
from nbops._core.bridge import load_bridge
from nbops._core.repeated_draws import KEY_IS_SHARED
from nbops.interop._program import Program, from_text
from nbops.interop._torch.private import below_autograd, set_forward_mode
from nbops.interop._torch.tensors import TORCH_DTYPES, broadcast_shapes, from_array, spec_of

# In bytes. Inductor's kernels assume it of an operator's results.
_ALIGNMENT = 16


class Primitive(torch.autograd.Function):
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
        used = [g if inexact else None for g, inexact in zip(cotangents, ctx.inexact)]
        return None, *gradients(ctx.program, ctx.saved_tensors, ctx.needs_input_grad[1:], used)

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
            found = Primitive.apply(program, *tensors, *(tangents[i] for i in active))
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
        return Primitive.apply(program.mapped(), *operands), 0


def gradients(
    program: Program, tensors: Sequence[Tensor], needed: Sequence[bool], cotangents: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """A backward pass, as one more call of the operator."""
    wanted = [i for i, is_needed in enumerate(needed) if is_needed]
    used = {i: g for i, g in enumerate(cotangents) if g is not None}
    if not used:
        return [None] * len(tensors)
    # torch's complex gradients are the conjugates of ours.
    derivative = program.derivative(False, wanted, list(used))
    found = Primitive.apply(derivative, *tensors, *(g.conj_physical() for g in used.values()))
    by_operand = {i: g.conj_physical().to(tensors[i].device) for i, g in zip(wanted, found)}
    return list(map(by_operand.get, range(len(tensors))))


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
    return from_array(y)


def _overlap(x: Tensor, y: Tensor) -> bool:
    a, b = x.untyped_storage(), y.untyped_storage()
    return -b.nbytes() < b.data_ptr() - a.data_ptr() < a.nbytes()


def _fake(text: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    specs = from_text(text).specs([spec_of(x) for x in tensors], broadcast_shapes)
    return [torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=_device(tensors)) for shape, dtype in specs]


_LIBRARY = torch.library.Library("nbops", "DEF")
# A CUDA graph would replay the launches, but not the checks on the host, nor CuPy's allocations.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
_LIBRARY.define("call(str program, Tensor[] operands) -> Tensor[]", tags=_TAGS)
_LIBRARY.impl("call", _compute, "CompositeExplicitAutograd")
_LIBRARY.impl("call", lambda text, tensors: list(Primitive.apply(from_text(text), *tensors)), "Autograd")
torch.library.register_fake("nbops::call", _fake, lib=_LIBRARY)
