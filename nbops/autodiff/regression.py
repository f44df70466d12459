"""`data @ weights`, for a plain matrix and traced weights, as one short step of the tape."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array.linalg.matmul import product
from nbops._backend import run_chunks
from nbops._core import Array, Gradients, Op, Signature, Wanted
from nbops._core.scale import has_nan

# OpenBLAS keeps a product of so many multiplications on one thread.
_BLOCK_WORK = 2**18
# A block has at least so many rows, and a product at least so many blocks.
_FEWEST_ROWS, _FEWEST_BLOCKS = 512, 2
# For an element of the data, and for each multiplication.
_READ_NS, _MULTIPLY_NS = 0.4, 0.1


def is_regression(data: object, weights: object) -> bool:
    if type(data) is not np.ndarray or type(weights) is not np.ndarray or data.dtype is not weights.dtype:
        return False
    are_matrices = data.ndim == 2 and 0 < weights.ndim <= 2 and data.size > 0 and weights.size > 0
    return are_matrices and data.shape[1] == len(weights)


def _is_tall(data: np.ndarray, weights: np.ndarray) -> bool:
    return weights.size * _FEWEST_ROWS <= _BLOCK_WORK <= weights.size * len(data) // _FEWEST_BLOCKS


def _in_blocks(product_of: Callable[[slice], Any], data: np.ndarray, weights: np.ndarray) -> list[Any]:
    """`product_of(rows)` for each block of rows. BLAS's own threads would spin on, in the way of ours."""
    rows, caller = _BLOCK_WORK // weights.size, contextvars.copy_context()  # which holds its `np.errstate`

    def run(start: int, stop: int) -> list[Any]:
        return [caller.copy().run(product_of, slice(i, i + rows)) for i in range(start, stop, rows)]

    chunks = run_chunks(run, len(data), _READ_NS * len(weights) + _MULTIPLY_NS * weights.size, grain=rows)
    return [found for chunk in chunks for found in chunk]


def _multiply(data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not _is_tall(data, weights):
        return data @ weights
    out = np.empty((len(data), *weights.shape[1:]), data.dtype)
    _in_blocks(lambda rows: np.matmul(data[rows], weights, out[rows]), data, weights)
    return out


def _adjoint(g: Array, out: Array, wanted: Wanted, data: Array, weights: Array) -> Gradients:
    if type(g) is np.ndarray:
        g = g.copy() if 0 in g.strides else g  # NumPy would not hand it to BLAS
        if _is_tall(data, weights):
            gradient = np.sum(_in_blocks(lambda rows: np.dot(data[rows].T, g[rows]), data, weights), 0)
        else:
            gradient = data.T @ g
        if not has_nan(gradient):
            return None, gradient
    return None, product(data.T, g.reshape(len(data), -1), strong=(True, True)).reshape(weights.shape)


regression = Op(
    "regression",
    _multiply,
    _adjoint,
    signature=Signature("data(m,n), weights(n,k?) -> (m,k?)"),
    reads="inputs",
)
