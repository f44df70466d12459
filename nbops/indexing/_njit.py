"""sequence_mask inside `@njit`."""

import numpy as np

from nbops._backend import simd
from nbops._njit.arguments import INT64, as_integer, delivered, values_of
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, view
from nbops._njit.operands import ZERO, allocate, fill, joined
from nbops._njit.symbols import Symbol
from nbops.indexing._cpu.mask import fill_mask


def sequence_mask(x: Symbol, maxlen: Symbol | None, dtype: np.dtype) -> Expression:
    whole = x.operand(INT64) if np.can_cast(x.dtype, INT64) else Call(_whole_lengths, x.operand())
    width = Call(_longest, values_of(whole)) if maxlen is None else as_integer(maxlen)
    return delivered(Call(_sequence_mask, whole, width, dtype), dtype, x.ndim + 1)


@entry
def _whole_lengths(x: Operand) -> Operand:
    values = np.empty(x.values.size, np.int64)
    for i, length in enumerate(x.values):
        if not -(2.0**63) <= length < 2.0**63 or length % 1 != 0:
            raise BadValue("lengths must hold whole numbers that fit in int64, not {}", np.float64(length))
        values[i] = length
    return Operand(values, x.shape, x.strides)


@entry
def _longest(lengths: np.ndarray) -> int:
    longest = 0
    for i in range(lengths.size):
        longest = max(longest, simd.load(lengths, i, 0))
    return longest


@entry
def _sequence_mask(lengths: Operand, maxlen: int, dtype: np.dtype) -> Operand:
    if maxlen < 0:
        raise BadValue("maxlen must be at least 0, not {}", maxlen)
    out = allocate(joined(lengths.shape, (maxlen,)), dtype)
    if out.values.size:
        count, itemsize = lengths.values.size, out.values.itemsize
        ones = np.empty(simd.REGISTER_BYTES // itemsize, dtype)
        fill(ones, 1)
        rows = view(out.values, np.uint8, (count, maxlen * itemsize))
        fill_mask(ZERO, count, lengths.values, itemsize, view(ones, np.uint8, (ones.nbytes,)), rows)
    return out
