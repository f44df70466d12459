"""The solve and the log-determinant, differentiated once for every structure of matrix.

A structure is a matrix A that is linear in a few arrays, its parameters. It supplies the forward work,
and says how a gradient in A falls on the parameters.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._core import (
    Array,
    Gradients,
    Op,
    Shape,
    Signature,
    Spec,
    Wanted,
    as_array,
    batch_shape,
    has_zero,
    on_device_of,
    scale,
)
from nbops._families.batched import ResultRule, at_index, with_optional_axes
from nbops.linalg._dense.adjoints import cleared, log_det_cotangent
from nbops.linalg._dense.checks import promoted, slogdet_dtypes

#: Why a member has no solution. A mask will do for the first.
SINGULAR, ILL_CONDITIONED = 1, 2
_FAILURES = {
    SINGULAR: "Singular matrix: the matrix{} has a pivot that is zero",
    ILL_CONDITIONED: "Ill-conditioned matrix: the matrix{} has no solution "
    "that double precision can vouch for",
}


def failure(at: str, why: int = SINGULAR) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(_FAILURES[why].format(at))


def as_columns(
    function: str, x: Any, name: str, shape: Shape, for_vectors: str | None = None
) -> tuple[Array, bool]:
    """`x` as matrices to the right of a batch of this shape, and whether it was one vector.

    `for_vectors` names the function to suggest for a batch of vectors.
    """
    x = as_array(x, name)
    if not x.ndim or x.shape[max(x.ndim - 2, 0)] != shape[-1]:
        hint = f"; for a batch of vectors, use {for_vectors or f'{name}[..., None]'}"
        raise ValueError(
            f"{function} needs {name} of shape ({shape[-1]},) or (..., {shape[-1]}, k) "
            f"for matrices of shape {shape}, not {x.shape}{hint if x.shape[-1:] == shape[-1:] else ''}"
        )
    if x.ndim > 2 and len(shape) > 2:
        batch_shape(function, (shape, x.shape), (2, 2))
    return (x[:, None], True) if x.ndim == 1 else (x, False)


def _rule(name: str, signature: str, then: Callable[[np.dtype], Any] = np.dtype) -> ResultRule:
    """An input that is named `factors` is a constant, and has no say in the dtype."""
    count = len(Signature(signature).inputs.keys() - {"factors"})
    return ResultRule(name, signature, promoted(*range(count), then=then))


def solve_op(
    name: str,
    parameters: str,
    solve: Callable[..., tuple[np.ndarray, np.ndarray]],
    solve_transposed: Callable[..., Array],
    project: Callable[..., Gradients],
    solve_on_gpu: Callable[..., tuple[Array, Array]] | None = None,
    **fields: Any,
) -> Op:
    """The op `(b, *parameters, lenient=False)` that solves A x = b.

    Since dx = A⁻¹ (db - dA x), the gradient in b is y = A⁻ᵀ g and that in A is -y xᵀ. With `lenient`, as
    for a cotangent, a singular member gives NaN and not an error, and a zero column always gives zeros.

    Parameters
    ----------
    parameters
        Their part of the signature, for matrices of order n.
    solve
        `solve(b, *parameters, spec)` gives x, of that `Spec`, and for each member 0 or its failure.
    solve_transposed
        `solve_transposed(g, *parameters)` gives A⁻ᵀ g by a lenient op.
    project
        `project(y, x, wanted)` gives the gradient of sum(y * (A @ x)) in each parameter.
    solve_on_gpu
        As `solve`, for device arrays, if there is a way.
    """

    rule = _rule(name, f"b(n,k?), {parameters} -> (n,k?)")

    def forward(solve: Callable[..., Any], b: Array, *parameters: Array, lenient: bool = False) -> Array:
        shape, dtype = rule(b, *parameters)
        if 0 in shape:
            return on_device_of(np.empty(shape, dtype), b)
        is_vector = b.ndim == 1
        b, spec = (b[:, None], Spec((*shape, 1), dtype)) if is_vector else (b, Spec(shape, dtype))
        x, singular = solve(b, *parameters, spec)
        if np.count_nonzero(singular):
            singular = np.broadcast_to(singular, spec.shape[:-2])
            if not lenient:
                raise failure(at_index(int(singular.argmax()), singular.shape), int(singular.max()))
            np.copyto(x, np.nan, where=singular[..., None, None] != 0)
        if lenient and has_zero(b):
            np.copyto(x, 0, where=~b.any(axis=-2, keepdims=True))
        return x[..., 0] if is_vector else x

    def adjoint(
        g: Array, x: Array, wanted: Wanted, b: Array, *parameters: Array, lenient: bool = False
    ) -> Gradients:
        y = solve_transposed(g, *parameters)
        if lenient:  # b is itself a cotangent, and the zeros that it gave depend on nothing
            y = cleared(y, b, y)
        if not any(wanted[1:]):
            return (y, *[None] * len(parameters))
        return (y, *project(-y, cleared(x, g, x), wanted[1:]))

    cuda = solve_on_gpu and _all_on_gpu(partial(forward, solve_on_gpu))
    return rule.op(partial(forward, solve), with_optional_axes(adjoint, rule.signature), cuda=cuda, **fields)


def _all_on_gpu(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **params: function(*(on_device_of(x, *inputs) for x in inputs), **params)


def slogdet_op(
    name: str,
    parameters: str,
    slogdet: Callable[..., tuple[np.ndarray, np.ndarray]],
    project_inverse: Callable[..., Gradients],
    on_gpu: bool = False,
    **fields: Any,
) -> Op:
    """The op `(*parameters)` that gives the sign and the logarithm of the modulus of det A.

    `slogdet(*parameters)` does the forward work for a matrix that is not empty, on a GPU too if `on_gpu`.
    `project_inverse(*parameters)` gives the gradient of log det A: A⁻ᵀ, as it falls on the parameters.
    """

    result = _rule(name, f"{parameters} -> (), ()", slogdet_dtypes)

    def is_empty(parameters: tuple[Array, ...]) -> bool:
        sizes = [x.size for x in parameters]
        return 0 in sizes and (0 in result(*parameters)[0].shape or not any(sizes))

    def cpu(*parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        sign, logarithm = (np.empty(*spec) for spec in result(*parameters))
        sign[...], logarithm[...] = (1, 0) if is_empty(parameters) else slogdet(*parameters)
        return sign[()], logarithm[()]

    def cuda(*parameters: Array) -> tuple[Array, ...]:
        values: tuple[Any, ...] = (1, 0) if is_empty(parameters) else slogdet(*parameters)
        specs = result(*parameters)
        return tuple(
            np.broadcast_to(on_device_of(x, *parameters), s.shape).astype(s.dtype)
            for x, s in zip(values, specs)
        )

    def adjoint(
        g: tuple[Array, Array], out: tuple[Array, Array], wanted: Wanted, *parameters: Array
    ) -> Gradients:
        g_log = log_det_cotangent(*g, out[0])
        if g_log is None or is_empty(parameters):
            return (None,) * len(parameters)
        g_log, slopes = np.expand_dims(g_log, -1), zip(wanted, project_inverse(*parameters))
        return tuple(scale(g_log, slope) if want and slope is not None else None for want, slope in slopes)

    return result.op(cpu, adjoint, cuda=cuda if on_gpu else None, **fields)


def slogdet_of_pivots(pivots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sign and the log of the modulus of the product along the last axis, in double precision."""
    pivots = pivots.astype(np.promote_types(pivots.dtype, np.float64), "C", copy=False)
    with np.errstate(all="ignore"):
        sign, logarithm = np.sign(np.sign(pivots).prod(axis=-1)), np.log(abs(pivots)).sum(axis=-1)
    if not has_zero(pivots):
        return sign, logarithm
    # What follows a zero pivot is NaN.
    singular = ~pivots.all(axis=-1)
    return np.where(singular, 0, sign), np.where(singular, -np.inf, logarithm)


def row_products(y: Array, x: Array) -> Array:
    """The diagonal of y xᵀ, for a cotangent y."""
    products = scale(y, x)
    return products[..., 0] if products.shape[-1] == 1 else np.sum(products, axis=-1)


def shifted(x: Array, places: int, axis: int = -1) -> Array:
    """`x` moved later along the last axis or the one before it, with zeros coming in."""
    kept = max(x.shape[axis] - places, 0)
    return padded(x[..., :kept] if axis == -1 else x[..., :kept, :], x.shape[axis] - kept, 0, axis)


def padded(x: Array, before: int, after: int, axis: int = -1) -> Array:
    """`x` between zeros along a negative axis."""
    shapes = ((*x.shape[:axis], count, *x.shape[x.ndim + axis + 1 :]) for count in (before, after))
    first, last = (np.zeros(shape, x.dtype) for shape in shapes)
    return np.concatenate((first, x, last), axis)
