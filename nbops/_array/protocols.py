"""What a call of a NumPy function or ufunc does when an argument is traced."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.alternatives import ALTERNATIVES
from nbops._core import (
    ARRAY_TYPES,
    NUMPY_RULES,
    SCIPY_RULES,
    Array,
    GradientLostError,
    Numeric,
    as_array,
    as_operand,
    dtype_of,
    is_wrapper,
    shape_of,
    untraced,
)

# The types of the options that many of NumPy's functions take.
DType: TypeAlias = DTypeLike | None
Out: TypeAlias = Array | None
Order = Literal["K", "A", "C", "F"]
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

_REDUCTIONS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.minimum, "reduce"): np.min,
    (np.maximum, "reduce"): np.max,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}


def call_function(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    rule = NUMPY_RULES.get(function)
    if rule is None:
        raise _no_adjoint(f"{function.__module__}.", function.__name__)
    return rule(*args, **kwargs)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if method not in ("__call__", "outer"):
        return _call_method(ufunc, method, inputs, **kwargs)
    rule = NUMPY_RULES.get(ufunc) or SCIPY_RULES.get(ufunc.__name__)
    if rule is None:
        raise _no_adjoint("the ufunc ", ufunc.__name__)
    operands = [as_operand(x, "an operand") for x in inputs]
    if method == "outer":
        left, right = (as_array(x, "an operand") for x in operands)
        operands = [left[(..., *[None] * right.ndim)], right]
    return _with_options(ufunc, rule, operands, **kwargs) if kwargs else rule(*operands)


def _call_method(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], out: tuple[Out] = (None,), **options: Any
) -> Any:
    if (ufunc, method) in _REDUCTIONS:
        return deliver(NUMPY_RULES[_REDUCTIONS[ufunc, method]](*inputs, **{"axis": 0} | options), *out)
    if (rule := NUMPY_RULES.get(getattr(ufunc, method))) is None:
        raise _no_adjoint("the ufunc ", f"{ufunc.__name__}.{method}")
    return deliver(rule(*inputs, **options), *out)


def _with_options(
    ufunc: np.ufunc,
    rule: Callable[..., Any],
    operands: Sequence[Numeric],
    out: tuple[Out, ...] | None = None,
    where: ArrayLike = True,
    dtype: DType = None,
    casting: Casting = "same_kind",
    order: Order = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    if others and ufunc is not np.vecdot:
        raise GradientLostError(f"{ufunc.__name__} of a traced array does not take {', '.join(others)}")
    if dtype is not None and np.dtype(dtype) != bool:
        for x in operands:
            _check_cast(np.result_type(dtype_of(x), dtype), dtype, casting)
        operands = [as_array(x, "an operand").astype(dtype) for x in operands]
    if where is True:
        results = rule(*operands, **others)
    else:
        # As in NumPy, the elements that are left out raise no warning.
        results = rule(
            *[np.where(where, x, 1) if shape_of(x) or type(x) in ARRAY_TYPES else x for x in operands]
        )
    delivered = []
    for result, target in zip(results if ufunc.nout > 1 else [results], out or [None] * ufunc.nout):
        if where is not True:
            result = np.where(where, result, np.zeros((), result.dtype) if target is None else target)
        if target is not None:
            _check_cast(result.dtype, target.dtype, casting)
            result = np.broadcast_to(result, target.shape)
        elif order in ("C", "F"):
            result = result.astype(result.dtype, order, copy=False)
        delivered.append(deliver(result, target))
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


def deliver(result: Array, out: Out) -> Array:
    """`result`, written into a function's `out` argument if there is one."""
    if out is None:
        return result
    if not is_wrapper(out) and is_wrapper(result):
        raise GradientLostError(
            "a plain array cannot hold a traced result, so += and out= would lose the gradient; "
            "write a = a + b, or make the target with np.zeros_like of a traced array"
        )
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    out[...] = result
    return out


def _check_cast(source: DTypeLike, target: DTypeLike, casting: Casting) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {np.dtype(source)} to {np.dtype(target)} under the rule {casting!r}")


def _no_adjoint(prefix: str, name: str) -> GradientLostError:
    instead = f"Use {ALTERNATIVES[name]}. Or give" if name in ALTERNATIVES else "Give"
    return GradientLostError(
        f"nbops has no adjoint for {prefix}{name}, so it would lose the gradient of a traced array. "
        f"{instead} it one with nbops.custom_vjp, or pass nbops.stop_gradient(x) if no gradient is wanted"
    )


def converted(x: Any, convert: Callable[[Any], Any]) -> Any:
    """`convert(x)`, or for nested lists and tuples the same of each element."""
    return type(x)([converted(item, convert) for item in x]) if type(x) in (list, tuple) else convert(x)


def call_converted(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], convert: Callable[[Any], Any]
) -> Any:
    return function(*converted(args, convert), **{name: converted(x, convert) for name, x in kwargs.items()})


def _on_plain_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(*args: Any, out: Out = None, **kwargs: Any) -> Any:
        return deliver(call_converted(function, args, kwargs, untraced), out)

    return rule


#: Functions whose results are booleans, integers or types: there is no gradient to lose.
QUERIES: tuple[Any, ...] = (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.all, np.any),
    *(np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.signbit, np.isin),
    *(np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj),
    *(np.isclose, np.allclose, np.array_equal, np.array_equiv),
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.linalg.matrix_rank),
    *(np.shape, np.ndim, np.size, np.result_type, np.shares_memory, np.may_share_memory),
    *(np.isscalar, np.isfortran, np.can_cast, np.min_scalar_type, np.common_type),
    *(np.array_str, np.array_repr, np.array2string),
)
NUMPY_RULES.update({function: _on_plain_values(function) for function in QUERIES})
