"""Python's operators on `Lanes`. Each rounds once, as on scalars: only `fma` and `muladd` fuse."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin

from nbops._backend.simd.lanes import (
    Lanes,
    call_lanewise,
    call_llvm,
    common_type,
    declare_typing,
    is_for_gpu,
    on_common_type,
)

Emit = Callable[..., Any]


def compare(builder: Any, symbol: str, dtype: Any, x: Any, y: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, x, y)
    return (builder.icmp_signed if getattr(dtype, "signed", False) else builder.icmp_unsigned)(symbol, x, y)


def choosing(symbol: str) -> Emit:
    """The IR of `x if x < y else y`, for this comparison."""
    return lambda builder, dtype, x, y: builder.select(compare(builder, symbol, dtype, x, y), x, y)


def _define(function: Any, arity: int, emit: Emit, accepts: Any, gives_mask: bool = False) -> None:
    def result_type(*kinds: Any) -> Any:
        vector = common_type(*kinds) if len(kinds) == arity else None
        if not isinstance(vector, Lanes) or not isinstance(vector.dtype, accepts):
            return None
        return Lanes(types.boolean, vector.width) if gives_mask else vector

    declare_typing(function, result_type)
    scalars = (types.Number, types.Boolean)
    pairs = [(Lanes, Lanes), *((Lanes, s) for s in scalars), *((s, Lanes) for s in scalars)]
    for operands in pairs if arity == 2 else [(Lanes,)]:
        lower_builtin(function, *operands)(on_common_type(emit))


def _define_binary(name: str, emit: Emit, accepts: Any) -> None:
    for dunder in (f"__{name}__", f"__i{name}__"):
        _define(getattr(operator, dunder), 2, emit, accepts)


def _instruction(name: str) -> Emit:
    def emit(builder: Any, dtype: Any, *operands: Any) -> Any:
        return getattr(builder, "f" + name if isinstance(dtype, types.Float) else name)(*operands)

    return emit


def emit_product(builder: Any, x: Any, y: Any) -> Any:
    """x·y, rounded. NVVM would fuse a plain product into the next sum, and undo compensated arithmetic."""
    if not is_for_gpu(builder):
        return builder.fmul(x, y)
    is_double = getattr(x.type, "element", x.type) == ir.DoubleType()
    return call_llvm(builder, "nvvm.mul.rn.d" if is_double else "nvvm.mul.rn.f", x.type, [x, y], [])


def _multiply(builder: Any, dtype: Any, x: Any, y: Any) -> Any:
    return emit_product(builder, x, y) if isinstance(dtype, types.Float) else builder.mul(x, y)


def _comparison(symbol: str) -> Emit:
    return lambda builder, dtype, x, y: compare(builder, symbol, dtype, x, y)


def _shift_right(builder: Any, dtype: Any, x: Any, y: Any) -> Any:
    return builder.ashr(x, y) if dtype.signed else builder.lshr(x, y)


def emit_negation(builder: Any, x: Any) -> Any:
    """-0.0 - x, which LLVM reads as `fneg`. NVVM's dialect is older than that instruction."""
    return builder.fsub(x.type([-0.0] * x.type.count if isinstance(x.type, ir.VectorType) else -0.0), x)


def _negate(builder: Any, dtype: Any, x: Any) -> Any:
    return emit_negation(builder, x) if isinstance(dtype, types.Float) else builder.sub(x.type(None), x)


def _magnitude(builder: Any, dtype: Any, x: Any) -> Any:
    if isinstance(dtype, types.Float):
        return call_lanewise(builder, "fabs", x)
    return builder.select(compare(builder, "<", dtype, x, x.type(None)), _negate(builder, dtype, x), x)


_BITS = (types.Integer, types.Boolean)

for _name in ("add", "sub"):
    _define_binary(_name, _instruction(_name), types.Number)
_define_binary("mul", _multiply, types.Number)
for _name, _method in {"and": "and_", "or": "or_", "xor": "xor"}.items():
    _define_binary(_name, _instruction(_method), _BITS)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), 2, _comparison(_symbol), (types.Number, types.Boolean), gives_mask=True)
_define_binary("truediv", _instruction("div"), types.Float)
_define_binary("lshift", _instruction("shl"), types.Integer)
_define_binary("rshift", _shift_right, types.Integer)
_define(operator.neg, 1, _negate, types.Number)
_define(operator.invert, 1, _instruction("not_"), _BITS)
_define(abs, 1, _magnitude, types.Number)
