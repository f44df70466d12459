"""A whole batched op: its kernel for one member, its adjoint, its public function and its case."""

import numpy as np

from nbops._backend import inline
from nbops._core import as_array, portable, real_result_type
from nbops._families.batched import batched
from tests.cases import Case


@inline
def kernel(a, x, out):
    out[0] = 0
    for i in range(len(x)):
        for j in range(len(x)):
            out[0] += x[i] * a[i, j] * x[j]


def adjoint(g, out, wanted, a, x):
    g, column, row = g[..., None, None], x[..., :, None], x[..., None, :]
    return g * column * row, np.sum(g * (a + a.mT) * row, axis=-1)


op = batched("quadratic_form", "a(n,n), x(n) -> ()", real_result_type, kernel, adjoint)


@portable(op)
def quadratic_form(a, x):
    """xᵀ A x, for each member of a batch."""
    return op(as_array(a, "a"), as_array(x, "x"))


CASES = [
    Case(
        "quadratic_form",
        quadratic_form,
        lambda a, x: np.einsum("...i,...ij,...j", x, a, x),
        lambda rng, n: [rng.normal(size=(n, 3, 3)), rng.normal(size=3)],
        wrt=(0, 1),
        gpu=True,
    )
]
