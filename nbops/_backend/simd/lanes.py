"""A Numba type whose values are LLVM vectors, and the means to declare intrinsics that work on it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

Function = TypeVar("Function", bound=Callable[..., Any])
#: Inside a kernel: a scalar or a `Lanes` value. Numba infers and checks its type, which mypy cannot.
Value: TypeAlias = Any

FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
_FEATURES = FEATURES.split(",")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16

INT32 = ir.IntType(32)
# The intrinsics that NVVM lacks.
_IN_LIBDEVICE = ("copysign", "fabs", "floor", "rint")


class Decorator(Protocol):
    def __call__(self, function: Function, /) -> Function: ...


class Lanes(types.Type):
    """`width` numbers or booleans. LLVM splits a vector that is wider than a register into several,
    whose instructions then overlap: that is how a kernel hides latency."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager[lanes.dtype].get_value_type(), lanes.width))


def element_of(kind: Any) -> Any:
    """The scalar type of a `Lanes`, an array, a NumPy scalar class or a scalar."""
    return types.unliteral(getattr(kind, "dtype", kind))


def width_of(kind: Any) -> int:
    """The number of lanes. A scalar has one."""
    return getattr(kind, "width", 1)


def shaped_like(kind: Any, dtype: Any) -> Any:
    """`dtype`, with as many lanes as `kind` has."""
    return Lanes(dtype, kind.width) if isinstance(kind, Lanes) else dtype


def common_type(*kinds: Any) -> Any:
    """The type in which these operands meet, or None. A scalar takes on the type of a vector beside it."""
    if not all(isinstance(kind, Lanes | types.Integer | types.Float | types.Boolean) for kind in kinds):
        return None
    vectors = {kind for kind in kinds if isinstance(kind, Lanes)}
    scalars = [types.unliteral(kind) for kind in kinds if not isinstance(kind, Lanes)]
    floats = [kind for kind in scalars if isinstance(kind, types.Float)]
    if not vectors:
        return max(floats or scalars, key=lambda kind: (getattr(kind, "bitwidth", 1), kind.name))
    vector = vectors.pop()
    return None if vectors or (floats and not isinstance(vector.dtype, types.Float)) else vector


def coerce(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """`value` as a `target`: a scalar is cast, and copied to every lane."""
    if isinstance(source, Lanes):
        return value
    scalar = context.cast(builder, value, source, element_of(target))
    if not isinstance(target, Lanes):
        return scalar
    first = builder.insert_element(context.get_value_type(target)(ir.Undefined), scalar, INT32(0))
    return shuffle(builder, first, first, [0] * target.width)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """The given lanes of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def is_for_gpu(builder: Any) -> bool:
    return builder.module.triple.startswith("nvptx")


def call_llvm(builder: Any, name: str, result: Any, args: Sequence[Any], overloads: Sequence[Any]) -> Any:
    """Call the intrinsic `llvm.name`, whose full name spells out the types in `overloads`."""
    if is_for_gpu(builder) and isinstance(result, ir.VectorType):
        # NVVM has intrinsics for scalars alone, and a thread's vectors have one lane.
        scalars = [builder.extract_element(arg, INT32(0)) for arg in args]
        lane = call_llvm(builder, name, result.element, scalars, [kind.element for kind in overloads])
        return builder.insert_element(result(ir.Undefined), lane, INT32(0))
    full_name = ".".join(["llvm", name, *map(_mangle, overloads)])
    if is_for_gpu(builder) and name in _IN_LIBDEVICE:
        full_name = f"__nv_{name}" + ("f" if result == ir.FloatType() else "")
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, full_name), args)


def call_lanewise(builder: Any, name: str, *values: Any) -> Any:
    """Call an intrinsic whose arguments and result are all of one type."""
    return call_llvm(builder, name, values[0].type, values, [values[0].type])


def _mangle(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_mangle(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else kind.intrinsic_name


def declare_typing(function: Callable[..., Any], result_type: Callable[..., Any]) -> None:
    """Tell Numba that `function(*args)` has the type `result_type(*argument_types)`; None refuses."""

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, kinds: Sequence[Any], keywords: dict[str, Any]) -> Any:
            result = None if keywords else result_type(*kinds)
            return None if result is None else result(*kinds)

    infer_global(function, types.Function(Template))


def intrinsic(result_type: Callable[..., Any], emit: Callable[..., Any]) -> Decorator:
    """Declare an intrinsic: `emit(context, builder, signature, args)` writes its IR in place of a call.

    Unlike an `@overload`, an intrinsic costs no compilation of its own. Its Python body says what it means
    for one lane, and its arguments are positional.
    """

    def declare(function: Function) -> Function:
        declare_typing(function, result_type)
        lower_builtin(function, types.VarArg(types.Any))(emit)
        return function

    return declare


def emit_zeros(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return context.get_constant_null(signature.return_type)


def on_common_type(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `emit(builder, scalar_type, *values)` into a lowering that first coerces the operands."""

    def lower(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        kind = common_type(*signature.args)
        values = [coerce(context, builder, arg, source, kind) for arg, source in zip(args, signature.args)]
        return emit(builder, element_of(kind), *values)

    return lower
