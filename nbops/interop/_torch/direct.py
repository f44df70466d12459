"""An eager call on plain CPU tensors, which needs neither the dispatcher nor a dry run.

Where a gradient is wanted it runs on nbops's tape, so that the backward pass only pulls back.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function

from nbops._core.bridge import is_compiling
from nbops.interop._plan import Plan, plain_results, with_arrays
from nbops.interop._program import Program
from nbops.interop._recording import Recording, is_worth_recording, record
from nbops.interop._torch.primitive import gradients
from nbops.interop._torch.private import is_intercepted
from nbops.interop._torch.tensors import TORCH_DTYPES, as_tensor, from_array

_PLAIN = Tensor, torch.nn.Parameter


def plain_arrays(operands: Sequence[Any]) -> list[np.ndarray] | None:
    """The operands' memory; or None, if the call must go through the operator."""
    if is_intercepted() or has_torch_function(operands):
        return None
    arrays = []
    for x in operands:
        if type(x) in _PLAIN and x.is_cpu:
            try:
                x.data_ptr()  # which a wrapper that has outlived its transformation lacks
                x = x.numpy(force=True)
            except (TypeError, RuntimeError):  # or it is bfloat16, sparse or nested
                return None
        elif type(x) is not np.ndarray or x.dtype not in TORCH_DTYPES:
            return None
        arrays.append(x)
    return arrays


def run_directly(plan: Plan, operands: list[Any], arrays: list[np.ndarray]) -> Any:
    """`arrays` are the operands' `plain_arrays`."""
    wanted, constants = [], []
    for i, x in enumerate(operands) if torch.is_grad_enabled() else ():
        if x is arrays[i]:
            constants.append(i)
        elif x.requires_grad:
            wanted.append(i)
    for i in constants if wanted else ():
        operands[i] = as_tensor(operands[i])
        arrays[i] = operands[i].numpy()
    if wanted and is_worth_recording(plan, arrays):
        out, recording = record(plan, arrays, wanted)
    else:
        out, recording = plan(*arrays), None
    results = _own_tensors(plain_results(plan, out), arrays, recording)
    return with_arrays(out, _put_in_graph((plan, recording, results), *operands) if wanted else results)


def _own_tensors(
    results: Sequence[Any], taken: list[Any], recording: Recording | None = None
) -> list[Tensor]:
    """Tensors that share no memory with each other, the arrays that are `taken`, or the recording."""
    tensors = []
    for y in results:
        is_shared, is_view = recording is not None and recording.holds(y), y.base is not None
        for x in taken:
            is_shared = is_shared or y is x or ((is_view or x.base is y) and np.may_share_memory(x, y))
        tensors.append(from_array(y, copy=is_shared))
        taken = [*taken, y]
    return tensors


class _Recorded(torch.autograd.Function):
    """Puts results in torch's graph. The tape reads the operands' memory: saved, they raise if it changes."""

    @staticmethod
    def forward(
        ctx: Any, run: tuple[Plan, Recording | None, list[Tensor]], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.plan, ctx.recording, results = run
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        # Its memory is freed with the saved tensors'. If the graph is retained, a further pass records again.
        recording, ctx.recording = ctx.recording, None
        used = {i: g for i, g in enumerate(cotangents) if g is not None}
        wanted = [i for i, is_needed in enumerate(needed) if is_needed]
        # With grad mode on, this pass is itself to be differentiated.
        arrays = (
            None if is_compiling() or torch.is_grad_enabled() else plain_arrays([*tensors, *used.values()])
        )
        if used and arrays and (recording is None or recording.operands != wanted):
            recording = record(ctx.plan, arrays[: len(tensors)], wanted)[1]
        if not (used and arrays and recording):
            return None, *gradients(Program(ctx.plan), tensors, needed, cotangents)
        found = _conjugates(recording.pull(list(used), _conjugates(arrays[len(tensors) :])))
        return None, *map(dict(zip(wanted, _own_tensors(found, arrays))).get, range(len(tensors)))


# `Function.apply` first looks for torch.func's wrappers, of which there are none here.
_put_in_graph = super(torch.autograd.Function, _Recorded).apply


def _conjugates(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """torch's complex gradients are the conjugates of ours."""
    return [x.conj() if x.dtype.kind == "c" else x for x in arrays]
