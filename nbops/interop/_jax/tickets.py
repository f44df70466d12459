"""How a backward pass finds the tape of its forward pass, though only arrays can go between them.

The forward pass keeps its tape here, and gives a further result: a ticket, with 64 bits for each mapped
member. The derivative takes that as its last operand. If the ticket finds no tape, it runs the call again.
"""

import dataclasses
import secrets
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbops._core import Array, Shape, Spec
from nbops._core.dispatch import TRACING
from nbops.interop._plan import Plan
from nbops.interop._program import Program, apply_derivative
from nbops.interop._recording import Recording, record

_WORD = np.dtype(np.uint32)  # without x64, JAX has nothing wider
# A backward pass may never come, so the oldest tapes make way. The bytes are those of their operands.
_MOST_TAPES, _MOST_BYTES = 32, 2**28


class _Kept(NamedTuple):
    program: Program
    ticket: np.ndarray
    recording: Recording
    nbytes: int


_KEPT: dict[bytes, _Kept] = {}  # by the ticket of the first member
_KEEPING = threading.Lock()


def _keep(kept: _Kept) -> None:
    with _KEEPING:
        _KEPT[_first(kept.ticket)] = kept
        older = list(_KEPT.items())[:-1]
        while older and (len(older) >= _MOST_TAPES or sum(x.nbytes for _, x in older) > _MOST_BYTES):
            _KEPT.pop(older.pop(0)[0], None)


def _first(ticket: np.ndarray) -> bytes:
    return ticket.flat[:2].tobytes()


def discard(ticket: np.ndarray) -> None:
    _KEPT.pop(_first(ticket), None)


def ticket_spec(mapped: Shape) -> Spec:
    return Spec((*mapped, 2), _WORD)


def _new_ticket(spec: Spec) -> np.ndarray:
    """The members count up from a random number. A blank ticket, which has no tape, is 0."""
    numbers = np.uint64(1 + secrets.randbits(63)) + np.arange(spec.size // 2, dtype=np.uint64)
    return numbers.view(_WORD).reshape(spec.shape)


@dataclasses.dataclass(frozen=True)
class _Wrapped:
    inner: Program

    @property
    def plan(self) -> Plan:
        return self.inner.plan

    def mapped(self) -> "AnyProgram":
        return dataclasses.replace(self, inner=self.inner.mapped())  # type: ignore[return-value]

    def __repr__(self) -> str:
        return repr(self.inner)


@dataclasses.dataclass(frozen=True, repr=False)
class Keeping(_Wrapped):
    """A forward pass, which keeps a tape for the gradients in these `operands`, unless it is being compiled.

    With no operands it gives nothing but a blank ticket: nobody needs its results.
    """

    operands: tuple[int, ...]

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        spec = ticket_spec(np.broadcast_shapes(*(x.shape[: self.inner.levels] for x in arrays)))
        if not self.operands:
            return (np.zeros(*spec),)
        if TRACING.get() or not spec.size:
            return *self.inner(*arrays), np.zeros(*spec)
        # XLA uses its buffers again.
        results, recording = record(self.inner, [x.copy() for x in arrays], self.operands)
        ticket = _new_ticket(spec)
        if recording is not None:
            _keep(_Kept(self.inner, ticket, recording, sum(x.nbytes for x in arrays)))
        return *results, ticket

    def is_shared(self, operand: int) -> bool:
        return operand not in self.operands and self.inner.is_shared(operand)


@dataclasses.dataclass(frozen=True, repr=False)
class Reusing(_Wrapped):
    """A first derivative, with a ticket as its last operand."""

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        (step,), (*operands, ticket) = self.inner.derivatives, arrays
        kept = None if TRACING.get() else _KEPT.pop(_first(ticket), None)
        if (
            kept is None
            or (kept.program, kept.recording.operands) != (self.inner.undifferentiated(), step.operands)
            or not np.array_equal(kept.ticket, ticket)
        ):
            return self.inner(*operands)
        results = [kept.recording.values[i] for i in step.results]
        return apply_derivative(
            step, results, lambda g: tuple(kept.recording.pull(step.results, g)), operands[-step.factors :]
        )

    def has_tape(self, arrays: Sequence[np.ndarray]) -> bool:
        return _first(arrays[-1]) in _KEPT

    def is_shared(self, operand: int) -> bool:
        return self.inner.is_shared(operand)


AnyProgram = Program | Keeping | Reusing
