"""Periodic covariances for `Circulant`."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Shape, as_operand, as_shape, portable, real_result_type, shape_of
from nbops.linalg._structured import padded


@portable("length_scale(...), power(...), zero_inflation(...) -> (...)")
def exponential_power_kernel(
    grid_shape: Shape | int, length_scale: ArrayLike, power: ArrayLike = 2, zero_inflation: ArrayLike = 0
) -> Array:
    """The kernel exp(-Σ abs(distance / length_scale)^power / power), summed over a periodic grid's axes.

    Along an axis of n points, point i is at the distance min(i, n - i) / (n - 1) from point 0. This is the
    definition of TensorFlow's `exponential_power_convolution_kernel`.

    Parameters
    ----------
    grid_shape : tuple of int
    length_scale : scalar or array_like, shape (len(grid_shape),)
        A fraction of the grid's extent.
    power : scalar
        2 is a Gaussian kernel, and 1 a Matérn kernel of order 1/2.
    zero_inflation : scalar
        The kernel is scaled by 1 - zero_inflation, except at point 0. A long length scale with a power
        above 1 needs some to be positive definite.

    Returns
    -------
    ndarray, shape grid_shape
        1 at point 0. Give it to `Circulant`, with `ndim=len(grid_shape)`.

    Raises
    ------
    ValueError
        If the grid has no axis or no point, or another argument has the wrong shape.

    Examples
    --------
    >>> np.log(exponential_power_kernel((5,), 0.25, power=1))
    array([ 0., -1., -2., -2., -1.])
    """
    grid = as_shape(grid_shape, "grid_shape", minimum=1)
    if not grid:
        raise ValueError("grid_shape must have at least one axis, not ()")
    scales = _checked(length_scale, "length_scale", (), (1,), (len(grid),))
    power, inflation = _checked(power, "power", ()), _checked(zero_inflation, "zero_inflation", ())
    dtype = real_result_type("exponential_power_kernel", scales, power, inflation)
    origin = np.zeros(grid, bool)
    origin.flat[0] = True
    scales, exponent = scales * np.ones(len(grid), dtype), np.zeros((), dtype)
    for axis, n in enumerate(grid):
        # The distance 0 is left out of the power, whose derivatives are NaN there.
        steps = np.arange(1, n)
        distances = (np.minimum(steps, n - steps) / max(1, n - 1)).astype(dtype)
        exponent = exponent[..., None] + padded(abs(distances / scales[axis]) ** power, 1, 0)
    return np.where(origin, 1, (1 - inflation) * np.exp(-exponent / power))


def _checked(x: ArrayLike, name: str, *shapes: Shape) -> Array:
    x = as_operand(x, name)
    if shape_of(x) not in shapes:
        raise ValueError(f"{name} must have the shape {shapes[-1]}, not {shape_of(x)}")
    return x
