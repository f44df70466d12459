"""Costly work on data with few distinct values is done once for each value, and looked up.

So it is with ψ(k + n) for counts k, and with a function of `scale[group]`. No bit of a result changes.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nbops._compiler.tasks import Buffer, Sink, View
from nbops._compiler.terms import Term, costs_at_least, in_order
from nbops._compiler.values import Values

# About three times what it costs to look a value up.
_LEAST_NS = 1.2
_MOST_COLUMNS, _FEWEST_ROWS_FOR_A_VALUE = 2, 4
# Measurements are nearly all distinct, which so many of them show.
_SAMPLE = 4096

Columns = frozenset[Term]


def tabulate(v: Values, sinks: Sequence[Sink]) -> None:
    terms = in_order(term for sink in sinks for term in sink.terms)
    columns = _columns(terms)
    distinct = functools.cache(functools.partial(_distinct, v))
    needed, lookups = {term for sink in sinks for term in sink.terms}, {}
    for term in reversed(terms):
        if term not in needed:
            continue
        if columns[term] and term.op != "piece":
            if not costs_at_least(term, _LEAST_NS):
                continue
            if found := distinct(columns[term]):
                lookups[term] = _lookup(v, term, *found)
                continue
        needed.update(term.args)
    if lookups:
        new = v.t.rebuilt(terms, lookups)
        for sink in sinks:
            sink.terms = tuple(map(new.__getitem__, sink.terms))


def _columns(terms: list[Term]) -> dict[Term, Columns | None]:
    """The constant columns through which each term varies, or None if it does in another way too."""
    columns: dict[Term, Columns | None] = {}
    for term in terms:
        parts = [part for x in term.args if (part := columns[x]) is not None]
        is_column = term.op == "load" and term.varies
        found = frozenset([term] * is_column).union(*parts)
        is_unknown = len(parts) < len(term.args) or (is_column and term.detail.buffer.constant is None)
        columns[term] = None if is_unknown or len(found) > _MOST_COLUMNS else found
    return columns


def _distinct(v: Values, columns: Columns) -> tuple[dict[Term, Term], Term] | None:
    """Each column at its distinct rows alone, and each row's place among those. None if they are many."""
    arrays = {x: x.detail.on(x.detail.buffer.constant) for x in sorted(columns, key=lambda x: x.number)}
    shape = next(iter(arrays.values())).shape
    places = np.zeros(math.prod(shape), np.int64)
    for array in arrays.values():
        bits = array.ravel().view(f"u{array.itemsize}")
        if len(np.unique(bits[:_SAMPLE])) > 0.9 * _SAMPLE:
            return None
        joint = places * len(bits) + np.unique(bits, return_inverse=True)[1]
        _, firsts, places = np.unique(joint, return_index=True, return_inverse=True)
    if len(firsts) * _FEWEST_ROWS_FOR_A_VALUE > len(places):
        return None

    def load(array: np.ndarray) -> Term:
        return v.load(View.whole(Buffer(array.shape, array.dtype, array)))

    return {x: load(array.ravel()[firsts]) for x, array in arrays.items()}, load(places.reshape(shape))


def _lookup(v: Values, term: Term, columns: dict[Term, Term], places: Term) -> Term:
    shape = next(iter(columns.values())).detail.shape
    table = View.whole(Buffer(shape, term.dtype))
    table.buffer.writers.append(Sink("store", shape, (v.t.rebuilt(in_order([term]), columns)[term],), table))
    return v.t.make("gather", term.dtype, places, detail=table)
