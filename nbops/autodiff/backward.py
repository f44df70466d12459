"""The backward pass of a finished tape."""

from collections.abc import Callable

from nbops._core import Array
from nbops.autodiff.tape import Key, Tape

Cotangents = dict[Key, Array]


def backward_pass(tape: Tape, results: list[tuple[Key | None, Array]]) -> Callable[[Cotangents], Cotangents]:
    """What turns the cotangents of the results into those of the arguments."""
    return tape.pull
