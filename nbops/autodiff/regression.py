"""`data @ weights`, for a plain matrix and a traced vector, as one step. `matmul` would record three."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array.linalg.matmul import product
from nbops._backend import run_chunks
from nbops._core import Array, Gradients, Op, Signature, Wanted
from nbops._core.scale import has_nan

# OpenBLAS keeps a product of so many elements on one thread.
_BLOCK_ELEMENTS = 2**17
_NS_PER_ELEMENT = 0.5


def is_regression(data: object, weights: object) -> bool:
    if type(data) is not np.ndarray or type(weights) is not np.ndarray or not data.size:
        return False
    return data.shape[1:] == weights.shape != () and data.ndim == 2 and data.dtype is weights.dtype


def _adjoint(g: Array, out: Array, wanted: Wanted, data: Array, weights: Array) -> Gradients:
    if type(g) is np.ndarray and not has_nan(gradient := _weighted_rows(np.ascontiguousarray(g), data)):
        return None, gradient
    return None, product(data.T, g[:, None], strong=(True, True))[:, 0]


def _in_blocks(product_of: Callable[[slice], Any], data: np.ndarray) -> list[Any]:
    """`product_of(rows)` for each block of rows. BLAS's own threads would spin on, in the way of ours."""
    rows = _BLOCK_ELEMENTS // data.shape[1]

    def run(start: int, stop: int) -> list[Any]:
        return [caller.copy().run(product_of, slice(i, i + rows)) for i in range(start, stop, rows)]

    caller = contextvars.copy_context()  # which holds its `np.errstate`
    chunks = run_chunks(run, len(data), _NS_PER_ELEMENT * data.shape[1], grain=rows)
    return [found for chunk in chunks for found in chunk]


def _is_tall(data: np.ndarray) -> bool:
    return data.size > 4 * _BLOCK_ELEMENTS > 4 * data.shape[1] ** 2


def _multiply(data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not _is_tall(data):
        return data @ weights
    out = np.empty(len(data), data.dtype)
    _in_blocks(lambda rows: np.matmul(data[rows], weights, out[rows]), data)
    return out


def _weighted_rows(g: np.ndarray, data: np.ndarray) -> np.ndarray:
    return (
        np.sum(_in_blocks(lambda rows: np.dot(g[rows], data[rows]), data), 0) if _is_tall(data) else g @ data
    )


regression = Op(
    "regression", _multiply, _adjoint, signature=Signature("data(m,n), weights(n) -> (m)"), reads="inputs"
)
