"""Traced values that would be pandas objects or matrices if no gradient were being taken.

Every call that such an object takes part in is made twice. The object's own library makes it on the plain
values, which tells the class and the labels of the result. Then we make it on the traced arrays. The two
must give the same numbers, or the call is refused; `conventions` has the known differences from NumPy.
A call that pandas refuses, such as `x[:, None]`, means what it does in NumPy, unless labels could matter.
"""

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from nbops._array.protocols import QUERIES, call_converted, converted
from nbops._array.raw import overrides_numpy
from nbops._core import (
    CONTAINERS,
    Array,
    Call,
    Container,
    as_array,
    is_wrapper,
    lies_on_gpu,
    shape_of,
    untraced,
)
from nbops._core.bridge import has_own_meaning
from nbops._core.classes import CONVERT, StandIn, is_pandas, labels_of, original, require_positional
from nbops.autodiff import conventions
from nbops.autodiff.box import Box, raw, snapshot
from nbops.autodiff.interface import Inconvertible, Operator, defers_to, define_operators

_PRODUCTS = (np.matmul, np.linalg.matmul, np.matvec, np.vecmat)
_BOUNDS = {"lower": "min", "upper": "max"}
_DESCRIPTIONS = ("shape", "ndim", "size", "dtype", "dtypes", "index", "columns", "axes", "name", "empty")
_MISSING_DATA = ("isna", "notna", "isnull", "notnull", "count")
_CONVERT_TRACED = "convert it with nbops.numpy.asarray, and use NumPy's functions"
_REFUSALS = (TypeError, ValueError, LookupError, AttributeError, NotImplementedError)
# A relative tolerance: different functions differ by far more, and two roundings of one formula seldom do.
_SAME_MEANING = 1e-6


def imitate(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], meaning: Any = None
) -> Any:
    """`function(*args, **kwargs)`, traced, as the classes of its arguments understand it.

    For an operator or a method, `meaning` is the NumPy function of the same name.
    """
    function = np.zeros_like if function is np.empty_like else function
    meaning = meaning or function
    if not kwargs and (like := conventions.common_series(meaning, args)) is not None:
        return Labelled(call_converted(meaning, args, kwargs, _bare), like)
    try:
        expected = call_converted(function, args, kwargs, _plain)
    except _REFUSALS:
        with contextlib.suppress(*_REFUSALS):
            if _labels_agree(meaning, args, kwargs):
                return call_converted(function, args, kwargs, _bare)
        raise
    if meaning in QUERIES and "out" not in kwargs:
        return expected
    _require_supported(expected)
    with np.errstate(all="ignore"):  # the library has given its warnings
        found = _traced_result(function, args, kwargs, meaning, expected)
    return _labelled_as(expected, found)


def imitate_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if any(defers_to(type(x)) for x in inputs):
        return NotImplemented
    if method != "__call__":
        return imitate(getattr(ufunc, method), inputs, kwargs)
    may_be_operator = ufunc is np.multiply and type(inputs[0]) is np.ndarray and not kwargs
    if may_be_operator and inputs[0].ndim and conventions.has_matrix(inputs):
        raise TypeError(
            "for a traced numpy.matrix, array * matrix cannot be told from multiply(array, matrix); "
            "write array @ matrix, or convert the matrix with nbops.numpy.asarray"
        )
    return imitate(ufunc, inputs, kwargs)


def run(call: Call) -> Any:
    """A call of a public function. Only `matmul` keeps labels, but several keep a subclass of ndarray."""
    if call.function.__name__ == "matmul":
        return imitate(*call, np.matmul)
    if any(overrides_numpy(original(x)) for x in call.leaves()):
        return imitate(*call)
    return call_converted(*call, lambda x: x.array if isinstance(x, Labelled) else x)


def labelled_like(like: Any, x: Any) -> Any:
    """The numbers `x`, traced or not, in the class and with the labels of `like`, if those have a meaning."""
    if type(like) in (np.ndarray, float) or not has_own_meaning(like):
        return x
    _require_supported(like := original(like))
    if isinstance(x, Box):
        return Labelled(cast(Array, x), like)
    plain = conventions.with_labels(like, x)
    if labels_of(like) and conventions.dtypes_of(like) != {x.dtype}:  # mixed or nullable columns
        return plain.astype(like.dtypes)
    return plain


