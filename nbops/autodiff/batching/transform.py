"""`vmap` itself: from its arguments and axes to a batch, and from the members' results to arrays."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, NamedTuple, cast

import numpy as np

from nbops._core import CONTAINERS, Array, as_array, lies_on_gpu
from nbops._core.bridge import library_of
from nbops._core.classes import StandIn
from nbops.autodiff.batching.groups import Run, runs
from nbops.autodiff.draws import Draws
from nbops.autodiff.transformed import Transformed
from nbops.autodiff.tree import keyed_children, leaves, outline, with_children


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` to each member of a batch, as one call on whole arrays.

    It gives what a loop over the members would, with the results stacked. Where members take different
    branches, `f` runs again for each group that agrees, so it should have no side effects.

    Parameters
    ----------
    f
        Takes and returns arrays, or nested tuples, lists and dicts of them.
    in_axes
        The axis to map over, or None for an argument that the members share. A tuple has an entry for each
        positional argument, which may in turn be nested as that argument is. Keywords have axis 0.
    out_axes
        The same for the results: where the batch's axis goes, or None for a result that the members share.

    Returns
    -------
    callable
        With the arguments of `f`. It raises `ValueError` if the mapped axes differ in length.

    Raises
    ------
    TypeError
        If `f` is not callable, or an axis is neither an integer nor None.

    Examples
    --------
    >>> vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
    array([21., 43.])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not a {type(f).__name__}")
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in leaves(axes):
            if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
                raise TypeError(f"{name} must hold integers and None, not {axis!r}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, tuple | list) and len(in_axes) != len(args):
            raise ValueError(f"in_axes has {len(in_axes)} entries, for {len(args)} positional arguments")
        call, axes = {"args": args, "kwargs": kwargs}, {"args": in_axes, "kwargs": 0}
        parts = [part for part in _parts(call, axes, "in_axes") if part.axis is not None]
        arrays = _mapped_arrays(f, parts)

        def of_members(*members: Array) -> Any:
            supply = iter(members)
            given = _walk(lambda part: part.node if part.axis is None else next(supply), call, axes)
            return f(*given["args"], **given["kwargs"])

        return _stacked(list(runs(of_members, arrays, Draws(f, args, kwargs))), out_axes)

    return Transformed(mapped, vmap, f, in_axes, out_axes)


class _Part(NamedTuple):
    """A leaf with its axis, or a whole subtree whose axis is None. `path` has the keys that lead to it."""

    path: tuple[Any, ...]
    node: Any
    axis: int | None


def _walk(change: Callable[[_Part], Any], tree: Any, axes: Any, name: str = "", path: Any = ()) -> Any:
    """A tree with `change(part)` for each part. `axes` has the structure of its upper levels."""
    is_nested = isinstance(axes, tuple | list | dict)
    if axes is None or not (is_nested or isinstance(tree, tuple | list | dict | NoneType)):
        return change(_Part(path, tree, axes))
    children = keyed_children(tree)
    own_axes = keyed_children(axes) if is_nested else dict.fromkeys(children, axes)
    if is_nested and (own_axes.keys() != children.keys() or not isinstance(tree, tuple | list | dict)):
        raise ValueError(f"{name} has {axes!r} for a value of the structure {outline(tree)}")
    changed = [_walk(change, x, own_axes[key], name, (*path, key)) for key, x in children.items()]
    return with_children(tree, changed)


def _parts(tree: Any, axes: Any, name: str) -> list[_Part]:
    found: list[_Part] = []
    _walk(found.append, tree, axes, name)
    return found


def _subscripts(path: Sequence[Any]) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _argument_name(f: Callable[..., Any], part: _Part) -> str:
    kind, key, *rest = part.path
    if kind == "args":
        with contextlib.suppress(ValueError, TypeError, IndexError):  # not every callable names them
            parameter = list(inspect.signature(f).parameters.values())[key]
            key = parameter.name if parameter.kind < parameter.VAR_POSITIONAL else key
    return (key if isinstance(key, str) else f"argument {key}") + _subscripts(rest)


def _as_array(x: Any, name: Callable[[], str]) -> Array:
    if library_of(x) or lies_on_gpu(x) or (type(x) in CONTAINERS and not isinstance(x, StandIn)):
        raise TypeError(
            f"vmap works on NumPy arrays, but {name()} has type {type(x).__name__}; nbops's own functions "
            "take batches of those as they are, and also work under torch.vmap and jax.vmap"
        )
    return as_array(x, "an argument or a result of vmap")


def _mapped_arrays(f: Callable[..., Any], parts: list[_Part]) -> list[Array]:
    """With the mapped axis first."""
    if not parts:
        raise ValueError("vmap needs an argument to map over, but in_axes names none")
    arrays: list[Array] = []
    for part in parts:
        name, axis = functools.partial(_argument_name, f, part), cast(int, part.axis)
        x = _as_array(part.node, name)
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(
                f"vmap cannot map over axis {axis} of {name()}, which has shape {x.shape}. A list counts as "
                "several arguments, and one that the members share needs None in in_axes"
            )
        if arrays and x.shape[axis] != len(arrays[0]):
            first = parts[0]
            raise ValueError(
                f"vmap needs mapped axes of one length, but got axis {first.axis} of "
                f"{_argument_name(f, first)} with shape {np.shape(first.node)}, "
                f"and axis {axis} of {name()} with shape {x.shape}"
            )
        arrays.append(np.moveaxis(x, axis, 0) if axis else x)
    return arrays


def _stacked(found: list[Run], out_axes: Any) -> Any:
    results = [{part.path: part.node for part in _parts(run.out, out_axes, "out_axes")} for run in found]
    for run, result in zip(found, results):
        if result.keys() != results[0].keys():
            raise ValueError(
                f"under vmap the result has the structure {outline(found[0].out)} for one member, "
                f"and {outline(run.out)} for another"
            )
    order = np.argsort(np.concatenate([run.members for run in found])) if len(found) > 1 else None

    def gathered(part: _Part) -> Any:
        name, values = "the result" + _subscripts(part.path), [result[part.path] for result in results]
        if part.axis is None:
            return _shared(found, values, name)
        blocks = [_block(run, y, name) for run, y in zip(found, values)]
        if len(shapes := list(dict.fromkeys(y.shape[1:] for y in blocks))) > 1:
            raise ValueError(
                f"under vmap {name} has shape {shapes[0]} for one member, and {shapes[1]} for another"
            )
        whole = _own(blocks[0]) if order is None else np.concatenate(blocks)[order]
        if not -whole.ndim <= part.axis < whole.ndim:
            raise ValueError(f"out_axes has {part.axis} for {name}, whose members have shape {shapes[0]}")
        return np.moveaxis(whole, 0, part.axis) if part.axis else whole

    return _walk(gathered, found[0].out, out_axes)


def _block(run: Run, y: Any, name: str) -> Array:
    if run.batch and run.batch.owns(y):
        return y.value
    y = _as_array(y, lambda: name)
    if y.dtype.hasobject and not y.ndim:
        raise TypeError(f"vmap stacks arrays and numbers, but {name} is another kind of object")
    return run.batch.whole(y) if run.batch else y[None][: len(run.members)]


def _own(y: Array) -> Array:
    """An array that the caller may write to. A view may be a broadcast, or of a captured array."""
    return y if type(y) is np.ndarray and y.base is None else y.copy()


def _shared(found: list[Run], values: list[Any], name: str) -> Any:
    for run, value in zip(found, values):
        for x, first in zip(leaves(value), leaves(values[0])):
            is_mapped = run.batch is not None and run.batch.owns(x)
            if is_mapped or not (x is first or np.all((x == first) | ((x != x) & (first != first)))):
                raise ValueError(f"out_axes has None for {name}, but that depends on a mapped argument")
    return values[0]
