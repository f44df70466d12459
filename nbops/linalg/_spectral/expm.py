"""The matrix exponential."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Wanted, as_array, is_symbol, portable, untraced
from nbops._families.batched import batched
from nbops.linalg._dense.checks import promoted
from nbops.linalg._spectral import adjoints
from nbops.linalg._spectral.backend import EXPM


@adjoints.sparing_unused_members
def _adjoint(g: Array, out: Array, wanted: Wanted, a: Array, **_: Any) -> Gradients:
    """Ā is the derivative of exp at Aᵀ in the direction Ḡ: the upper right block of exp([[Aᵀ, Ḡ], [0, Aᵀ]]).

    Higham, Functions of Matrices, equation 3.16. Ḡ is scaled, so that its size costs no squarings.
    """
    if not a.size:
        return (None,)
    n, largest = a.shape[-1], abs(untraced(g)).max(axis=(-2, -1), keepdims=True)
    size = np.where(largest > 0, largest, 1)
    a, direction = a.mT, g / size / n
    rows = np.concatenate([a, direction], axis=-1), np.concatenate([np.zeros_like(untraced(a)), a], axis=-1)
    return (_expm(np.concatenate(rows, axis=-2))[..., :n, n:] * size * n,)


_expm = batched("expm", "A(n,n) -> (n,n)", promoted(0), [EXPM], _adjoint, reads="inputs", error=LinAlgError)


@portable(_expm)
def expm(A: ArrayLike) -> Array:
    """The exponential of each matrix, as in `scipy.linalg.expm`.

    Parameters
    ----------
    A : (..., n, n) array_like
        A member with an inf or a NaN gives NaN.

    Returns
    -------
    (..., n, n) ndarray

    Raises
    ------
    LinAlgError
        If `A` is not square.

    Examples
    --------
    >>> expm([[0, 2], [0, 0]])
    array([[1., 2.],
           [0., 1.]])
    """
    a = as_array(A, "A")
    return _expm(a.reshape(1, 1) if a.ndim < 2 and not is_symbol(a) and a.size == 1 else a)
