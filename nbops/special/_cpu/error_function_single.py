"""The error function of float32 arguments: still computed in float64, with half the terms."""

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, convert, smaller, where
from nbops._backend.simd.decay import decay
from nbops._backend.simd.elementary import ROOT_HALF
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.rational import rational

# From these on, erf rounds to 1 and erfc to 0.
_SATURATED, _UNDERFLOWN = 4.0, 11.0


@inline
def erf(x: Value) -> Value:
    t = convert(smaller(_SATURATED, simd.larger(-_SATURATED, x)), np.float64)
    return t * rational(t * t, fit.ERF_SINGLE_P, fit.ERF_SINGLE_Q)


@inline
def _erfc_of_multiple(x: Value, factor: float) -> Value:
    y = convert(x, np.float64) * factor
    t = smaller(_UNDERFLOWN, abs(y))
    tail = rational(t, fit.ERFCX_SINGLE_P, fit.ERFCX_SINGLE_Q) * decay(-t * t, x)
    return where(y < 0.0, 2.0 - tail, tail)


@inline
def erfc(x: Value) -> Value:
    return _erfc_of_multiple(x, 1.0)


@inline
def ndtr(x: Value) -> Value:
    return 0.5 * _erfc_of_multiple(x, -ROOT_HALF)
