"""Triangular systems."""

from typing import Any

from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Op, Wanted, as_array, is_symbol, portable
from nbops._families.batched import batched
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import cleared, conjugate, outer_gradient, triangle
from nbops.linalg._dense.backend import sweep_loops
from nbops.linalg._dense.checks import as_flag, promoted

_TRANS = {0: 0, 1: plan.TRANSPOSED, 2: plan.TRANSPOSED | plan.CONJUGATED}
_TRANS_LETTERS = {"N": 0, "T": 1, "C": 2}


def transposition(trans: Any) -> int:
    """SciPy's `trans` as the flags of a sweep."""
    trans = trans.constant() if is_symbol(trans) else trans
    try:
        return _TRANS[_TRANS_LETTERS.get(trans, trans)]
    except (KeyError, TypeError):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}") from None


def sweep(a: Array, b: Array, how: int) -> Array:
    """Solve with the triangle of `a` that the flags describe, whatever its diagonal."""
    return _solve_triangular(a, b, sweeps=(how, plan.NO_SWEEP), strict=False)


def _sweep_adjoint(g: Array, x: Array, wanted: bool, a: Array, how: int) -> tuple[Any, Array]:
    """For M x = b, with M what the sweep makes of `a`: b̄ = M⁻ᵀ x̄ and M̄ = -b̄ xᵀ."""
    gb = cleared(sweep(a, g, how=how ^ plan.TRANSPOSED), g, x)
    if not wanted:
        return None, gb
    ga = outer_gradient(gb, x, a.shape, bool(how & plan.TRANSPOSED))
    ga = triangle(ga, lower=bool(how & plan.LOWER), strict=bool(how & plan.UNIT))
    return conjugate(ga) if how & plan.CONJUGATED else ga, gb


def _adjoint(
    g: Array, x: Array, wanted: Wanted, a: Array, b: Array, sweeps: tuple[int, int] = plan.LU_SWEEPS, **_: Any
) -> Gradients:
    how, then = sweeps
    if then == plan.NO_SWEEP:
        return _sweep_adjoint(g, x, wanted[0], a, how)
    late, g = _sweep_adjoint(g, x, wanted[0], a, then)
    early, gb = _sweep_adjoint(g, sweep(a, b, how=how) if wanted[0] else x, wanted[0], a, how)
    return early + late if wanted[0] else None, gb


def sweep_op(name: str, matrix: str) -> Op:
    """The op `(a, b, sweeps=(how, then))`, which solves with one or two triangles of `a`."""
    return batched(
        name,
        f"{matrix}(n,n), b(n,k?) -> (n,k?)",
        promoted(0, 1),
        [sweep_loops(matrix)],
        _adjoint,
        failure=lambda at: LinAlgError(f"Singular matrix: the matrix{at} has a zero on its diagonal"),
        finite=[matrix, "b"],
    )


_solve_triangular = sweep_op("solve_triangular", "a")


@portable(_solve_triangular)
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` for triangular matrices, as `scipy.linalg.solve_triangular` does.

    Parameters
    ----------
    a : (..., n, n) array_like
        Only the triangle that `lower` names is used, and the other's gradient is 0.
    b : (n,) or (..., n, k) array_like
    trans : {0, 1, 2, 'N', 'T', 'C'}
        Solve with `a`, its transpose or its conjugate transpose.
    lower, unit_diagonal : bool
        With `unit_diagonal`, the diagonal is taken to be ones.
    overwrite_b : bool
        Ignored.
    check_finite : bool
        Raise `ValueError` for an inf or a NaN.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.

    Raises
    ------
    LinAlgError
        If a diagonal has a zero.

    Examples
    --------
    >>> solve_triangular([[2, 0], [1, 4]], [2, 9], lower=True)
    array([1., 2.])
    """
    how = (plan.LOWER if lower else plan.UPPER) | (plan.UNIT if unit_diagonal else 0) | transposition(trans)
    a, b, check = as_array(a, "a"), as_array(b, "b"), as_flag(check_finite)
    return _solve_triangular(a, b, sweeps=(how, plan.NO_SWEEP), check=check, strict=not unit_diagonal)
