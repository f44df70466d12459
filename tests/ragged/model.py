"""Ragged arrays as plain nested lists, and Hypothesis strategies that draw the two side by side."""

import itertools
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from nbops.ragged import Ragged


class Pair(NamedTuple):
    array: Ragged
    lists: list


@st.composite
def pairs(draw, ranks=(1, 3), inner_axes=(0, 2), dtype=np.int64, uniform=True):
    """No rows, empty rows, uniform axes outside ragged ones and zero-sized inner axes all come up."""
    rank, count = draw(st.integers(*ranks)), draw(st.integers(0, 4))
    levels = []
    for level in range(rank):
        length = (
            draw(st.sampled_from([None, None, None, None, 0, 1, 2])) if uniform and level < rank - 1 else None
        )
        each = st.integers(0, 4) if length is None else st.just(length)
        lengths = draw(st.lists(each, min_size=count, max_size=count))
        levels.append((lengths, length))
        count = sum(lengths)
    inner = draw(st.lists(st.sampled_from([1, 2, 3, 0]), min_size=inner_axes[0], max_size=inner_axes[1]))
    rng, splits_dtype = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from(["i8", "i4"]))
    array = rng.integers(-9, 10, (count, *inner)).astype(dtype)
    lists = array.tolist()
    for lengths, length in reversed(levels):
        items = iter(lists)
        lists = [list(itertools.islice(items, n)) for n in lengths]
        array = Ragged(array, np.cumsum([0, *lengths], dtype=splits_dtype), length)
    return Pair(array, lists)


def listed(x):
    return x.to_list() if isinstance(x, Ragged) else np.asarray(x).tolist()


def at_depth(function, depth, *trees):
    if depth == 0:
        return function(*trees)
    return [at_depth(function, depth - 1, *items) for items in zip(*trees, strict=True)]


def flattened(tree, depth):
    return tree if depth == 0 else [x for row in tree for x in flattened(row, depth - 1)]


def elements(tree, index=()):
    """The (index, scalar) pairs, in order."""
    if not isinstance(tree, list):
        return [(index, tree)]
    return [pair for i, item in enumerate(tree) for pair in elements(item, (*index, i))]


def reduced(function, tree, shape, axes):
    """`function` of the (index, scalar) pairs whose indices agree off `axes`."""

    def combine(members, axis):
        if axis == len(shape):
            return function(members)
        if axis in axes:
            return combine([((*at, i), x) for at, row in members for i, x in enumerate(row)], axis + 1)
        length = max((len(row) for _, row in members), default=shape[axis] or 0)
        return [
            combine([((*at, i), row[i]) for at, row in members if i < len(row)], axis + 1)
            for i in range(length)
        ]

    return combine([((), tree)], 0)


def transformed(function, tree, axes):
    """Each group of (index, scalar) pairs, as in `reduced`, replaced by what `function` makes of it."""
    groups = {}
    for index, x in elements(tree):
        groups.setdefault(tuple(i for axis, i in enumerate(index) if axis not in axes), []).append((index, x))
    results = {index: y for group in groups.values() for (index, _), y in zip(group, function(group))}

    def rebuild(node, index):
        return (
            [rebuild(x, (*index, i)) for i, x in enumerate(node)]
            if isinstance(node, list)
            else results[index]
        )

    return rebuild(tree, ())


def assert_close(got, expected):
    """The same structure, and nearly the same numbers."""
    got = listed(got)
    assert transformed(lambda group: [0], got, ()) == transformed(lambda group: [0], expected, ())
    np.testing.assert_allclose(*([x for _, x in elements(tree)] for tree in (got, expected)), 1e-13, 1e-14)
