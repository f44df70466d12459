"""Check derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import as_array, as_integer
from nbops.autodiff import vjp
from nbops.autodiff.tree import leaves, map_leaves, with_leaves

__all__ = ["check_grads"]

# No one step suits every function, so a derivative passes if it agrees at any of these multiples.
_STEP_FACTORS = (1.0, 0.1, 10.0, 0.01, 0.001)
# The rounding error of a function's value that is allowed for, in units of its epsilon.
_NOISE = 8


def check_grads(
    f: Callable[..., Any], args: Sequence[Any], order: int = 1, *, rtol: float | None = None, seed: int = 0
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` agree with finite differences.

    Each leaf of the result is checked against each leaf of the arguments along random directions, so
    a large gradient does not hide a wrong small one. Choose a point near which `f` is smooth.

    Parameters
    ----------
    args
        The arguments, all of them floating-point arrays or nested containers of those.
    order
        The highest derivative to check.
    rtol
        By default 1e-7 in double precision and 2e-3 in single.

    Examples
    --------
    >>> check_grads(lambda x, y: np.sin(x) * y, (np.array([0.5, 2.0]), 3.0), order=2)
    """
    order, rng = as_integer(order, "order", minimum=1), np.random.default_rng(seed)
    point = tuple(args)
    for derivative in range(1, order + 1):
        out, pullback = vjp(f, *point)
        _check_pullback(f, point, out, pullback, rng, rtol, derivative)
        # The next order checks the pullback in its cotangent too, which is how Hessians use it.
        f, point = _pulled_back(f), (point, map_leaves(lambda y: _direction(rng, y), out))


def _pulled_back(f: Callable[..., Any]) -> Callable[..., Any]:
    return lambda args, g: vjp(f, *args)[1](g)


def _direction(rng: np.random.Generator, like: np.ndarray) -> np.ndarray:
    real, imaginary = rng.uniform(0.5, 1, (2, *like.shape)) * rng.choice([-1, 1], (2, *like.shape))
    dtype = np.result_type(like.dtype, 0.0)
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def _check_pullback(
    f: Callable[..., Any],
    point: tuple[Any, ...],
    out: Any,
    pullback: Callable[..., Any],
    rng: np.random.Generator,
    rtol: float | None,
    derivative: int,
) -> None:
    xs = [as_array(x, "an argument") for x in leaves(point)]
    ys = {i: y for i, y in enumerate(leaves(out)) if y.dtype.kind in "fc"}
    if not xs or not ys:
        raise ValueError("there is nothing to check: f needs a floating-point argument and result")
    weights = {i: _direction(rng, y) * np.isfinite(y) for i, y in ys.items()}
    zeros = [np.zeros_like(y) for y in leaves(out)]
    gradients = {
        i: leaves(pullback(with_leaves(out, [*zeros[:i], w, *zeros[i + 1 :]]))) for i, w in weights.items()
    }
    eps = max(float(np.finfo(array.dtype).eps) for array in (*xs, *ys.values()))
    tolerance = rtol if rtol is not None else 1e-7 if eps < 1e-10 else 2e-3

    for j, x in enumerate(xs):
        v, failures = _direction(rng, x) * np.isfinite(x), dict.fromkeys(ys, "")
        for factor in _STEP_FACTORS:
            step = factor * eps**0.2
            moved = [
                leaves(f(*with_leaves(point, [*xs[:j], (x + k * step * v).astype(x.dtype), *xs[j + 1 :]])))
                for k in (-2, -1, 1, 2)
            ]
            for i in list(failures):
                terms = [
                    np.where(weights[i] != 0, values[i], 0) * (weights[i] + np.float64(0)) for values in moved
                ]
                numeric = np.sum(8 * (terms[2] - terms[1]) - (terms[3] - terms[0])).real / (12 * step)
                products = gradients[i][j] * (v + np.float64(0))
                noise = _NOISE * eps * np.linalg.norm(terms[1].ravel()) / (max(factor, 1) * eps**0.2)
                if (
                    abs(products.sum().real - numeric)
                    <= tolerance * np.linalg.norm(products.ravel()) + noise
                    < np.inf
                ):
                    del failures[i]
                elif not failures[i]:
                    failures[i] = (
                        f"{products.sum().real:.10g} by the adjoint, {numeric:.10g} by finite differences"
                    )
            if not failures:
                break
        for i, figures in failures.items():
            raise AssertionError(
                f"derivative {derivative} of result leaf {i} in argument leaf {j} is {figures}"
            )
