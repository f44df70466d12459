"""Dense batches in other libraries."""

from operator import attrgetter

import numpy as np

from asv_bench.peers import Peer


def namesakes(name, modules=("numpy.linalg", "torch.linalg", "jax.numpy.linalg", "tensorflow"), finish=None):
    def function(module, *args):
        return attrgetter(f"linalg.{name}" if module.__name__ == "tensorflow" else name)(module)(*args)

    return [Peer(module, function, finish=finish) for module in modules]


def _pivots_of(order):
    """TensorFlow gives the order of the rows; LAPACK's pivots are the exchanges that lead to it."""
    order = np.asarray(order)
    rows, pivots = np.broadcast_to(np.arange(order.shape[-1]), order.shape).copy(), np.empty_like(order)
    for k in range(order.shape[-1]):
        pivots[..., k] = np.argmax(rows == order[..., k, None], axis=-1)
        np.put_along_axis(rows, pivots[..., k, None], rows[..., k, None], axis=-1)
        rows[..., k] = order[..., k]
    return pivots


class _BroadcastByHand(Peer):
    library = "NumPy, broadcast by hand"


def _by_hand(numpy, a, b):
    """What code does where a library's product cannot broadcast: copy both operands to the full batch."""
    batch = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return numpy.matmul(*(numpy.broadcast_to(x, batch + x.shape[-2:]).copy() for x in (a, b)))


_MATMUL = namesakes("matmul")

PEERS = {
    "linalg.lu_factor": [
        Peer("scipy.linalg", lambda linalg, a: linalg.lu_factor(a)),
        Peer("torch.linalg", lambda linalg, a: linalg.lu_factor(a), finish=lambda out: (out[0], out[1] - 1)),
        Peer("jax.scipy.linalg", lambda linalg, a: linalg.lu_factor(a)),
        Peer("tensorflow", lambda tf, a: tf.linalg.lu(a), finish=lambda out: (out[0], _pivots_of(out[1]))),
    ],
    "linalg.solve": namesakes("solve") + namesakes("solve", ["scipy.linalg"]),
    "linalg.inv": namesakes("inv") + namesakes("inv", ["scipy.linalg"]),
    "linalg.det": namesakes("det"),
    "linalg.cholesky": namesakes("cholesky"),
    "linalg.matmul": _MATMUL,
    "linalg.matmul(broadcast)": [*_MATMUL, _BroadcastByHand("numpy", _by_hand)],
}
