"""The measure by which solves are judged."""

import numpy as np


def backward_error(a, x, b):
    """The largest ‖b - A x‖ / (‖A‖ ‖x‖ + ‖b‖) of any column, with the residual in extended precision."""
    a, x, b = (np.asarray(m, np.promote_types(x.dtype, np.longdouble)) for m in (a, x, b))
    norm = abs(a).sum(axis=-1).max(axis=-1, keepdims=True)
    return float(np.max(abs(b - a @ x).max(axis=-2) / (norm * abs(x).max(axis=-2) + abs(b).max(axis=-2))))


def assert_as_stable_as_lapack(a, x, b):
    budget = max(4 * backward_error(a, np.linalg.solve(a, b), b), a.shape[-1] * np.finfo(x.dtype).eps)
    assert backward_error(a, x, b) <= budget


def random_array(rng, shape, dtype):
    real, imaginary = rng.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
