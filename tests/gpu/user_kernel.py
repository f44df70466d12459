"""A user's CUDA kernel that calls elementwise special functions of every kind."""

from numba import cuda

from tests.njit.every_function import every_function

on_device = cuda.jit(device=True)(every_function)


def kernel(a, b, x, out):
    i = cuda.grid(1)
    if i < len(x):
        results = on_device(a[i], b[i], x[i])
        for k in range(len(results)):
            out[k, i] = results[k]
