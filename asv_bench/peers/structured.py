"""Toeplitz and tridiagonal work in other libraries."""

import numpy as np

from asv_bench.peers import Peer


def _tensorflow_toeplitz(tf, c, r):
    return tf.linalg.LinearOperatorToeplitz(c, r).to_dense()


def _gathered_toeplitz(jnp, c, r):
    """A gather: with jax.scipy.linalg.toeplitz, the 2048² row did not finish in 45 s."""
    diagonals = jnp.concatenate((c[..., ::-1], r[..., 1:]), axis=-1)
    return diagonals[..., jnp.arange(c.shape[-1])[::-1, None] + jnp.arange(r.shape[-1])]


def _filled(numpy, c, r):
    return numpy.full((*c.shape, r.shape[-1]), 1.0)


def _padded_bands(module, lower, diag, upper, b):
    return np.pad(lower, ((0, 0), (1, 0))), diag, np.pad(upper, ((0, 0), (0, 1))), b


def _compact_bands(module, *args):
    lower, diag, upper, b = _padded_bands(module, *args)
    return np.stack((upper, diag, lower), axis=-2), b


def _lapack_bands(module, lower, diag, upper, b):
    return np.stack((np.pad(upper, ((0, 0), (1, 0))), diag, np.pad(lower, ((0, 0), (0, 1)))), axis=-2), b


def _with_lags(module, col, y):
    return col, y, abs(np.arange(len(y))[:, None] - np.arange(len(y)))


def _torch_likelihood(torch, col, y, lags):
    col = col.detach().requires_grad_()
    factor = torch.linalg.cholesky(col[lags])
    z = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
    value = -0.5 * (z.square().sum() + len(y) * np.log(2 * np.pi)) - factor.diagonal().log().sum()
    return value, *torch.autograd.grad(value, col)


def _jax_likelihood(jax, col, y, lags):
    def log_likelihood(col):
        return jax.scipy.stats.multivariate_normal.logpdf(y, 0 * y, col[lags])

    return jax.value_and_grad(log_likelihood)(col)


PEERS = {
    "toeplitz": [
        Peer("scipy.linalg", lambda linalg, c, r: linalg.toeplitz(c, r)),
        Peer("jax.numpy", _gathered_toeplitz),
        Peer("tensorflow", _tensorflow_toeplitz),
    ],
    "toeplitz beside np.full": [Peer("numpy", _filled)],
    "matmul_toeplitz": [Peer("scipy.linalg", lambda linalg, c, r, x: linalg.matmul_toeplitz((c, r), x))],
    "solve_toeplitz": [Peer("scipy.linalg", lambda linalg, c, b: linalg.solve_toeplitz(c, b))],
    "solve_tridiagonal": [
        Peer("scipy.linalg", lambda linalg, bands, b: linalg.solve_banded((1, 1), bands, b), _lapack_bands),
        Peer("jax.lax.linalg", lambda linalg, *args: linalg.tridiagonal_solve(*args), _padded_bands),
        Peer("tensorflow", lambda tf, bands, b: tf.linalg.tridiagonal_solve(bands, b), _compact_bands),
    ],
    "Toeplitz log-likelihood and gradient": [
        Peer("torch", _torch_likelihood, _with_lags),
        Peer("jax", _jax_likelihood, _with_lags),
    ],
}
