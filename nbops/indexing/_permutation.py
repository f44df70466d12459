"""The inverse of a permutation."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._backend import run_chunks
from nbops._core import Array, native, on_first_use, portable
from nbops._core.indices import as_indices, index_input
from nbops._families.batched import ResultRule, common_dtype
from nbops.indexing._cpu.permutation import invert


@portable("perm(n) -> (n)")
def invert_permutation(perm: ArrayLike) -> Array:
    """The permutation that undoes `perm`, along the last axis: `out[..., perm[..., i]] = i`.

    Parameters
    ----------
    perm
        Integers, of shape (..., n).

    Returns
    -------
    ndarray
        Of the shape and dtype of `perm`.

    Raises
    ------
    ValueError
        If a row does not hold each of 0 to n - 1 once.

    Examples
    --------
    >>> invert_permutation([[2, 0, 1], [0, 2, 1]])
    array([[1, 2, 0],
           [0, 2, 1]])
    """
    return _invert_permutation(as_indices(perm, "perm"))


def _invert_cpu(perm: np.ndarray) -> np.ndarray:
    shape, dtype = (perm.shape, native(perm.dtype)) if perm.ndim else inverse_spec(perm)
    flat, length = index_input(perm).ravel(), shape[-1]
    out = np.empty_like(flat)
    out.fill(-1)  # a repeated element leaves a place unwritten
    if flat.size and not (
        all(run_chunks(invert, flat.size, 2, flat, length, out)) and out[out.argmin()] >= 0
    ):
        raise not_a_permutation(perm)
    return out.reshape(shape).astype(dtype, copy=False)


def not_a_permutation(perm: np.ndarray) -> ValueError:
    length, ordered = perm.shape[-1], np.sort(perm)
    wrong = (ordered < 0) | (ordered >= length)
    fault = f"holds {{}}, which is outside 0 to {length - 1}"
    if not wrong.any():
        wrong, fault = ordered[..., 1:] == ordered[..., :-1], "holds {} more than once"
    index = np.unravel_index(wrong.argmax(), wrong.shape)
    row = f"perm[{', '.join(map(str, index[:-1]))}]" if perm.ndim > 1 else "perm"
    return ValueError(f"{row} is not a permutation: it {fault.format(ordered[index])}")


inverse_spec = ResultRule("invert_permutation", "perm(n) -> (n)", common_dtype)
_invert_permutation = inverse_spec.op(
    _invert_cpu,
    None,
    cuda=on_first_use("nbops.indexing._cuda.gather:invert_permutation"),
    examples=lambda dtype: [((np.arange(2),), {})],
)
