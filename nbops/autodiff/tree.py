"""Nested tuples, lists, dicts and registered containers, as a flat list of leaves and back."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np

from nbops._core import CONTAINERS
from nbops._core.classes import StandIn

# The usual leaves. Much of a small gradient's time goes into taking trees apart.
_LEAVES = frozenset((np.ndarray, np.float64, np.float32, float))


def _children(node: object) -> list[Any] | None:
    if type(node) is tuple:
        return list(node)
    if type(node) in CONTAINERS:
        return list(CONTAINERS[type(node)].split(node))
    if isinstance(node, dict):
        return list(node.values())
    return list(node) if isinstance(node, (tuple, list)) else [] if node is None else None


def leaves(tree: object) -> list[Any]:
    children = None if type(tree) in _LEAVES else _children(tree)
    return [tree] if children is None else [leaf for child in children for leaf in leaves(child)]


def with_leaves(tree: object, new_leaves: Iterable[object], bare: Collection[type] = ()) -> Any:
    """A tree of the same structure that holds `new_leaves`.

    A registered container of a type in `bare` is replaced by its child, which may then have any shape.
    """
    return _rebuild(tree, iter(new_leaves), bare)


def paths(tree: object, name: str) -> list[str]:
    """How to write each leaf, for a message."""
    if (children := _children(tree)) is None:
        return [name]
    names = [f"{name}[{key!r}]" for key in keyed_children(tree)] or [name] * len(children)
    return [path for pair in zip(children, names) for path in paths(*pair)]


def map_leaves(function: Callable[[Any], Any], tree: object) -> Any:
    return with_leaves(tree, map(function, leaves(tree)))


def _rebuild(node: Any, supply: Iterator[Any], bare: Collection[type]) -> Any:
    children = None if type(node) in _LEAVES else _children(node)
    if children is None:
        return next(supply)
    children = [_rebuild(child, supply, bare) for child in children]
    if type(node) is tuple:
        return tuple(children)
    if type(node) in CONTAINERS:
        return children[0] if type(node) in bare else CONTAINERS[type(node)].join(node, children)
    return with_children(node, children)


def keyed_children(node: object) -> dict[Any, Any]:
    """What a tuple, a list or a dict holds, by index or key."""
    return node if isinstance(node, dict) else dict(enumerate(node)) if isinstance(node, tuple | list) else {}


def with_children(node: Any, children: list[Any]) -> Any:
    """A tuple, a list or a dict like `node`, which holds these instead."""
    if isinstance(node, dict):
        rebuilt = copy.copy(node)
        rebuilt.update(zip(node, children))
        return rebuilt
    if node is None:
        return None
    return node._make(children) if hasattr(node, "_make") else type(node)(children)


def matching_leaves(tree: object, other: object, name: str) -> list[Any]:
    """What `other` holds at each leaf of `tree`, even if it is a list. None counts for a whole subtree."""
    children = _children(tree)
    if children is None or isinstance(tree, StandIn):
        return [other]
    if other is None:
        return [None] * len(leaves(tree))
    counterparts = None
    if isinstance(tree, dict):
        if isinstance(other, dict) and other.keys() == tree.keys():
            counterparts = [other[key] for key in tree]
    elif type(tree) in CONTAINERS:
        counterparts = _children(other) if type(other) is type(tree) else None
    elif isinstance(other, tuple | list):
        counterparts = list(other)
    if counterparts is None or len(counterparts) != len(children):
        raise TypeError(f"{name} must have the structure {outline(tree)}, not {outline(other)}")
    if type(tree) in CONTAINERS:
        CONTAINERS[type(tree)].check_like(tree, other, name)
    return [leaf for pair in zip(children, counterparts) for leaf in matching_leaves(*pair, name)]


def outline(tree: object) -> str:
    if type(tree) in CONTAINERS:
        return type(tree).__name__
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {outline(value)}" for key, value in tree.items()) + "}"
    return "(" + ", ".join(map(outline, tree)) + ")" if isinstance(tree, tuple | list) else "*"
