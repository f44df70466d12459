"""Ops that reduce each row of flat values, shaped (items, ...), to (rows, ...)."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Signature, Spec, Wanted, native, on_first_use, scale, untraced
from nbops._core.op import Example, Reads
from nbops._families.reduction.common.extrema import MAXIMUM, MINIMUM
from nbops._families.reduction.common.products import PLAIN_PRODUCT
from nbops._families.reduction.common.sums import MEAN, SUM
from nbops._families.reduction.record import Reduction
from nbops._families.reduction.task import FLOAT64
from nbops._families.segmented.dtypes import (
    UFUNCS,
    identity,
    is_real,
    mean_dtype,
    rounded,
    sum_dtype,
)
from nbops._families.segmented.rows import per_row, reduce_rows
from nbops.autodiff.batching import batches, by_rows
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.records import FIRST_GREATEST, FIRST_LEAST, ROW_PRODUCT, ROW_VARIANCE

#: The rows are a parameter, and cut the first axis.
ALONG_ROWS = Signature("*x(...) -> (...)")
batches(ALONG_ROWS)(by_rows)
_running_products_on_gpu = on_first_use("nbops.ragged._cuda.products:running_products")


def row_examples(dtype: np.dtype, inputs: int = 1) -> Iterator[Example]:
    """Short rows and long ones, of scalars and of vectors."""
    for length in (8, 2**18):
        for shape in ((length,), (length, 2)):
            yield (np.ones(shape, dtype),) * inputs, {"rows": Rows(np.array([0, 1, length]))}


def _reduce(reduction: Reduction, dtype_rule: Callable[[np.dtype], np.dtype], x: Array, rows: Rows) -> Array:
    dtype = dtype_rule(x.dtype)
    if is_real(dtype) or (dtype.char in "FD" and UFUNCS[reduction] is np.add):
        return reduce_rows(reduction, (x,), rows, dtype)[0]
    reduced = _reduce_in_numpy(UFUNCS[reduction], x, rows)
    if reduction is not MEAN:
        return reduced
    with np.errstate(invalid="ignore"):
        return rounded(reduced / per_row(np.where(rows.lengths > 0, rows.lengths, np.nan), x), dtype)


def _reduce_in_numpy(ufunc: np.ufunc, x: np.ndarray, rows: Rows) -> np.ndarray:
    """For dtypes that have no kernel. `reduceat` would give an empty row its neighbour's first item."""
    if type(x) is not np.ndarray:
        raise NotImplementedError(f"a GPU has no {ufunc.__name__} along a ragged axis of {x.dtype} values")
    filled = rows.lengths > 0
    with np.errstate(invalid="ignore"):
        reduced = ufunc.reduceat(x, rows.starts[filled], axis=0)
    if x.dtype == object and ufunc in (np.minimum, np.maximum):  # among objects, these forget a NaN
        reduced[np.logical_or.reduceat(x != x, rows.starts[filled], axis=0)] = np.nan
    if filled.all():
        return reduced
    out = np.full((rows.count, *x.shape[1:]), identity(ufunc, x.dtype), reduced.dtype)
    out[filled] = reduced
    return out


def _sum_adjoint(g: Array, out: Any, wanted: Wanted, x: Any, rows: Rows) -> Gradients:
    return (rows.spread(g),)


def _mean_adjoint(g: Array, out: Any, wanted: Wanted, x: Any, rows: Rows) -> Gradients:
    return (rows.spread((g / per_row(np.maximum(rows.lengths, 1), x)).astype(g.dtype)),)


def _freedom(x: Array, rows: Rows, ddof: float) -> np.ndarray:
    return per_row(np.where(rows.lengths > 0, np.maximum(rows.lengths - ddof, 0), 0), x)


def _var(x: Array, rows: Rows, ddof: float = 0) -> Array:
    if is_real(x.dtype):
        return reduce_rows(ROW_VARIANCE, (x,), rows, mean_dtype(x.dtype), (float(ddof),))[0]
    squares = row_sum((x - rows.spread(row_mean(x, rows=rows))) ** 2, rows=rows)
    with np.errstate(invalid="ignore", divide="ignore"):
        return rounded(squares / _freedom(x, rows, ddof), mean_dtype(x.dtype))


def _var_adjoint(g: Array, out: Any, wanted: Wanted, x: Array, rows: Rows, ddof: float = 0) -> Gradients:
    # A float32 mean is too coarse to subtract from values that lie close together.
    wide = x.astype(np.promote_types(x.dtype, FLOAT64))
    deviations = wide - rows.spread(row_mean(wide, rows=rows))
    return (scale(rows.spread(scale(g, 2 / _freedom(x, rows, ddof))), deviations),)


