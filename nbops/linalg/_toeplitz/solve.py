"""Toeplitz systems and determinants, and their gradients, in O(n²) time and O(n) memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbops._core import (
    Array,
    Gradients,
    Op,
    Shape,
    Spec,
    Wanted,
    lies_on_gpu,
    portable,
    unrepeated,
    untraced,
)
from nbops._core.op import Example
from nbops._families.batched import ResultRule
from nbops.linalg._dense.checks import in_double, working_dtype
from nbops.linalg._dense.solve import inverse
from nbops.linalg._dense.solve import solve as dense_solve
from nbops.linalg._exp2 import times_exp2
from nbops.linalg._structured import padded, slogdet_op, solve_op
from nbops.linalg._toeplitz import methods
from nbops.linalg._toeplitz.convolution import convolve
from nbops.linalg._toeplitz.diagonal_scaling import diagonal_bits
from nbops.linalg._toeplitz.matrices import sum_diagonals
from nbops.linalg._toeplitz.product import toeplitz_arguments
from nbops.linalg._toeplitz.refinement import in_pieces, written_out
from nbops.linalg._toeplitz.survey import may_be_lopsided

# Up to so many elements in all, one dense solve takes less time than Levinson's method spends in Python.
_DENSE_ELEMENTS = 224**2
# The inverses of small matrices are written out so many elements at a time.
_INVERTED_ELEMENTS = 2**20
_PARAMETERS = "diagonals(d), factors(f,order)"


@portable("c_or_cr[0](n), c_or_cr[1](n), b(n,k?) -> (n,k?)")
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Array:
    """Solve `toeplitz(c, r) @ x = b` in O(n²) time and O(n) memory, as accurately as with pivoting.

    A narrow band goes to banded LU. Otherwise Levinson's recursion is followed by iterative refinement. If
    the residual stays large, as after a zero leading minor, elimination with pivoting takes over. A matrix
    that a batch shares is factored once.

    Parameters
    ----------
    c_or_cr : array_like, or a tuple of two
        The first column, shape (..., n), or it and the first row, as for `toeplitz`.
    b : array_like, shape (n,) or (..., n, k)
    check_finite : bool
        Whether inf and NaN raise `ValueError`. Otherwise they give NaN in the solutions that they touch.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.

    Raises
    ------
    LinAlgError
        If a matrix is singular, or too ill conditioned for every method that fits its size.
    ValueError
        If `c` and `r` differ in length, or `b` does not fit them.

    Examples
    --------
    >>> solve_toeplitz([0, 1, 0.5], [1, 2, 3])
    array([ 3. ,  1.5, -1. ])
    """
    diagonals, b, is_vector, shape = toeplitz_arguments("solve_toeplitz", c_or_cr, b, "b", check_finite)
    if shape[-2] != shape[-1]:
        raise ValueError(f"solve_toeplitz needs c and r of one length, not {shape[-2]} and {shape[-1]}")
    refuse_gpu("solve_toeplitz", diagonals, b)
    if math.prod(shape) <= _DENSE_ELEMENTS and not may_be_lopsided(diagonals):
        x = dense_solve(written_out(diagonals), b)
    else:
        x = toeplitz_solve(b, diagonals, toeplitz_factors(diagonals))
    return x[..., 0] if is_vector else x


def refuse_gpu(function: str, *arrays: Array) -> None:
    if any(map(lies_on_gpu, arrays)):
        raise NotImplementedError(
            f"{function} has no GPU kernel; copy its arguments to the host, "
            "or write the matrix out with linalg.toeplitz"
        )


def _order(diagonals: Array) -> int:
    return (diagonals.shape[-1] + 1) // 2


def _member_cost_ns(n: int) -> float:
    return 0.2 * n * n + 100 * n


#: `order` is the matrices', or 0 for no factors.
_factors_result = ResultRule(
    "toeplitz_factors",
    f"diagonals(d) -> ({methods.FACTOR_ROWS},order)",
    lambda function, diagonals: in_double(working_dtype("solve_toeplitz", diagonals.dtype)),
)


def _factors_cpu(diagonals: np.ndarray, *, order: int) -> np.ndarray:
    distinct, n = unrepeated(diagonals, diagonals.ndim - 1), order
    shape, dtype = _factors_result(diagonals, order=order)
    out = np.empty(distinct.shape[:-1] + shape[-2:], dtype)
    if out.size:
        source, target = distinct.reshape(-1, 2 * n - 1), out.reshape(-1, methods.FACTOR_ROWS, n)

        def factor(some: slice) -> None:
            target[some] = methods.factor(source[some].astype(dtype, copy=False))

        in_pieces(factor, len(source), n, _member_cost_ns(n))
    return out if distinct is diagonals else np.broadcast_to(out, shape)


_factors = _factors_result.op(_factors_cpu, None)


def toeplitz_factors(diagonals: Array) -> Array:
    """The O(n²) part of the work, which solves, the determinant and their adjoints share.

    It is a constant: the ops that take it are differentiated in the diagonals. It is empty for dense LU.
    """
    return _factors(diagonals, order=0 if is_for_dense_lu(diagonals) else _order(diagonals))


def is_for_dense_lu(diagonals: Array) -> bool:
    is_small = methods.is_small(math.prod(diagonals.shape[:-1]), _order(diagonals))
    return is_small and not may_be_lopsided(diagonals)


def _distinct(diagonals: np.ndarray, factors: np.ndarray) -> tuple[Shape, np.ndarray, np.ndarray]:
    """The batch shape without the axes along which a matrix is repeated, and the members, along one axis."""
    diagonals = unrepeated(diagonals, diagonals.ndim - 1)
    own, count = diagonals.shape[:-1], math.prod(diagonals.shape[:-1])
    factors = factors[tuple(map(slice, own))]
    return own, diagonals.reshape(count, -1), factors.reshape(count, *factors.shape[-2:])


def _solve_cpu(
    b: np.ndarray, diagonals: np.ndarray, factors: np.ndarray, spec: Spec
) -> tuple[np.ndarray, np.ndarray]:
    own, diagonals, factors = _distinct(diagonals, factors)
    axes, n = len(spec.shape) - 2, spec.shape[-2]
    # The batch axes along which a matrix is shared join the columns.
    lengths = (1,) * (axes - len(own)) + own
    order = (*sorted(range(axes), key=lambda axis: lengths[axis] == 1), axes + 1, axes)
    arranged = (b if b.shape == spec.shape else np.broadcast_to(b, spec.shape)).transpose(order)
    rows = arranged.reshape(len(diagonals), -1, n)
    x, singular = np.empty(rows.shape, spec.dtype), np.empty(len(rows), np.int8)

    def solve(some: slice) -> None:
        matrices, sides = (np.ascontiguousarray(array[some], spec.dtype) for array in (diagonals, rows))
        x[some], singular[some] = methods.solve_rows(matrices, factors[some], sides)

    in_pieces(solve, len(rows), rows[0].size, 100 * rows[0].size)
    restored = x.reshape(arranged.shape).transpose(sorted(range(axes + 2), key=order.__getitem__))
    return np.ascontiguousarray(restored), singular.reshape(own)


def _solve_transposed(g: Array, diagonals: Array, factors: Array) -> Array:
    """Reversing both its rows and its columns transposes a Toeplitz matrix."""
    return toeplitz_solve(g[..., ::-1, :], diagonals, factors, lenient=True)[..., ::-1, :]


def _project(y: Array, x: Array, wanted: Wanted) -> Gradients:
    """The sums of the diagonals of y xᵀ, which are a correlation."""
    if not x.size:
        return None, None
    return convolve(y.mT[..., ::-1], x.mT, start=0, count=2 * x.shape[-2] - 1, strong=(True, False)), None


def _examples(dtype: np.dtype) -> Iterator[Example]:
    """A definite band, a lopsided one, and a wide matrix with a zero diagonal, which needs pivoting."""
    for n in (8, 300):
        unit, below, above, far = (np.arange(1 - n, n) == lag for lag in (0, -1, 1, n // 2))
        diagonals = np.array([unit + 0.01 * (below + above), unit + 1.1 * below, far + far[::-1]], dtype)
        yield (diagonals, toeplitz_factors(diagonals)), {}


def _solves(dtype: np.dtype) -> Iterator[Example]:
    return (((np.ones(_order(x[0]), dtype), *x), {}) for x, _ in _examples(dtype))


#: `toeplitz_solve(b, diagonals, factors)`
toeplitz_solve: Op = solve_op(
    "solve_toeplitz", _PARAMETERS, _solve_cpu, _solve_transposed, _project, examples=_solves
)


def _slogdet_cpu(diagonals: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own, diagonals, factors = _distinct(diagonals, factors)
    sign, logarithm, n = np.empty(len(factors), factors.dtype), np.empty(len(factors)), _order(diagonals)
    dtype = working_dtype("slogdet", diagonals.dtype)

    def determine(some: slice) -> None:
        sign[some], logarithm[some] = methods.determinants(
            diagonals[some].astype(dtype, copy=False), factors[some]
        )

    in_pieces(determine, len(factors), n, 50 * n)
    return sign.reshape(own), logarithm.reshape(own)


def _project_inverse(diagonals: Array, factors: Array) -> Gradients:
    """The sums of the diagonals of T⁻ᵀ."""
    n, factors = _order(diagonals), untraced(factors)
    if not factors.size:
        members, step = diagonals.reshape(-1, 2 * n - 1), max(1, _INVERTED_ELEMENTS // n**2)
        pieces = (written_out(members[first : first + step]) for first in range(0, len(members), step))
        sums = np.concatenate([sum_diagonals(inverse(piece)) for piece in pieces])
        return sums[:, ::-1].reshape(diagonals.shape), None
    plan = factors[..., methods.PLAN, :].real
    # Solves by FFT leave no small elements that would be worth keeping.
    normwise = bool(np.all(plan[..., methods.ROUTE] == methods.LEVINSON))
    diagonals = diagonals.astype(factors.dtype, copy=False)
    if not plan[..., methods.RATE].any():
        return _inverse_sums(diagonals, factors, normwise), None
    # The diagonally scaled matrix has the same determinant, and an inverse that does not overflow.
    bits, factors = diagonal_bits(plan[..., methods.RATE], n), factors.copy()
    factors[..., methods.PLAN, methods.RATE] = 0
    return times_exp2(_inverse_sums(times_exp2(diagonals, bits), factors, normwise), bits), None


def _inverse_sums(diagonals: Array, factors: Array, normwise: bool) -> Array:
    """From two solves, whatever T's leading minors.

    Let T x = e₀, and let T y be the column that would follow T's last, whose first element is free. Then

        T⁻¹ = L(x) U(1, -y[n-1], ..., -y[1]) + L(y) U(0, x[n-1], ..., x[1]),

    with L and U triangular Toeplitz. Read x and y as polynomials, with y[n] = -1: the sums along the
    diagonals are the coefficients of y x' - x y'.
    """
    n, dtype = _order(diagonals), diagonals.dtype
    unit, following = np.eye(1, n, dtype=dtype)[0], padded(diagonals[..., : n - 1 : -1], 1, 0)
    sides = np.stack((np.broadcast_to(unit, following.shape), following), axis=-1)
    both = toeplitz_solve(sides, diagonals, factors, lenient=True)
    x, y = both[..., 0], both[..., 1]
    # The free element adds a multiple of x to y, which cancels, and with it the digits that x is larger
    # by. Where that is so, y is found again with the element that leaves the least of x in it.
    first, second = untraced(x), untraced(y)
    largest = np.argmax(abs(first), axis=-1, keepdims=True)
    free = -np.take_along_axis(second / np.where(first == 0, 1, first), largest, axis=-1)
    helps = (2 * abs(second + free * first).max(axis=-1) < abs(second).max(axis=-1))[..., None]
    if helps.any():
        side = following + np.where(helps, free, 0) * unit
        y = toeplitz_solve(side[..., None], diagonals, factors, lenient=True)[..., 0]
    x, y = padded(x, 0, 1), padded(y, 0, 1) - np.eye(1, n + 1, n, dtype)[0]
    # Degrees are counted from the middle, which changes nothing but halves the terms that cancel.
    degrees = (np.arange(n + 1) - n / 2).astype(dtype)
    left, right = np.stack((y, x), axis=-2), np.stack((degrees * x, -degrees * y), axis=-2)
    return convolve(left, right, start=1, count=2 * n - 1, strong=(False, False), normwise=normwise)


#: `toeplitz_slogdet(diagonals, factors)`
toeplitz_slogdet = slogdet_op(
    "toeplitz_slogdet", _PARAMETERS, _slogdet_cpu, _project_inverse, examples=_examples
)
