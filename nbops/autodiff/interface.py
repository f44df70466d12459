"""What traced, labelled and mapped arrays share of ndarray's operators, methods and conversions."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.indexing.subscript import as_index, items
from nbops._array.math.arithmetic import conjugated
from nbops._array.protocols import Casting, Order
from nbops._core import ARRAY_TYPES, NUMPY_RULES, Array, GradientLostError

#: A binary operator, as a function of the module `operator` or as a method.
Operator = Callable[[Any, Any], Any]
#: The `ArrayType.nesting` of a traced array.
NESTING = 10
_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
}
_BITWISE: dict[str, np.ufunc] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_BITWISE |= {"lshift": np.left_shift, "rshift": np.right_shift}


def define_operators(
    cls: type,
    binary: Callable[[Operator, np.ufunc, bool], Operator],
    in_place: Callable[[Operator, Operator], Operator],
    comparison: Callable[[Operator], Operator],
    bitwise: bool = False,
) -> None:
    """Give a class Python's binary operators, from three functions that make methods.

    For example, `__add__` is `binary(operator.add, np.add, False)`, `__radd__` the same with True,
    `__iadd__` is `in_place(operator.iadd, __add__)`, and `__lt__` is `comparison(operator.lt)`.
    """
    for name, ufunc in (_ARITHMETIC | _BITWISE if bitwise else _ARITHMETIC).items():
        python = getattr(operator, f"__{name}__", divmod)
        setattr(cls, f"__{name}__", forward := binary(python, ufunc, False))
        setattr(cls, f"__r{name}__", binary(python, ufunc, True))
        if python is not divmod:
            setattr(cls, f"__i{name}__", in_place(getattr(operator, f"i{name}"), forward))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        setattr(cls, f"__{name}__", comparison(getattr(operator, name)))


def defers_to(kind: type) -> bool:
    """Whether `kind` wraps traced arrays, or wants to handle the operator itself."""
    if kind in ARRAY_TYPES:
        return ARRAY_TYPES[kind].nesting > NESTING
    return getattr(kind, "__array_ufunc__", True) is None


def method_of(function: Any) -> Callable[..., Any]:
    """NumPy's functions and ops are not Python functions, so a class would not bind `self` for them."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    return method


class Methods:
    """ndarray's methods, as calls of NumPy's functions and of ops."""

    __slots__ = ()

    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    imag = property(np.imag)

    all, any, nonzero, searchsorted = map(method_of, (np.all, np.any, np.nonzero, np.searchsorted))
    argmax, argmin, argsort, argpartition = map(
        method_of, (np.argmax, np.argmin, np.argsort, np.argpartition)
    )
    sum, prod, mean, var, std = map(method_of, (np.sum, np.prod, np.mean, np.var, np.std))
    min, max, cumsum, cumprod, round = map(method_of, (np.min, np.max, np.cumsum, np.cumprod, np.round))
    ravel, squeeze, swapaxes, diagonal = map(method_of, (np.ravel, np.squeeze, np.swapaxes, np.diagonal))
    take, repeat, dot, trace = map(method_of, (np.take, np.repeat, np.dot, np.trace))
    conj = conjugate = method_of(conjugated)

    def __getitem__(self: Any, index: object) -> Array:
        return items(self, index=as_index(index))

    def __iter__(self: Any) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __copy__(self: Any) -> Array:
        return self.copy("K")

    def __deepcopy__(self: Any, memo: object) -> Array:
        return self.copy("K")

    def copy(self: Any, order: Order = "C") -> Array:
        return self.astype(self.dtype, order)

    def astype(
        self: Any,
        dtype: DTypeLike,
        order: Order = "K",
        casting: Casting = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {np.dtype(dtype)} under the rule {casting!r}")
        return NUMPY_RULES[np.astype](self, dtype, copy=copy, order=order)

    def reshape(self: Any, *shape: Any, order: Order = "C", copy: bool | None = None) -> Array:
        return NUMPY_RULES[np.reshape](self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self: Any, *axes: Any) -> Array:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: Order = "C") -> Array:
        return self.ravel(order).copy()

    def clip(self: Any, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Any = None) -> Array:
        return np.clip(self, min, max, out)

    def fill(self: Any, value: ArrayLike) -> None:
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)


def _refusal(conversion: str) -> Callable[..., NoReturn]:
    def method(*args: object, **kwargs: object) -> NoReturn:
        raise GradientLostError(
            f"{conversion} would lose the gradient of a traced array. Use the functions of nbops.numpy and "
            "nbops.special; write into np.zeros_like(a traced array); convert pandas and xarray data with "
            ".to_numpy() and a sparse matrix with .toarray(), as in df.to_numpy() @ x; or call "
            "nbops.stop_gradient if the gradient is not wanted"
        )

    return method


class Inconvertible:
    """An array that refuses to become plain data."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    # Above those of masked arrays and of every pandas object, so that they defer to us.
    __array_priority__ = __pandas_priority__ = 10_000

    __array__ = _refusal("conversion to a plain array")
    __float__ = __complex__ = item = tolist = _refusal("conversion to a Python number")
    __reduce_ex__ = tobytes = _refusal("conversion to bytes")
