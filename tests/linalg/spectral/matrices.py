"""Batches with the members that decompositions find hard."""

import numpy as np

EPS = np.finfo(float).eps


def hermitian(x):
    return x.conj().mT


def normal(rng, shape, dtype=float):
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def unitary(rng, n, dtype=float):
    return np.linalg.qr(normal(rng, (n, n), dtype))[0]


def with_values(rng, m, n, values, dtype=float):
    return (unitary(rng, m, dtype)[:, : len(values)] * values) @ unitary(rng, n, dtype)[: len(values)]


def hard_matrices(rng, m, n, dtype=float):
    """Of size about 1. Each plus its adjoint is hard for `eigh` in the same way, if it is square."""
    k, a = min(m, n), normal(rng, (m, n), dtype)
    rows, columns = np.logspace(0, -30, m)[:, None], np.logspace(0, -30, n)
    spectra = np.logspace(0, -20, k), np.ones(k), 1 + EPS * np.arange(k), np.arange(k) % 2, np.eye(k)[0]
    frame = unitary(rng, m, dtype)[:, :k], unitary(rng, n, dtype)[:k]
    frame = (frame[0], hermitian(frame[0])) if m == n else frame
    wilkinson = np.eye(m, n) * abs(np.arange(n) - n // 2) + np.eye(m, n, 1) + np.eye(m, n, -1)
    return np.array(
        [
            *(a, a * rows, a * columns[::-1], a * rows * columns, a * rows[::-1] * columns[::-1]),
            *((frame[0] * values) @ frame[1] for values in spectra),
            *(a * (rng.random((m, n)) < 0.2), a * 10.0 ** rng.integers(-300, 1, (m, n)), np.triu(a, 1)),
            *(0 * a, np.ones((m, n)), np.eye(m, n), np.eye(m, n, 1), np.eye(m, n)[::-1], wilkinson),
            np.eye(m, n, 1) + 1e-170 * np.eye(m, n),
        ],
        dtype,
    )
