"""Products with powers of two that may themselves be out of range."""

import numpy as np

from nbops._core import Array, Gradients, Wanted
from nbops._families.batched import ResultRule, common_dtype

#: No two doubles are further apart than so many bits.
MOST_BITS = 2100
_GRAIN = 2.0**-26
_result = ResultRule("times_exp2", "x(), bits() -> ()", common_dtype)


def _cpu(x: np.ndarray, bits: np.ndarray) -> np.ndarray:
    whole = np.floor(bits)
    powers, out = whole.clip(-MOST_BITS, MOST_BITS).astype(np.int32), np.empty(*_result(x, bits))
    out[...] = x
    with np.errstate(over="ignore"):
        for part in (out.real, out.imag) if out.dtype.kind == "c" else (out,):
            np.ldexp(part, powers, out=part)
            part *= np.exp2(bits - whole)
    return out


def _adjoint(g: Array, out: Array, wanted: Wanted, x: Array, bits: Array) -> Gradients:
    return times_exp2(g, bits), None


#: `times_exp2(x, bits)` is x · 2^bits for constant `bits`, where the power alone may be out of range.
times_exp2 = _result.op(_cpu, _adjoint, reads="inputs")


def peak_bits(x: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """The exponent of the largest of x · 2^bits along the last axis, which is kept. It is 0 for zeros."""
    peaks = np.where(x == 0, -np.inf, np.frexp(abs(x))[1] + bits).max(axis=-1, keepdims=True)
    return np.where(peaks == -np.inf, 0, np.floor(peaks))


def exact_rates(rates: np.ndarray) -> np.ndarray:
    """Bits for each place, rounded up so that their multiples need no rounding."""
    return np.ceil(rates / _GRAIN) * _GRAIN
