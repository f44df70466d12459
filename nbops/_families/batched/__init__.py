"""Ops on batches: the last axes of each array belong to one member, and the others broadcast.

`batched` makes an op from a kernel. One whose `cpu` is written by hand gets its checks from a `ResultRule`.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from nbops._core import Array, Gradients, Op, Signature, Spec, Wanted, on_first_use
from nbops._core.op import Example
from nbops._core.signature import axis_length, present_axes
from nbops._families.batched.driver import Driver, Failure, at_index
from nbops._families.batched.loops import Loops, each_member
from nbops._families.batched.results import DtypeRule, ResultRule, common_dtype

__all__ = ["Loops", "ResultRule", "at_index", "batched", "common_dtype", "with_optional_axes"]

Adjoint = Callable[..., Gradients]


def batched(
    name: str,
    signature: str,
    dtype: DtypeRule,
    kernel: Callable[..., bool | None] | Sequence[Loops],
    adjoint: Adjoint | None,
    *,
    reads: Literal["both", "inputs", "output", "neither"] = "both",
    cost_ns: float = 2,
    failure: Failure | None = None,
    finite: Sequence[str] = (),
    indices: Sequence[str] = (),
    error: type[ValueError] = ValueError,
) -> Op:
    """The op `(*inputs, strict=True, **params)`, for Python, `@njit` and CUDA.

    Parameters
    ----------
    signature, dtype, error
        As for a `ResultRule`.
    kernel
        An `@inline` function `(*inputs, *results, *params)` of one member's arrays, which fills the results.
        A result with no axes has one element. Or tuned `Loops`: the first whose inputs a call has are run.
    adjoint
        Like the kernel, it sees a missing optional axis, which must be an array's last, with length 1.
    cost_ns
        The time that a kernel of one member takes for each element of its first input and result, roughly.
    failure
        The exception for the first member that fails, unless `strict` is False.
    indices
        The inputs that reach the kernel as int32. The others do in one common dtype.
    finite
        The inputs in which tuned loops look for inf and NaN when their parameter `check` is set.
    """
    driver = Driver(name, signature, dtype, error)
    if callable(kernel):
        kernel = [each_member(kernel, driver.signature, cost_ns)]
    driver.kernels, driver.failure, driver.finite, driver.indices = kernel, failure, finite, indices
    return driver.op(
        driver.run,
        adjoint and with_optional_axes(adjoint, driver.signature),
        reads=reads,
        cuda=partial(driver.run, on_gpu=True) if all(loops.cuda for loops in kernel) else None,
        njit=on_first_use("nbops._families.batched.njit:run", driver),
        examples=partial(_examples, driver),
    )


def _examples(driver: Driver, dtype: np.dtype) -> Iterator[Example]:
    """Many small members, and a lone one of middling size. Square matrices are positive definite."""
    signature, names = driver.signature, list(driver.signature.inputs)
    for batch, n in ((256,), 4), ((), 40):
        inputs, lengths = [], collections.defaultdict[str, int](partial(int, n))
        for name, core in signature.inputs.items():
            shape = tuple(axis_length(axis, lengths) for axis in present_axes(core, len(batch) * len(core)))
            x = np.ones(shape, dtype) + (n * np.eye(*shape, dtype=dtype) if len(shape) == 2 else 0)
            inputs.append(
                np.tile(np.arange(n, dtype="i") if name in driver.indices else x, (*batch, *[1] * x.ndim))
            )
        params: dict[str, Any] = dict.fromkeys(driver.sizes, n) | (
            {"strict": False} if driver.failure else {}
        )
        with contextlib.suppress(TypeError):  # the op may not take this dtype
            driver(*inputs, **params)
            for loops in driver.kernels:
                yield tuple(inputs[: 1 + max(map(names.index, loops.takes.inputs))]), params


def with_optional_axes(adjoint: Adjoint, signature: Signature) -> Adjoint:
    """From an adjoint for arrays that have all their axes, one for those that lack an optional last axis."""
    if "?" not in signature.text:
        return adjoint

    def padded(x: Any, lacks: bool) -> Any:
        if x is None or not lacks:
            return x
        return Spec((*x.shape, 1), x.dtype) if type(x) is Spec else x[..., None]

    def padded_results(results: Any) -> Any:
        optional = ["?" in str(core) for core in signature.results]
        return tuple(map(padded, results, optional)) if len(optional) > 1 else padded(results, *optional)

    def general(g: Any, out: Any, wanted: Wanted, *inputs: Array, **params: Any) -> Gradients:
        lacking = [x.ndim < len(core) for x, core in zip(inputs, signature.cores(len(inputs)))]
        if not any(lacking):
            return adjoint(g, out, wanted, *inputs, **params)
        gradients = adjoint(
            padded_results(g), padded_results(out), wanted, *map(padded, inputs, lacking), **params
        )
        return tuple(x[..., 0] if lacks and x is not None else x for x, lacks in zip(gradients, lacking))

    return general
