"""Triangular systems."""

from typing import Any

from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Op, Spec, Wanted, portable
from nbops.linalg._dense import backend as _dense_backend
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import cleared, conjugate, outer_gradient, triangle
from nbops.linalg._dense.backend import on_gpu
from nbops.linalg._dense.checks import as_columns, as_matrix, check_finiteness, solution_spec, which_matrix

_TRANS = {0: 0, 1: plan.TRANSPOSED, 2: plan.TRANSPOSED | plan.CONJUGATED}
_TRANS_LETTERS = {"N": 0, "T": 1, "C": 2}
CHECK_BOTH = plan.CHECK_MATRIX | plan.CHECK_RIGHT_SIDE


def transposition(trans: Any) -> int:
    """SciPy's `trans` as the flags of a sweep."""
    try:
        return _TRANS[_TRANS_LETTERS.get(trans, trans)]
    except (KeyError, TypeError):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}") from None


def _result(a: Array, b: Array, *, function: str = "solve_triangular", **params: Any) -> Spec:
    return solution_spec(function, a, b)


def _forward(
    a: Array,
    b: Array,
    *,
    how: int,
    then: int = plan.NO_SWEEP,
    options: int = 0,
    strict: bool = False,
    function: str = "solve_triangular",
    backend: Any = _dense_backend,
) -> Array:
    shape, dtype = solution_spec(function, a, b)
    x, status = backend.solve(a, None, b, shape[:-2], dtype, options, (how, then))
    status = int(status) if options or strict else plan.NO_FAILURE
    check_finiteness(function, status, **{"c" if function == "cho_solve" else "a": a, "b": b})
    if strict and status != plan.NO_FAILURE:
        raise LinAlgError(f"Singular matrix: {which_matrix(status, shape[:-2])} has a zero on its diagonal")
    return x


def _sweep_adjoint(g: Array, x: Array, wanted: bool, a: Array, how: int) -> tuple[Array, Array]:
    """For M x = b, with M what the sweep makes of `a`: b̄ = M⁻ᵀ x̄ and M̄ = -b̄ xᵀ."""
    gb = cleared(sweep(a, g, how=how ^ plan.TRANSPOSED), g, x)
    if not wanted:
        return None, gb
    ga = outer_gradient(gb, x, a.shape, bool(how & plan.TRANSPOSED))
    ga = triangle(ga, lower=bool(how & plan.LOWER), strict=bool(how & plan.UNIT))
    return conjugate(ga) if how & plan.CONJUGATED else ga, gb


def _adjoint(
    g: Array, x: Array, wanted: Wanted, a: Array, b: Array, *, how: int, then: int = plan.NO_SWEEP, **_: Any
) -> Gradients:
    if then == plan.NO_SWEEP:
        return _sweep_adjoint(g, x, wanted[0], a, how)
    late, g = _sweep_adjoint(g, x, wanted[0], a, then)
    early, gb = _sweep_adjoint(g, sweep(a, b, how=how) if wanted[0] else x, wanted[0], a, how)
    return early + late if wanted[0] else None, gb


#: `sweep(a, b, how=flags)` solves with a triangle of `a`, and with `then=flags` once more.
sweep = Op("solve_triangular", _forward, _adjoint, _result, "batched", cuda=on_gpu(_forward))


@portable("a(n,n), b(n,k?) -> (n,k?)")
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
    a = as_matrix("solve_triangular", a, "a")
    columns, is_vector = as_columns("solve_triangular", a, b)
    how = (plan.LOWER if lower else plan.UPPER) | (plan.UNIT if unit_diagonal else 0) | transposition(trans)
    x = sweep(a, columns, how=how, options=CHECK_BOTH if check_finite else 0, strict=not unit_diagonal)
    return x[..., 0] if is_vector else x
