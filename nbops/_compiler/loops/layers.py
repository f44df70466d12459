"""A compiled scan under `grad` and `vmap`. Each transformation takes off its layer and passes the loop on.

On a tape the scan is one step. Its adjoint is a scan the other way, which pulls back through the steps that
the body took. What it cannot decide for one step alone, a pole or a kink, is left to the loop in Python.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._compiler.loops.body import Body, FlatStep
from nbops._core import Array, Spec, Wanted
from nbops.autodiff.box import Box, snapshot
from nbops.autodiff.kinks import is_at_kink
from nbops.autodiff.poles import may_be_used, note_suspects
from nbops.autodiff.tape import ACTIVE, Cotangents, Key, Step, Tape, ancestors, as_tuple, new_key
from nbops.autodiff.traced import Traced

Results = tuple[list[Any], list[Any]]


@dataclasses.dataclass(frozen=True)
class Loop:
    """A scan or one of its backward loops.

    `stacked` has a key for all the values that a key of the body takes. The cotangent that one loop finds for
    a value of another goes there.
    """

    body: Body
    reverse: bool
    stacked: dict[Key, Key] = dataclasses.field(default_factory=dict)

    def run(
        self, step: FlatStep, init: list[Any], xs: list[Any], layers: Sequence[Any] | None = None
    ) -> Results:
        layers = ACTIVE.get() if layers is None else layers
        if not layers:
            return self.body.run(step, init, xs, self.reverse, keeps_carries=Tape in map(type, ACTIVE.get()))
        if isinstance(layers[-1], Tape):
            return _OnTape(self, layers[-1], step, xs).run(init, layers[:-1])
        return _in_batch(self, layers[-1], step, init, xs, layers[:-1])


def _in_batch(loop: Loop, batch: Any, step: FlatStep, init: list[Any], xs: list[Any], outer: Any) -> Results:
    """Every carry is mapped, since any may come to be."""

    def on_whole(carries: list[Any], rows: list[Any]) -> Results:
        rows = [batch.wrap(row) if batch.owns(x) else row for row, x in zip(rows, xs)]
        new, ys = step([batch.wrap(x.copy()) for x in carries], rows)
        return list(map(batch.whole, new)), list(map(batch.whole, ys))

    by_step = [np.swapaxes(x.value, 0, 1) if batch.owns(x) else x for x in xs]
    last, ys = loop.run(on_whole, list(map(batch.whole, init)), by_step, outer)
    return list(map(batch.wrap, last)), [batch.wrap(np.swapaxes(y, 0, 1)) for y in ys]


class _Path(NamedTuple):
    """The steps of one run of the body, and the keys of its new carries and ys."""

    steps: list[Step]
    results: list[Key | None]


class _OnTape:
    """The body's steps stay on the tape, where no cotangent reaches those that vary from step to step."""

    def __init__(self, loop: Loop, tape: Tape, step: FlatStep, xs: list[Any]) -> None:
        self._loop, self._tape, self._step, self._xs = loop, tape, step, list(map(snapshot, xs))
        self._paths: list[_Path] = []
        #: The values that the paths make, and those that they close over.
        self._inner: dict[Key, Spec] = {}
        self._free: dict[Key, Spec] = {}

    def _key(self, x: Any) -> Key | None:
        return x.key if isinstance(x, Box) and x.tape is self._tape else None

    def _value(self, x: Any) -> Any:
        return x if self._key(x) is None else x.value

    def _boxed(self, values: Sequence[Any], keys: Sequence[Key | None]) -> list[Any]:
        return [x if key is None else Traced(x, self._tape, key) for x, key in zip(values, keys)]

    def run(self, init: list[Any], outer: Sequence[Any]) -> Results:
        init, stacked, length = list(map(snapshot, init)), self._loop.stacked, self._loop.body.length
        self._carries = [new_key() if x.dtype.kind in "fc" else None for x in init]
        self._rows = [None if self._key(x) is None else new_key() for x in self._xs]
        last, ys = self._loop.run(
            self._trace, list(map(self._value, init)), list(map(self._value, self._xs)), outer
        )
        self._chosen = ys.pop()
        keys = [*map(self._key, (*init, *self._xs)), *(stacked.get(key, key) for key in self._free)]
        if all(key is None for key in keys):
            return last, ys

        def spec(key: Key, x: Spec) -> Spec:
            return Spec((length, *x.shape), x.dtype) if key in stacked else x

        self._inner = {key: x for key, x in self._inner.items() if key not in self._free}
        stacked.update({key: new_key() for key in self._inner})
        traced = [any(key is not None for key in keys) for keys in zip(*(x.results for x in self._paths))]
        traced[: len(init)] = [key is not None for key in self._carries]
        out_keys = [new_key() for _ in traced]
        inputs = [*map(_spec, (*init, *self._xs)), *(spec(*item) for item in self._free.items())]
        results = (*map(_spec, (*last, *ys)), *(spec(*item) for item in self._inner.items()))
        all_keys, wanted = (*out_keys, *map(stacked.get, self._inner)), tuple(key is not None for key in keys)
        self._tape.steps.append((self._refuse, self._adjoint, all_keys, results, keys, wanted, inputs, {}))
        self._tape.scans.append(self._refuse)
        boxes = self._boxed(
            [*last, *ys], [key if is_traced else None for key, is_traced in zip(out_keys, traced)]
        )
        return boxes[: len(init)], boxes[len(init) :]

    def _trace(self, carries: list[Any], rows: list[Any]) -> Results:
        """One path. Its number is a further y."""
        tape, first_key = self._tape, new_key()
        start, writes = len(tape.steps), len(tape.overwritten)
        given = dict(zip((*self._carries, *self._rows), map(_spec, (*carries, *rows))))
        new, ys = self._step(self._boxed(carries, self._carries), self._boxed(rows, self._rows))
        results = list(map(snapshot, (*new, *ys)))
        steps = list(map(Step._make, tape.steps[start:]))
        if any(key < first_key and key not in given for key in tape.overwritten[writes:]):
            self._loop.body.give_up("a scan's body writes to an array that it closes over")
        if tape.nested and any(map(is_at_kink, ancestors(steps, map(self._key, results)))):
            self._refuse()
        self._paths.append(_Path(steps, list(map(self._key, results))))
        self._inner.update({key: x for key, x in given.items() if key is not None})
        for step in steps:
            self._inner.update(zip(as_tuple(step.out_key), map(_spec, step.results)))
        uses = [
            *(pair for step in steps for pair in zip(step.keys, step.inputs)),
            *((self._key(y), y) for y in results),
        ]
        self._free.update(
            {key: _spec(x) for key, x in uses if key is not None and key < first_key and key not in given}
        )
        values = list(map(self._value, results))
        return values[: len(new)], [*values[len(new) :], np.int64(len(self._paths) - 1)]

    def _refuse(self, *args: Any, reason: str = "the gradient of a scan meets a pole or a kink") -> Any:
        self._loop.body.give_up(reason)

    def _adjoint(self, g: tuple[Any, ...], out: tuple[Spec, ...], wanted: Wanted, *inputs: Spec) -> list[Any]:
        """The carries are the cotangents of the forward ones, and the sums of those of the invariants."""
        loop, count = self._loop, len(self._carries)
        carried = [i for i, key in enumerate(self._carries) if key is not None]
        summed = {key: x for key, x in self._free.items() if key not in loop.stacked}
        rows = {key: self._inner[key] for key in self._rows if key is not None}
        rows |= {key: x for key, x in self._free.items() if key in loop.stacked}
        seeded = [i for i in range(count, len(g)) if g[i] is not None]
        reached: set[Key] = set()

        def step(carries: list[Any], given: list[Any]) -> Results:
            path = self._paths[int(given[-1]) if self._paths[1:] else 0]
            keys = [*path.results, *self._inner]
            seeds: Cotangents = {}
            for i, part in zip((*carried, *seeded), (*carries[: len(carried)], *given)):
                if (key := keys[i]) is not None:
                    seeds[key] = seeds[key] + part if key in seeds else part
            reached.update(found := self._pull(path.steps, seeds))
            sums = [x + found[key] if key in found else x for key, x in zip(summed, carries[len(carried) :])]
            new = [found.get(self._carries[i], _zeros(out[i])) for i in carried]  # type: ignore[arg-type]
            return new + sums, [found.get(key, _zeros(x)) for key, x in rows.items()]

        init = [_zeros(out[i]) if g[i] is None else g[i] for i in carried] + list(
            map(_zeros, summed.values())
        )
        backward = dataclasses.replace(loop, reverse=not loop.reverse)
        last, stacks = backward.run(step, init, [*(g[i] for i in seeded), self._chosen])
        found = dict(zip([*(self._carries[i] for i in carried), *summed, *rows], (*last, *stacks)))
        return [found[key] if key in reached else None for key in (*self._carries, *self._rows, *self._free)]

    def _pull(self, steps: list[Step], seeds: Cotangents) -> Cotangents:
        """A zero among the seeds may be a computed one, so all of them count as used."""
        suspects: dict[Any, Array] = {}
        used = {key: np.ones(x.shape, bool) for key, x in seeds.items()}
        found = self._tape.pull(seeds, reversed(steps), lambda *clash: note_suspects(suspects, *clash))
        return self._refuse() if may_be_used(steps, suspects, used) else found


def _spec(x: Any) -> Spec:
    return Spec(x.shape, x.dtype)


def _zeros(spec: Spec) -> Array:
    return np.zeros(*spec)[()]
