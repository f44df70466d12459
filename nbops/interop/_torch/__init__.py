"""The bridge to torch. A plain eager call runs directly, and any other through the operator `nbops::call`."""

from operator import matmul, mul
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbops._core import Call, Portable, Spec
from nbops._core.bridge import is_compiling
from nbops._core.repeated_draws import check_shared_key, torch_draws_differ
from nbops.interop._dry_run import describe, outline
from nbops.interop._plan import Plan, plan_of, without_out
from nbops.interop._program import Program
from nbops.interop._torch.direct import plain_arrays, run_directly
from nbops.interop._torch.dynamo import as_constants, from_constants
from nbops.interop._torch.primitive import Primitive
from nbops.interop._torch.private import operator_is_on_the_left
from nbops.interop._torch.tensors import TORCH_DTYPES, as_tensor, broadcast_shapes, spec_of
from nbops.random import _keys_from


def run(call: Call) -> Any:
    if not is_compiling():
        return _run(call, is_eager=True)
    return _run_in_graph(as_constants(call)) if torch.compiler.is_dynamo_compiling() else _run_eagerly(call)


def inspect(call: Call) -> Any:
    if not is_compiling():
        return _described(call)
    compiling = torch.compiler.is_dynamo_compiling()
    empty = _inspect_in_graph(as_constants(call)) if compiling else _inspect_eagerly(call)
    return empty.dtype if call.args[1] == "dtype" else tuple(empty.shape[1:])


def product(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """An operator's `__torch_function__`: without it torch.compile follows no `@`, `*` or `/` by a tensor.

    Where this declines, Python goes on to the operator's `__rmatmul__`.
    """
    if function in (Tensor.mul, Tensor.__mul__, Tensor.__rmul__, mul) and len(args) == 2 and not kwargs:
        operator, c = args if isinstance(args[0], Portable) else args[::-1]
        return operator.__mul__(c)
    if function is Tensor.__rtruediv__:
        return args[1].__truediv__(args[0])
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


def _run(call: Call, is_eager: bool = False) -> Any:
    call, out = without_out(call)
    plan, operands = plan_of(call, _key_from)
    arrays = plain_arrays(operands) if is_eager else None
    result = _run_operator(plan, operands) if arrays is None else run_directly(plan, operands, arrays)
    return result if out is None else _written(out, result)


def _run_operator(plan: Plan, arrays: list[Any]) -> Any:
    tensors = [as_tensor(x) for x in arrays]
    if plan.has_key:
        check_shared_key(tensors[-1])
    if plan.sized_by:
        return Primitive.apply(Program(plan), *tensors)[0]
    found = outline(plan, [spec_of(x) for x in tensors], broadcast_shapes)
    return found.rebuild(Primitive.apply(Program(plan), *tensors))


def _described(call: Call) -> Any:
    plan, operands = plan_of(call)
    if (arrays := plain_arrays(operands)) is None:
        found = describe(plan, [spec_of(as_tensor(x)) for x in operands], broadcast_shapes)
    else:
        found = describe(plan, [Spec(x.shape, x.dtype) for x in arrays])
    return TORCH_DTYPES[found] if plan.name == "dtype" else tuple(found)


def _inspect(call: Call) -> Tensor:
    """An empty tensor with the answer as its dtype or its last axes: a graph's nodes must be tensors."""
    found = _described(call)
    return torch.empty(0, dtype=found) if isinstance(found, torch.dtype) else torch.empty((0, *found))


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


def _key_from(generator: np.random.Generator) -> np.ndarray | Tensor:
    """One key, or one for each member of a `vmap` that asks for different draws."""
    differ, (key,) = torch_draws_differ(), _keys_from(generator, 1)
    if not differ:
        return key
    # torch's generator has a seed of 32 bits, so its draws only tell the members apart.
    members = torch.Generator().manual_seed(int(key[0]))
    bits = torch.randint(2**32, key.shape, generator=members, device="cpu")
    return torch.from_numpy(key.astype(np.int64)) ^ bits


def _written(out: object, result: Tensor) -> Tensor:
    (out,) = out if isinstance(out, tuple) else (out,)
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, as an argument is, not {type(out).__name__}")
    if result.ndim > out.ndim or any(n not in (1, m) for n, m in zip(result.shape[::-1], out.shape[::-1])):
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
    if not torch.can_cast(result.dtype, out.dtype):
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold a result of {result.dtype}")
    return out.copy_(result)
