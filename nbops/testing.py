"""Check derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import Array, as_array, as_integer
from nbops.autodiff import vjp
from nbops.autodiff.labelled import labelled_like
from nbops.autodiff.tree import leaves, map_leaves, with_leaves

__all__ = ["check_grads"]

# No one step suits every function, so a derivative passes if it agrees at any of these multiples.
_STEP_FACTORS = (1.0, 0.1, 10.0, 1e-2, 1e-3, 1e-4, 1e-5)
# The rounding error of a function's value that is allowed for, in units of its epsilon.
_NOISE = 8


def check_grads(
    f: Callable[..., Any], args: Sequence[Any], order: int = 1, *, rtol: float | None = None, seed: int = 0
) -> None:
    """Check the derivatives of `f` at `args` against finite differences.

    Each leaf of the result is checked against each leaf of the arguments along random directions, so
    a large gradient does not hide a wrong small one. Choose a point near which `f` is smooth.

    Parameters
    ----------
    f
        Takes and returns arrays, or nested containers of them.
    args
        The arguments, all of them floating-point arrays or nested containers of those.
    order
        The highest derivative to check.
    rtol
        By default 1e-7 in double precision and 2e-3 in single.
    seed
        Chooses the directions.

    Raises
    ------
    AssertionError
        If they disagree. The message names the order, the result and the argument.
    ValueError
        If there is no floating-point argument, or no finite result.

    Examples
    --------
    >>> check_grads(lambda x, y: np.sin(x) * y, (np.array([0.5, 2.0]), 3.0), order=2)
    """
    order, rng = as_integer(order, "order", minimum=1), np.random.default_rng(seed)
    point = tuple(args)
    for derivative in range(1, order + 1):
        out, pullback = vjp(f, *point)
        with np.errstate(all="ignore"):  # a step may leave the domain; a smaller one is then tried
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
    pullback: Callable[[Any], Any],
    rng: np.random.Generator,
    rtol: float | None,
    derivative: int,
) -> None:
    xs = [as_array(x, "an argument") for x in leaves(point)]
    weights = {
        i: _direction(rng, y) * np.isfinite(y) for i, y in enumerate(leaves(out)) if y.dtype.kind in "fc"
    }
    if not xs or not weights or all(w.size and not w.any() for w in weights.values()):
        raise ValueError("there is nothing to check: f needs a floating-point argument and a finite result")
    unused = [None] * len(leaves(out))
    gradients = {i: leaves(pullback(with_leaves(out, _replaced(unused, i, w)))) for i, w in weights.items()}
    eps = max(float(np.finfo(array.dtype).eps) for array in (*xs, *weights.values()))
    tolerance = rtol if rtol is not None else 1e-7 if eps < 1e-10 else 2e-3
    usual_step = eps**0.2  # balances the rounding against the error of a fourth-order formula
    # Under a shorter step the function may not move at all, and a wrong adjoint of 0 would pass.
    steps = [factor * usual_step for factor in _STEP_FACTORS if factor * usual_step > eps**0.55]

    for j, x in enumerate(xs):
        v = _direction(rng, x) * np.where(np.isfinite(x), np.maximum(abs(x), 1), 0)
        failures = dict.fromkeys(weights, "")
        for step in steps:
            # f gets copies, since it may write to its arguments.
            nearby = (_replaced(xs, j, x + k * step * v) for k in (-2, -1, 1, 2))
            points = (map(labelled_like, leaves(point), (z.copy()[()] for z in near)) for near in nearby)
            values = [leaves(f(*with_leaves(point, near))) for near in points]
            for i in list(failures):
                far_below, below, above, far_above = (_weighted(value[i], weights[i]) for value in values)
                numeric = np.sum(8 * (above - below) - (far_above - far_below)) / (12 * step)
                terms = _weighted(gradients[i][j], v)
                noise = _NOISE * eps * _norm(below) / max(step, usual_step)
                if abs(terms.sum() - numeric) <= tolerance * _norm(terms) + noise < np.inf:
                    del failures[i]
                elif not failures[i]:
                    failures[i] = f"{terms.sum():.10g} by the adjoint, {numeric:.10g} by finite differences"
            if not failures:
                break
        for i, figures in failures.items():
            raise AssertionError(
                f"derivative {derivative} of result leaf {i} in argument leaf {j} is {figures}"
            )


def _replaced(items: list[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


def _weighted(values: Array, weights: np.ndarray) -> np.ndarray:
    """The terms of the real inner product, in double precision. A weight of 0 hides inf and NaN."""
    return (np.where(weights != 0, values, 0) * (weights + np.float64(0))).real


def _norm(terms: np.ndarray) -> float:
    return np.hypot.reduce(terms.ravel(), initial=0)
