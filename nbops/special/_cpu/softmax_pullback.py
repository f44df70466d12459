"""The adjoints of softmax and log_softmax, for a cotangent g in the first panel and the result in the last.

The textbook forms take 1 - p, which is lost where a probability p rounds to 1. At most one p is over 1/2:
its terms are kept out of the sums, so that the sum of the other p can stand for 1 - p.
"""

import math

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import Value, load, muladd, store, where
from nbops._backend.simd.decay import decay
from nbops.special._cpu.panels import WIDTH, vector
from nbops.special._cpu.slicewise import Panels, Summary, slicewise, summing


def merge_sums(*sums: np.ndarray) -> Summary:
    """One summary from those of blocks, which lie along the last axis."""
    a, b, c = (blocks.sum(-1, keepdims=True) for blocks in sums)
    return a, b, c


@inline
def product(x: Value, y: Value) -> Value:
    """Here a zero wins against inf and NaN, be it a cotangent or the probability of a masked element."""
    return where((x == 0.0) | (y == 0.0), 0.0, x * y)


@inline
def split(g: Value, p: Value, term: Value) -> Summary:
    """The cotangent at the dominant element; `term` and the probability at the others."""
    return where(p > 0.5, g, 0.0), where(p > 0.5, 0.0, term), where(p <= 0.5, p, 0.0)


@inline
def _softmax_terms(panels: Panels, k: int, given: Value, like: Value) -> Summary:
    g, p = load(panels.first, k, given), load(panels.last, k, given)
    return split(g, p, product(g, p))


_softmax_sums = summing(_softmax_terms)


@inline
def _summarise_softmax(panels: Panels, like: Value) -> Summary:
    return _softmax_sums(panels, vector(), like)


@inline
def _finish_softmax(panels: Panels, summary: Summary, like: Value, fresh: bool) -> None:
    # p · (g - Σ p g), with g measured from its dominant element.
    dominant, weighted, others = summary
    mean = weighted - product(dominant, others)
    for k in range(0, panels.size, WIDTH):
        g, p = load(panels.first, k, mean), load(panels.last, k, mean)
        store(panels.first, k, product(g - dominant - mean, p))


@inline
def _probability(panels: Panels, k: int, like: Value) -> Value:
    """exp of the last panel, which it replaces. A masked element gets -1, unlike one that underflows."""
    log_p = load(panels.last, k, vector())
    p = decay(log_p, like)
    store(panels.last, k, where(log_p == -math.inf, -1.0, p))
    return p


@inline
def _log_softmax_terms(panels: Panels, k: int, given: Value, like: Value) -> Summary:
    g = load(panels.first, k, given)
    return split(g, _probability(panels, k, like), g)


_log_softmax_sums = summing(_log_softmax_terms)


@inline
def _summarise_log_softmax(panels: Panels, like: Value) -> Summary:
    return _log_softmax_sums(panels, vector(), like)


@inline
def _finish_log_softmax(panels: Panels, summary: Summary, like: Value, fresh: bool) -> None:
    # g - p · Σ g
    dominant, rest, others = summary
    total, kept = dominant + rest, product(dominant, others)
    for k in range(0, panels.size, WIDTH):
        if not fresh:
            _probability(panels, k, like)
        g, p = load(panels.first, k, total), load(panels.last, k, total)
        result = where(p > 0.5, muladd(-p, rest, kept), g - product(total, p))
        store(panels.first, k, where(p < 0.0, 0.0, result))


softmax_pullback = slicewise(_summarise_softmax, _finish_softmax, (0.0, 0.0), "map")
log_softmax_pullback = slicewise(_summarise_log_softmax, _finish_log_softmax, (0.0, -math.inf), "map")
