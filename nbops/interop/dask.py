"""Dask arrays, for data that outgrows one machine.

nbops's functions take Dask arrays as they are, and give lazy ones. `value_and_grad` sums a function and its
gradient over chunks.
"""

import operator
import uuid
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from nbops import autodiff
from nbops._compiler.function import jit, token_of
from nbops._core import is_wrapper
from nbops._dask import Operand, add, advice, as_lazy, each_block, fold, same_shape, uncut, widened
from nbops.autodiff.tree import leaves, with_leaves

__all__ = ["value_and_grad"]

# Jitted functions, in each process.
_MOST_KEPT = 8


class _Sums(NamedTuple):
    """The value and the leaves of the gradient in double precision, and the dtypes that they came in."""

    parts: tuple[Any, ...]
    dtypes: tuple[np.dtype, ...]


def value_and_grad(f: Callable[..., Any], params: Any, *data: Any) -> tuple[Any, Any]:
    """The sum of `f(params, *chunk)` over the chunks of `data`, and its gradient in `params`.

    Both are computed at once, on Dask's current scheduler. So `partial(value_and_grad, f)` can go straight
    into `scipy.optimize.minimize(..., args=data, jac=True)`. The sums are taken in double precision and in a
    fixed order: they depend on the chunks, but not on the workers.

    Parameters
    ----------
    f
        Gives a real scalar from traced parameters and NumPy chunks. A term that does not depend on the data,
        such as a prior, would count once for each chunk: add it outside. If `f` comes from
        `nbops.jit`, each worker compiles it with its gradient, once for each shape of chunk.
    params
        An array, or nested tuples, lists and dicts of them.
    *data
        Dask arrays with equally many rows, also inside tuples, lists and dicts. `f` gets the same whole
        rows of each. Anything else, a NumPy array too, reaches every call as it is.

    Returns
    -------
    value : scalar
    gradient : ndarray or container
        With the structure of `params`.

    Raises
    ------
    TypeError
        If `params` is traced or lazy, or `data` holds no Dask array.
    ValueError
        If the Dask arrays differ in their number of rows.

    Examples
    --------
    >>> import dask.array as da
    >>> value_and_grad(lambda mean, x: np.sum((x - mean) ** 2), 1.0, da.arange(4.0, chunks=2))
    (np.float64(6.0), np.float64(-4.0))
    """
    if any(is_wrapper(x) or dask.is_dask_collection(x) for x in leaves(params)):
        raise TypeError("params must hold plain arrays, neither traced nor lazy ones: the sum is not traced")
    items = leaves(data)
    places = [i for i, x in enumerate(items) if dask.is_dask_collection(x)]
    arrays = [as_lazy(items[i], "data") for i in places]
    shapes = [x.shape for x in arrays if x.ndim]
    if not shapes:
        raise TypeError("data holds no Dask array with rows; for NumPy arrays, use nbops.value_and_grad")
    if not all(same_shape(shape[:1], shapes[0][:1]) for shape in shapes):
        listed = ", ".join(map(str, shapes))
        raise ValueError(f"data must have equally many rows, but has the shapes {listed}{advice(*shapes)}")

    rest = with_leaves(data, [0 if i in places else x for i, x in enumerate(items)])
    # One node, which is sent to a worker once. Its name is new, since f may read state that no hash sees.
    name = f"objective-{uuid.uuid4().hex}"
    objective = da.Array(
        {(name,): partial(_on_chunk, f, token_of(f), params, rest, places)}, name, (), dtype=object
    )
    operands: list[Operand] = [(objective, ())]
    free = 1
    for x in arrays:
        inner = range(1, x.ndim)
        operands.append((uncut("value_and_grad", x, inner), (0, *(free + i for i in inner))[: x.ndim]))
        free += x.ndim
    sums = fold(each_block("value_and_grad", operator.call, operands), (0,), _add_sums)
    parts, dtypes = sums.grid.to_delayed().item().compute()
    value, *gradient = (part.astype(dtype) for part, dtype in zip(parts, dtypes))
    return value, with_leaves(params, gradient)


@lru_cache(_MOST_KEPT)
def _kept(token: bytes) -> dict[bytes, Callable[..., Any]]:
    """A worker gets a new copy of `f` with each call, and keeps what it compiled for the first."""
    return {}


def _on_chunk(
    f: Callable[..., Any], token: bytes | None, params: Any, rest: Any, places: list[int], *blocks: Any
) -> _Sums:
    rows = [len(block) for block in blocks if np.ndim(block)]
    if len(set(rows)) > 1:
        raise ValueError(f"the chunks of data must have equally many rows, not {rows}")
    chunk = dict(zip(places, blocks))
    data = with_leaves(rest, [chunk.get(i, x) for i, x in enumerate(leaves(rest))])
    both: Callable[..., Any] = autodiff.value_and_grad(f)
    both = _kept(token).setdefault(token, jit(both)) if token else both
    results = leaves(both(params, *data))
    return _Sums(tuple(x.astype(widened(x.dtype)) for x in results), tuple(x.dtype for x in results))


def _add_sums(earlier: _Sums, later: _Sums) -> _Sums:
    return _Sums(add(earlier.parts, later.parts), tuple(map(np.promote_types, earlier.dtypes, later.dtypes)))
