"""The matrix product, on which the other products and their adjoints are built."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nbops._array.linalg import plain_product
from nbops._core import (
    ARRAY_TYPES,
    Array,
    Gradients,
    Shape,
    Wanted,
    as_array,
    implements,
    on_first_use,
    portable,
    untraced,
)
from nbops._families.batched import ResultRule, common_dtype

#: For the left and the right operand, whether it is a cotangent, whose zeros beat inf and NaN.
Strong = tuple[bool, bool]
product_spec = ResultRule("matmul", "x1(m,n), x2(n,k) -> (m,k)", common_dtype)


def _multiply(a: np.ndarray, b: np.ndarray, strong: Strong = (False, False)) -> np.ndarray:
    if not any(strong):
        return plain_product.matmul(a, b)
    # NumPy does not hand a broadcast matrix, such as the cotangent of a sum, to BLAS.
    a, b = (x.copy() if 0 in x.strides[-2:] and x.ndim == 2 else x for x in (a, b))
    return with_winning_zeros(plain_product.matmul, a, b, strong)


def with_winning_zeros(
    multiply: Callable[[Array, Array], Array],
    a: Array,
    b: Array,
    strong: Strong,
    count: Callable[[Array, Array], Array] = np.matmul,
) -> Array:
    """`multiply(a, b)`, in which the zeros of a `strong` operand beat inf and NaN.

    `count` is the same product, for float32 masks.
    """
    product = multiply(a, b)
    if not any(strong) or not np.isnan(product).any():
        return product
    # Rare, so it may cost three more products: redo the sums in which every inf or NaN met a winning zero.
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    live_a, live_b = (a != 0) | (not strong[0]), (b != 0) | (not strong[1])
    spoiled = sum(
        count(x.astype("f4"), y.astype("f4")) for x, y in ((~finite_a, live_b), (live_a, ~finite_b))
    )
    return np.where(spoiled > 0, product, multiply(np.where(finite_a, a, 0), np.where(finite_b, b, 0)))


def _adjoint(
    g: Array, out: Array, wanted: Wanted, a: Array, b: Array, strong: Strong = (False, False)
) -> Gradients:
    # The zeros of a constant win too, unless it is a partial derivative beside a cotangent.
    is_constant = [not want and strong[0] == strong[1] for want in wanted]
    of_a = summed_product(g, b.mT, a.shape, (True, is_constant[1])) if wanted[0] else None
    of_b = summed_product(a.mT, g, b.shape, (is_constant[0], True)) if wanted[1] else None
    return flat_where_it_won(of_a, a, b, strong[0]), flat_where_it_won(of_b, b, a, strong[1])


def flat_where_it_won(gradient: Array | None, x: Array, other: Array, strong: bool) -> Array | None:
    """As in `scale`: what a zero of `x` has beaten does not come back in the next derivative."""
    if gradient is None or not strong or np.isfinite(untraced(other)).all():
        return gradient
    return np.where((untraced(x) == 0) & ~np.isfinite(untraced(gradient)), 0, gradient)


def summed_product(left: Array, right: Array, shape: Shape, strong: Strong) -> Array:
    """`left @ right` summed to `shape`. The batch axes to sum over join the inner axis, so that a
    matrix shared by a batch needs no gradient for each member."""
    axes = max(left.ndim, right.ndim) - 2
    left_batch, right_batch, kept = (
        (1,) * (axes + 2 - len(s)) + s[:-2] for s in (left.shape, right.shape, shape)
    )
    summed = [i for i in range(axes) if kept[i] == 1 and left_batch[i] != 1]
    if not summed:
        return product(left, right, strong=strong)

    def folded(x: Array, batch: Shape) -> Array:
        """(batch, inner, outer) with the summed axes inside `inner`."""
        inner = math.prod(batch[i] for i in summed) * x.shape[-2]
        moved = np.moveaxis(x.reshape(batch + x.shape[-2:]), summed, range(axes - len(summed), axes))
        return moved.reshape((*(1 if i in summed else n for i, n in enumerate(batch)), inner, x.shape[-1]))

    return product(folded(left.mT, left_batch).mT, folded(right, right_batch), strong=strong)


#: `a @ b` for operands of at least two axes.
product = product_spec.op(
    _multiply,
    _adjoint,
    reads="inputs",
    cuda=on_first_use("nbops._array._cuda.matmul:multiply"),
    examples=plain_product.examples,
)


def _signature(arguments: Mapping[str, Any]) -> str:
    """NumPy's further arguments may name other axes."""
    has_options = arguments.get("args") or arguments.get("kwargs")
    return "x1(...), x2(...) -> (...)" if has_options else "x1(m?,n), x2(n,k?) -> (m?,k?)"


@implements(np.matmul, np.linalg.matmul)
@portable(_signature, on_first_use("nbops._array._dask:matmul"))
def matmul(x1: Any, x2: Any, /, *args: Any, **kwargs: Any) -> Array:
    """The matrix product, as `numpy.matmul`, with a kernel of our own for batches of small matrices.

    A broadcast operand is never copied.

    Examples
    --------
    >>> matmul(np.ones((1000, 2, 3)), [1, 2, 3]).shape
    (1000, 2)
    """
    if args or kwargs or not _are_ours(x1, x2):
        # NumPy would multiply what is hidden, and mask the result as if the product were elementwise.
        if np.ma.isMaskedArray(x1) or np.ma.isMaskedArray(x2):
            raise TypeError("matmul cannot take a masked array; pass .filled(0), or use numpy.ma.dot")
        return np.matmul(x1, x2, *args, **kwargs)
    a, b = as_array(x1, "x1"), as_array(x2, "x2")
    if a.ndim > 1 and b.ndim > 1 and a.shape[-1] == b.shape[-2]:
        return product(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if a.ndim == b.ndim == 1:
        return product(a[None], b[:, None])[0, 0]
    return product(a[None], b)[..., 0, :] if a.ndim == 1 else product(a, b[:, None])[..., 0]


def _are_ours(x1: Any, x2: Any) -> bool:
    """False where `numpy.matmul` has more to do: ragged arrays, untraced subclasses and pandas objects."""
    if type(x1) is type(x2) is np.ndarray:
        return True
    if wrapped := [x for x in (x1, x2) if type(x) in ARRAY_TYPES]:
        return all(None not in x.shape for x in wrapped)
    return all(type(x) is np.ndarray or not hasattr(x, "__array_ufunc__") for x in (x1, x2))
