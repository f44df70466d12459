"""The elementwise family: an op from a formula in the SIMD vocabulary, and its partial derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Formula
from nbops._core import (
    ELEMENTWISE,
    Array,
    GradientLostError,
    Gradients,
    Op,
    Spec,
    Wanted,
    broadcast_shape,
    is_device_array,
    is_symbol,
    is_wrapper,
    on_first_use,
    real_result_type,
    scale,
)
from nbops._core.op import Example, Reads
from nbops._families.elementwise.cpu import driver


def chain_rule(partials: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """The adjoint of an elementwise op with one result, from `partials(out, wanted, *inputs)`."""

    def adjoint(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
        slopes = zip(wanted, partials(out, wanted, *inputs))
        return tuple(scale(g, slope) if want and slope is not None else None for want, slope in slopes)

    return adjoint


def elementwise(
    name: str,
    formula: Formula,
    adjoint: Callable[..., Gradients] | None,
    *,
    cost_ns: float,
    results: int = 1,
    only_double: bool = False,
    reads: Reads = "both",
) -> Op:
    """A real elementwise op. Call it through `apply_elementwise` to accept `out=`.

    The loop sees float32 or float64 arrays; with `only_double`, float64 alone, which saves compiling a
    large function twice. `cost_ns` is the time that it takes for an element.
    """

    def result(*inputs: Array) -> Any:
        spec = Spec(broadcast_shape(name, inputs), real_result_type(name, *inputs))
        return spec if results == 1 else (spec,) * results

    def examples(dtype: np.dtype) -> list[Example]:
        count = formula.double.__code__.co_argcount
        return [((np.ones(1, dtype),) * count, {})] if dtype.kind == "f" else []

    if only_double:
        formula = formula._replace(single=None, rough=None, single_loop=None, only_double=True)
    return Op(
        name,
        driver(name, formula, cost_ns, results),
        adjoint,
        result,
        signature=ELEMENTWISE,
        reads=reads,
        cuda=on_first_use("nbops._families.elementwise.cuda:run", name),
        njit=on_first_use("nbops._families.elementwise.njit:run", name),
        formula=formula,
        examples=examples,
    )


def apply_elementwise(op: Op, *inputs: Array, out: Any = None) -> Array:
    """`op(*inputs)`, written into `out` if there is one, under the rules of NumPy's ufuncs."""
    if out is None:
        return op(*inputs)
    if is_symbol(out):
        return op(*inputs, out=out)
    (out,) = out if isinstance(out, tuple) else (out,)
    if is_wrapper(out):
        out[...] = op(*inputs)
        return out
    if not (isinstance(out, np.ndarray) or is_device_array(out)) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be an ndarray, not {type(out).__name__}")
    if any(map(is_wrapper, inputs)):
        raise GradientLostError(f"out is a plain array, which cannot hold this result of {op.name}")
    shape, dtype = broadcast_shape(op.name, (*inputs, out)), real_result_type(op.name, *inputs)
    if shape != out.shape:
        raise ValueError(f"out has shape {out.shape}, but the result of {op.name} has shape {shape}")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold the {dtype} result of {op.name}")
    if is_device_array(out):
        out[...] = op(*inputs)
        return out
    if any(map(is_device_array, inputs)):
        raise TypeError(f"out is on the host, but the arguments of {op.name} are on a GPU")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    # A loop may come back to an input after it has written the output.
    inputs = tuple(np.copy(x) if np.may_share_memory(x, out) else x for x in inputs)
    op.cpu(*inputs, out=np.asarray(out))
    return out
