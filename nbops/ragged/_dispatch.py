"""What NumPy's functions, nbops's ops and `grad` do with a `Ragged`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from nbops._core import (
    ARRAY_TYPES,
    CONTAINERS,
    Array,
    ArrayType,
    Container,
    Op,
    as_array,
    as_axes,
    is_device_array,
    untraced,
)
from nbops._core.bridge import all_native, is_deferred
from nbops._families.reduction.record import Reduction, never
from nbops.ragged._bridge import bridged
from nbops.ragged._broadcast import broadcast_to, map_flat
from nbops.ragged._construction.join import concatenate
from nbops.ragged._indexing.select import gather
from nbops.ragged._indexing.take import expand_dims
from nbops.ragged._ragged import Ragged, assemble, parts, unchecked
from nbops.ragged._rows import check_same_rows
from nbops.ragged._rowwise.axis_functions import AXIS_FUNCTIONS, refuse_out
from nbops.ragged._rowwise.family import apply_reduction

# Above the traced array's: a Ragged holds traced values, never the reverse.
_NESTING = 20
_ADVICE = "apply it to .flat_values, to .to_dense() or to each row"


def _apply_op(op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
    if op.signature.is_elementwise:
        return map_flat(op, *inputs, **params)
    # NumPy's own reductions have rules for every dtype, and for empty rows.
    function = vars(np).get(op.name)
    if function in AXIS_FUNCTIONS and len(inputs) == 1:
        options = {"axis" if name == "axes" else name: value for name, value in params.items()}
        return apply_function(function, inputs, options)
    # Rows heed no flag, which with weights stands for an error and not for a warning.
    others_fit = (_are_alike(x, inputs[0]) and op.kernel.flag is never for x in inputs[1:])
    if function is None and isinstance(op.kernel, Reduction) and all(others_fit):
        return apply_reduction(op, inputs, **params)
    raise TypeError(f"{op.name} does not take a Ragged; {_ADVICE}")


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if method == "reduce" and ufunc in _UFUNC_REDUCTIONS:
        return _UFUNC_REDUCTIONS[ufunc](*inputs, **{"axis": 0} | options)
    if method != "__call__" or (ufunc.signature and ufunc is not np.matmul):
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        raise TypeError(f"{name} does not take a Ragged; {_ADVICE}")
    for option in ("out", "where"):
        if option in options:
            raise TypeError(
                f"{ufunc.__name__} of a Ragged does not take {option}=, since a Ragged is immutable"
            )
    rule, arguments = (_matmul, inputs) if ufunc is np.matmul else (map_flat, (ufunc, *inputs))
    # `bridged` would take its slow way for the ufunc among the arguments.
    return rule(*arguments, **options) if all_native(inputs) else bridged(rule, arguments, options)


def apply_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function not in _FUNCTIONS:
        raise TypeError(f"{function.__module__}.{function.__name__} does not take a Ragged; {_ADVICE}")
    for option in kwargs.keys() & {"where", "initial", "mean"}:
        raise TypeError(f"{function.__name__} of a Ragged does not take {option}=")
    return bridged(_FUNCTIONS[function], args, kwargs)


def _matmul(r: Any, w: Any) -> Ragged:
    if not isinstance(r, Ragged) or isinstance(w, Ragged):
        raise TypeError(f"in a matrix product only the left side may be a Ragged; {_ADVICE}")
    flat, weights = r.flat_values, as_array(w, "the right side")
    if flat.ndim == 1 or weights.ndim not in (1, 2) or len(weights) != flat.shape[-1]:
        raise ValueError(
            f"r @ w needs a uniform last axis, and a vector or matrix with as many rows; "
            f"the shapes are {r.shape} and {weights.shape}"
        )
    return r.with_flat_values(flat @ weights)


def _where(condition: Any, *choices: Any) -> Ragged:
    if len(choices) != 2:
        raise TypeError(
            "where of a Ragged needs the two arrays to choose from; see nbops.ragged.boolean_mask"
        )
    return map_flat(np.where, condition, *choices)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Ragged:
    bounds = {"a_min": min if a_min is None else a_min, "a_max": max if a_max is None else a_max}
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    return map_flat(lambda x, *limits: np.clip(x, **bounds | dict(zip(given, limits))), a, *given.values())


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_values(a: Ragged, *args: Any, out: Any = None, **kwargs: Any) -> Array | Ragged:
        refuse_out(out)
        result = function(a.flat_values, *args, **kwargs)
        return a.with_flat_values(result) if kwargs.get("shape") is None else result

    return on_values


def _full_like(a: Ragged, fill_value: Any, dtype: Any = None) -> Array:
    return broadcast_to(fill_value, a).astype(a.dtype if dtype is None else dtype)


def _polyval(p: Any, x: Any) -> Ragged:
    if isinstance(p, Ragged) or np.ndim(p) != 1:
        raise TypeError(f"polyval of a Ragged needs a vector of coefficients, not the shape {np.shape(p)}")
    return x.with_flat_values(np.polyval(as_array(p, "p"), x.flat_values))


def _interp(x: Any, xp: Any, fp: Any, *args: Any, **kwargs: Any) -> Ragged:
    if Ragged in map(type, (xp, fp, *args, *kwargs.values())):
        raise TypeError("interp takes a Ragged only as x")
    return x.with_flat_values(
        np.interp(x.flat_values, as_array(xp, "xp"), as_array(fp, "fp"), *args, **kwargs)
    )


def _expand_dims(a: Any, axis: Any) -> Array:
    for position in sorted(as_axes(axis, a.ndim + np.size(axis))):
        a = expand_dims(a, position)
    return a


def _stack(arrays: Sequence[Any], axis: int = 0) -> Array:
    return concatenate([_expand_dims(as_array(x, "each array"), axis) for x in arrays], axis)


def _take(a: Any, indices: Any, axis: int | None = None) -> Array:
    return gather(parts(as_array(a, "a"))[0].reshape(-1) if axis is None else a, indices, axis)


def _are_alike(a: Any, b: Any) -> bool:
    """Whether both are ragged, with the same shape and rows."""
    if not (isinstance(a, Ragged) and isinstance(b, Ragged) and a.shape == b.shape):
        return False
    return all(rows.same_as(other) for rows, other in zip(parts(a)[1], parts(b)[1]))


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    return _are_alike(a1, a2) and bool(
        np.array_equal(untraced(a1.flat_values), untraced(a2.flat_values), equal_nan)
    )


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Ragged:
    return map_flat(np.isclose, a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **AXIS_FUNCTIONS,
    np.where: _where,
    np.clip: _clip,
    np.polyval: _polyval,
    np.interp: _interp,
    np.full_like: _full_like,
    np.concatenate: concatenate,
    np.stack: _stack,
    np.expand_dims: _expand_dims,
    np.broadcast_to: lambda array, shape: broadcast_to(array, shape),
    np.take: _take,
    np.dot: _matmul,
    np.array_equal: _array_equal,
    np.isclose: _isclose,
    np.allclose: lambda *args, **kwargs: bool(np.all(_isclose(*args, **kwargs))),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.result_type: lambda *operands: np.result_type(*(parts(x)[0] for x in operands)),
    **{
        function: _on_values(function)
        for function in (
            *(np.astype, np.copy, np.real, np.imag, np.angle, np.round, np.around, np.nan_to_num, np.sinc),
            *(np.zeros_like, np.ones_like, np.empty_like, np.isposinf, np.isneginf),
        )
    },
}
_UFUNC_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}


def _check_like(r: Ragged, other: Ragged, name: str) -> None:
    if r.ragged_rank != other.ragged_rank:
        raise ValueError(f"{name} must have shape {r.shape}, not {other.shape}")
    for rows, others in zip(parts(r)[1], parts(other)[1]):
        check_same_rows(others, rows, f"{name} and the Ragged that it belongs to")


def _structure(r: Ragged) -> Hashable:
    return tuple((rows.on_gpu or rows.splits.tobytes(), rows.dtype, rows.uniform) for rows in parts(r)[1])


def _with_child(r: Ragged, children: list[Any]) -> Ragged | None:
    (flat,), partitions = children, parts(r)[1]
    if flat is None:  # an unused cotangent
        return None
    if is_device_array(flat):  # for nbops's own use, not the user's
        return assemble(flat, partitions)
    if type(flat) is np.ndarray and partitions[0].on_gpu:  # a placeholder, which is not worth a GPU's memory
        placeholder = unchecked(flat, partitions)
        return placeholder._handed_back() if is_deferred(r) else placeholder
    return r.with_flat_values(flat)


ARRAY_TYPES[Ragged] = ArrayType(_apply_op, _NESTING)
CONTAINERS[Ragged] = Container(lambda r: [r.flat_values], _with_child, _check_like, _structure)
