"""Intrinsics that treat each lane by itself, and mean the same for a scalar."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend.simd.lanes import (
    Decorator,
    Lanes,
    Value,
    call_lanewise,
    coerce,
    common_type,
    element_of,
    intrinsic,
    on_common_type,
    shaped_like,
)
from nbops._backend.simd.operators import choosing, compare


def _float_type(*kinds: Any) -> Any:
    kind = common_type(*kinds)
    return kind if kind is not None and isinstance(element_of(kind), types.Float) else None


def _llvm_intrinsic(name: str) -> Decorator:
    return intrinsic(_float_type, on_common_type(lambda builder, _, *xs: call_lanewise(builder, name, *xs)))


@_llvm_intrinsic("fma")
def fma(x: Value, y: Value, z: Value) -> Value:
    """x·y + z, rounded once on every machine; slow on one without the instruction."""
    return float(Fraction(x) * Fraction(y) + Fraction(z))


@_llvm_intrinsic("fmuladd")
def muladd(x: Value, y: Value, z: Value) -> Value:
    """x·y + z, fused where the machine can."""
    return x * y + z


@_llvm_intrinsic("sqrt")
def sqrt(x: Value) -> Value:
    return np.sqrt(x)


@_llvm_intrinsic("floor")
def floor(x: Value) -> Value:
    return np.floor(x)


@_llvm_intrinsic("rint")
def rint(x: Value) -> Value:
    return np.rint(x)


@_llvm_intrinsic("copysign")
def copysign(x: Value, sign: Value) -> Value:
    return np.copysign(x, sign)


@intrinsic(common_type, on_common_type(choosing("<")))
def smaller(x: Value, y: Value) -> Value:
    """The smaller of the two, or `y` if either is NaN: one instruction on x86."""
    return x if x < y else y


@intrinsic(common_type, on_common_type(choosing(">")))
def larger(x: Value, y: Value) -> Value:
    """The larger of the two, or `y` if either is NaN."""
    return x if x > y else y


def _where_type(condition: Any, x: Any, y: Any) -> Any:
    kind = common_type(x, y)
    if kind is None or element_of(condition) != types.boolean:
        return None
    return kind if isinstance(kind, Lanes) else shaped_like(condition, kind)


def _emit_where(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    sources, kind = signature.args, signature.return_type
    x, y = (coerce(context, builder, args[i], sources[i], kind) for i in (1, 2))
    return builder.select(args[0], x, y)


@intrinsic(_where_type, _emit_where)
def where(condition: Value, x: Value, y: Value) -> Value:
    return x if condition else y


def _scalar_or_lanes(like: Any) -> Any:
    return like if isinstance(like, Lanes) else element_of(like)


def _emit_splat(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return coerce(context, builder, args[0], signature.args[0], signature.return_type)


@intrinsic(lambda scalar, like: _scalar_or_lanes(like), _emit_splat)
def splat(scalar: Any, like: Value) -> Value:
    """`scalar` in the type of `like`. A bare constant would turn a float32 scalar into a float64."""
    return type(like)(scalar)


def _precision_index(like: Any) -> int:
    return 1 if element_of(like).bitwidth == 32 else 2


@intrinsic(
    lambda *kinds: types.unliteral(kinds[_precision_index(kinds[0])]),
    lambda context, builder, signature, args: args[_precision_index(signature.args[0])],
)
def by_precision(like: Value, single: Any, double: Any) -> Any:
    """The constant, or tuple of constants, for the precision of `like`; chosen while compiling."""
    return single if isinstance(like, np.float32) else double


def _emit_polynomial(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind, x = signature.return_type, args[0]
    terms = zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1])
    total, *rest = (coerce(context, builder, value, source, kind) for value, source in terms)
    for coefficient in rest:
        total = call_lanewise(builder, "fmuladd", total, x, coefficient)
    return total


@intrinsic(lambda x, coefficients: _float_type(x), _emit_polynomial)
def polynomial(x: Value, coefficients: tuple[Value, ...]) -> Value:
    """Horner's rule, unrolled, with the highest power's coefficient first."""
    return np.polyval(coefficients, x)


def cast_lanes(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """The IR of C's cast between two scalar types, or between two `Lanes` of one width."""
    old, new, result = element_of(source), element_of(target), context.get_value_type(target)
    if old == new:
        return value
    if new == types.boolean:
        return compare(builder, "!=", old, value, value.type(None))
    signed, grows = getattr(old, "signed", False), getattr(old, "bitwidth", 1) < new.bitwidth
    if isinstance(old, types.Float) and isinstance(new, types.Float):
        cast = builder.fpext if grows else builder.fptrunc
    elif isinstance(old, types.Float):
        cast = builder.fptosi if new.signed else builder.fptoui
    elif isinstance(new, types.Float):
        cast = builder.sitofp if signed else builder.uitofp
    else:
        cast = (builder.sext if signed else builder.zext) if grows else builder.trunc
    return cast(value, result)


@intrinsic(
    lambda x, like: shaped_like(x, element_of(like)),
    lambda context, builder, sig, args: cast_lanes(context, builder, args[0], sig.args[0], sig.return_type),
)
def convert(x: Value, like: Any) -> Value:
    """Each lane as the scalar type of `like`: a class such as `np.float64`, an array or a value.

    A float that the integer type cannot hold, NaN included, gives an undefined lane.
    """
    return np.asarray(x).astype(like if isinstance(like, type) else np.asarray(like).dtype)[()]


def _reinterpreting_intrinsic(prefix: str) -> Decorator:
    return intrinsic(
        lambda x: shaped_like(x, getattr(types, f"{prefix}{element_of(x).bitwidth}")),
        lambda context, builder, sig, args: builder.bitcast(args[0], context.get_value_type(sig.return_type)),
    )


@_reinterpreting_intrinsic("int")
def to_bits(x: Value) -> Value:
    """The same bits, as a signed integer."""
    return np.asarray(x).view(f"i{np.asarray(x).itemsize}")[()]


@_reinterpreting_intrinsic("float")
def from_bits(x: Value) -> Value:
    """The same bits, as a float."""
    return np.asarray(x).view(f"f{np.asarray(x).itemsize}")[()]
