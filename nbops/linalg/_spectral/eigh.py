"""Eigenvalues and eigenvectors of Hermitian matrices."""

import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._core import Array, Gradients, Op, Signature, Wanted, as_array, implements, is_wrapper, portable
from nbops._families.batched import batched
from nbops.linalg._dense.adjoints import conjugate, hermitian, lower_half
from nbops.linalg._dense.checks import is_numpys, promoted
from nbops.linalg._spectral import adjoints
from nbops.linalg._spectral.backend import eigh_loops
from nbops.linalg._spectral.checks import not_converged, real_dtype

# NumPy has no public name for the class.
EighResult: Any = np.linalg._linalg.EighResult


@adjoints.sparing_unused_members
def _adjoint(
    g: Any, out: Any, wanted: Wanted, a: Array, upper: bool = False, anchored: bool = True, **_: Any
) -> Gradients:
    """Ā = V (diag(w̄) + F ∘ VᴴV̄) Vᴴ with Fᵢⱼ = 1 / (wⱼ - wᵢ), folded onto the triangle that was read.

    Giles, An extended collection of matrix derivative results, section 3.1.
    """
    if not a.size:
        return (None,)
    g_values, g_vectors = g
    values, vectors = out if out[1].shape == a.shape else _eigh(a, upper=upper)
    g_values = None if g_values is None else adjoints.shared_by_ties(g_values, values)
    if g_vectors is None or not g_vectors.size:
        if g_values is None:
            return (None,)
        half = conjugate(vectors) * g_values[..., None, :]
    else:
        inverse_gaps, is_repeated = adjoints.inverse_gaps(values)
        g_vectors = adjoints.undefined_in(g_vectors, is_repeated)
        if a.dtype.kind == "c":
            slopes = adjoints.turning(g_vectors, vectors)
            g_vectors = adjoints.with_phases_held(g_vectors, vectors, slopes, anchored)
        core = adjoints.with_diagonal(inverse_gaps * matmul(vectors.mT, g_vectors), g_values)
        half = matmul(conjugate(vectors), core)
    whole = matmul(half, vectors.mT)
    whole = whole + hermitian(whole)
    return (lower_half(whole.mT).mT if upper else lower_half(whole),)


def _op(name: str, vectors: bool) -> Op:
    return batched(
        name,
        f"a(n,n) -> (n), (n,{'n' if vectors else 0})",
        promoted(0, then=lambda dtype: (real_dtype(dtype), dtype)),
        [eigh_loops(vectors)],
        _adjoint,
        reads="output" if vectors else "both",
        failure=not_converged("Eigenvalues"),
        error=LinAlgError,
    )


_eigh, _eigvalsh = _op("eigh", vectors=True), _op("eigvalsh", vectors=False)
#: `numpy.linalg.eigh` must choose the same vectors for a traced array as for a plain one.
_numpys_eigh = Op(
    "numpy_eigh",
    lambda a, upper: tuple(np.linalg.eigh(a, "U" if upper else "L")),
    functools.partial(_adjoint, anchored=False),
    signature=Signature("a(n,n) -> (n), (n,n)"),
    reads="output",
)


def _is_upper(uplo: str) -> bool:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {uplo!r}")
    return uplo in "Uu"


@implements(np.linalg.eigh)
def _as_in_numpy(a: ArrayLike, UPLO: str = "L") -> Any:
    return EighResult(*_numpys_eigh(as_array(a, "a"), upper=_is_upper(UPLO)))


@portable(_eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    """The eigenvalues and eigenvectors of Hermitian matrices, as in `numpy.linalg.eigh`.

    Parameters
    ----------
    a : (..., n, n) array_like
        A member with an inf or a NaN gives NaN.
    UPLO : {"L", "U"}
        The triangle that is read. The other's gradient is 0.

    Returns
    -------
    eigenvalues : (..., n) ndarray
        Real, in rising order.
    eigenvectors : (..., n, n) ndarray
        Orthonormal columns. The largest element of each is positive; a near tie goes to the first.

    Raises
    ------
    LinAlgError
        If `a` is not square, or a member does not converge. The message has its batch index.

    Examples
    --------
    >>> values, vectors = eigh([[34, 12], [12, 41]])
    >>> values, vectors
    (array([25., 50.]), array([[ 0.8,  0.6],
           [-0.6,  0.8]]))
    """
    if is_numpys(a):
        return np.linalg.eigh(a, UPLO)  # type: ignore[call-overload]
    return EighResult(*_eigh(as_array(a, "a"), upper=_is_upper(UPLO)))


@implements(np.linalg.eigvalsh)
@portable("a(n,n) -> (n)")
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    """The eigenvalues of Hermitian matrices, in rising order, as in `numpy.linalg.eigvalsh`.

    Parameters
    ----------
    a, UPLO
        As for `eigh`.

    Returns
    -------
    (..., n) ndarray

    Examples
    --------
    >>> eigvalsh([[[2, 1], [1, 2]], [[5, 0], [0, 4]]])
    array([[1., 3.],
           [4., 5.]])
    """
    if is_numpys(a):
        return np.linalg.eigvalsh(a, UPLO)  # type: ignore[call-overload]
    a = as_array(a, "a")
    # An adjoint needs the vectors.
    return (_eigh if is_wrapper(a) else _eigvalsh)(a, upper=_is_upper(UPLO), function="eigvalsh")[0]
