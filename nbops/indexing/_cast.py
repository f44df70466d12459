"""A cast that refuses to change a value."""

import functools
import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._backend import run_chunks
from nbops._core import (
    ELEMENTWISE,
    Array,
    Gradients,
    Op,
    Spec,
    Wanted,
    as_exact_array,
    is_device_array,
    kernel_input,
    on_first_use,
    on_host,
    portable,
)
from nbops._core.op import Example
from nbops.indexing._cpu.cast import cast_checked

# The loop is compiled for each pair of dtypes; under this size NumPy takes a few microseconds.
_MIN_KERNEL_SIZE = 2048
_KERNEL_TYPES = "bBhHiIlLqQfd"
_cast_on_gpu = on_first_use("nbops.indexing._cuda.cast:cast_checked")


@portable("x() -> ()")
def cast_exact(x: ArrayLike, dtype: DTypeLike, nonnegative: bool = False) -> Array:
    """`x` as a new array of `dtype`, provided that no element changes its value.

    NaN and the infinities survive a cast to a floating-point dtype.

    Parameters
    ----------
    x
        Booleans or numbers.
    dtype
        A boolean, integer, floating-point or complex dtype.
    nonnegative
        Whether to refuse negative elements as well.

    Returns
    -------
    ndarray or scalar
        Of the shape of `x`.

    Raises
    ------
    ValueError
        Naming the first element that would change, and why.
    TypeError
        If `x` or `dtype` is not boolean or numeric.

    Examples
    --------
    >>> cast_exact([1.0, 2.0], np.int16)
    array([1, 2], dtype=int16)
    >>> cast_exact([1, 32768], np.int16)
    Traceback (most recent call last):
    ValueError: x[1] = 32768 cannot be cast to int16: it cannot exceed 32767
    """
    target = np.dtype(dtype)
    if target.kind not in "biufc":
        raise TypeError(f"dtype must be boolean or numeric, not {target}")
    array = as_exact_array(x, "x")
    if array.dtype.kind not in "biufcO":
        raise TypeError(f"x must hold booleans or numbers, not {array.dtype}")
    return _cast_exact(array, dtype=target, nonnegative=bool(nonnegative))


# A bridge must not round its results either, as JAX's does others' to 32 bits.
cast_exact._is_exact = True  # type: ignore[attr-defined]


def checked_cast(x: Array, dtype: np.dtype, nonnegative: bool = False, name: str = "x") -> Array:
    """`cast_exact` of a plain array, on the host or a GPU, whose `name` appears in the error."""
    if is_device_array(x) and (dtype.char in "gG" or not dtype.isnative):
        raise TypeError(f"a GPU cannot hold the dtype {dtype}")
    if x.dtype.kind == "O":
        for value in x.flat:
            if not isinstance(value, numbers.Number | np.bool_):
                raise TypeError(f"{name} must hold booleans or numbers, not {value!r}")
    # CuPy's cast would turn a subnormal float32 into 0.
    is_flushed = is_device_array(x) and x.dtype.char + dtype.char == "fd"
    if x.dtype.kind == "b" or (not (nonnegative or is_flushed) and _is_lossless(x.dtype, dtype)):
        out, first = x.astype(dtype), None
    elif is_device_array(x) and _has_kernel(x.dtype, dtype):
        out, first = _cast_on_gpu(x, dtype, _bounds(x.dtype, dtype, nonnegative))
    elif x.size >= _MIN_KERNEL_SIZE and _has_kernel(x.dtype, dtype):
        out, first = _cast_by_kernel(x, dtype, nonnegative)
    else:
        out, changed = _cast_by_numpy(x, dtype, nonnegative)
        first = int(changed.argmax()) if np.count_nonzero(changed) else None
    if first is None:
        return out if out.ndim else out[()]
    index = np.unravel_index(first, x.shape)
    element = f"{name}[{', '.join(map(str, index))}]" if index else name
    reason = _reason(x.item(first), dtype, nonnegative)
    raise ValueError(f"{element} = {on_host(x[index])!s} cannot be cast to {dtype}: {reason}")


def _has_kernel(source: np.dtype, target: np.dtype) -> bool:
    return source.char in _KERNEL_TYPES and target.char in _KERNEL_TYPES + "?"


@functools.cache
def _is_lossless(source: np.dtype, target: np.dtype) -> bool:
    """NumPy calls int64 to float64 safe, though it rounds."""
    if source.kind in "iu" and target.kind in "fc":
        return 8 * source.itemsize <= np.finfo(target).nmant
    return np.can_cast(source, target)


