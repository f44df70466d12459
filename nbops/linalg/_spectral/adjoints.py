"""Pieces that the adjoints share: what to do at repeated values, and with the phases of complex vectors.

Cotangents follow JAX: that of a complex matrix is the conjugate of the one in the papers that are cited.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, all_members, scale, untraced
from nbops._core.scale import has_nan
from nbops.autodiff.seeds import ARE_FOREIGN
from nbops.autodiff.tape import as_tuple
from nbops.linalg._spectral.library import anchors


def holds_anywhere(mask: Array) -> bool:
    return bool(all_members(mask).any())


def resolution(dtype: np.dtype) -> float:
    """A quotient by a relative gap of this size is left with a fifth of its digits."""
    return float(np.finfo(dtype).eps) ** 0.8


def reciprocal(x: Array, values: Array) -> tuple[Array, Array]:
    """1 / x for a matrix of sums or gaps, and where x counts as 0. `undefined_in` must guard those places.

    They get a number of ordinary size. With a 0 there, that guard's NaN would not reach a tangent.
    """
    sizes = abs(untraced(values))[..., None]
    peak = np.maximum(sizes[..., :1, :], sizes[..., -1:, :])  # they are in order
    is_zero = abs(untraced(x)) <= resolution(values.dtype) * peak
    return 1 / np.where(is_zero, np.where(peak > 0, peak, 1), x), is_zero


def inverse_gaps(values: Array) -> tuple[Array, Array]:
    """The matrix of 1 / (values[j] - values[i]), with 0 on its diagonal; and which values are repeated."""
    inverse, are_equal = reciprocal(values[..., None, :] - values[..., :, None], values)
    return np.where(np.eye(values.shape[-1], dtype=bool), 0, inverse), are_equal.sum(axis=-1) > 1


def undefined_in(g: Array, columns: Array) -> Array:
    """The cotangent of vectors, with NaN where it reaches one that has no derivative. This is a pole."""
    if not holds_anywhere(columns):
        return g
    slopes = np.where(columns[..., None, :], np.nan, 1).astype(g.real.dtype)
    return g * slopes if ARE_FOREIGN.get() else scale(g, slopes)


def rounding_of(values: Array) -> Array:
    return 4 * values.shape[-1] * float(np.finfo(values.dtype).eps) * abs(values)


def mean_over(ties: Array, g: Array) -> Array:
    return np.sum(np.where(ties, g[..., None, :], 0), axis=-1) / ties.sum(axis=-1).astype(g.dtype)


def shared_by_ties(g: Array, values: Array) -> Array:
    """Sorted values are extrema, whose ties share the gradient equally. It then depends on no basis."""
    values = untraced(values)
    rounding = rounding_of(values)
    if not holds_anywhere(abs(values[..., 1:] - values[..., :-1]) <= rounding[..., 1:]):
        return g
    ties = abs(values[..., None, :] - values[..., :, None]) <= rounding[..., None]
    return np.where(np.isfinite(values), mean_over(ties, g), g)


def turning(g: Array, vectors: Array) -> Array:
    """For each complex column, minus the slope of the loss in its phase."""
    return np.sum(g * vectors, axis=-2).imag


def with_free_phases(g: Array, slopes: Array, *others: Array) -> Array:
    """NaN where the loss depends on a phase that follows no known rule."""
    noise = np.sqrt(resolution(g.dtype)) * sum(abs(untraced(x)).sum(axis=-2) for x in (g, *others))
    return g + np.where(abs(untraced(slopes)) > noise, np.nan, 0)[..., None, :].astype(g.dtype)


def with_phases_held(g: Array, vectors: Array, slopes: Array, anchored: bool, *others: Array) -> Array:
    """A cotangent that does not depend on the phases, as the usual formulas need. `slopes` are `turning`'s.

    An anchor a stays real, so its vector turns by -Im(da) / a beyond what those formulas assume. If the
    phases are another library's choice, a loss that depends on them has no known derivative. `others` are
    further cotangents that went into the slopes.
    """
    if not anchored:
        return with_free_phases(g, slopes, *others)
    mask = anchors(untraced(vectors))
    anchor = np.sum(np.where(mask, vectors.real, 0), axis=-2)
    return g - np.where(mask, (slopes / anchor)[..., None, :], 0) * 1j


def with_diagonal(matrices: Array, diagonal: Array | None) -> Array:
    """Added to it."""
    if diagonal is None:
        return matrices
    return matrices + np.where(np.eye(diagonal.shape[-1], dtype=bool), diagonal[..., None], 0)


def sparing_unused_members(adjoint: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """A member whose cotangents are all 0 gets 0 in place of NaN. The gradients must be matrices.

    At a pole, the tape then asks whether a mask made those zeros. Another library's cannot be asked, so only
    a member whose result is not finite is spared.
    """

    @functools.wraps(adjoint)
    def sparing(g: Any, out: Any, *args: Any, **params: Any) -> Gradients:
        def spared(gradient: Array) -> Array:
            axes, is_unused = gradient.ndim - 2, np.isnan(untraced(gradient))

            def throughout(mask: Array) -> Array:
                return np.all(mask, axis=tuple(range(axes, mask.ndim)))[..., None, None]

            for part in (x for x in as_tuple(g) if x is not None):
                is_unused = is_unused & throughout(untraced(part) == 0)
            if ARE_FOREIGN.get() and type(out) is tuple:
                is_unused = is_unused & ~throughout(np.isfinite(untraced(out[0])))
            return np.where(is_unused, 0, gradient)

        gradients = adjoint(g, out, *args, **params)
        return tuple(x if x is None or not has_nan(all_members(x)) else spared(x) for x in gradients)

    return sparing