def _labels_agree(meaning: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether pandas is the only library in a call. It raises if labels and positions pair differently."""
    operands = [original(x) for x in Call(meaning, tuple(args), kwargs).leaves() if has_own_meaning(x)]
    if meaning in _PRODUCTS or meaning is np.dot:
        conventions.require_same_inner_labels(*args[:2])
    else:
        require_positional("this call", operands)
    return all(map(is_pandas, operands))


def _traced_result(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], meaning: Any, expected: Any
) -> Any:
    if conventions.skips_nan(meaning, args, kwargs):
        options = kwargs if function is meaning else {"ddof": 1} | kwargs
        return conventions.skipping_nan(meaning, _bare(args[0]), expected, *args[1:], **options)
    if conventions.has_matrix(args):
        if function is operator.mul:
            return conventions.matrix_product(*args)
        if meaning in conventions.UNSAFE_FOR_MATRICES or (
            function is operator.pow and conventions.has_matrix(args[:1])
        ):
            raise _another_meaning(function, args)
    if meaning in _PRODUCTS or (meaning is np.dot and function is not np.dot):
        conventions.require_same_inner_labels(*args[:2])
        return call_converted(function, args, kwargs, _bare)
    given = (*args, *kwargs.values())
    if meaning in (np.vecdot, np.linalg.vecdot):
        require_positional("under a gradient, vecdot", args)
    elif isinstance(meaning, np.ufunc) or meaning is np.clip:
        result = expected[0] if type(expected) is tuple else expected
        args = [conventions.aligned(x, result) for x in args]
        if meaning is np.clip:
            kwargs = {_BOUNDS.get(name, name): conventions.aligned(x, result) for name, x in kwargs.items()}
    found = call_converted(function, args, kwargs, _bare)
    # Where our result differs from the library's only by its rounding, NumPy's own does not.
    if _agree(found, expected) or _agree(
        call_converted(function, args, kwargs, lambda x: _plain(_bare(x))), expected
    ):
        return found
    raise _another_meaning(function, given)


def _plain(x: Any) -> Any:
    """What `x` would be with no gradient. It is a copy, since a call may write to it."""
    if isinstance(x, Labelled):
        return labelled_like(x.like, _plain(x.array))
    return raw(x).copy("K") if isinstance(x, Box) else untraced(x) if is_wrapper(x) else x


def _bare(x: Any) -> Any:
    """`x` without its class and labels, and still traced."""
    return as_array(x, "an operand") if has_own_meaning(x) else x


def _agree(found: Any, expected: Any) -> bool:
    if isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(map(_agree, found, expected))
    if expected is None or is_wrapper(expected) or lies_on_gpu(expected):
        return True
    ours, theirs = np.asarray(raw(found)), np.asarray(expected)
    if isinstance(expected, np.matrix) and ours.ndim < 2 and ours.size == theirs.size:
        theirs = theirs.reshape(ours.shape)
    if ours.shape != theirs.shape:
        return False
    if np.array_equal(ours, theirs):
        return True
    return theirs.dtype.kind in "fc" and np.allclose(ours, theirs, _SAME_MEANING, 0, equal_nan=True)


def _labelled_as(expected: Any, found: Any) -> Any:
    if isinstance(expected, list | tuple):
        parts = map(_labelled_as, expected, found)
        return expected._make(parts) if hasattr(expected, "_make") else type(expected)(parts)
    if not is_wrapper(found):
        return expected
    if is_wrapper(expected):
        return found
    if isinstance(expected, np.matrix):
        found = found.reshape(expected.shape)
    if found.shape != shape_of(expected):
        raise TypeError(f"a gradient cannot follow this operation on a {type(expected).__name__}; {CONVERT}")
    dtype = getattr(expected, "dtype", None)  # a frame's columns may be narrower than its array
    if isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype != found.dtype:
        found = found.astype(dtype)
    return labelled_like(expected, found)


def _require_supported(x: Any) -> None:
    if isinstance(x, list | tuple):
        for part in x:
            _require_supported(part)
    elif has_own_meaning(x) and not is_pandas(x) and type(x) is not np.matrix:
        raise TypeError(
            f"a {type(x).__name__} gives operators its own meaning, which a gradient cannot follow; {CONVERT}"
        )


def _another_meaning(function: Callable[..., Any], operands: Sequence[Any]) -> TypeError:
    classes = {type(original(x)).__name__ for x in operands if has_own_meaning(x)} or {"subclass"}
    return TypeError(
        f"{function.__name__} has another meaning for a {' and a '.join(sorted(classes))} than for an "
        f"ndarray, which a gradient cannot follow; {CONVERT}"
    )


def _binary(python: Operator, ufunc: np.ufunc = np.equal, reflected: bool = False) -> Operator:
    def method(self: "Labelled", other: Any) -> Any:
        if defers_to(type(other)):
            return NotImplemented
        return imitate(python, (other, self) if reflected else (self, other), {}, ufunc)

    return method


def _in_place(python: Operator, forward: Operator) -> Operator:
    def method(self: "Labelled", other: Any) -> Any:
        if (result := forward(self, other)) is NotImplemented:
            return result
        if isinstance(self.like, np.matrix):
            self.array[...] = result
        elif labels_of(self) and python is not operator.imatmul:
            if not all(own.equals(new) for own, new in zip(labels_of(self), labels_of(result))):
                result = result._rearranged(lambda x: x.reindex_like(self.like))
            self._set_to(result)
        else:
            return result
        return self

    return method


def _method(name: str) -> Callable[..., Any]:
    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    call.__name__ = name
    return lambda *args, **kwargs: imitate(call, args, kwargs, getattr(np, name, None))


class _Indexer(NamedTuple):
    """`owner.loc` or `owner.iloc`."""

    owner: "Labelled"
    name: str

    def __getitem__(self, key: Any) -> Any:
        key = _as_key(key)
        return self.owner._rearranged(lambda x: getattr(x, self.name)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.owner._assign(operator.attrgetter(self.name), key, value)


def _as_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_as_key, key))
    if callable(key):
        raise TypeError(
            "a traced pandas object cannot be indexed by a function; call the function on it first"
        )
    return _plain(key)


class Labelled(StandIn, Inconvertible):
    """A traced array with the operators, indexing and common methods of the object that it stands for."""

    __slots__ = ("_positions", "array", "like")

    def __init__(self, array: Array, like: Any) -> None:
        self.array, self.like, self._positions = array, like, None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return imitate_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], kinds: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        return NotImplemented if any(map(defers_to, kinds)) else imitate(function, args, kwargs)

    __neg__, __pos__, __abs__, __copy__ = map(_method, ("__neg__", "__pos__", "__abs__", "__copy__"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if is_pandas(self.like) and not hasattr(self.like, name) and hasattr(self.array, name):
            return getattr(self.array, name)
        if name in _DESCRIPTIONS:
            return getattr(self.like, name)
        if name in _MISSING_DATA:
            return getattr(_plain(self), name)
        if name in ("loc", "iloc") and labels_of(self):
            return _Indexer(self, name)
        if not hasattr(type(self.like), name):
            getattr(self.like, name)  # unless it is a label, the error is the library's
            return self[name]
        if name in ("values", "A"):
            return self.array
        if name == "abs":
            return self.__abs__
        if name in ("T", "real", "imag"):
            return imitate(operator.attrgetter(name), (self,), {})
        if callable(getattr(type(self.array), name, None)):
            return _method(name).__get__(self)
        raise AttributeError(f"a traced {type(self.like).__name__} has no {name!r}; {_CONVERT_TRACED}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in Labelled.__slots__:
            raise AttributeError(
                f"cannot set {name!r} of a traced {type(self.like).__name__}; {_CONVERT_TRACED}"
            )
        super().__setattr__(name, value)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Array:
        return self.array.astype(dtype or self.array.dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        if not is_pandas(self.like):
            return imitate(operator.getitem, (self, key), {})
        key = _as_key(key)
        try:
            return self._rearranged(operator.itemgetter(key))
        except Exception:  # pandas has several of its own for a key
            if not conventions.is_position(key, self.like):
                raise
        return self.array[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_pandas(self.like):
            try:
                return self._assign(lambda x: x, key, value)
            except Exception:
                if not conventions.is_position(key, self.like) or labels_of(value):
                    raise
            self.array = snapshot(self.array)
        self.array[key] = value
        return None

    def __len__(self) -> int:
        return len(self.like)

    def __iter__(self) -> Iterator[Any]:
        if not is_pandas(self.like):
            return (self[i] for i in range(len(self)))
        return iter(self.array if self.like.ndim == 1 else self.like)

    def __contains__(self, value: object) -> bool:
        return _plain(value) in _plain(self)

    def __bool__(self) -> bool:
        return bool(_plain(self))

    def __round__(self, digits: int = 0) -> Any:
        return self.round(digits)

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __repr__(self) -> str:
        return f"Traced({_plain(self)!r})"

    def _rearranged(self, rearrange: Callable[[Any], Any]) -> Any:
        """What `rearrange`, which only picks and places elements, makes of this pandas object."""
        if self._positions is None:
            self._positions = conventions.numbered(self.like)
        return _labelled_as(
            rearrange(self.like), conventions.gathered(self.array, rearrange(self._positions))
        )

    def _assign(self, indexer: Callable[[Any], Any], key: Any, value: Any) -> None:
        """`indexer(self)[key] = value`. pandas does it with the numbers, and again with their positions."""
        key, new, size = _as_key(key), as_array(value, "the assigned value"), self.array.size
        expected, positions = _plain(self), conventions.numbered(self.like)
        indexer(expected)[key] = value = converted(value, _plain)
        numbers = np.arange(size, size + new.size, dtype=float).reshape(new.shape)[()]
        indexer(positions)[key] = conventions.numbered(value, size) if is_pandas(value) else numbers
        found = conventions.gathered(np.append(self.array, new), positions)
        self._set_to(Labelled(found.astype(np.asarray(expected).dtype, copy=False), expected))

    def _set_to(self, other: "Labelled") -> None:
        """A write to a pandas object reaches no other, so it takes a new array and leaves the old one."""
        self.array, self.like, self._positions = snapshot(other.array), other.like, None


define_operators(Labelled, _binary, _in_place, comparison=_binary)
CONTAINERS[Labelled] = Container(
    lambda x: [x.array], lambda x, children: labelled_like(x.like, *children), lambda x, other, name: None
)
