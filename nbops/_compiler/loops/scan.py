"""`scan`: a loop in Python, which under `jit` is traced once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbops._compiler.loops.body import Body
from nbops._compiler.loops.layers import Loop
from nbops._core import CONTAINERS, PYTHON_SCALARS, Spec, as_array, as_integer, as_operand, handed_back
from nbops._core.dispatch import TRACING
from nbops.autodiff.labelled import Labelled
from nbops.autodiff.tree import keyed_children, leaves, matching_leaves, paths, with_leaves


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each x along the first axis of `xs`, as `jax.lax.scan` does.

    Under `jit`, `f` is traced once, and the loop and its derivatives run as native code.

    Parameters
    ----------
    f
        A pure function. It may close over traced values, and branch on any value.
    init
        The first carry: an array, or nested tuples, lists and dicts of them. Each keeps its shape and dtype.
        A Python number takes the dtype that `f` gives it.
    xs
        Arrays with first axes of one length, nested in the same way; or None.
    length
        The number of steps, which is needed if there are no `xs`.
    reverse
        Go from the last x to the first. Each y still stands where its x does.

    Returns
    -------
    carry
        The last one.
    ys
        What `f` returns beside the carry, with each array stacked along a new first axis.

    Raises
    ------
    TypeError
        If the carry changes its structure, a shape or a dtype.
    ValueError
        If the lengths differ, or there is none.

    Examples
    --------
    >>> nbops.scan(lambda level, x: (0.5 * level + x, level), 0.0, np.array([4.0, 2.0, 1.0]))
    (np.float64(3.0), array([0., 4., 4.]))
    """
    step = _FlatStep(f, init, _dense(xs, "xs"))
    arrays = [as_array(x, name) for name, x in zip(paths(xs, "xs"), leaves(xs))]
    length, carries = _length(dict(zip(paths(xs, "xs"), arrays)), length), step.first_carries()
    order = range(length)[:: -1 if reverse else 1]
    if not length:  # a step on zeros shows what the ys are like
        with np.errstate(all="ignore"):
            _, ys = step(carries, [np.zeros(x.shape[1:], x.dtype)[()] for x in arrays])
        carries, ys = step.typed(carries), [np.zeros((0, *y.shape), y.dtype) for y in ys]
    elif TRACING.get() is not None:
        if any(dtype is None for dtype in step.dtypes):
            Body(1).rehearse(step, carries, [x[order[0]] for x in arrays])
        carries, ys = Loop(Body(length), bool(reverse)).run(step, step.typed(carries), arrays)
    else:
        rows: list[Any] = [None] * length
        for t in order:
            carries, rows[t] = step(carries, [x[t] for x in arrays])
        ys = list(map(np.stack, zip(*rows)))
    return _tree(init, map(handed_back, carries)), _tree(step.y, map(handed_back, ys))


def _tree(like: Any, arrays: Iterable[Any]) -> Any:
    """A pandas object is taken as its array, also where it is traced."""
    return with_leaves(like, arrays, bare=(Labelled,))


def _dense(tree: Any, name: str) -> Any:
    if type(tree) in CONTAINERS and type(tree) is not Labelled:
        raise TypeError(f"{name} is a {type(tree).__name__}, but each step needs one shape; pass .to_dense()")
    for key, child in keyed_children(tree).items():
        _dense(child, f"{name}[{key!r}]")
    return tree


def _length(arrays: dict[str, Any], length: int | None) -> int:
    if length is not None and (length := as_integer(length, "length")) < 0:
        raise ValueError(f"length must not be negative, as {length} is")
    source = f"length is {length}"
    for name, x in arrays.items():
        if not x.ndim:
            raise ValueError(f"{name} is a scalar, and has no axis to scan along")
        if length is None:
            length, source = len(x), f"{name} has shape {x.shape}"
        if len(x) != length:
            raise ValueError(f"{source}, but {name} has shape {x.shape}")
    if length is None:
        raise ValueError("scan needs xs or a length")
    return length


class _FlatStep:
    """`f` on lists of arrays, with its results checked and copied, so that a write harms no other step."""

    def __init__(self, f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any) -> None:
        self._f, self._init, self._xs, self._names = f, init, xs, paths(init, "carry")
        self._arrays = list(map(as_array, leaves(init), self._names))
        #: None for a Python number, until a step has run.
        self.dtypes: list[Any] = [
            None if leaf.__class__ in PYTHON_SCALARS else x.dtype.newbyteorder("=")
            for leaf, x in zip(leaves(init), self._arrays)
        ]
        #: The first y, and the `Spec` of each array in it.
        self.y: Any = None
        self._y_specs: list[Spec] | None = None

    def first_carries(self) -> list[Any]:
        return [
            leaf if dtype is None else x.astype(dtype)[()]
            for leaf, x, dtype in zip(leaves(self._init), self._arrays, self.dtypes)
        ]

    def typed(self, carries: list[Any]) -> list[Any]:
        return [
            as_array(x, name).astype(dtype)[()] for name, x, dtype in zip(self._names, carries, self.dtypes)
        ]

    def __call__(self, carries: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        out = self._f(_tree(self._init, carries), _tree(self._xs, rows))
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TypeError(
                f"the function of a scan must return the pair (carry, y), not a {out.__class__.__name__}"
            )
        new = list(map(self._carry, range(len(carries)), matching_leaves(self._init, out[0], "the carry")))
        if self._y_specs is None:
            self.y, self._y_names = _dense(out[1], "y"), paths(out[1], "y")
            self._y_specs = [_spec(as_array(y, "y")) for y in leaves(self.y)]
        ys = zip(self._y_names, matching_leaves(self.y, out[1], "y"), self._y_specs)
        return new, [_checked(*y) for y in ys]

    def _carry(self, i: int, x: Any) -> Any:
        if self.dtypes[i] is None and x is not None:
            self.dtypes[i] = np.result_type(leaves(self._init)[i], as_operand(x, self._names[i]))
        return _checked(self._names[i], x, Spec(self._arrays[i].shape, self.dtypes[i]))


def _spec(x: Any) -> Spec:
    return Spec(x.shape, x.dtype)


def _checked(name: str, x: Any, spec: Spec) -> Any:
    """A copy. A Python number takes the dtype, if that is of its kind."""
    array = as_array(x, name)
    is_weak = x.__class__ in PYTHON_SCALARS and np.result_type(x, spec.dtype) == spec.dtype
    if array.shape != spec.shape or not (is_weak or np.can_cast(array.dtype, spec.dtype, "equiv")):
        raise TypeError(
            f"{name} must keep its shape and dtype from step to step, but was {spec.dtype} of shape "
            f"{spec.shape} and is now {array.dtype} of shape {array.shape}"
        )
    return array.astype(spec.dtype) if array.ndim else array.astype(spec.dtype, copy=False)[()]
