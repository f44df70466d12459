"""Products that go from left to right, where those of the rows' pieces would leave the range of floats."""

import math
from typing import Any

import numpy as np

from nbops._families.segmented.cuda import flat_operand
from nbops._families.segmented.rows import check_length
from nbops._gpu import DeviceArray, dense, kernel
from nbops._gpu.threads import divided, first_item, item_step
from nbops.ragged._rows import Rows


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
            row, product = divided(task, inner)[0], 1
            at, stop = task + (splits[row] - row) * inner, splits[row + 1] * inner
            while at < stop and product == product:
                product, at = products.dtype.type(product) * x[np.uint64(at)], at + inner
            products[task] = product
