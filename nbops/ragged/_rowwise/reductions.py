"""Ops that reduce each row of flat values, shaped (items, ...), to (rows, ...)."""

import math
from functools import partial
from typing import Any

import numpy as np

from nbops._core import (
    Array,
    Gradients,
    Op,
    Spec,
    Wanted,
    kernel_input,
    native,
    on_first_use,
    scale,
    untraced,
)
from nbops.ragged._cpu import folds
from nbops.ragged._cpu.work import run_rows
from nbops.ragged._rows import Rows

FLOAT64 = np.dtype(np.float64)
_fold_on_gpu = on_first_use("nbops.ragged._cuda.folds:fold_rows")
_running_products_on_gpu = on_first_use("nbops.ragged._cuda.folds:running_products")


def accumulator(dtype: np.dtype) -> np.dtype | None:
    """The 64-bit type in which kernels work on `dtype`; None if there is no kernel for it."""
    if dtype.char in "efd":
        return FLOAT64
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64) if dtype.kind in "biu" else None


def check_length(x: Array, rows: Rows) -> None:
    """The caller still holds the values, and may have reshaped or resized them in place."""
    if len(x) != rows.total:
        raise ValueError(f"the rows hold {rows.total} items, but there are now {len(x)} values")


def flat_operand(x: np.ndarray, rows: Rows) -> np.ndarray:
    """The elements of `x` for a kernel."""
    check_length(x, rows)
    return kernel_input(x, np.float32 if x.dtype.char == "e" else None).reshape(-1)


def as_real_pairs(x: np.ndarray) -> np.ndarray:
    """Complex numbers with their two parts on a new last axis."""
    flat = kernel_input(x) if type(x) is np.ndarray else x.astype(x.dtype, "C", copy=False)
    return flat.reshape(-1).view(x.dtype.char.lower()).reshape(*x.shape, 2)


