"""The bridge to Dask: which graph each public call builds."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import dask.array as da
import numpy as np

from nbops import indexing as subject
from nbops import special
from nbops._array.linalg.matmul import matmul
from nbops._array.manipulation.repeat import repeat
from nbops._array.manipulation.tile import tile
from nbops._array.statistics import nan_reductions
from nbops._array.statistics.average import average
from nbops._core import Call
from nbops._core.deferred import member_of, recipe_of
from nbops._dask import advice, as_lazy, holds_lazy, same_shape
from nbops.distributions import Bernoulli, Binomial
from nbops.interop._axes import ROLES
from nbops.interop._dask import batched as _dask_batched
from nbops.interop._dask import indexing as _dask_indexing
from nbops.interop._dask import softmax as _dask_softmax
from nbops.interop._dask import statistics as _dask_statistics
from nbops.interop._plan import without_out


def run(call: Call) -> Any:
    """The call's result as lazy arrays. Nothing is computed."""
    call, out = without_out(call)
    if out is not None:
        raise TypeError(
            "out cannot be filled lazily from Dask arrays; use the result, or dask.array.store it"
        )
    if call.function is not member_of:
        arguments = _by_name(call)
        if call.function in _RULES:
            return _RULES[call.function](**arguments)
    elif type(call.args[0]) is Binomial and call.args[1] in ("probs", "logits"):
        return _chance_of_binomial(*call.args)
    return _dask_batched.batched(call)


def inspect(call: Call) -> Any:
    """The shape or the dtype of an operator or a distribution that holds Dask arrays."""
    return _dask_batched.described(call)


def _by_name(call: Call) -> dict[str, Any]:
    arguments = signature(call.function).bind(*call.args, **call.kwargs).arguments
    arguments.pop("out", None)
    function = call.function.__name__
    for name, x in arguments.items():
        if (name not in ROLES.get(function, arguments) or name == "initial") and holds_lazy(x):
            raise TypeError(f"{function} needs {name} before it builds a graph; pass {name}.compute()")
    return arguments


def _chance_of_binomial(binomial: Binomial, name: str) -> Any:
    """Its shape is not the batch's, since `n` has no part in it."""
    _, args, kwargs = recipe_of(binomial)
    arguments = signature(Binomial).bind(*args, **kwargs).arguments
    del arguments["n"]
    return getattr(Bernoulli(**arguments), name)


def _polygamma(n: Any, x: Any) -> da.Array:
    """A scalar order does not affect the dtype, but a dry run would give it a batch axis."""
    is_scalar = (isinstance(n, np.generic) or type(n) is np.ndarray) and not n.ndim
    return _dask_batched.batched(Call(special.polygamma, (n.item() if is_scalar else n, x), {}))


def _matmul(x1: Any, x2: Any, args: Any = (), kwargs: Any = None) -> da.Array:
    """Dask's own product sums over an inner axis that is cut."""
    if args or kwargs:
        raise TypeError(f"matmul takes no options with Dask arrays, but has {args or kwargs}")
    a, b = da.asarray(as_lazy(x1, "x1")), da.asarray(as_lazy(x2, "x2"))
    inner = -min(b.ndim, 2)
    if not a.ndim or not b.ndim or not same_shape(a.shape[-1], b.shape[inner]):
        raise ValueError(
            f"matmul cannot multiply the shapes {a.shape} and {b.shape}{advice(a.shape, b.shape)}"
        )
    if a.numblocks[-1] > 1 or b.numblocks[inner] > 1:
        return da.matmul(a, b).astype(np.result_type(a.dtype, b.dtype))  # its sum widens integers
    return _dask_batched.batched(Call(matmul, (a, b), {}))


def _each(rule: Callable[..., Any], module: Any, names: str) -> dict[Any, Callable[..., Any]]:
    return {getattr(module, name): partial(rule, getattr(module, name)) for name in names.split()}


#: Most of these reach across chunks. Any other function is called once for each chunk of its batch.
_RULES: dict[Any, Callable[..., Any]] = {
    **_each(
        _dask_statistics.nan_reduction, nan_reductions, "nansum nanprod nanmean nanvar nanstd nanmin nanmax"
    ),
    **_each(_dask_softmax.normalise, special, "softmax log_softmax"),
    **_each(
        _dask_indexing.segment, subject, "segment_sum segment_mean segment_min segment_max segment_logsumexp"
    ),
    special.polygamma: _polygamma,
    special.logsumexp: _dask_softmax.logsumexp,
    average: _dask_statistics.average,
    subject.gather_nd: _dask_indexing.gather_nd,
    subject.scatter_nd: _dask_indexing.scatter_nd,
    subject.top_k: _dask_indexing.top_k,
    matmul: _matmul,
    repeat: _dask_indexing.repeat,
    tile: _dask_indexing.tile,
}
