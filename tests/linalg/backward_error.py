"""The measure by which solves are judged."""

import numpy as np


def in_double(x):
    return np.asarray(x, np.result_type(np.asarray(x), np.float64))


def leading_part(x, axis, bits):
    """`x` rounded to so many bits of the largest element along `axis`."""
    unit = np.ldexp(1.0, np.frexp(abs(x).max(axis=axis, keepdims=True))[1] - bits)
    return np.round(x / unit) * unit


def residual(a, x, b):
    """b - a @ x, as if with 20 more bits than a double has, on any machine.

    Products of the leading parts are whole multiples of one unit, and too small for their sums to round.
    """
    (a, x, b), bits = map(in_double, (a, x, b)), (52 - np.shape(a)[-1].bit_length()) // 2
    a_high, x_high = leading_part(a, -1, bits), leading_part(x, -2, bits)
    return b - a_high @ x_high - a_high @ (x - x_high) - (a - a_high) @ x


def backward_error(a, x, b):
    """The largest ‖b - A x‖ / (‖A‖ ‖x‖ + ‖b‖) of any column."""
    a, x, b = map(in_double, (a, x, b))
    size = abs(a).sum(axis=-1).max(axis=-1, keepdims=True) * abs(x).max(axis=-2) + abs(b).max(axis=-2)
    return float(np.max(abs(residual(a, x, b)).max(axis=-2) / size))


def assert_as_stable_as_lapack(a, x, b):
    budget = max(4 * backward_error(a, np.linalg.solve(a, b), b), a.shape[-1] * np.finfo(x.dtype).eps)
    assert backward_error(a, x, b) <= budget


def random_array(rng, shape, dtype):
    real, imaginary = rng.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