def _limits(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest finite value, as Python's exact integers."""
    if dtype.kind == "b":
        return 0, 1
    info = np.finfo(dtype) if dtype.kind in "fc" else np.iinfo(dtype)
    return int(info.min), int(info.max)


@functools.cache
def _bounds(source: np.dtype, target: np.dtype, nonnegative: bool) -> np.ndarray:
    """The range, in the source dtype, in which a cast there and back is defined."""
    if source.kind == target.kind == "f":
        return np.array([0 if nonnegative else -np.inf, np.inf], source)
    lows, highs = zip(_limits(source), _limits(target))
    high = min(highs)
    for dtype in (source, target):
        if dtype.kind == "f":  # 2**63 - 1 would round up, and out of range
            high -= high % 2 ** max(0, high.bit_length() - np.finfo(dtype).nmant - 1)
    return np.array([0 if nonnegative else max(lows), high], source)


def _cast_by_kernel(x: np.ndarray, dtype: np.dtype, nonnegative: bool) -> tuple[np.ndarray, int | None]:
    if x.flags.fnc:
        out, first = _cast_by_kernel(x.T, dtype, nonnegative)
        if first is None:
            return out.T, None
    flat, out = kernel_input(x).ravel(), np.empty(x.shape, dtype.newbyteorder("="))
    target = out.ravel().view(np.uint8) if dtype.kind == "b" else out.ravel()
    bounds, cost_ns = _bounds(flat.dtype, dtype, nonnegative), 0.025 * (x.itemsize + out.itemsize)
    for near in run_chunks(cast_checked, x.size, cost_ns, flat, bounds, dtype.kind == "f", target, grain=64):
        if near >= 0:
            return out, near + int(_cast_by_numpy(flat[near : near + 16], dtype, nonnegative)[1].argmax())
    return out.astype(dtype, copy=False), None


def _cast_by_numpy(x: np.ndarray, dtype: np.dtype, nonnegative: bool) -> tuple[np.ndarray, np.ndarray]:
    """The cast, and a mask of the elements that it changes or that are refused."""
    if x.dtype.kind == "O":
        changed = np.array([bool(_reason(value, dtype, nonnegative)) for value in x.flat], bool)
        return (x if changed.any() else x.astype(dtype)), changed
    if "c" in (x.dtype.kind, dtype.kind):
        part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        real, changed = _cast_by_numpy(x.real, part, nonnegative)
        out = real.astype(dtype)
        if dtype.kind != "c":
            return out, changed | (x.imag != 0)
        out.imag[...], imaginary_changed = _cast_by_numpy(x.imag, part, False)
        return out, changed | imaginary_changed
    low, high = _bounds(x.dtype, dtype, nonnegative)
    if x.dtype.kind != "f" and dtype.kind != "f":
        return x.astype(dtype), (x < low) | (x > high)
    with np.errstate(all="ignore"):
        out = x.astype(dtype)
        changed = (x < low) | (x > high) | (out.astype(x.dtype) != x)
    return out, changed & (x == x) if dtype.kind == "f" else changed


def _reason(value: Any, dtype: np.dtype, nonnegative: bool) -> str:
    """Why one number cannot be cast, or "" if it can. Python compares integers with floats exactly."""
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, complex | np.complexfloating):
        if number.imag != 0 and dtype.kind != "c":
            return "it must be real"
        return _reason(number.real, dtype, nonnegative) or _reason(number.imag, dtype, False)
    low, high = _limits(dtype)
    if number < 0 and (nonnegative or low == 0):
        return "it cannot be negative (less than 0)"
    if dtype.kind not in "fc":
        if number != number or not low <= number <= high:
            return _out_of_range(number, low, high)
        return "" if number == int(number) else "it must be a whole number"
    if number != number or abs(number) == math.inf:
        return ""
    info = np.finfo(dtype)
    if not low <= number <= high:
        return _out_of_range(number, info.min.item(), info.max.item())
    rounded = info.dtype.type(number).item()
    if rounded == number:
        return ""
    exact = f"; integers are exact only up to {2 ** (info.nmant + 1)}" if isinstance(number, int) else ""
    return f"it would be rounded to {rounded}{exact}"


def _out_of_range(number: float, low: float, high: float) -> str:
    if number != number:
        return "it must be a number"
    return f"it cannot exceed {high}" if number > 0 else f"it cannot be less than {low}"


def _cast_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, **params: object) -> Gradients:
    return (g,)


def _examples(dtype: np.dtype) -> list[Example]:
    """To each signed integer, from enough whole numbers to reach the kernel."""
    sources = np.zeros(2**16, dtype), np.zeros(2**16, int)
    return [((x,), {"dtype": np.dtype(to), "nonnegative": False}) for x in sources for to in "bhiq"]


_cast_exact = Op(
    "cast_exact",
    checked_cast,
    _cast_adjoint,
    lambda x, dtype, nonnegative: Spec(x.shape, dtype),
    signature=ELEMENTWISE,
    reads="neither",
    cuda=checked_cast,
    examples=_examples,
)