def rounded(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if x.dtype == dtype:
        return x
    with np.errstate(over="ignore", under="ignore"):
        return x.astype(dtype)


def per_row(vector: np.ndarray, like: Array) -> np.ndarray:
    """One number for each row, shaped to broadcast over the inner axes of `like`."""
    return vector.reshape(-1, *[1] * (len(like.shape) - 1))


def fold_rows(
    fold: folds.Fold,
    x: np.ndarray,
    rows: Rows,
    identity: np.number,
    centers: np.ndarray | None = None,
    y: np.ndarray | None = None,
) -> np.ndarray:
    """Run a fold, in the type of `identity`. A long row is reduced in pieces, and then the pieces are."""
    if type(x) is not np.ndarray:
        return _fold_on_gpu(fold, x, rows, identity, centers, y)
    if x.size == 0:
        return np.full((rows.count, *x.shape[1:]), identity)
    pieces, groups = rows.pieces if rows.longest > folds.PIECE else (rows, None)
    out = np.empty((pieces.count, *x.shape[1:]), identity.dtype)
    if centers is None:
        centers = out
    elif groups is not None:
        centers = groups.spread(centers)
    inner, flat = math.prod(x.shape[1:]), flat_operand(x, rows)
    loop = fold.loops.along if inner == 1 else fold.loops.across
    operands = flat, flat if y is None else flat_operand(y, rows), centers.reshape(-1)
    run_rows(loop, pieces.splits, fold.loops.element_ns * inner, *operands, identity, inner, out.reshape(-1))
    return out if groups is None else fold_rows(fold.merge or fold, out, groups, identity)


def _reduce_in_numpy(ufunc: np.ufunc, x: np.ndarray, rows: Rows, identity: Any) -> np.ndarray:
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
    out = np.full((rows.count, *x.shape[1:]), identity, reduced.dtype)
    out[filled] = reduced
    return out


def sum_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of NumPy's sum or product."""
    return np.dtype(np.uint if dtype.kind == "u" else int) if dtype.kind in "biu" else native(dtype)


def _mean_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if dtype.kind in "biu" else native(dtype)


def _wide_sum(x: np.ndarray, rows: Rows, work: np.dtype | None) -> np.ndarray:
    if x.dtype.char in "FD":
        return _wide_sum(as_real_pairs(x), rows, FLOAT64).view(np.complex128)[..., 0]
    if work is None:
        return _reduce_in_numpy(np.add, x, rows, np.zeros((), x.dtype))
    return fold_rows(folds.SUM, x, rows, work.type(0))


def _sum(x: np.ndarray, rows: Rows) -> np.ndarray:
    return rounded(_wide_sum(x, rows, accumulator(x.dtype)), sum_dtype(x.dtype))


def _sum_adjoint(g: Array, out: Any, wanted: Wanted, x: Any, rows: Rows) -> Gradients:
    return (rows.spread(g),)


def _wide_mean(x: np.ndarray, rows: Rows) -> np.ndarray:
    sums = _wide_sum(x, rows, None if accumulator(x.dtype) is None else FLOAT64)
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums / per_row(np.where(rows.lengths > 0, rows.lengths, np.nan), x)


def _mean(x: np.ndarray, rows: Rows) -> np.ndarray:
    return rounded(_wide_mean(x, rows), _mean_dtype(x.dtype))


def _mean_adjoint(g: Array, out: Any, wanted: Wanted, x: Any, rows: Rows) -> Gradients:
    return (rows.spread((g / per_row(np.maximum(rows.lengths, 1), x)).astype(g.dtype)),)


def _freedom(x: Array, rows: Rows, ddof: float) -> np.ndarray:
    return per_row(np.where(rows.lengths > 0, np.maximum(rows.lengths - ddof, 0), 0), x)


def _var(x: np.ndarray, rows: Rows, ddof: float) -> np.ndarray:
    """In two passes: the mean of the squares less the square of the mean can come out negative."""
    means = _wide_mean(x, rows)
    if accumulator(x.dtype) is None:
        squares = _sum((x - rows.spread(means)) ** 2, rows)
    else:
        squares = fold_rows(folds.SQUARES, x, rows, np.float64(0), means)
    with np.errstate(invalid="ignore", divide="ignore"):
        return rounded(squares / _freedom(x, rows, ddof), _mean_dtype(x.dtype))


def _var_adjoint(g: Array, out: Any, wanted: Wanted, x: Array, rows: Rows, ddof: float) -> Gradients:
    # A float32 mean is too coarse to subtract from values that lie close together.
    wide = x.astype(np.promote_types(x.dtype, FLOAT64))
    deviations = wide - rows.spread(row_mean(wide, rows=rows))
    return (scale(rows.spread(scale(g, 2 / _freedom(x, rows, ddof))), deviations),)


def _prod(x: np.ndarray, rows: Rows) -> np.ndarray:
    work = accumulator(x.dtype)
    if work is None:
        return _reduce_in_numpy(np.multiply, x, rows, 1)
    products = fold_rows(folds.PRODUCT, x, rows, work.type(1))
    if not (finite := np.isfinite(products)).all():
        # A lane or a piece may overflow where NumPy's running product, as of 0, 1, ..., 999, does not.
        with np.errstate(all="ignore"):
            products = np.where(finite, products, _reduce_in_numpy(np.multiply, x.astype(work), rows, 1))
    return rounded(products, sum_dtype(x.dtype))


def _prod_on_gpu(x: Array, rows: Rows) -> Array:
    """As on the CPU, a product that is not finite is worked out again in order. So is a complex one."""
    if (work := accumulator(x.dtype)) is None:
        products = np.full_like(x, np.nan, np.complex128, "C", shape=(rows.count, *x.shape[1:]))
    else:
        products = fold_rows(folds.PRODUCT, x, rows, work.type(1))
    if x.dtype.kind in "fc":
        _running_products_on_gpu(x, rows, products)
    return rounded(products, sum_dtype(x.dtype))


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


def _limit(dtype: np.dtype, largest: bool) -> Any:
    """What the maximum, if `largest`, or else the minimum of no items is."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    if dtype.kind in "mM":
        return "NaT"
    return not largest if dtype.kind == "b" else -np.inf if largest else np.inf


def _wide_extreme(x: np.ndarray, rows: Rows, largest: bool) -> np.ndarray:
    work, limit = accumulator(x.dtype), _limit(x.dtype, largest)
    if work is None:
        return _reduce_in_numpy(np.maximum if largest else np.minimum, x, rows, limit)
    return fold_rows(folds.MAXIMUM if largest else folds.MINIMUM, x, rows, work.type(limit))


def _extreme(x: np.ndarray, rows: Rows, largest: bool) -> np.ndarray:
    return rounded(_wide_extreme(x, rows, largest), native(x.dtype))


def _attains(x: np.ndarray, rows: Rows, extremes: np.ndarray) -> np.ndarray:
    return (x == rows.spread(extremes)) | (x != x)


def _extreme_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, rows: Rows) -> Gradients:
    ties = _attains(untraced(x), rows, untraced(out))
    shares = g / np.maximum(row_sum(ties, rows=rows), 1)
    return (np.where(ties, rows.spread(shares.astype(g.dtype)), 0),)


def _position_of_extreme(x: np.ndarray, rows: Rows, largest: bool) -> np.ndarray:
    extremes = _wide_extreme(x, rows, largest)
    if accumulator(x.dtype) is None:
        return _position_of_extreme(_attains(x, rows, extremes), rows, largest=True)
    flat_positions = fold_rows(folds.FIRST_TIE, x, rows, extremes.dtype.type(rows.total), extremes)
    positions = flat_positions.astype(np.intp) - per_row(rows.starts, x)
    return np.where(per_row(rows.lengths, x) > 0, positions, -1)


def _declare(
    name: str, run: Any, adjoint: Any, dtype_rule: Any, reads: Any, cuda: Any = None, kink: Any = None
) -> Op:
    """Only the folds differ on a GPU."""

    def result(x: Array, rows: Rows, **params: Any) -> Spec:
        return Spec((rows.count, *x.shape[1:]), dtype_rule(x.dtype))

    return Op(name, run, adjoint, result, "segmented", reads, cuda or run, kink=kink)


row_sum = _declare("ragged_sum", _sum, _sum_adjoint, sum_dtype, "neither")
row_mean = _declare("ragged_mean", _mean, _mean_adjoint, _mean_dtype, "neither")
row_var = _declare("ragged_var", _var, _var_adjoint, _mean_dtype, "inputs")
row_prod = _declare("ragged_prod", _prod, _prod_adjoint, sum_dtype, "inputs", _prod_on_gpu)
row_max = _declare(
    "ragged_max", partial(_extreme, largest=True), _extreme_adjoint, native, "both", kink="maximum"
)
row_min = _declare(
    "ragged_min", partial(_extreme, largest=False), _extreme_adjoint, native, "both", kink="minimum"
)
row_argextreme = _declare(
    "ragged_argextreme", _position_of_extreme, None, lambda _: np.dtype(np.intp), "both"
)
