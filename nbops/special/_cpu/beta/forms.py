"""The fourth input of the incomplete beta function's loops is its form: a sum of these flags."""

from nbops._backend import inline, simd
from nbops._backend.simd import Value
from nbops.special._cpu.extended import as_integer

#: The upper tail; its log; the third input is 1 - x; it has been doubled (this flag may count many times).
UPPER, LOG, MIRRORED, DOUBLED = 1, 2, 4, 8


@inline
def sign_of(form: Value, flag: int) -> Value:
    """-1 where the form has the flag, else 1. Without AVX-512, signs are cheaper to combine than masks."""
    return simd.where((as_integer(form) & flag) == 0, 1.0, -1.0)
