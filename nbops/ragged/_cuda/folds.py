"""The GPU's twin of each fold over rows. What is made of them is the same on both sides."""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu import DeviceArray, dense, folds, kernel
from nbops._gpu.folds import Fold, flat_operand, quotient
from nbops._gpu.threads import add, first_item, item_step
from nbops.ragged._cpu import folds as cpu
from nbops.ragged._cpu import softmax
from nbops.ragged._cpu.folds import _squared_deviation
from nbops.ragged._cpu.softmax import (
    _dominant,
    _minor,
    _weighted,
)
from nbops.ragged._rows import Rows
from nbops.ragged._rowwise.reductions import check_length


def fold_rows(fold: cpu.Fold, x: DeviceArray, rows: Rows, identity: np.number, centers: Any, y: Any) -> Any:
    check_length(x, rows)
    return folds.fold_rows(_FOLDS[fold], x, rows.splits, identity, centers, y, rows.longest)


def running_products(x: DeviceArray, rows: Rows, products: DeviceArray) -> None:
    """Replace each product that is not finite by the one that multiplies from left to right."""
    check_length(x, rows)
    arguments = dense(rows.splits), flat_operand(x), math.prod(x.shape[1:]), flat_operand(products)
    multiply_in_order.over(products.size, *arguments)


@kernel()
def multiply_in_order(splits: Any, x: Any, inner: int, products: Any) -> None:
    for task in range(first_item(), products.size, item_step()):
        product = products[task]
        if product - product != 0:
            row, product = quotient(task, inner), 1
            at, stop = task + (splits[row] - row) * inner, splits[row + 1] * inner
            while at < stop and product == product:
                product, at = products.dtype.type(product) * x[np.uint64(at)], at + inner
            products[task] = product


@inline
def _position_of_tie(x: Any, y: Any, center: Any, item: int) -> int:
    return item if x == center or x != x else 1 << 62


_FOLDS = {
    cpu.SUM: folds.SUM,
    cpu.PRODUCT: folds.PRODUCT,
    cpu.MINIMUM: folds.MINIMUM,
    cpu.MAXIMUM: folds.MAXIMUM,
    cpu.SQUARES: Fold(_squared_deviation, add),
    cpu.TIES: folds.TIES,
    cpu.FIRST_TIE: Fold(_position_of_tie, folds.least),
    softmax.EXPONENTIALS_BELOW: folds.EXPONENTIALS_BELOW,
    softmax.DOMINANT: Fold(_dominant, add),
    softmax.WEIGHTED_MEAN: Fold(_weighted, add),
    softmax.MINOR: Fold(_minor, add),
}
