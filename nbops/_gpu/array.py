"""A GPU array with ndarray's manners, so that composites and adjoints written for NumPy run on it.

Unlike a CuPy array it mixes with host arrays, remembers which library it came from, and has ops dispatch
on it. It never turns into a host array unasked.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbops._core import (
    ARRAY_TYPES,
    NUMPY_RULES,
    SCIPY_RULES,
    ArrayType,
    Op,
    as_array,
    is_on_gpu,
    is_wrapper,
    unrepeated,
)
from nbops._gpu.toolkit import xp

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.minimum: np.min,
    np.maximum: np.max,
}
_MAKING_LIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)


class HostCopyError(TypeError):
    """A GPU array went where only a host array can go."""


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _own_method(name: str) -> Callable[..., Any]:
    """A method whose arguments are no data, and so stay on the host."""

    def method(self: "DeviceArray", *args: Any, **kwargs: Any) -> Any:
        with active(self.device):
            return _wrapped(getattr(self.data, name)(*args, **kwargs), self.origin)

    return method


class DeviceArray(NDArrayOperatorsMixin):
    """`data` is CuPy's array. `origin` makes the caller's kind of it; `source` is the caller's own."""

    __slots__ = ("data", "origin", "source")
    __array_priority__ = __pandas_priority__ = 5_000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any, origin: Callable[[Any], Any] | None = None, source: Any = None) -> None:
        self.data, self.origin, self.source = data, origin, source

    shape, dtype, ndim, size, itemsize, nbytes, strides, flags = (
        property(operator.attrgetter(f"data.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags")
    )
    base = property(operator.attrgetter("data"))
    T, real, imag = property(np.transpose), property(np.real), property(np.imag)
    mT = property(lambda self: self.swapaxes(-1, -2))

    @property
    def device(self) -> int:
        return self.data.device.id

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.data.__cuda_array_interface__

    def to_host(self) -> np.ndarray:
        """A copy, for which the host waits."""
        with active(self.device):
            return self.data.get()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(map(is_wrapper, inputs)):
            return NotImplemented
        if ufunc.__name__ in SCIPY_RULES and method == "__call__":
            return SCIPY_RULES[ufunc.__name__](*inputs, **kwargs)
        if method == "reduce" and ufunc in _REDUCTIONS:
            return _REDUCTIONS[ufunc](*inputs, **{"axis": 0} | kwargs)
        operands = [x if np.isscalar(x) or type(x) is tuple else as_array(x, "an operand") for x in inputs]
        function = counterpart(ufunc, "numpy") or _unknown(ufunc.__name__)
        function = function if method == "__call__" else getattr(function, method)
        if "out" not in kwargs:
            return compute(function, *operands, **kwargs)
        (out,) = kwargs.pop("out")
        if type(out) is not DeviceArray:
            raise HostCopyError("a host array cannot hold a result from a GPU; write a = a + b for a += b")
        compute(function, *operands, out=out, **kwargs)
        return out

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if any(kind in ARRAY_TYPES and kind is not DeviceArray for kind in kinds):
            return NotImplemented
        if function in _MAKING_LIKE and kwargs.get("shape") in (0, ()):
            # CuPy takes these two for no shape at all.
            return function(*args, **kwargs | {"shape": (1, 0) if kwargs["shape"] == 0 else (1,)})[0, ...]
        if function in (np.where, np.clip) and np.isscalar(args[0]):
            args = np.asarray(args[0]), *args[1:]  # CuPy calls a method of the first
        # CuPy's reductions take no `initial`.
        if (theirs := counterpart(function, function.__module__)) is not None and "initial" not in kwargs:
            return compute(theirs, *args, **kwargs)
        return (NUMPY_RULES.get(function) or _unknown(function.__name__))(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise HostCopyError("this needs a host array, and nbops does not copy one from the GPU unasked")

    def __getitem__(self, index: Any) -> Any:
        return compute(operator.getitem, self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        compute(operator.setitem, self, index, values)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def item(self, *index: Any) -> Any:
        return (self.ravel()[index[0]] if index else self).to_host().item()

    def __bool__(self) -> bool:
        return bool(self.to_host())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.ndim:
            raise TypeError(f"an array of shape {self.shape} is not an integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.to_host()[()], spec)

    def __repr__(self) -> str:
        return f"DeviceArray({self.to_host()!r})"

    def astype(self, dtype: Any, order: Any = "K", copy: bool = True) -> Any:
        if not copy and self.dtype == dtype and (order in ("K", "A") or self.flags[f"{order}_CONTIGUOUS"]):
            return self
        return compute(lambda x: x.astype(dtype, order), self)

    reshape, transpose, swapaxes, squeeze = map(_own_method, ("reshape", "transpose", "swapaxes", "squeeze"))
    ravel, flatten, copy, view, conj = map(_own_method, ("ravel", "flatten", "copy", "view", "conj"))
    all, any, nonzero, argmax, argmin = map(_method, (np.all, np.any, np.nonzero, np.argmax, np.argmin))
    sum, prod, mean, min, max, cumsum = map(_method, (np.sum, np.prod, np.mean, np.min, np.max, np.cumsum))
    take, clip, diagonal = map(_method, (np.take, np.clip, np.diagonal))


@functools.cache
def counterpart(function: Any, module: str) -> Any:
    """CuPy's function of the same name as NumPy's, or None."""
    library = functools.reduce(lambda found, name: getattr(found, name, None), module.split(".")[1:], xp)
    return getattr(library, function.__name__, None)


def _unknown(name: str) -> NoReturn:
    raise NotImplementedError(f"CuPy has no {name}, so it cannot run on a GPU array")


def active(device: int) -> contextlib.AbstractContextManager[Any]:
    """The context in which to work on a device."""
    return xp.cuda.Device(device)


def _device_arrays(items: Iterable[Any]) -> Iterator[DeviceArray]:
    for x in items:
        if type(x) is DeviceArray:
            yield x
        elif type(x) in (tuple, list):
            yield from _device_arrays(x)


def place_of(items: Iterable[Any]) -> tuple[int, Any]:
    """The device of the arrays among `items`, and the origin of the first that has one."""
    devices, origin = set(), None
    for x in _device_arrays(items):
        devices.add(x.device)
        origin = origin or x.origin
    if len(devices) > 1:
        raise ValueError(f"the arrays are on different GPUs, numbers {sorted(devices)}; move them to one")
    return devices.pop(), origin


def upload(x: np.ndarray) -> Any:
    """CuPy's copy of a host array. A broadcast view stays one."""
    if x.dtype.kind not in "biufc" or x.dtype.char in "gG":
        raise TypeError(f"a GPU cannot hold the dtype {x.dtype}")
    distinct = xp.array(np.asarray(unrepeated(x), x.dtype.newbyteorder("="), order="C"))
    return distinct if distinct.shape == x.shape else xp.broadcast_to(distinct, x.shape)


def _unwrapped(x: Any) -> Any:
    if type(x) is DeviceArray:
        return x.data
    if type(x) in (tuple, list):
        return type(x)(map(_unwrapped, x))
    if isinstance(x, np.ndarray):
        return upload(x)
    return as_array(x, "an operand").data if not np.isscalar(x) and is_on_gpu(x) else x


def _wrapped(y: Any, origin: Any) -> Any:
    if isinstance(y, xp.ndarray):
        return DeviceArray(y, origin)
    if type(y) is DeviceArray:
        return y if y.origin else DeviceArray(y.data, origin)
    if isinstance(y, tuple | list):
        return getattr(y, "_make", type(y))([_wrapped(part, origin) for part in y])
    return y


def compute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function of CuPy's, on device arrays and on host arrays, which are uploaded."""
    device, origin = place_of((*args, *kwargs.values()))
    with active(device):
        return _wrapped(function(*_unwrapped(args), **{k: _unwrapped(x) for k, x in kwargs.items()}), origin)


def _is_numpys_alone(function: Any) -> bool:
    return getattr(function, "__module__", None) == "numpy" and counterpart(function, "numpy") is None


def _apply(op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
    if op.cuda is None and (op.result is not None or _is_numpys_alone(op.cpu)):
        raise NotImplementedError(f"{op.name} has no GPU kernel; copy its arguments to the host")
    device, origin = place_of(inputs)
    with active(device):
        return _wrapped((op.cuda or op.cpu)(*inputs, **params), origin)


ARRAY_TYPES[DeviceArray] = ArrayType(_apply, nesting=0)
