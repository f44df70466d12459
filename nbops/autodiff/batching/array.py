"""The array that a mapped function sees: it has the shape of one member, and holds them all.

To the rest of nbops it is plain data, as a staged array is, unless what it holds is traced.
"""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from nbops._array.indexing.subscript import as_index, items
from nbops._array.protocols import Casting, Order
from nbops._core import ARRAY_TYPES, PYTHON_SCALARS, Array, ArrayType, Op, as_operand, is_wrapper, untraced
from nbops._core.bridge import has_own_meaning, library_of
from nbops._core.dispatch import MAPPED, MAPPED_TRACED, is_mapped
from nbops.autodiff.batching import functions, indexing
from nbops.autodiff.batching.batch import Batch, one_member
from nbops.autodiff.batching.calls import call
from nbops.autodiff.batching.rules import elementwise, rule_for
from nbops.autodiff.box import Box, check_write, level_of, record
from nbops.autodiff.interface import Methods, Operator, defers_to, define_operators, method_of
from nbops.autodiff.tree import leaves

_ORDINARY = frozenset((*PYTHON_SCALARS, np.ndarray, np.float64))
# Of the ops, these can give an array of no axes: always, or unless they are given a scalar.
_MAKING_ARRAYS = ("like", "where", "broadcast_to", "setitem", "added_at")
_KEEPING_SCALARS = ("reshape", "transpose", "astype", "real", "imag")


