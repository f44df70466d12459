"""The private names of torch that the bridge needs. Nothing here changes anything of torch's."""

import inspect
import operator
from typing import Any

import torch
import torch._dynamo
from torch.autograd import forward_ad

from nbops._core import Portable


def _private(name: str) -> Any:
    try:
        return operator.attrgetter(name)(torch)
    except AttributeError:
        raise ImportError(
            f"nbops needs torch.{name}, which torch {torch.__version__} lacks. "
            "Upgrade nbops, or install torch 2.11 to 2.16"
        ) from None


#: Context managers: one lets an operator run without its own autograd rule, and one turns forward mode on.
below_autograd = _private("_C._AutoDispatchBelowAutograd")
set_forward_mode = _private("autograd.forward_ad._set_fwd_grad_enabled")
# `bridge.is_compiling` calls this, but cannot insist on it: calls on NumPy arrays work beside any torch.
_private("_C._dynamo.eval_frame.get_eval_frame_callback")

_MODES = tuple(
    map(_private, ("_C._are_functorch_transforms_active", "_C._len_torch_dispatch_stack", "_C._is_tracing"))
)
_saved_tensor_hooks = _private("_C._autograd._top_saved_tensors_default_hooks")
_private("autograd.forward_ad._current_level")

_TRACE_BUILTIN = _private("_dynamo.variables.BuiltinVariable.call_function").__code__
_TRACED_ARRAY = _private("_dynamo.variables.TensorVariable")


def is_intercepted() -> bool:
    """Whether torch.func, a dispatch mode, a tracer, forward mode or a saved tensor's hook is active."""
    transforms, dispatch_modes, tracer = _MODES
    return bool(
        transforms()
        or dispatch_modes()
        or tracer()
        or forward_ad._current_level >= 0
        or _saved_tensor_hooks(False)
    )


@torch.compiler.assume_constant_result
def operator_is_on_the_left() -> bool | None:
    """In the `@` that Dynamo is tracing; None if that cannot be told.

    Dynamo swaps the sides of `object @ tensor` and does not say so: `__torch_function__` gets just what it
    gets for `tensor @ object`. The written order survives only in the key by which Dynamo chose its handler.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        match frame.f_locals if frame.f_code is _TRACE_BUILTIN else None:
            case {"key": (operator.matmul | operator.imatmul, type() as left, type()), "args": operands}:
                if any(isinstance(getattr(x, "value", None), Portable) for x in operands):
                    return not issubclass(left, _TRACED_ARRAY)
                break
    return None
