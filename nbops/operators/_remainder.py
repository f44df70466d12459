"""A term that makes derivatives raise beyond the order up to which a formula has them right."""

import numpy as np

from nbops._core import ELEMENTWISE, Array, Gradients, Op, Wanted, scale


def _adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, *, order: int, error: tuple[type, str]
) -> Gradients:
    if not order:
        kind, message = error
        raise kind(message)
    return (scale(g, remainder(x, order=order - 1, error=error)),)


#: `remainder(x, order=, error=)` is 0, as are so many derivatives. The next raises `error`, a class
#: and its message.
remainder = Op(
    "remainder_term", lambda x, **_: np.zeros_like(x), _adjoint, signature=ELEMENTWISE, reads="inputs"
)
