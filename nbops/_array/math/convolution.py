"""`convolve` and `correlate`, by direct sums as in NumPy.

The adjoint of a full convolution is a valid one, and the reverse. So nothing is padded, and a gradient takes
as many products as the value did.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import Strong, flat_where_it_won, with_winning_zeros
from nbops._array.math.arithmetic import conjugated
from nbops._core import Array, Gradients, Wanted, as_array, implements, lies_on_gpu, on_device_of
from nbops._families.batched import ResultRule, common_dtype

_result = ResultRule("convolution", "a(m), v(n) -> (count)", common_dtype)


def _direct(a: Array, v: Array, count: int) -> Array:
    """Python loops over the members or over the shorter operand's elements, whichever are fewer."""
    shape, dtype = _result(a, v, count=count)
    a, v = (a, v) if a.shape[-1] >= v.shape[-1] else (v, a)
    batch, m, n = shape[:-1], a.shape[-1], v.shape[-1]
    out = np.zeros_like(on_device_of(a, v), dtype, "C", shape=shape)
    if math.prod(batch) <= n and not lies_on_gpu(out):
        a, v = np.broadcast_to(a, (*batch, m)), np.broadcast_to(v, (*batch, n))
        for member in np.ndindex(batch):
            out[member] = np.convolve(a[member], v[member], "full" if count > m else "valid")
        return out
    with np.errstate(all="ignore"):
        for j in range(n):
            if count > m:
                out[..., j : j + m] += v[..., j, None] * a
            else:
                out += v[..., j, None] * a[..., n - 1 - j : m - j]
    return out


def _forward(a: Array, v: Array, *, count: int, strong: Strong = (False, False)) -> Array:
    multiply = partial(_direct, count=count)
    return with_winning_zeros(multiply, a, v, strong, multiply)


def _adjoint(
    g: Array, out: Array, wanted: Wanted, a: Array, v: Array, *, count: int, strong: Strong = (False, False)
) -> Gradients:
    # x̄[i] = Σ g[k] other[k - i], a correlation. Zeros win as they do in a matrix product.
    def gradient(x: Array, other: Array, is_strong: bool, other_is_wanted: bool) -> Array | None:
        is_constant = not other_is_wanted and strong[0] == strong[1]
        terms = _convolution(g, other[..., ::-1], count=x.shape[-1], strong=(True, is_constant))
        return flat_where_it_won(terms, x, other, is_strong)

    return (
        gradient(a, v, strong[0], wanted[1]) if wanted[0] else None,
        gradient(v, a, strong[1], wanted[0]) if wanted[1] else None,
    )


#: The full convolution if `count` is m + n - 1, and the valid one if it is |m - n| + 1.
_convolution = _result.op(_forward, _adjoint, reads="inputs", cuda=_forward)


def _in_mode(function: Callable[..., Array], a: Array, v: Array, mode: Any, late: bool = False) -> Array:
    """Where the middle terms are no whole number from the ends, mode "same" takes the `late` or early."""
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"{function.__name__} needs two vectors with elements, not {a.shape} and {v.shape}")
    short, long = sorted((a.size, v.size))
    # NumPy reads the mode, which has several spellings.
    kind = {2: "valid", 3: "same", 4: "full"}[len(function(np.ones(3), np.ones(2), mode))]
    terms = _convolution(a, v, count=long - short + 1 if kind == "valid" else long + short - 1)
    return terms[(short - 1 + late) // 2 :][:long] if kind == "same" else terms


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: Any = "full") -> Array:
    return _in_mode(np.convolve, np.atleast_1d(as_array(a, "a")), np.atleast_1d(as_array(v, "v")), mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: Any = "valid") -> Array:
    a, v = as_array(a, "a"), as_array(v, "v")
    return _in_mode(np.correlate, a, np.flip(conjugated(v)), mode, late=a.size < v.size)
