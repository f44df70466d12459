"""The list of steps that a function took, and the walk back along it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from nbops._array.cotangent import fit_cotangent
from nbops._array.indexing.subscript import SparseGradient
from nbops._core import ARRAY_TYPES, Array, Op, Wanted, is_wrapper
from nbops._core.scale import CLASHES

#: Names a value on a tape. Steps refer to one another only by key, so no chain is too long to free.
Key = int
Cotangents = dict[Key, Array]
Adjoint = Callable[..., Sequence[Array | None]]


class Step(NamedTuple):
    """One op on the tape. With several results, `out_key` and `out` are tuples."""

    op: Any  # for a user's own rule, a plain function
    adjoint: Adjoint
    out_key: Any
    out: Any  # this and `inputs` hold a `Spec` for each value that the adjoint does not read
    keys: Sequence[Any]  # None for a constant
    wanted: Wanted
    inputs: Sequence[Any]
    params: dict[str, Any]

    @property
    def results(self) -> tuple[Any, ...]:
        return as_tuple(self.out)

    @property
    def reads_values(self) -> bool:
        return isinstance(self.op, Op) and self.op.reads != "neither"


new_key = itertools.count().__next__

_PLAIN = frozenset((np.ndarray, np.float64))
#: The tapes that are recording on this thread, and the batches that `vmap` is running, outermost first.
ACTIVE: ContextVar[tuple[Any, ...]] = ContextVar("active", default=())
is_in_grad_or_vmap = ACTIVE.get


class Tape:
    """One differentiation. A tape made later has a higher `level`, and treats the arrays of earlier
    ones as constants: that keeps nested gradients apart, with no state that threads would share.

    A tape that is `nested` in another keeps its arguments and all its constants, so that it can be replayed.
    """

    def __init__(self) -> None:
        self.level = new_key()
        self.recording = self.nested = self.has_outer_constant = self.has_custom_rule = False
        #: Whether a gradient is differentiated as the mean of those on two sides of a kink.
        self.takes_sides = False
        self.steps: list[tuple[Any, ...]] = []  # bare tuples, which are five times as quick to make
        self.arguments: dict[Key, Array] = {}
        self.constants: dict[Any, np.ndarray] = {}
        self.inherited: dict[Any, np.ndarray] = {}  # `constants` of an earlier tape, which may serve again
        self.devices: dict[Any, Array] = {}  # for the results of a step that ran on a GPU, their `device_of`
        self.overwritten: list[Key] = []
        #: For each compiled scan, the op of its step. Only a pullback may run the step, so that op gives up.
        self.scans: list[Callable[..., Any]] = []
        self.stale: dict[int, Callable[[], Any]] = {}  # weak references to the views that a write outdated

    def start(self, arguments: dict[Key, Array], originals: Iterable[object] = ()) -> None:
        """A tape that is not nested needs only the arguments' magnitudes. So it keeps the caller's own
        arrays, the `originals`, and lets its copies of them be freed."""
        active = ACTIVE.get()
        self.nested = Tape in map(type, active) or any(map(is_wrapper, arguments.values()))
        self.arguments = arguments
        for key, original in zip(arguments, () if self.nested else originals):
            if type(original) is np.ndarray and original.dtype.isnative:
                arguments[key] = original
        self.recording, self._token = True, ACTIVE.set((*active, self))

    def stop(self) -> None:
        for reference in self.stale.values():  # which may be results
            if (view := reference()) is not None:
                view.refresh()
        self.recording = False
        ACTIVE.reset(self._token)

    def named_steps(self) -> list[Step]:
        return list(map(Step._make, self.steps))

    def pull(
        self,
        cotangents: Cotangents,
        steps: Iterable[Step] | None = None,
        on_clash: Callable[[Step, list[Array]], None] = lambda step, clashes: None,
    ) -> Cotangents:
        """Turn the cotangents of some results into those of the arguments, in place.

        `steps`, last first, replace the tape's own. `on_clash` gets the clashes that `scale` finds in a step.
        """
        owned: dict[Key, np.ndarray] = {}
        take = cotangents.pop
        clashes: list[Array] = []
        # A partial that a zero cotangent cancels may well be inf or NaN on the way.
        with np.errstate(all="ignore"):
            token = CLASHES.set(clashes)
            try:
                for step in reversed(self.steps) if steps is None else steps:
                    _, adjoint, out_key, out, keys, wanted, inputs, params = step
                    g: Any
                    if type(out_key) is tuple:
                        g = tuple(take(key, None) for key in out_key)
                        if all(part is None for part in g):
                            continue
                    elif (g := take(out_key, None)) is None:
                        continue
                    if owned:
                        owned.pop(out_key, None)
                    for i, gradient in enumerate(adjoint(g, out, wanted, *inputs, **params)):
                        if gradient is None or not wanted[i]:
                            continue
                        key, x = keys[i], inputs[i]
                        if (
                            type(gradient) not in _PLAIN
                            or gradient.shape != x.shape
                            or gradient.dtype is not x.dtype
                        ):
                            if type(gradient) is SparseGradient:
                                _add_sparse(cotangents, owned, key, gradient, x)
                                continue
                            gradient = fit_cotangent(gradient, x)
                        cotangents[key] = cotangents[key] + gradient if key in cotangents else gradient
                    if clashes:
                        on_clash(Step(*step), clashes)
                        clashes.clear()
            finally:
                CLASHES.reset(token)
        return cotangents


def as_tuple(x: Any) -> tuple[Any, ...]:
    """A step's results, their keys or their cotangents, whether it has one or several."""
    return x if type(x) is tuple else (x,)


def like(model: Any, parts: Sequence[Any]) -> Any:
    """The inverse of `as_tuple`: the parts as a tuple if `model` is one, and else the only part."""
    return tuple(parts) if type(model) is tuple else parts[0]


def ancestors(steps: Sequence[Step], keys: Iterable[Key | None]) -> list[Step]:
    """The steps that the values of `keys` were computed by, in order."""
    needed, found = set(keys), []
    for step in reversed(steps):
        if not needed.isdisjoint(as_tuple(step.out_key)):
            needed.update(step.keys)
            found.append(step)
    return found[::-1]


def _add_sparse(
    cotangents: dict[Key, Array], owned: dict[Key, np.ndarray], key: Key, sparse: SparseGradient, x: Array
) -> None:
    """Add in place, so that a loop over x[i] takes linear time. The arrays in `owned` have no other user."""
    total = cotangents.get(key)
    if total is None:
        total = owned[key] = np.zeros(x.shape, x.dtype)
    elif type(total) in ARRAY_TYPES:
        cotangents[key] = total + sparse.dense(x.shape)
        return
    elif total is not owned.get(key):
        total = owned[key] = np.array(total)
    total[sparse.at] += sparse.values
    cotangents[key] = total
