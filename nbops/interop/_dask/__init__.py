"""The bridge to Dask: which graph each public call builds."""

from inspect import signature
from typing import Any

from nbops._core import OPAQUE, Call
from nbops._core.bridge import signature_of
from nbops._dask import holds_lazy
from nbops.interop._dask import batched as _dask_batched
from nbops.interop._plan import without_out


def run(call: Call) -> Any:
    """The call's result as lazy arrays. Nothing is computed."""
    call, out = without_out(call)
    if out is not None:
        raise TypeError(
            "out cannot be filled lazily from Dask arrays; use the result, or dask.array.store it"
        )
    if (rule := getattr(call.function, "_dask", None)) is not None:
        result = rule(call.function, **_by_name(call))
        if result is not NotImplemented:
            return result
    return _dask_batched.batched(call)


def inspect(call: Call) -> Any:
    """The shape or the dtype of an operator or a distribution that holds Dask arrays."""
    return _dask_batched.described(call)


def _by_name(call: Call) -> dict[str, Any]:
    arguments = signature(call.function).bind(*call.args, **call.kwargs).arguments
    arguments.pop("out", None)
    function, arrays = call.function.__name__, (signature_of(call.function, arguments) or OPAQUE).inputs
    for name, x in arguments.items():
        if name not in arrays and holds_lazy(x):
            raise TypeError(f"{function} needs {name} before it builds a graph; pass {name}.compute()")
    return arguments
