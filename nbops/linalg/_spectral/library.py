"""The kernels' work through NumPy's functions: LAPACK and BLAS for a large matrix, and CuPy on a GPU.

Each function gives its op's results, with the kernels' conventions, and then a status.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import Array, is_device_array, on_device_of
from nbops._families.batched.driver import Task
from nbops._families.batched.protocol import NO_FAILURE
from nbops.linalg._dense.adjoints import conjugate, hermitian
from nbops.linalg._spectral._cpu.expm import (
    BALANCED,
    BALANCING_SWEEPS,
    COEFFICIENTS,
    DEGREE,
    HEAVIEST,
    LARGEST,
    REACH,
)

Results = tuple[Any, ...]


def _anchor_rows(vectors: Array) -> Array:
    """Of the element in each column that is made positive: the largest, with earlier ones favoured.

    The weights are irrational, so that the vectors of a matrix with a symmetry do not sit where this jumps.
    """
    rows = np.arange(vectors.shape[-2])[:, None]
    return np.argmax(abs(vectors) * np.sqrt(1 - rows / (np.pi * len(rows))), axis=-2)[..., None, :]


def anchors(vectors: Array) -> Array:
    return _anchor_rows(vectors) == np.arange(vectors.shape[-2])[:, None]


def _phases(vectors: Array) -> Array:
    anchor = np.take_along_axis(vectors, _anchor_rows(vectors), -2)
    return anchor / abs(anchor)


def _on_finite_members(function: Callable[..., Results]) -> Callable[..., Results]:
    """A member with an inf or a NaN, on which LAPACK may raise or hang, goes as 0 and comes back as NaN."""

    def run(task: Task, *inputs: Array, most_sweeps: int = 0, **params: Any) -> Results:
        a, *others = (on_device_of(x, *inputs).astype(task.dtype, copy=False) for x in inputs)
        a, *others = (np.broadcast_to(x, task.batch + x.shape[-2:]) for x in (a, *others))
        finite = np.isfinite(a).all(axis=(-2, -1))
        is_sound = not is_device_array(a) and finite.all()
        inputs = a if is_sound else np.where(finite[..., None, None], a, 0), *others
        compute = functools.partial(function, [y.stacked[1:] for y in task.outputs], **params)
        with np.errstate(all="ignore"):
            try:
                results = list(compute(*inputs))
            except np.linalg.LinAlgError:
                return *(np.empty(y.shape, y.dtype) for y in task.outputs), _first_failure(compute, inputs)
        for i, y in enumerate(results):
            if not is_sound and y.dtype.kind != "i":
                y = np.where(finite.reshape(finite.shape + (1,) * (y.ndim - finite.ndim)), y, np.nan)
            results[i] = y.astype(task.outputs[i].dtype, order="C", copy=False)
        return *results, NO_FAILURE

    return run


def _first_failure(compute: Callable[..., Results], inputs: tuple[Array, ...]) -> int:
    """NumPy does not say which member did not converge."""
    for position, index in enumerate(np.ndindex(inputs[0].shape[:-2])):
        try:
            compute(*(x[index] for x in inputs))
        except np.linalg.LinAlgError:
            return position
    return 0


def _nothing(a: Array, core: tuple[int, ...]) -> Array:
    """A result that was not asked for."""
    return on_device_of(np.empty(a.shape[:-2] + core, a.dtype), a)


def eigh(task: Task, a: Array, upper: bool, **_: Any) -> Results:
    """What is not read need not be finite."""
    if is_device_array(a) or not np.isfinite(a).all():
        a = np.triu(a) if upper else np.tril(a)
        a = np.where(np.eye(a.shape[-1], dtype=bool), a.real, a) if a.dtype.kind == "c" else a
    return _eigh(task, a, uplo="U" if upper else "L")


@_on_finite_members
def _eigh(cores: list[Any], a: Array, uplo: Any) -> Results:
    if 0 in cores[1]:
        return np.linalg.eigvalsh(a, uplo), _nothing(a, cores[1])
    values, vectors = np.linalg.eigh(a, uplo)
    vectors *= conjugate(_phases(vectors))
    return values, vectors


@_on_finite_members
def svd(cores: list[Any], a: Array) -> Results:
    (k,), u_core, vh_core = cores
    if 0 in u_core and 0 in vh_core:
        return np.linalg.svd(a, compute_uv=False), _nothing(a, u_core), _nothing(a, vh_core)
    u, values, vh = np.linalg.svd(a, full_matrices=max(u_core[1], vh_core[0]) > k)
    if k:
        phases = _phases(vh[..., :k, :].mT)
        u[..., :k] *= phases
        vh[..., :k, :] *= conjugate(phases).mT
    return values, u, vh


@_on_finite_members
def qr(cores: list[Any], a: Array) -> Results:
    if 0 in cores[0]:
        return _nothing(a, cores[0]), np.linalg.qr(a, "r")
    return tuple(np.linalg.qr(a, "complete" if cores[0][1] > min(a.shape[-2:]) else "reduced"))


def _truncated(a: Array, rcond: Any) -> Results:
    """Uᴴ and V S⁺, with zeros for what is cut off; the rank; and S."""
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    kept = values[..., None] > rcond * values[..., :1, None]
    inverse = np.where(kept, vh / values[..., None], 0)
    return np.where(kept, hermitian(u), 0), hermitian(inverse), kept.sum(axis=(-2, -1)), values


@_on_finite_members
def pinv(cores: list[Any], a: Array, cutoffs: Array, rcond: float) -> Results:
    uh, inverse, rank, values = _truncated(a, cutoffs.real)
    return inverse @ uh, _nothing(a, cores[1]).real, rank, values


@_on_finite_members
def lstsq(cores: list[Any], a: Array, b: Array, rcond: float) -> Results:
    batch, (columns,) = a.shape[:-2], cores[1]
    # LAPACK's driver does not form the vectors. It would spread a NaN to other columns of b.
    if is_device_array(a) or not np.isfinite(b).all():
        uh, inverse, rank, values = _truncated(a, rcond)
        x = inverse @ (uh @ b)
    else:
        x, _, rank, values = zip(*(np.linalg.lstsq(a[i], b[i], rcond) for i in np.ndindex(batch)))
        x, rank, values = (np.reshape(y, batch + np.shape(y[0])) for y in (x, rank, values))
    return x, np.sum(abs(b[..., :columns] - a @ x[..., :columns]) ** 2, axis=-2), rank, values


def _norm(a: Array) -> Array:
    return abs(a).sum(axis=-2, keepdims=True).max(axis=-1, keepdims=True)


def _balancing(a: Array) -> Array:
    """The factors that make W⁻¹ A W. All rows move at once here, so each goes half of the way."""
    sizes, weights = abs(a), np.ones_like(a.real[..., :1, :])
    for _ in range(4 * BALANCING_SWEEPS):
        balanced = np.maximum(sizes * (weights / weights.mT), BALANCED)
        change = (balanced.max(axis=-1) / balanced.max(axis=-2))[..., None, :] ** 0.25
        weights = np.clip(weights * change, 1 / HEAVIEST, HEAVIEST)
    weights = np.exp2(np.rint(np.log2(weights)))
    return weights / weights.mT


@_on_finite_members
def expm(cores: list[Any], a: Array) -> Results:
    """The method of `_cpu.expm`, in which the host reads the greatest number of squarings."""
    if not (is_huge := _norm(a) >= LARGEST).any():
        return (_exponential(a),)
    factors = np.where(is_huge, _balancing(a), 1)
    return (_exponential(a * factors) * factors.mT,)


def _exponential(a: Array) -> Array:
    eye, exponents = np.eye(a.shape[-1], dtype=bool), np.diagonal(a, 0, -2, -1)[..., None]
    is_upper, is_lower = (~np.any(x, axis=(-2, -1), keepdims=True) for x in (np.tril(a, -1), np.triu(a, 1)))
    shrink = np.exp2(-np.ceil(np.log2(np.maximum(_norm(a / LARGEST), 1))))
    a = a * shrink
    powers = [a, square := a @ a, square @ a, square @ square]
    size = np.maximum(_norm(powers[2]) ** (1 / 3), _norm(powers[3]) ** (1 / 4))
    t = np.exp2(-np.ceil(np.log2(np.maximum(size / REACH, 1))))
    for k, power in enumerate(powers, 1):
        power *= t**k
    f: Any = None
    for k in range(DEGREE - 4, -1, -4):
        terms = sum(COEFFICIENTS[k + i] * powers[i - 1] for i in range(4, 0, -1))
        f = terms if f is None else powers[3] @ f + terms
    t, is_exact = np.where(is_upper & is_lower, 1, t * shrink), is_upper | is_lower
    diagonal, ones = np.diagonal(f, 0, -2, -1)[..., None], ~is_exact
    while True:
        diagonal = np.where(is_exact, np.exp(t * exponents), diagonal)
        is_small = ones & ((t == 1) | (abs(diagonal + 1) < 0.5))
        f, ones = np.where(eye, diagonal + is_small, f), ones & ~is_small
        if not (t < 1).any():
            return f
        f, t = np.where(t < 1, f @ f + (1.0 * ones + ones.mT) * f, f), np.minimum(2 * t, 1)
        diagonal = np.diagonal(f, 0, -2, -1)[..., None]
