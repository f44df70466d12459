"""The least time that a workload could take here: its bytes over the bandwidth, or operations over the peak.

Both are measured, on all the threads that nbops uses. Bandwidth depends on which cache holds the data, and on
whether new pages must be mapped, so each workload has a stream of its own size timed.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from asv_bench.timing import best_time
from nbops import get_num_threads, ragged
from nbops._backend import kernel, run_chunks, simd

# Operations of an exp or a log to double precision: a reduction, and a polynomial of degree 11 or so.
ELEMENTARY = 30
# x^a (1 - x)^b / B(a, b): two logs and an exp, and a log and a Stirling series for each of three gammas.
BETA_POWER, BETA_FUNCTION = 3 * ELEMENTARY, 3 * 2 * ELEMENTARY
# A term of the continued fraction: its coefficient as a quotient, and the two recurrences.
BETA_TERM = 14
# x^a e^-x / Γ(a): a log and an exp, and a log and a Stirling series for the gamma.
GAMMA_POWER = 4 * ELEMENTARY
# Temme's expansion, whose cost does not depend on the point: erfc, and 25 steps of a recurrence and a sum.
GAMMA_TAIL = GAMMA_POWER + 2 * ELEMENTARY + 25 * 5
# With one derivative carried along, a sum takes 2 operations and a product 4.
WITH_ONE_DERIVATIVE = 3
# With two derivatives carried along, a sum takes 3 operations and a product 7.
WITH_TWO_DERIVATIVES = 5
# Halley's method triples the digits, so from a guess with one it evaluates three times.
EVALUATIONS_TO_INVERT = 3
# Enough sums to hide the latency of a multiply-add, and few enough for the 16 registers of AVX2.
_SUMS = 12
_PEAK_STEPS = 10**6


class Limit(NamedTuple):
    seconds: float
    bound: str


def _on_each_thread(loop, count, *args):
    """One chunk for each thread, whatever the count, so that handing out work costs the least."""
    share = -(-count // get_num_threads())
    return run_chunks(loop, count, 1e9, *args, grain=max(share, 1))


@kernel
def _multiply_add(start, stop, factor):
    # LLVM takes a vector apart unless its length is a power of two.
    eight, four = simd.iota(simd.registers(np.float64, 8)), -simd.iota(simd.registers(np.float64, 4))
    for _ in range(start, stop):
        eight, four = simd.muladd(eight, factor, 1.0), simd.muladd(four, factor, 1.0)
    return simd.sum_lanes(eight) + simd.sum_lanes(four)


@functools.cache
def peak_operations():
    """Float64 operations in a second. A multiply-add counts as two."""
    steps = _PEAK_STEPS * get_num_threads()
    seconds = min(best_time(lambda: _on_each_thread(_multiply_add, steps, 0.5)) for _ in range(3))
    return steps * 2 * _SUMS * simd.REGISTER_BYTES / 8 / seconds


@kernel
def _stream(start, stop, source, target):
    """Each row of `source` is read while that of `target` is written."""
    total = simd.registers(np.int64, 4)
    width, reads, writes = simd.width(total), source.shape[1], target.shape[1]
    for row in range(start, stop):
        for i in range(row * reads, (row + 1) * reads, width):
            total += simd.load(source, i, total)
        for i in range(row * writes, (row + 1) * writes, width):
            simd.store(target, i, total)
    return simd.sum_lanes(total)


def stream_seconds(read, written):
    """The time to read so many bytes while writing so many to a new array."""
    vector = 4 * simd.REGISTER_BYTES
    rows = max(1, (read + written) // (64 * vector))
    reads, writes = (round(size / rows / vector) * vector // 8 for size in (read, written))
    source = np.ones((rows, reads), np.int64)

    def stream():
        _on_each_thread(_stream, rows, source, np.empty((rows, writes), np.int64))

    stream()  # a virtual machine may take 100 ms to map memory that it has not used lately
    seconds = best_time(stream)
    # Rows are whole vectors, and so a little off the size that was asked for.
    return seconds * (read + written) / (8 * rows * (reads + writes))


def bytes_in(tree):
    if isinstance(tree, ragged.Ragged):
        return bytes_in((tree.values, tree.row_splits))
    return sum(map(bytes_in, tree)) if isinstance(tree, tuple | list) else getattr(tree, "nbytes", 0)


def fraction_terms(a, b, x):
    """The mean number of terms that betainc's continued fraction (DLMF 8.17.22) needs in the dtype of `x`."""
    epsilon = np.finfo(x.dtype).eps
    a, b, x = (v[:10_000].astype(float) for v in np.broadcast_arrays(a, b, x))
    beyond = x > (a + 1) / (a + b + 2)
    a, b, x = np.where(beyond, (b, a, 1 - x), (a, b, x))
    # Lentz's ratios of one numerator, and one denominator, to the last.
    numerators, denominators, going, terms = 1.0, 0.0, np.ones(len(x), bool), 0
    for k in range(1, 10_000):
        m = k // 2
        d = x * (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) / ((a + k - 1) * (a + k))
        numerators, denominators = 1 + d / numerators, 1 / (1 + d * denominators)
        terms += going.mean()
        going &= abs(numerators * denominators - 1) > epsilon
        if not going.any():
            break
    return terms


