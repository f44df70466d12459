"""The array that a function sees while it is traced. It has real values, and records what is done to them.

Any NumPy function is a step. Whatever lets Python see a value, such as `if`, `float` or a conversion to a
plain array, is a guard. To the rest of nbops it is plain data, so a gradient is only more steps.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbops._array.indexing.subscript import added_at, as_index, items, with_items
from nbops._array.linalg.matmul import product
from nbops._compiler.recording import Recorded, peeked, record
from nbops._compiler.trace import Trace, Variable, found_in, substitute
from nbops._core import ARRAY_TYPES, NUMPY_RULES, SCIPY_RULES, ArrayType, Op, quotient, scale
from nbops._core.dispatch import STAGED, is_staged
from nbops._core.scale import has_nan

# Their results follow from shapes, dtypes and layouts.
_ABOUT_TYPES = {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj}
_ABOUT_TYPES |= {np.isrealobj, np.may_share_memory, np.shares_memory}
# On floats these run as nbops's composites, whose parts can be fused.
_COMPOSITES = {np.var, np.std, np.ptp, np.dot, np.inner, np.outer, np.vdot, np.vecdot, np.matmul, np.einsum}
_COMPOSITES |= {np.tensordot, np.linalg.norm, np.clip, np.diff, np.take, np.take_along_axis, np.nan_to_num}
_COMPOSITES |= {np.tril, np.triu, np.trace, np.diag, np.linalg.solve, np.linalg.inv, np.linalg.cholesky}
_COMPOSITES |= {np.linalg.det, np.linalg.slogdet}
_REDUCTIONS: dict[Any, np.ufunc] = {np.sum: np.add, np.prod: np.multiply, np.any: np.logical_or}
_REDUCTIONS |= {np.all: np.logical_and, np.min: np.minimum, np.amin: np.minimum}
_REDUCTIONS |= {np.max: np.maximum, np.amax: np.maximum}
# Methods that are NumPy's function of that name.
_METHODS = {"all", "any", "argmax", "argmin", "argpartition", "argsort", "clip", "conj", "conjugate"}
_METHODS |= {"cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel"}
_METHODS |= {"repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var"}

#: For an op, the same in others that can be fused. It gives None for inputs that it does not take.
FUSED_FORMS: dict[Op, Callable[..., Any]] = {}
#: By the name of an op of a higher layer, its rule for `lower`.
RULES_ON_TERMS: dict[str, Callable[..., Any]] = {}

_signature = functools.cache(inspect.signature)


def _read(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: convert(self.read(), *args)


def _attribute(name: str) -> property:
    return property(lambda self: getattr(self.value, name))


class Staged(Recorded, NDArrayOperatorsMixin):
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, trace: Trace, value: Any, *args: Any, **kwargs: Any) -> "Staged":
        return super().__new__(Staged if type(value) is np.ndarray else StagedScalar)

    ndim, size = property(lambda self: len(self.shape)), property(lambda self: np.size(self._value))
    itemsize, nbytes, strides, flags = map(_attribute, ("itemsize", "nbytes", "strides", "flags"))
    T, mT = property(np.transpose), property(np.matrix_transpose)
    real, imag = property(np.real), property(np.imag)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the branch that it would take without `jit`."""
        return type(self._value)

    def another(self, trace: Trace, value: Any, variable: Variable) -> "Staged":
        return Staged(trace, value, variable)

    def __bool__(self) -> bool:
        return bool(np.not_equal(self, 0) if self._is_live_float() else self.read())

    def __int__(self) -> int:
        return int(np.asarray(np.trunc(self) + 0)) if self._is_live_float() else int(self.read())

    def _is_live_float(self) -> bool:
        """Of a float, `bool` and `int` need a guard on less than all its bits."""
        return self.owner.is_recording and self.dtype.kind == "f" and not self.ndim

    __float__, __complex__ = _read(float), _read(complex)
    __format__, __round__ = _read(format), _read(round)
    __str__, __repr__, __contains__ = _read(str), _read(repr), _read(operator.contains)
    item, tolist = _read(lambda x, *index: x.item(*index)), _read(lambda x: x.tolist())

    def __index__(self) -> int:
        operator.index(self._value)  # NumPy 2.2 asks this of any exponent: raise before it is read
        return operator.index(self.read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.read() if copy else self._lend(), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS and type(self._value) is not float:
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(self._value, name):
            raise AttributeError(f"{type(self._value).__name__!r} object has no attribute {name!r}")
        return getattr(self._lend(), name)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return items(self, index=as_index(index))

    def __setitem__(self, index: Any, values: Any) -> None:
        if type(self._value) is not np.ndarray:
            raise TypeError("a scalar does not support item assignment")
        self._become(record(with_items, (self, values), {"index": as_index(index)}))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", ())
        if any(map(_has_precedence, (*inputs, *out))):
            return NotImplemented
        if not out:
            return _call_ufunc(ufunc, method, inputs, kwargs)
        if len(out) > 1 or not is_staged(target := out[0]) or "where" in kwargs:
            self.owner.give_up("it writes a result into a plain array; write a = a + b in place of a += b")
        result = _call_ufunc(ufunc, method, inputs, kwargs)
        if type(target._value) is not np.ndarray:  # as in `total += term`, for a scalar
            return result
        fits = np.broadcast_shapes(result.shape, target.shape) == target.shape
        if not fits or not np.can_cast(result.dtype, target.dtype, kwargs.get("casting", "same_kind")):
            self.owner.give_up("a result does not fit its out")
        target[...] = result
        return target

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if any(kind in ARRAY_TYPES and not issubclass(kind, Staged) for kind in kinds):
            return NotImplemented
        if function in _ABOUT_TYPES:
            return function(*substitute(args, peeked), **substitute(kwargs, peeked))
        if kwargs.get("out") is not None:
            self.owner.give_up(f"it calls {function.__name__} with out=")
        if function in _REDUCTIONS:
            options: Any = {"axis": None} | _signature(function).bind(*args, **kwargs).arguments
            return _REDUCTIONS[function].reduce(options.pop("a"), **options)
        if function in _COMPOSITES - self.owner.expanding and _are_floats(args):
            self.owner.expanding.add(function)  # its rule may call it too
            try:
                return NUMPY_RULES[function](*args, **kwargs)
            finally:
                self.owner.expanding.remove(function)
        if function in (np.ravel, np.reshape) and {"A", "K"} & set(found_in((args, kwargs), str)):
            self.owner.give_up(f"the result of {function.__name__} depends on the layout in memory")
        return record(function, args, kwargs)

    def astype(
        self, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            self.owner.give_up("a cast is refused")
        return record(converted, (self,), {"dtype": np.dtype(dtype), "order": order, "copy": copy})

    def copy(self, order: Any = "C") -> Any:
        return record(converted, (self,), {"dtype": self.dtype, "order": order, "copy": True})

    def __copy__(self, memo: Any = None) -> Any:
        return self if type(self._value) is float else self.copy("K")

    __deepcopy__ = __copy__

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)


class StagedScalar(Staged):
    """Code that asks whether it has a number or a sequence must get the answer that it gets without `jit`."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __getattribute__(self, name: str) -> Any:
        if name in ("__len__", "__iter__", "__contains__"):
            raise AttributeError(name)
        return super().__getattribute__(name)


def converted(x: Any, dtype: np.dtype, order: Any, copy: bool) -> Any:
    return (np.float64(x) if type(x) is float else x).astype(dtype, order, copy=copy)


def as_python_number(x: Any) -> Any:
    return x.item()


def _python_operator(name: str) -> Callable[..., Any]:
    """Between Python's numbers it gives one, which widens no float32; and it raises where NumPy gives inf."""
    method = getattr(NDArrayOperatorsMixin, name)

    def operate(*operands: Any) -> Any:
        this, other = peeked(operands[0]), peeked(operands[-1])
        is_count = "mul" in name and isinstance(this, np.integer) and isinstance(other, list | tuple)
        if is_count or (type(this) is not np.ndarray and isinstance(other, str | None)):
            return NotImplemented
        if "pow" in name and np.result_type(this).kind == "b":  # the operator has other dtypes than the ufunc
            operands[0].owner.give_up("it takes a power of booleans")
        result = method(*operands)
        if not all(type(peeked(x)) in (float, int, bool) for x in operands):
            return result
        if result.dtype == bool:
            return bool(result)
        if any(word in name for word in ("div", "mod", "pow")) and not np.isfinite(result):
            operands[0].owner.give_up("arithmetic on Python's floats leaves their range")
        return record(as_python_number, (result,), {})

    return operate


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]:
    for _form in (_name, "r" + _name, "i" + _name):
        setattr(Staged, f"__{_form}__", _python_operator(f"__{_form}__"))
