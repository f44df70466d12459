import cupy
import torch
from cupyx.scipy.linalg import toeplitz

import nbops
from asv_bench.gpu import Row
from nbops import linalg


def matrices(count, n, sides=0):
    def make(rng):
        a = rng.standard_normal((count, n, n))
        return (a, rng.standard_normal((count, n, sides))) if sides else (a,)

    return make


def solve(count, n, target=""):
    return Row(
        f"solve, {count:,} × {n} × {n}",
        matrices(count, n, 1),
        linalg.solve,
        cupy.linalg.solve,
        torch.linalg.solve,
        lambda a, b: a.nbytes + 2 * b.nbytes,
        target,
        # The worst conditioned of a million random matrices decides the difference.
        tolerance=1e-5,
    )


def lu_factor(count, n):
    return Row(
        f"lu_factor, {count:,} × {n} × {n}",
        matrices(count, n),
        lambda a: linalg.lu_factor(a)[0],
        torch=lambda a: torch.linalg.lu_factor(a)[0],
        moved=lambda a: 2 * a.nbytes,
    )


def written_out(*shape, peer=None):
    return Row(
        f"toeplitz, {' × '.join(f'{n:,}' for n in shape)}²",
        lambda rng: tuple(rng.standard_normal((2, *shape))),
        linalg.toeplitz,
        peer,
        moved=lambda c, r: c.nbytes * (r.shape[-1] + 2),
        target="70% of a copy",
    )


def bands(count, n):
    return lambda rng: [rng.standard_normal((count, *shape)) for shape in ((n - 1,), (n,), (n - 1,), (n, 1))]


def torch_gradient(a, b):
    a = a.detach().requires_grad_()
    return torch.autograd.grad(torch.linalg.solve(a, b).sum(), a)[0]


ROWS = [
    *(
        solve(count, n, "2 × torch")
        for count, n in ((8 * 10**6, 4), (4 * 10**6, 5), (2 * 10**6, 7), (2 * 10**6, 8))
    ),
    solve(100_000, 32),
    Row(
        "gradient of solve, 2,000,000 × 8 × 8",
        matrices(2 * 10**6, 8, 1),
        nbops.grad(lambda a, b: linalg.solve(a, b).sum()),
        torch=torch_gradient,
        tolerance=1e-5,
    ),
    lu_factor(2 * 10**6, 8),
    lu_factor(20_000, 64),
    Row(
        "matmul, 10,000,000 × 4 × 4",
        matrices(10**7, 4, 4),
        linalg.matmul,
        cupy.matmul,
        torch.matmul,
        lambda a, b: 3 * a.nbytes,
    ),
    written_out(32768, peer=toeplitz),
    written_out(250_000, 64),
    Row(
        "solve_tridiagonal, 500,000 × 128",
        bands(500_000, 128),
        linalg.solve_tridiagonal,
        moved=lambda *arrays: 5 * arrays[1].nbytes,
    ),
]