def _reading(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: convert(self.read(), *args)


class Mapped(Methods):
    """`value` has the batch as its first axis. Views and writes are those of `value`."""

    __slots__ = ("batch", "is_array", "value")
    __array_priority__ = __pandas_priority__ = 10_000

    def __init__(self, value: Array, batch: Batch) -> None:
        self.value, self.batch = value, batch
        #: False if a member is a scalar, which `+=` replaces and does not change.
        self.is_array = value.ndim > 1

    dtype, itemsize = (property(operator.attrgetter(f"value.{name}")) for name in ("dtype", "itemsize"))
    shape, ndim = property(lambda self: self.value.shape[1:]), property(lambda self: self.value.ndim - 1)
    size = property(lambda self: math.prod(self.shape))
    nbytes = property(lambda self: self.size * self.itemsize)
    flags = property(lambda self: one_member(self).flags)
    strides = property(lambda self: one_member(self).strides)
    base = property(operator.attrgetter("value"))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the branch that it would take for one member."""
        return Mapped if is_wrapper(self) else np.ndarray if self.is_array else self.dtype.type

    def read(self) -> Any:
        """The value, for Python to act on, if all the members agree. Otherwise those that agree go on."""
        batch = self.batch
        if not batch.size or self.dtype.kind not in "iub":
            batch.diverge()
        if not (self.value == self.value[0]).all():
            rows = np.asarray(self.value).reshape(batch.size, -1)
            batch.diverge(np.unique(rows, axis=0, return_inverse=True)[1].ravel())
        return np.array(self.value[0])[()]

    def __bool__(self) -> bool:
        """Under `jit`, members that agree need a guard on no more than that."""
        if self.size != 1 or not self.batch.size:
            self.batch.diverge()
        truth = untraced(self.value)
        truth = truth if truth.dtype == bool else truth.astype(bool)
        if (is_true := bool(truth.any())) and not truth.all():
            self.batch.diverge(np.asarray(truth).ravel())
        return is_true

    __int__, __float__, __complex__ = _reading(int), _reading(float), _reading(complex)
    __round__, __format__ = _reading(round), _reading(format)
    __contains__, __str__, __hash__ = _reading(operator.contains), _reading(str), _reading(hash)
    __reduce_ex__ = _reading(lambda x, protocol: x.__reduce_ex__(protocol))

    def __index__(self) -> int:
        # NumPy 2.2 asks this of any exponent, so what is no index must raise before it is read.
        operator.index(np.zeros((1,) * self.ndim, self.dtype))
        return operator.index(self.read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not copy:
            self.batch.untied.append(None)
        array = np.array(self.read(), dtype)
        array.flags.writeable = bool(copy)
        return array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name not in ("item", "tolist"):  # the others may write, or give a view
            self.batch.diverge()
        return getattr(self.read(), name)

    def __repr__(self) -> str:
        return f"Mapped({self.value!r})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        inputs = inputs if method == "at" else tuple([self._operand(x) for x in inputs])
        operands = (*inputs, *leaves(kwargs)) if kwargs else inputs
        if self._defers(operands):
            return NotImplemented
        batch, out = _innermost(operands), kwargs.get("out")
        if method != "__call__" or ufunc.signature or "where" in kwargs:
            return functions.ufunc_method(batch, ufunc, method, inputs, kwargs)
        result = call(batch, ufunc, inputs, {k: x for k, x in kwargs.items() if k != "out"}, elementwise)
        if out is None:
            return result
        if len(out) > 1 or not is_mapped(out[0]):
            batch.diverge()
        out[0]._receive(result, kwargs.get("casting", "same_kind"))
        return out[0]

    def __array_function__(self, function: Any, kinds: Collection[type], args: Any, kwargs: Any) -> Any:
        if any(map(defers_to, kinds)) or self._defers(operands := leaves((args, kwargs))):
            return NotImplemented
        return functions.function_call(_innermost([self, *operands]), function, args, kwargs)

    @staticmethod
    def _operand(x: Any) -> Any:
        return as_operand(x, "an operand") if isinstance(x, list | tuple) else x

    def _receive(self, result: Array, casting: Casting = "same_kind") -> None:
        """Take a result as its `out`."""
        if result.ndim > self.ndim or not np.can_cast(result.dtype, self.dtype, casting):
            self.batch.diverge()
        self[...] = result

    def _defers(self, operands: Any) -> bool:
        """Traced and ragged arrays turn a call into ops. Any other class needs one member at a time."""
        for x in operands:
            if type(x) not in _ORDINARY and not is_mapped(x):
                if is_wrapper(x) or defers_to(type(x)):
                    return True
                if has_own_meaning(x) or library_of(x) or np.ma.isMaskedArray(x):
                    self.batch.diverge()
        return False

    __neg__, __pos__, __abs__, __invert__ = map(method_of, (np.negative, np.positive, np.absolute, np.invert))

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def __setitem__(self, index: Any, values: Any) -> None:
        index, values = as_index(index), as_operand(values, "the assigned value")
        if (top := max((self, values, *index), key=level_of)) is not self:
            (top if is_mapped(top) else self).batch.diverge()  # each member needs a target of its own
        if not self.is_array:
            self.batch.diverge()
        check_write(self)
        call(self.batch, operator.setitem, (self, index, values), {}, indexing.assign)

    def astype(
        self,
        dtype: Any,
        order: Order = "K",
        casting: Casting = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        if self.ndim > 1 and (order == "F" or (order == "A" and self.flags.fnc)):
            return self.T.astype(dtype, "C", casting, copy=copy).T
        order = "K" if order == "K" or (self.ndim < 2 and not copy) else "C"
        cast = operator.methodcaller("astype", dtype, order, casting, copy=copy)
        result = call(self.batch, cast, (self,), {}, elementwise)
        result.is_array = self.is_array
        return result


class MappedTraced(Mapped):
    """Under `grad(vmap(...))`. The type alone tells nbops that a gradient is wanted."""

    __slots__ = ()


def _innermost(operands: Sequence[Any]) -> Batch:
    return max(operands, key=level_of).batch


def _apply(op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
    top = max((*inputs, *params.get("index", ())), key=level_of)
    if isinstance(top, Box):
        return record(op, inputs, params)
    result = call(top.batch, op, inputs, params, rule_for(op))
    if op is not items and op.name not in _MAKING_ARRAYS + _KEEPING_SCALARS:
        return result
    is_of_scalar = top.batch.owns(inputs[0]) and not inputs[0].is_array
    if op is items:
        result.is_array |= any(part is ... for part in params["index"])
    elif result is not inputs[0]:
        result.is_array |= op.name in _MAKING_ARRAYS or not is_of_scalar
    # An array that is made from a scalar is no view of it.
    return result.copy() if is_of_scalar and result.is_array and op.name in ("getitem", "reshape") else result


def _binary(python: Operator, ufunc: np.ufunc, reflected: bool) -> Operator:
    def method(self: Mapped, other: Any) -> Any:
        if self._defers([other]):
            return NotImplemented
        if not self.is_array and isinstance(other, list | tuple | str):  # which a scalar may repeat
            self.batch.diverge()
        operands = (self, as_operand(other, "an operand"))[:: -1 if reflected else 1]
        return (
            ufunc(*operands)
            if ufunc.signature
            else call(_innermost(operands), python, operands, {}, elementwise)
        )

    return method


def _in_place(python: Operator, forward: Operator) -> Operator:
    def method(self: Mapped, other: Any) -> Any:
        result = forward(self, other)
        if not self.is_array:
            return result
        if result is NotImplemented:  # for a traced array, after which Python would make a new one
            result = getattr(operator, f"__{python.__name__[1:]}__")(self, other)
        self._receive(result)
        return self

    return method


def _comparison(compare: Operator) -> Operator:
    def method(self: Mapped, other: Any) -> Any:
        if self._defers([other]):
            return NotImplemented
        operands = self, other if other is None else as_operand(other, "an operand")
        return call(_innermost(operands), compare, operands, {}, elementwise)

    return method


define_operators(Mapped, _binary, _in_place, _comparison, bitwise=True)
Batch.array = lambda value, batch: (MappedTraced if is_wrapper(value) else Mapped)(value, batch)
ARRAY_TYPES[Mapped], ARRAY_TYPES[MappedTraced] = ArrayType(_apply, MAPPED), ArrayType(_apply, MAPPED_TRACED)
