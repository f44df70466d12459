"""From a case to an asv benchmark, and to arguments of a given size."""

import functools
import math
import re

import numpy as np

import nbops
from nbops.autodiff.tree import leaves, with_leaves
from tests.cases import all_cases
from tests.test_cases import arguments, as_function_of_wrt

# Under NumPy's own names the work is NumPy's.
CASES = [case for case in all_cases() if not case.name.startswith("numpy.")]
# Elements in the arguments and results together, as powers of ten, since asv's x axis is linear.
# As text they would get bars, which asv draws out of place when there are several series.
SIZES = [3, 4, 5, 6]
# The work of these grows as the square of the size, and the largest would take minutes.
QUADRATIC = ("Toeplitz", "Toeplitz log-likelihood and gradient")
THREADS = sorted({1, nbops.get_num_threads()})
# Samples of one call each: at least 3, and up to 100 while they take under 0.1 s.
TIMING = {"number": 1, "repeat": (3, 100, 0.1), "warmup_time": 0.02, "rounds": 1}


def declare(namespace, title, function, params, **attributes):
    """Put `function`, whose name is asv's prefix for its kind, in a module under a name made of `title`.

    asv finds a benchmark that is a module's attribute at once, and any other by a search of the suite.
    """
    name = "_".join([function.__name__, *re.findall(r"[A-Za-z0-9]+", title)])
    assert name not in namespace, name
    function.__name__, namespace[name] = name, function
    # The timeout leaves room for a first call that compiles.
    vars(function).update(
        attributes, pretty_name=title, param_names=list(params), params=list(params.values()), timeout=300
    )


def dtypes_of(case):
    return [dtype.__name__ for dtype in case.dtypes]


def sizes_of(case):
    return SIZES[:-1] if case.name in QUADRATIC else SIZES


def scale_for(case, size):
    """The `n` at which a case has about 10**size elements. Between doublings they grow as a power of `n`."""

    def elements(n):
        args = arguments(case, n)
        return sum(map(np.size, leaves((args, case.function(*args)))))

    n, count, before = 1, elements(1), None
    while count < 10**size:
        n, count, before = 2 * n, elements(2 * n), count
    return round(n / 2 ** math.log(count / 10**size, count / before)) if before else n


def forward(case, args):
    return functools.partial(case.function, *args)


def adjoint(case, args):
    """Recording and pulling back, since an op may do a part of its adjoint's work while it is recorded."""
    function, point = as_function_of_wrt(case, args)
    out = function(*point)
    ones = with_leaves(out, [np.ones_like(y) if y.dtype.kind in "fc" else None for y in leaves(out)])
    return lambda: nbops.vjp(function, *point)[1](ones)


def passes_of(case):
    return {"forward": forward} | ({"adjoint": adjoint} if case.wrt else {})


def declare_timing(namespace, title, prepare, params):
    """Time the call that `prepare(*values)` gives. asv runs `setup` before each sample, hence the cache."""

    @functools.cache
    def warmed(*values):
        call = prepare(*values)
        call()
        return call

    def setup(*values):
        warmed(*values)

    def time(*values):
        warmed(*values)()

    declare(namespace, title, time, params, setup=setup, **TIMING)


def declare_scaling(namespace, case, make_call):
    def prepare(size, dtype, threads):
        nbops.set_num_threads(threads)
        return make_call(case, arguments(case, scale_for(case, size), dtype))

    params = {"log10_size": sizes_of(case), "dtype": dtypes_of(case), "threads": THREADS}
    declare_timing(namespace, case.name, prepare, params)