for _name in ["neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne"]:
    setattr(Staged, f"__{_name}__", _python_operator(f"__{_name}__"))


def _has_precedence(x: Any) -> bool:
    return type(x) in ARRAY_TYPES and not is_staged(x)


def _are_floats(args: Any) -> bool:
    return all(x.dtype.kind == "f" for x in found_in(args, Staged)[:1]) and type(args[0]) is not list


def _call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs = tuple(np.stack(x) if type(x) in (list, tuple) and found_in(x, Staged) else x for x in inputs)
    if method == "at":
        found_in(inputs, Staged)[0].owner.give_up(f"it calls {ufunc.__name__}.at")
    if method == "__call__" and not kwargs and all(x.dtype.kind == "f" for x in found_in(inputs, Staged)):
        if ufunc in _COMPOSITES:
            return NUMPY_RULES[ufunc](*inputs)
        if ufunc.__name__ in SCIPY_RULES and all(np.result_type(peeked(x)).kind != "c" for x in inputs):
            result = SCIPY_RULES[ufunc.__name__](*inputs)
            if result.dtype == ufunc(*map(peeked, inputs)).dtype:
                return result
    return record(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


def _is_moderate(divisor: Any) -> bool:
    """Whether its reciprocal keeps all its digits. A product takes a tenth of the time of a division."""
    dtype = np.result_type(divisor)
    return dtype.kind == "f" and bool(np.all((abs(divisor) > 2.0**-100) & (abs(divisor) < 2.0**100)))


def _apply(op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
    if op in FUSED_FORMS and (result := FUSED_FORMS[op](*inputs, **params)) is not None:
        return result
    # With no NaN in the plain product, no zero had anything to beat.
    is_strong = op is product and any(params.get("strong", ()))
    if is_strong and not has_nan(op(*map(peeked, inputs))) and not has_nan(result := op(*inputs)):
        return result
    if op is quotient and 4 * np.size(inputs[1]) <= np.size(inputs[0]) and _is_moderate(inputs[1]):
        return scale(inputs[0], 1 / inputs[1])
    is_numpys = op.result is None and op.cuda is None and op not in (items, added_at, with_items)
    return op.cpu(*inputs, **params) if is_numpys or op in (scale, quotient) else record(op, inputs, params)


ARRAY_TYPES[Staged] = ARRAY_TYPES[StagedScalar] = ArrayType(_apply, STAGED)
