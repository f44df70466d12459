"""The reduction family: one `Reduction` along any axes, in Python, in `@njit`, on a GPU and across chunks."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbops._core import (
    ARRAY_TYPES,
    Array,
    Axes,
    Gradients,
    Op,
    Signature,
    Spec,
    broadcast_shape,
    on_first_use,
    real_result_type,
    reduced_shape,
)
from nbops._core.dispatch import LAZY, SYMBOL
from nbops._core.op import Example
from nbops._families.reduction import cpu
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.task import Target, Task, work_dtype

__all__ = ["Reduction", "State", "reduction"]

#: By an op's name, `run(target, *inputs, **params)`.
RUNS: dict[str, Callable[..., Any]] = {}
#: The `dask` of a public function whose ops are of this family.
DASK = on_first_use(f"{__name__}.dask:graph")
# Between them, these reach each loop: whole rows, parts of a row, panels and columns.
_EXAMPLES = (((2,), (0,)), ((2**20,), (0,)), ((2**10, 2), (1,)), ((2**14, 2), (0,)))


def reduction(
    name: str,
    signature: str,
    kernel: Reduction,
    adjoint: Callable[..., Gradients] | None,
    *,
    dtype: Callable[..., np.dtype] = real_result_type,
    run: Callable[..., Any] | None = None,
    **fields: Any,
) -> Op:
    """An op that is called as `op(*inputs, axes=, keepdims=, **parameters)`, on real inputs that broadcast.

    A normalisation has no `keepdims`. `dtype(name, *inputs)` is that of the results. An op with options or
    dtypes that the kernel does not cover brings its own `run(target, *inputs, **params)`. Any `fields` of
    `Op` replace the family's.
    """
    parsed = Signature(signature)

    @functools.lru_cache(maxsize=64)
    def task_for(result: np.dtype, *parameters: float) -> Task:
        return Task(name, kernel.for_dtype(result), work_dtype(result), result, parameters)

    def run_kernel(target: Target, *inputs: Array, axes: Axes, keepdims: bool = True, **params: Any) -> Any:
        parameters = [float(params.get(key, 0)) for key in kernel.parameters] if kernel.parameters else ()
        return shaped(
            target.reduce(task_for(dtype(name, *inputs), *parameters), inputs, axes), axes, keepdims
        )

    def result(*inputs: Array, axes: Axes, keepdims: bool = True, **params: Any) -> Any:
        shape = broadcast_shape(name, inputs)
        spec = Spec(shape if kernel.element else reduced_shape(shape, axes, keepdims), dtype(name, *inputs))
        return spec if kernel.outputs == 1 else (spec,) * kernel.outputs

    def examples(dtype: np.dtype) -> Iterator[Example]:
        for shape, axes in _EXAMPLES if dtype.kind == "f" else ():
            options = {} if kernel.element else {"keepdims": False}
            yield (np.ones(shape, dtype),) * len(parsed.inputs), {"axes": axes, **options}

    RUNS[name] = run = run or run_kernel
    own: dict[str, Any] = {
        "cpu": functools.partial(run, cpu.TARGET),
        "cuda": on_first_use(f"{__name__}.cuda:run", name),
        "njit": on_first_use(f"{__name__}.njit:run", name, kernel, dtype),
        "dask": DASK,
        "result": result,
        "examples": examples,
    }
    return Op(name, adjoint=adjoint, signature=parsed, kernel=kernel, **own | fields)


def shaped(outputs: Sequence[Array], axes: Axes, keepdims: bool) -> Any:
    """A target's outputs as an op returns them."""
    if len(outputs) > 1:
        return tuple([shaped([y], axes, keepdims) for y in outputs])
    y = outputs[0] if keepdims else outputs[0].squeeze(axes)
    return y[()] if type(y) is np.ndarray and not y.ndim else y


def is_deferred(x: Any) -> bool:
    """Whether `x` is a symbol in `@njit` or stands for a Dask array, so that only ops can compute with it."""
    return type(x) in ARRAY_TYPES and ARRAY_TYPES[type(x)].nesting in (SYMBOL, LAZY)
