"""What nbops costs beside its work: import, compilation and the overhead of a call.

python -m asv_bench.costs
"""

import os
import subprocess
import sys
import tempfile
import timeit

SETUP = """
import numpy, nbops, nbops.numpy as np
from nbops import distributions, linalg, ragged, special
x, a = numpy.linspace(0.1, 0.9, 4), numpy.eye(4) + 1
"""
FIRST_CALLS = [
    "special.betainc(2.0, 3.0, x)",
    "nbops.grad(special.betainc)(2.0, 3.0, 0.5)",
    "special.softmax(a, 1)",
    "linalg.solve(a, x)",
    "np.nanstd(numpy.ones((300, 300), 'f4'), 0)",
]
SMALL_CALLS = [
    "special.betainc(2.0, 3.0, 0.5)",
    "special.gammaln(2.5)",
    "linalg.solve(a, x)",
    "linalg.solve_tridiagonal(x[1:], x, x[1:], x)",
    "distributions.StudentT(5.0).cdf(1.0)",
    "ragged.from_row_lengths(x, [1, 3]).to_dense()",
    "numpy.reshape(a, -1)",
    "np.reshape(a, -1)",
]


def seconds_in_new_process(setup, statement, cache):
    program = f"import timeit; print(timeit.timeit({statement!r}, {setup!r}, number=1))"
    # An installed package has its bytecode.
    environment = os.environ | {"NBOPS_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))


if __name__ == "__main__":
    print("| Cost | Time |\n|---|---|")
    importing = min(seconds_in_new_process("import numba", "import nbops.numpy", "") for _ in range(5))
    print(f"| `import nbops.numpy`, after `import numba` | {importing:.2f} s |")
    for call in FIRST_CALLS:
        with tempfile.TemporaryDirectory() as cache:
            cold = seconds_in_new_process(SETUP, call, cache)
            warm = seconds_in_new_process("", SETUP + call, cache)
        print(f"| first `{call}`: empty cache; warm cache, with the imports | {cold:.1f} s; {warm:.1f} s |")
    for call in SMALL_CALLS:
        print(f"| `{call}` | {min(timeit.repeat(call, SETUP, number=200, repeat=30)) / 200 * 1e6:.1f} µs |")
