"""The array that a differentiated function sees: ndarray's interface on a box."""

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import as_index, items
from nbops._array.math.arithmetic import SQUARES
from nbops._array.protocols import call_function, call_ufunc
from nbops._core import (
    ARRAY_TYPES,
    NUMPY_RULES,
    PYTHON_SCALARS,
    ArrayType,
    Op,
    as_array,
    as_operand,
    is_mapped,
    untraced,
)
from nbops._core.bridge import has_own_meaning
from nbops.autodiff.assignment import assign
from nbops.autodiff.box import LARGE, NO_PARAMS, Box, is_buffer, raw, record, record_element, record_light
from nbops.autodiff.interface import (
    NESTING,
    Inconvertible,
    Methods,
    Operator,
    defers_to,
    define_operators,
)
from nbops.autodiff.labelled import Labelled, imitate, imitate_ufunc
from nbops.autodiff.regression import is_regression, regression
from nbops.autodiff.tree import leaves

_PLAIN_OPERANDS = frozenset((*PYTHON_SCALARS, np.ndarray, np.float64))
_NUMBERS = frozenset((float, int, np.float64))


def _unary(ufunc: np.ufunc) -> Callable[["Traced"], Any]:
    return lambda self: self.__array_ufunc__(ufunc, "__call__", self)


def _binary(python: Operator, ufunc: np.ufunc, reflected: bool) -> Operator:
    rule = NUMPY_RULES[ufunc]

    def method(self: "Traced", other: Any) -> Any:
        if self.light and type(rule) is Op:
            if type(other) is Traced and other.light and other.tape is self.tape:
                x, y = (other, self) if reflected else (self, other)
                return record_light(rule, self, (x.key, y.key), (True, True), (x.value, y.value))
            if type(other) is np.ndarray and other.size <= LARGE and other.dtype is self.value.dtype:
                other, is_fixed = other.copy("K"), True
            else:
                is_fixed = type(other) in _NUMBERS
            if is_fixed:
                if reflected:
                    return record_light(rule, self, (None, self.key), (False, True), (other, self.value))
                return record_light(rule, self, (self.key, None), (True, False), (self.value, other))
        if type(other) in _OPERANDS:
            if type(rule) is Op:
                return record(rule, (other, self) if reflected else (self, other), NO_PARAMS)
        else:
            if defers_to(type(other)):
                return NotImplemented
            if has_own_meaning(other):
                return imitate(python, (other, self) if reflected else (self, other), {}, ufunc)
            other = as_operand(other, "an operand")
        return rule(other, self) if reflected else rule(self, other)

    return method


def _in_place(python: Operator, forward: Operator) -> Operator:
    def method(self: "Traced", other: Any) -> Any:
        if type(other) not in _ORDINARY and has_own_meaning(other) and is_buffer(raw(self)):
            return imitate(python, (self, other), {})
        result = forward(self, other)
        if (type(result) is not Traced and not is_mapped(result)) or not is_buffer(raw(self)):
            return result
        if result.shape != self.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit in place of shape {self.shape}")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"a result of dtype {result.dtype} does not fit in place of dtype {self.dtype}")
        if type(result) is Traced and self.source is None and (result.dtype, result.ndim) == (self.dtype, 1):
            self.overwrite(result)
        else:
            self[...] = result
        return self

    return method


def _comparison(compare: Operator) -> Operator:
    def method(self: "Traced", other: Any) -> Any:
        if self.light and type(other) in _NUMBERS and self.tape.recording:
            return compare(self.value, other)
        if type(other) is not Traced and defers_to(type(other)):
            return NotImplemented
        plain = other is None or type(other) in _PLAIN_OPERANDS
        if not plain and type(other) is not Traced and has_own_meaning(other):
            return imitate(compare, (self, other), {}, np.equal)
        return compare(untraced(self), other if plain else untraced(as_array(other, "an operand")))

    return method


class Traced(Box, Methods, Inconvertible):
    """An array whose every use is recorded, so that a gradient can flow back to it."""

    __slots__ = ()

    shape = property(operator.attrgetter("value.shape"))
    dtype = property(operator.attrgetter("value.dtype"))
    ndim = property(operator.attrgetter("value.ndim"))
    size = property(operator.attrgetter("value.size"))
    itemsize = property(operator.attrgetter("value.itemsize"))
    nbytes = property(operator.attrgetter("value.nbytes"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        rule = NUMPY_RULES.get(ufunc)
        if method == "__call__" and not kwargs:
            if type(rule) is Op:
                if ufunc.nin == 1 and self.light and rule not in SQUARES:
                    return record_light(rule, self, (self.key,), (True,), (self.value,))
                if _OPERANDS.issuperset(map(type, inputs)):
                    return record(rule, inputs, NO_PARAMS)
            elif ufunc is np.matmul and not self.tape.nested and is_regression(inputs[0], self.value):
                return record(regression, inputs, NO_PARAMS)
        for x in inputs:
            if type(x) not in _ORDINARY and (defers_to(type(x)) or has_own_meaning(x)):
                return imitate_ufunc(ufunc, method, inputs, kwargs)
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], kinds: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        operands = (*args, *kwargs.values()) if kwargs else args  # pandas objects are not among the `kinds`
        if not _ORDINARY.issuperset(kinds):
            if Labelled in kinds or any(map(defers_to, kinds)):
                return NotImplemented
            operands = leaves(operands)
        for x in operands:
            if type(x) not in _ORDINARY and has_own_meaning(x):
                return imitate(function, args, kwargs)
        return call_function(function, args, kwargs)

    __neg__, __pos__, __abs__ = map(_unary, (np.negative, np.positive, np.absolute))

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Most losses end in this, so with no options it skips NumPy's dispatch."""
        return np.sum(self, *args, **kwargs) if args or kwargs else NUMPY_RULES[np.sum](self)

    def __getitem__(self, index: object) -> Any:
        if (
            type(index) is int
            and type(self.value) is np.ndarray
            and self.value.ndim == 1
            and self.key is not None
        ):
            return record_element(self, index)
        if type(index) is int or type(index) is slice:
            return record(items, (self,), {"index": (index,)})
        return items(self, index=as_index(index))

    def __setitem__(self, index: object, value: ArrayLike) -> None:
        assign(self, index, value)

    def __len__(self) -> int:
        return len(raw(self))

    def __contains__(self, value: object) -> bool:
        return raw(value) in untraced(self)

    def __bool__(self) -> bool:
        return bool(untraced(self))

    def __int__(self) -> int:
        return int(untraced(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(untraced(self)) if digits is None else np.round(self, digits)

    def __repr__(self) -> str:
        return f"Traced({raw(self)!r})"

    def __format__(self, spec: str) -> str:
        return format(raw(self), spec)


_OPERANDS = _PLAIN_OPERANDS | {Traced}
_ORDINARY = _OPERANDS | {np.float32, tuple, list, str, type(None)}
define_operators(Traced, _binary, _in_place, _comparison)
ARRAY_TYPES[Traced] = ArrayType(record, NESTING)
