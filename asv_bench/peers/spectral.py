"""Decompositions in other libraries. Their vectors get our signs after the clock stops."""

import numpy as np

from asv_bench.peers import Peer
from asv_bench.peers.linalg import namesakes
from nbops.linalg._spectral.library import anchors


def _signs(columns):
    return np.sign(np.sum(columns * anchors(columns), axis=-2, keepdims=True))


def _eigh_like_ours(result):
    values, vectors = map(np.asarray, result)
    return values, vectors * _signs(vectors)


def _svd_like_ours(u, values, vh):
    u, values, vh = map(np.asarray, (u, values, vh))
    return u * _signs(vh.mT), values, vh * _signs(vh.mT).mT


_LIKE_NUMPY = "numpy.linalg", "torch.linalg", "jax.numpy.linalg"

PEERS = {
    "linalg.eigh": namesakes("eigh", finish=_eigh_like_ours),
    "linalg.svd": [
        *namesakes("svd", _LIKE_NUMPY, lambda out: _svd_like_ours(*out)),
        *namesakes("svd", ["tensorflow"], lambda out: _svd_like_ours(out[1], out[0], np.asarray(out[2]).mT)),
    ],
    "linalg.qr": namesakes("qr"),
    "linalg.lstsq(solution alone)": [
        Peer("torch.linalg", lambda linalg, a, b: linalg.lstsq(a, b).solution),
        Peer("jax", lambda jax, a, b: jax.vmap(jax.numpy.linalg.lstsq)(a, b)[0]),
        *namesakes("lstsq", ["tensorflow"]),
    ],
    "linalg.expm": [
        *namesakes("expm", ["scipy.linalg", "jax.scipy.linalg", "tensorflow"]),
        *namesakes("matrix_exp", ["torch.linalg"]),
    ],
}
