"""The matrix product of plain arrays."""

import numpy as np


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.matmul` of operands that have at least two axes."""
    return np.matmul(a, b)