def _prod(x: Array, rows: Rows) -> Array:
    """A lane or a piece may leave the range of floats where NumPy's running product, as of 0, 1, ..., 999,
    does not. So a product that is not finite is worked out again in order."""
    is_on_host = type(x) is np.ndarray
    if x.dtype.kind == "c" and not is_on_host:
        products = np.full_like(x, np.nan, np.complex128, "C", shape=(rows.count, *x.shape[1:]))
    elif x.dtype.char in "efd":
        (products,) = reduce_rows(ROW_PRODUCT, (x,), rows, FLOAT64)
    else:
        return _reduce(PLAIN_PRODUCT, sum_dtype, x, rows)
    if not is_on_host:
        _running_products_on_gpu(x, rows, products)
    elif not (finite := np.isfinite(products)).all():
        with np.errstate(all="ignore"):
            products = np.where(finite, products, _reduce_in_numpy(np.multiply, x.astype(FLOAT64), rows))
    return rounded(products, native(x.dtype))


def _prod_adjoint(g: Array, out: Any, wanted: Wanted, x: Array, rows: Rows) -> Gradients:
    # The product of the others, without a division that a zero or an underflow would spoil.
    before = rows.positions()
    after = rows.spread(rows.lengths) - 1 - before
    others = _products_beside(x, before, 1, rows.longest) * _products_beside(x, after, -1, rows.longest)
    return (scale(rows.spread(g), others),)


def _products_beside(x: Array, neighbours: np.ndarray, side: int, longest: int) -> Array:
    """The product of each item's `neighbours` on one side, by doubling the reach at each step."""

    def moved(values: Array, reach: int) -> Array:
        return np.where(per_row(neighbours >= reach, x), np.roll(values, side * reach, axis=0), 1)

    products, reach = moved(x, 1), 1
    while reach < longest - 1:
        products, reach = products * moved(products, reach), 2 * reach
    return products


def _attains(x: np.ndarray, rows: Rows, extremes: np.ndarray) -> np.ndarray:
    return (x == rows.spread(extremes)) | (x != x)


def _extreme_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, rows: Rows) -> Gradients:
    ties = _attains(untraced(x), rows, untraced(out))
    shares = g / np.maximum(row_sum(ties, rows=rows), 1)
    return (np.where(ties, rows.spread(shares.astype(g.dtype)), 0),)


def _position_of_extreme(x: Array, rows: Rows, largest: bool) -> Array:
    if not is_real(x.dtype):
        x, largest = _attains(x, rows, (row_max if largest else row_min)(x, rows=rows)), True
    record = FIRST_GREATEST if largest else FIRST_LEAST
    (indices,) = reduce_rows(record, (x,), rows, np.dtype(np.intp))
    if x.ndim > 1:
        indices //= max(math.prod(x.shape[1:]), 1)
    indices -= per_row(rows.starts, x)
    return np.where(per_row(rows.lengths, x) > 0, indices, -1)


def row_op(
    name: str,
    run: Reduction | Callable[..., Array],
    dtype_rule: Callable[[np.dtype], np.dtype],
    adjoint: Callable[..., Gradients] | None,
    reads: Reads = "both",
    reduces: bool = True,
    **fields: Any,
) -> Op:
    """Unless `fields` name another, the same function serves a GPU, since `reduce_rows` does."""

    def result(x: Array, rows: Rows, **params: Any) -> Spec:
        return Spec((rows.count, *x.shape[1:]) if reduces else x.shape, dtype_rule(x.dtype))

    run = partial(_reduce, run, dtype_rule) if isinstance(run, Reduction) else run
    fields = {"cuda": run, "examples": row_examples} | fields
    return Op(f"ragged_{name}", run, adjoint, result, ALONG_ROWS, reads, **fields)


def index_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.intp)


row_sum = row_op("sum", SUM, sum_dtype, _sum_adjoint, "neither")
row_mean = row_op("mean", MEAN, mean_dtype, _mean_adjoint, "neither")
row_var = row_op("var", _var, mean_dtype, _var_adjoint, "inputs")
row_prod = row_op("prod", _prod, sum_dtype, _prod_adjoint, "inputs")
row_max = row_op("max", MAXIMUM, native, _extreme_adjoint, kink="maximum")
row_min = row_op("min", MINIMUM, native, _extreme_adjoint, kink="minimum")
row_argmax = row_op("argmax", partial(_position_of_extreme, largest=True), index_dtype, None)
row_argmin = row_op("argmin", partial(_position_of_extreme, largest=False), index_dtype, None)
