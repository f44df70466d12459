"""A tree of arrays as one vector, which is what an optimiser or a sampler takes."""

import contextlib
import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import CONTAINERS, Array, Spec, as_array, handed_back, native
from nbops.autodiff.labelled import Labelled
from nbops.autodiff.tree import keyed_children, leaves, with_leaves


def ravel_pytree(tree: Any) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """All the numbers of a tree in one vector, and a function that puts such a vector back into the tree.

    Parameters
    ----------
    tree
        Nested tuples, lists and dicts of arrays and numbers. Unlike in JAX, integers and booleans count as
        float64, so that a start of 0 can move.

    Returns
    -------
    vector : ndarray
        The leaves one after another, each in C order, in a dtype that holds them all. As in JAX, the entries
        of a dict come in the order of their sorted keys.
    unravel : callable
        `unravel(vector)` gives a tree of the same structure, shapes and dtypes. It is differentiable.

    Raises
    ------
    TypeError
        If a leaf holds no numbers.

    Examples
    --------
    >>> vector, unravel = ravel_pytree({"scale": 2.0, "beta": np.zeros(2)})
    >>> vector
    array([0., 0., 2.])
    >>> unravel(vector + 1)
    {'scale': np.float64(3.0), 'beta': array([1., 1.])}
    """
    arrays = [as_array(float(leaf) if type(leaf) is int else leaf, "a leaf") for leaf in leaves(tree)]
    for leaf, x in zip(leaves(tree), arrays):
        if x.dtype.kind not in "fciub":
            raise TypeError(f"ravel_pytree takes numbers, not a {type(leaf).__name__} of dtype {x.dtype}")
    arrays = [x if x.dtype.kind in "fc" else x.astype(np.float64) for x in arrays]
    order = _in_order_of_keys(with_leaves(tree, range(len(arrays)), CONTAINERS))
    starts = itertools.accumulate((arrays[i].size for i in order), initial=0)
    slots = [
        (start, Spec(arrays[i].shape, native(arrays[i].dtype))) for i, start in sorted(zip(order, starts))
    ]
    vector = np.concatenate([arrays[i].reshape(-1) for i in order]) if arrays else np.zeros(0)
    placeholders = (np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in arrays)
    return handed_back(vector), _Unravel(with_leaves(tree, placeholders, [Labelled]), slots)


def _in_order_of_keys(tree: Any) -> list[int]:
    if isinstance(tree, int):
        return [tree]
    children = keyed_children(tree)
    keys = list(children)
    if not isinstance(tree, OrderedDict):
        with contextlib.suppress(TypeError):  # keys that cannot be compared stay as they are
            keys = sorted(keys)
    return [i for key in keys for i in _in_order_of_keys(children[key])]


class _Unravel:
    """`slots` has, for each leaf of `like`, where it starts in the vector, and its shape and dtype."""

    def __init__(self, like: Any, slots: list[tuple[int, Spec]]) -> None:
        self._like, self._slots, self._size = like, slots, sum(spec.size for _, spec in slots)

    def __call__(self, vector: ArrayLike) -> Any:
        x = as_array(vector, "the vector")
        if x.shape != (self._size,):
            raise ValueError(f"the vector must have shape {(self._size,)}, not {x.shape}")

        def leaf(start: int, spec: Spec) -> Array:
            part = x[start : start + spec.size].reshape(spec.shape) if spec.shape else x[start]
            return handed_back((part if spec.dtype.kind == "c" else part.real).astype(spec.dtype))

        return with_leaves(self._like, itertools.starmap(leaf, self._slots))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only public functions."""
        return operator.getitem, (_Raveled(self._like), 1)


class _Raveled(NamedTuple):
    """Opens as `ravel_pytree(tree)`."""

    tree: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return ravel_pytree, (self.tree,)
