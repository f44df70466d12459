"""The elementwise family: an op from a formula in the SIMD vocabulary, and its partial derivatives."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import Formula, lanewise
from nbops._core import (
    ELEMENTWISE,
    Array,
    GradientLostError,
    Gradients,
    Numeric,
    Op,
    Spec,
    Wanted,
    as_operand,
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

#: An `@inline` function of vectors, with one argument for each input of the op.
VectorFunction = Callable[..., Any]

# Polynomials are chains of dependent steps; four registers in flight keep the multipliers busy.
_REGISTERS = 4
# Arguments of these types need no conversion.
_PLAIN = frozenset((float, int, np.float64, np.float32, np.ndarray))


def elementwise(
    name: str,
    formula: VectorFunction | Formula,
    *partials: Callable[..., Numeric],
    adjoint: Callable[..., Gradients] | None = None,
    reads: Reads = "inputs",
    cost_ns: float = 1,
    results: int = 1,
    only_double: bool = False,
) -> Op:
    """A real elementwise op. Its public function calls it through `apply_elementwise`.

    Parameters
    ----------
    formula
        A function of float64 vectors, for which float32 data is widened. `any_precision` and
        `per_precision` make formulas that work in float32 too.
    partials
        The derivative in each input, written with ops and NumPy's functions. Each takes the inputs, and
        after them the result if `reads` is "both".
    adjoint
        In place of `partials`, for several results, or for derivatives that share work (see `chain_rule`).
    cost_ns
        The time for one element, which decides when threads are used.
    only_double
        Compile the loop for float64 alone, which saves compiling a large formula twice.
    """
    if not isinstance(formula, Formula):
        formula = lanewise(formula, _REGISTERS // 2 if only_double else _REGISTERS, double=True)
    if only_double:
        formula = formula._replace(single=None, rough=None, single_loop=None, only_double=True)

    def by_partials(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
        values = (*inputs, out) if reads == "both" else inputs
        return tuple([scale(g, partials[i](*values)) if want else None for i, want in enumerate(wanted)])

    def result(*inputs: Array) -> Any:
        spec = Spec(broadcast_shape(name, inputs), real_result_type(name, *inputs))
        return spec if results == 1 else (spec,) * results

    def examples(dtype: np.dtype) -> list[Example]:
        count = formula.double.__code__.co_argcount
        return [((np.ones(1, dtype),) * count, {})] if dtype.kind == "f" else []

    return Op(
        name,
        driver(name, formula, cost_ns, results),
        by_partials if partials else adjoint,
        result,
        signature=ELEMENTWISE,
        reads=reads,
        cuda=on_first_use("nbops._families.elementwise.cuda:run", name),
        njit=on_first_use("nbops._families.elementwise.njit:run", name),
        kernel=formula,
        examples=examples,
    )


def any_precision(function: VectorFunction) -> Formula:
    """The formula of a function that is accurate enough in the precision of its arguments."""
    return lanewise(function, _REGISTERS)


def per_precision(double: VectorFunction, single: VectorFunction) -> Formula:
    """The formula with one function for float64 and another for float32."""
    single_loop = lanewise(single, _REGISTERS // 2).loop
    return lanewise(double, _REGISTERS, double=True)._replace(single=single, single_loop=single_loop)


def chain_rule(partials: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """The adjoint from `partials(wanted, *inputs)`, which gives all the wanted derivatives at once."""

    def adjoint(g: Array, out: Array, wanted: Wanted, *inputs: Array) -> Gradients:
        slopes = zip(wanted, partials(wanted, *inputs))
        return tuple(scale(g, slope) if want and slope is not None else None for want, slope in slopes)

    return adjoint


def apply_elementwise(op: Op, out: Any = None, **arguments: ArrayLike) -> Any:
    """Call the op as a NumPy ufunc is called. `arguments` are its inputs in order; errors use their names."""
    inputs: Collection[Any] = arguments.values()
    for x in inputs:
        if type(x) not in _PLAIN:
            inputs = tuple(map(as_operand, inputs, arguments))
            break
    else:
        if out is None:
            return op.cpu(*inputs)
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
