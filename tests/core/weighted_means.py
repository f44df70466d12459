"""A batched op with all that a kernel for one member may have: an optional axis, a parameter, a failure."""

import numpy as np

from nbops._backend import inline
from nbops._core import OPS, as_array, portable, real_result_type
from nbops._families.batched import batched


@inline
def kernel(x, weights, means, total, power=1):
    total[0] = 0
    for j in range(x.shape[1]):
        means[j] = 0
    for i in range(len(weights)):
        total[0] += weights[i] ** power
        for j in range(x.shape[1]):
            means[j] += weights[i] ** power * x[i, j]
    for j in range(x.shape[1]):
        means[j] /= total[0]
    return total[0] == 0


def adjoint(g, out, wanted, x, weights, power=1):
    return g[0][..., None, :] * (weights**power / out[1][..., None])[..., None], None


# Kept out of `OPS`, whose every op must have a case. Compiled code needs it there to word an error.
op = OPS.pop(
    batched(
        "means",
        "x(n,k?), weights(n) -> (k?), ()",
        real_result_type,
        kernel,
        adjoint,
        failure=lambda at: ZeroDivisionError(f"the weights{at} add up to 0"),
    ).name
)


@portable(op)
def means(x, weights, power=1):
    return op(as_array(x, "x"), as_array(weights, "weights"), power=power)


def by_numpy(x, weights, power=1):
    total = np.sum(weights**power, axis=-1)
    columns = x if x.ndim > 1 else x[:, None]
    found = (weights[..., None, :] ** power @ columns)[..., 0, :] / total[..., None]
    return found if x.ndim > 1 else found[..., 0], np.broadcast_to(total, found.shape[:-1])
