"""When the LU factors are worth having before a solve or a determinant, which otherwise finds them itself.

An op takes them after its other inputs, as constants: its adjoint gives the whole gradient to the matrix.
"""

import math
from typing import Any

import numpy as np

from nbops._core import Array, Op, is_symbol, is_wrapper, on_first_use, unrepeated, untraced
from nbops._families.batched import batched
from nbops.linalg._dense.checks import in_double, singular
from nbops.linalg._dense.lopsided_lu import Factors, is_surely_sound, sound_factors
from nbops.linalg._dense.lu import decompose

_in_compiled_code = on_first_use("nbops.linalg._dense.njit:by_lu")


def lu_op(name: str, inputs: str, results: str, *args: Any, **fields: Any) -> Op:
    """`batched`, for an op that may be given factors. Its errors are of NumPy's types."""
    signature, failure = f"{inputs}, lu(n,n), piv(n) -> {results}", singular if "b" in inputs else None
    return batched(
        name, signature, *args, failure=failure, indices=["piv"], error=np.linalg.LinAlgError, **fields
    )


def factors_of(a: Array, dtype: np.dtype) -> Factors:
    """Of the distinct members, for a result of this dtype."""
    return decompose(unrepeated(untraced(a), a.ndim - 2).astype(in_double(dtype), copy=False), strict=False)


def by_lu(op: Op, a: Array, *b: Array, **params: Any) -> Any:
    """`op(a, *b)`, with factors if an adjoint wants them, if members share them, or for a lopsided band."""
    core, last = len(op.signature.results[0]), b[0] if b else a
    is_batch = last is not a and last.ndim > core
    if type(a) is type(last) is np.ndarray and not is_batch and is_surely_sound(a):
        return op.cpu(a, *b, **params)
    if is_symbol(a):
        return _in_compiled_code(op, a, *b, **params)
    is_traced = op.reads != "output" and (is_wrapper(a) or is_wrapper(last))
    spec = op.result(a, *b)  # type: ignore[misc]
    dtype, values = (spec[0] if type(spec) is tuple else spec).dtype, untraced(a)
    is_shared = is_batch and unrepeated(values, a.ndim - 2).size < math.prod(
        spec.shape[:-core] + a.shape[-2:]
    )
    factors = factors_of(values, dtype) if is_traced or is_shared else ()
    factors, is_reversed = sound_factors(values, factors, in_double(dtype))
    if is_reversed is None:
        return op(a, *b, *factors, **params)
    if b and b[0].ndim < core:
        return _reversed(op, a, (b[0][:, None],), factors, is_reversed, params)[..., 0]
    return _reversed(op, a, b, factors, is_reversed, params)


def _reversed(op: Op, a: Array, b: tuple[Array, ...], factors: Factors, mask: np.ndarray, params: Any) -> Any:
    """With the rows and columns of some members in reverse order, which is what `factors` are of."""
    core = len(op.signature.results[0])

    def mirrored(x: Array, ndim: int) -> Array:
        return np.where(mask.reshape(mask.shape + (1,) * ndim), np.flip(x, tuple(range(-ndim, 0))), x)

    # Beside its factors, only an adjoint reads the matrix.
    is_traced = any(map(is_wrapper, (a, *b)))
    out = op(mirrored(a, 2) if is_traced else a, *(mirrored(x, core) for x in b), *factors, **params)
    return mirrored(out, core) if core else out
