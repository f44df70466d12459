"""Arithmetic in a kernel that is written once for real and complex numbers, and for the CPU and a GPU."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from nbops._backend import inline
from nbops._backend.simd.lanes import intrinsic
from nbops._backend.simd.operators import emit_product
from nbops._backend.simd.packs import magnitude


@inline
def moderated(x: Any, power: int, huge: float) -> tuple[Any, int]:
    """x · huge**power, as another such pair whose x is between 1 / huge and huge, unless it is 0 or inf."""
    while 0 < magnitude(x) < 1 / huge:
        x, power = x * huge, power - 1
    while huge < magnitude(x) < math.inf:
        x, power = x * (1 / huge), power + 1
    return x, power


def _emit_rounded_product(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    if isinstance(signature.return_type, types.Float):
        return emit_product(builder, *args)
    return context.get_function(operator.mul, signature)(builder, args)


@intrinsic(lambda x, y: x if x == y else None, _emit_rounded_product)
def rounded_product(x: Any, y: Any) -> Any:
    """A product that is not fused into the next sum, so that [[1, 2], [3, 6]] meets an exact zero."""
    return x * y


def _complex_quotient(x: complex, y: complex) -> complex:
    """With s the larger part of y and u = y / s, it is x · (conj(u) / |u|²) / s: no square overflows."""
    larger = max(abs(y.real), abs(y.imag))
    re, im = y.real / larger, y.imag / larger
    square = re * re + im * im
    z = x * complex(re / square, -im / square)
    return complex(z.real / larger, z.imag / larger)


def _emit_quotient(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    if isinstance(signature.return_type, types.Float):
        return builder.fdiv(*args)
    return context.compile_internal(builder, _complex_quotient, signature, args)


@intrinsic(lambda x, y: x if x == y else None, _emit_quotient)
def quotient(x: Any, y: Any) -> Any:
    """x / y, in their one type. Numba's own complex division would raise for a zero."""
    return np.divide(x, y)