def _betainc(a, b, x):
    shared = BETA_FUNCTION * np.broadcast(a, b).size
    return shared + x.size * (BETA_POWER + BETA_TERM * fraction_terms(a, b, x))


def _betaincinv(a, b, p):
    from scipy.special import betaincinv

    roots = betaincinv(a[:2000], b[:2000], p[:2000])
    each = BETA_POWER + BETA_TERM * fraction_terms(a[:2000], b[:2000], roots)
    return p.size * (BETA_FUNCTION + EVALUATIONS_TO_INVERT * each)


def _matmul(a, b):
    count = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    return 2 * count * math.prod(a.shape[-2:]) * b.shape[-1]


#: Floating-point operations of the textbook method, from the arguments. Other cases have only their bytes.
OPERATIONS = {
    "betainc": _betainc,
    "betainc_partials": lambda *args: WITH_TWO_DERIVATIVES * _betainc(*args),
    "betainc and its gradients": lambda *args: WITH_TWO_DERIVATIVES * _betainc(*args),
    "betaincinv": _betaincinv,
    "gammainc": lambda a, x: GAMMA_TAIL * x.size,
    "gammainc and its gradients": lambda a, x: WITH_ONE_DERIVATIVE * GAMMA_TAIL * x.size,
    "gammaincinv": lambda a, p: EVALUATIONS_TO_INVERT * GAMMA_TAIL * p.size,
    "Categorical.log_prob": lambda k, logits: (ELEMENTARY + 3) * logits.size,
    "Bernoulli.log_prob": lambda k, logits: (2 * ELEMENTARY + 3) * logits.size,
    "linalg.lu_factor": lambda a: 2 / 3 * a.size * a.shape[-1],
    "linalg.solve": lambda a, b: a.size * (2 / 3 * a.shape[-1] + 2 * b.shape[-1]),
    "linalg.inv": lambda a: 2 * a.size * a.shape[-1],
    # Golub and Van Loan's counts, with the vectors; and Taylor's polynomial with three squarings.
    "linalg.eigh": lambda a: 9 * a.size * a.shape[-1],
    "linalg.svd": lambda a: 21 * a.size * a.shape[-1],
    "linalg.qr": lambda a: 8 / 3 * a.size * a.shape[-1],
    "linalg.lstsq(solution alone)": lambda a, b: 2 * a.size * a.shape[-1],
    "linalg.expm": lambda a: 20 * a.size * a.shape[-1],
    "linalg.matmul": _matmul,
    "linalg.matmul(broadcast)": _matmul,
    # Durbin's recursion. What follows it is a few FFTs.
    "solve_toeplitz": lambda c, b: 2 * c.size * c.shape[-1],
    "Toeplitz log-likelihood and gradient": lambda c, y: 2 * c.size**2,
}
#: For work that need not read all of its arguments.
BYTES_READ = {"Categorical.cdf": lambda k, probs: k.nbytes + int(k.sum()) * probs.itemsize}
#: For work on a few numbers. The chain has 100 ops, whose adjoints take as many and 25 sums.
NUMPY_CALLS = {"gradient of a chain": 225}


def limit(name, args, result):
    """The `Limit` of the case of this name."""
    if name in NUMPY_CALLS:
        calls = range(NUMPY_CALLS[name])
        return Limit(best_time(lambda: [np.add(*args, *args) for _ in calls]), "calls")
    read = BYTES_READ[name](*args) if name in BYTES_READ else bytes_in(args)
    arithmetic = OPERATIONS[name](*args) / peak_operations() if name in OPERATIONS else 0
    return max(Limit(stream_seconds(read, bytes_in(result)), "bytes"), Limit(arithmetic, "operations"))
