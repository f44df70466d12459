"""The elementwise family: broadcasting, dtypes, `out=`, threads and the chain rule around a bare loop."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbops._backend import Formula, Loop, run_chunks
from nbops._core.dispatch import Array, GradientLostError, is_device_array, is_symbol, is_wrapper
from nbops._core.inputs import broadcast_shape, kernel_input, real_result_type
from nbops._core.op import Gradients, Op, Spec, Wanted, on_first_use
from nbops._core.scale import scale
from nbops._core.signature import ELEMENTWISE

# Elements that NumPy's iterator converts at a time: a few such buffers fit in the L2 cache.
_BUFFER_SIZE = 8192
# A multiple of every vector's width, so that only an array's last chunk has a tail.
_GRAIN = 64
_FLOAT64 = np.dtype(np.float64)
# Any mix of these gives a float64 scalar.
_NUMBERS = frozenset((float, int, np.float64))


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
    reads: Any = "both",
) -> Op:
    """A real elementwise op. Call it through `apply_elementwise` to accept `out=`.

    The loop sees float32 or float64 arrays; with `only_double`, float64 alone, which saves compiling a
    large function twice. `cost_ns` is the time that it takes for an element.
    """

    def result(*inputs: Array) -> Any:
        spec = Spec(broadcast_shape(name, inputs), real_result_type(name, *inputs))
        return spec if results == 1 else (spec,) * results

    def cpu(*inputs: Array, out: np.ndarray | None = None) -> Any:
        if out is None and _NUMBERS.issuperset(map(type, inputs)):
            return _on_numbers(formula.loop, inputs, results)
        shape, dtype = broadcast_shape(name, inputs), real_result_type(name, *inputs)
        outputs = [np.empty(shape, dtype) for _ in range(results)] if out is None else [out]
        work = _FLOAT64 if only_double or dtype.char == "e" else dtype
        _run(formula.loop_for(work), cost_ns, inputs, outputs, work)
        if out is None and not shape:
            outputs = [output[()] for output in outputs]
        return outputs[0] if results == 1 else tuple(outputs)

    if only_double:
        formula = formula._replace(single=None, rough=None, single_loop=None, only_double=True)
    cuda = on_first_use("nbops._families.elementwise.cuda:run", name)
    njit = on_first_use("nbops._families.elementwise.njit:run", name)
    return Op(
        name, cpu, adjoint, result, "elementwise", reads, cuda, formula, signature=ELEMENTWISE, njit=njit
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


def _on_numbers(loop: Loop, inputs: tuple[Any, ...], results: int) -> Any:
    """One small array holds them all, which takes a third of the time of the general way."""
    count, numbers = len(inputs), np.array(inputs + (0.0,) * results, _FLOAT64)
    cells = tuple([numbers[i : i + 1] for i in range(count + results)])
    loop(0, 1, cells[:count], cells[count:])
    return numbers[-1] if results == 1 else tuple([cell[0] for cell in cells[count:]])


def _run(
    loop: Loop, cost_ns: float, inputs: Sequence[Array], outputs: list[np.ndarray], work: np.dtype
) -> None:
    size, flat = outputs[0].size, []
    for x in inputs:
        if type(x) is not np.ndarray or x.size == 1:
            flat.append(np.array(x, work).ravel())
        elif x.size == size and x.dtype == work and x.flags.c_contiguous:
            flat.append(kernel_input(x).ravel())
    if size == 0:
        return
    if len(flat) == len(inputs) and outputs[0].dtype == work and outputs[0].flags.carray:
        run_chunks(loop, size, cost_ns, tuple(flat), tuple([y.ravel() for y in outputs]), grain=_GRAIN)
        return
    operands = [np.asarray(x, None if type(x) is np.ndarray else work) for x in inputs]
    access: Any = [["readonly"]] * len(inputs) + [["writeonly", "contig", "aligned"]] * len(outputs)
    iterator = np.nditer(
        operands + outputs,
        ["buffered", "delay_bufalloc", "external_loop", "ranged"],
        access,
        [work] * (len(inputs) + len(outputs)),
        casting="unsafe",
        buffersize=_BUFFER_SIZE,
    )
    constants = [np.array(x, work).ravel() if x.size == 1 else None for x in operands]
    run_chunks(partial(_run_buffered, loop, iterator, constants), size, cost_ns, grain=_GRAIN)


def _run_buffered(loop: Loop, template: Any, constants: list[Any], start: int, stop: int) -> None:
    """Broadcast, strided and other-typed operands pass through small buffers, never a full copy."""
    # A float64 result that is too large for its float32 output is rightly inf.
    with copy.copy(template) as iterator, np.errstate(over="ignore", under="ignore", invalid="ignore"):
        iterator.iterrange = (start, stop)
        iterator.reset()
        for pieces in iterator:
            inputs = tuple(
                kernel_input(piece if piece.strides[0] else piece[:1]) if constant is None else constant
                for piece, constant in zip(pieces, constants)
            )
            loop(0, len(pieces[-1]), inputs, pieces[len(constants) :])
