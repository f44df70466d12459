"""Each operator's product, solve and determinant beside its dense twin. `tests/operators` goes further."""

import numpy as np

import nbops
from nbops import operators
from tests.cases import INEXACT, REAL, Case, Workload
from tests.cases.structured import bands, covariance, decaying, dense_toeplitz, dense_tridiagonal


def dense_circulant(kernel, ndim=1):
    grid = kernel.shape[-ndim:]
    points = np.indices(grid).reshape(ndim, np.prod(grid))
    return kernel[(..., *((i[:, None] - i) % max(n, 1) for i, n in zip(points, grid)))]


def dense_diagonal(d):
    return d[..., None] * np.eye(d.shape[-1])


def dense_permutation(perm):
    return np.eye(perm.shape[-1])[perm]


def dense_kronecker(a, b, shift=None):
    (m, n), (p, q) = a.shape[-2:], b.shape[-2:]
    (i, j), (r, s) = np.indices((m, p)).reshape(2, m * p, 1), np.indices((n, q)).reshape(2, n * q)
    return a[..., i, r] * b[..., j, s] + (0 if shift is None else shift[..., None] * np.eye(m * p))


def dense_low_rank(d, u, v):
    return dense_diagonal(d) + u @ v.conj().mT


def shifted_kronecker(col, b, shift):
    """Both factors are Hermitian whatever the arguments are."""
    a, b = operators.Toeplitz(col), operators.Dense(b)
    return operators.Kronecker(a + a.H, b + b.H).add_diagonal(shift)


def dense_shifted_kronecker(col, b, shift):
    return dense_kronecker(*(x + x.conj().mT for x in (dense_toeplitz(col), b)), shift)


def lopsided_band(rng, n):
    """The inverse grows by a factor of about 10 from top to bottom, and the condition number stays small."""
    lag = np.arange(n + 5)
    return 3 * ((lag == 0) + (lag == 1) * 10 ** (1 / len(lag))), (lag == 1) * rng.uniform(0.01, 0.02)


def operator_case(name, build, twin, parameters, wrt, threaded=None, dtypes=INEXACT):
    def function(b, *args):
        operator = build(*args)
        return operator @ b, operator.solve(b), *operator.slogdet()

    def oracle(b, *args):
        a = twin(*args)
        return a @ b, np.linalg.solve(a, b), *np.linalg.slogdet(a)

    def make(rng, n):
        args = parameters(rng, n)
        return rng.normal(size=(build(*args).shape[-1], 2)), *args

    return Case(name, function, oracle, make, (0, *wrt), dtypes=dtypes, tolerance=64, threaded=threaded)


def log_likelihood(operator, y):
    return -0.5 * (operator.solve(y) @ y + operator.slogdet().logabsdet + len(y) * np.log(2 * np.pi))


def toeplitz_likelihood(col, y):
    return nbops.value_and_grad(lambda col: log_likelihood(operators.Toeplitz(col), y))(np.asanyarray(col))


def dense_likelihood(col, y):
    a = dense_toeplitz(col)
    inverse = np.linalg.inv(a)
    x = inverse @ y
    slope = (np.outer(x, x) - inverse) / 2
    gradient = np.array([np.trace(slope, lag) * (2 if lag else 1) for lag in range(len(y))])
    return -0.5 * (y @ x + np.linalg.slogdet(a)[1] + len(y) * np.log(2 * np.pi)), gradient


def periodic_covariance(grid, scales, power, inflation):
    offsets = np.meshgrid(*(np.fft.fftfreq(n, (n - 1) / n) for n in grid), indexing="ij")
    kernel = (1 - inflation) * np.exp(-sum(abs(t / s) ** power for t, s in zip(offsets, scales)) / power)
    kernel.flat[0] += inflation
    return kernel


CASES = [
    operator_case(
        "Toeplitz",
        operators.Toeplitz,
        dense_toeplitz,
        lambda rng, n: (decaying(rng, 2, 12 * n), decaying(rng, 12 * n)),
        (1, 2),
    ),
    operator_case("Toeplitz, lopsided", operators.Toeplitz, dense_toeplitz, lopsided_band, (1, 2)),
    operator_case(
        "Circulant", operators.Circulant, dense_circulant, lambda rng, n: (decaying(rng, 2, n),), (1,)
    ),
    operator_case(
        "Tridiagonal",
        operators.Tridiagonal,
        dense_tridiagonal,
        lambda rng, n: bands(rng, n, (n,), (), (n,)),
        (1, 2, 3),
        threaded=400,
    ),
    Case(
        "Tridiagonal times constants",
        lambda x, *args: operators.Tridiagonal(*args) @ x,
        lambda x, *args: dense_tridiagonal(*args) @ x,
        lambda rng, n: (rng.normal(size=(n, 2)), *bands(rng, n, (), (2,), ())),
        wrt=(),
        dtypes=INEXACT[:1],
        tolerance=64,
    ),
    operator_case(
        "Diagonal", operators.Diagonal, dense_diagonal, lambda rng, n: (rng.uniform(-3, -2, (2, n)),), (1,)
    ),
    operator_case(
        "Dense",
        operators.Dense,
        lambda a: a,
        lambda rng, n: (dense_toeplitz(decaying(rng, 2, n), decaying(rng, n)),),
        (1,),
    ),
    operator_case(
        "Kronecker",
        shifted_kronecker,
        dense_shifted_kronecker,
        lambda rng, n: (decaying(rng, n), dense_toeplitz(decaying(rng, 2)), rng.uniform(1, 2, 1)),
        (1, 2, 3),
        dtypes=REAL,
    ),
    operator_case(
        "LowRankUpdate",
        lambda d, u, v: operators.LowRankUpdate(operators.Diagonal(d), u, v),
        dense_low_rank,
        lambda rng, n: (rng.uniform(2, 3, n), rng.uniform(0, 0.5, (n, 1)), rng.uniform(0, 0.5, (n, 1))),
        (1, 2, 3),
        dtypes=REAL,
    ),
    Case(
        "Permutation.slogdet",
        lambda perm: operators.Permutation(perm).slogdet()[0],
        lambda perm: np.linalg.slogdet(dense_permutation(perm))[0],
        lambda rng, n: [rng.random((4, n)).argsort()],
        dtypes=(np.float64,),
    ),
    Case(
        "Permutation",
        lambda perm, x: operators.Permutation(perm, x.dtype if hasattr(x, "dtype") else float) @ x,
        lambda perm, x: dense_permutation(perm) @ x,
        lambda rng, n: (rng.random((2, n)).argsort(), rng.normal(size=(3, 1, n, 2))),
        wrt=(1,),
        dtypes=INEXACT,
        gpu=True,
    ),
    Case(
        "exponential_power_kernel",
        operators.exponential_power_kernel,
        periodic_covariance,
        lambda rng, n: ((n + 2, 4), rng.uniform(0.3, 0.6, 2), np.array(1.5), np.array(0.1)),
        wrt=(1, 2, 3),
        gpu=True,
    ),
    Case(
        "Toeplitz log-likelihood and gradient",
        toeplitz_likelihood,
        dense_likelihood,
        lambda rng, n: (decaying(rng, 12 * n), rng.normal(size=12 * n)),
        dtypes=(np.float64,),
        tolerance=64,
        empty=False,
        workloads=(
            Workload("4096", lambda rng: (covariance(4096), rng.normal(size=4096)), 20),
            Workload("1001", lambda rng: (covariance(1001), rng.normal(size=1001))),
        ),
    ),
]
