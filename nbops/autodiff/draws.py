"""Notices that a function which runs once, for a batch or a trace, has drawn random numbers for itself.

NumPy has no hook for a draw, but a draw changes its generator's state. The state is never put back: the
draw may be another thread's, which would then get it twice.
"""

import random
from typing import Any

import numpy as np

from nbops.autodiff.reach import within_reach

_SOURCES = (np.random.BitGenerator, np.random.RandomState, random.Random)


class Draws:
    """Those of the random generators within reach of some objects, since `start`."""

    def __init__(self, *roots: object) -> None:
        found = (x for x in within_reach(roots) if issubclass(type(x), _SOURCES))
        self._sources = [x for x in found if type(x) is not random.SystemRandom]

    def start(self) -> "Draws":
        self._states = list(map(_state, self._sources))
        return self

    def have_happened(self) -> bool:
        return not all(map(_are_equal, map(_state, self._sources), self._states))


def _state(source: Any) -> Any:
    if isinstance(source, np.random.BitGenerator):
        return dict(source.state, spawned=getattr(source.seed_seq, "n_children_spawned", 0))
    return source.getstate() if isinstance(source, random.Random) else source.get_state(legacy=False)


def _are_equal(x: Any, y: Any) -> bool:
    if isinstance(x, dict):
        return all(map(_are_equal, x.values(), y.values()))
    return np.array_equal(x, y) if isinstance(x, np.ndarray) else x == y
