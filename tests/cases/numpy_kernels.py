from functools import partial

import numpy as np

import nbops.numpy as ours
from tests.cases import INEXACT, REAL, Case, Workload


def with_gaps(rng, shape, dtype=np.float64):
    """Values near 1, so that products stay in range, of which a tenth are NaN."""
    x = np.exp(0.1 * rng.normal(size=shape))
    return np.where(rng.random(shape) < 0.1, np.nan, x).astype(dtype)


def slices_with_gaps(rng, n):
    """Along axis 1, every slice has a NaN and at least two numbers."""
    x = with_gaps(rng, (n, 5, 3))
    x[:, :2], x[:, 2] = rng.uniform(0.5, 1.5, (n, 2, 3)), np.nan
    return x, 1


def gappy(label, shape, axis, target=None, dtype=np.float64):
    return Workload(label, lambda rng: (with_gaps(rng, shape, dtype), axis), target)


def counted(label, size, most, target=None):
    return Workload(label, lambda rng: (rng.normal(size=size), rng.integers(0, most + 1, size)), target)


EITHER_AXIS = (gappy("2000², axis 0", (2000, 2000), 0), gappy("2000², axis 1", (2000, 2000), 1))
NANMEAN = (
    *(gappy(f"{n}², axis {axis}", (n, n), axis, 2.5) for n in (2000, 1901, 2111) for axis in (0, 1)),
    gappy("2000² float32, axis 0", (2000, 2000), 0, dtype=np.float32),
    gappy("1e6×3, axis 0", (10**6, 3), 0),
    gappy("1e5×30, axis 1", (10**5, 30), 1),
)


def nan_case(name, workloads=EITHER_AXIS, dtypes=INEXACT):
    function, oracle = getattr(ours, name), getattr(np, name)
    return Case(
        name,
        function,
        oracle,
        slices_with_gaps,
        (0,),
        dtypes=dtypes,
        threaded=60_000,
        gpu=True,
        workloads=workloads,
    )


def weighted(rng, shape, axis, weights_shape):
    return rng.normal(size=shape), axis, rng.uniform(0.5, 2, weights_shape)


CASES = [
    Case(
        "repeat",
        ours.repeat,
        np.repeat,
        lambda rng, n: (rng.normal(size=n), rng.integers(0, 4, n) + (np.arange(n) == 0)),
        wrt=(0,),
        dtypes=INEXACT,
        threaded=500_000,
        gpu=True,
        workloads=(
            counted("1e6 values, counts 0 to 7", 10**6, 7, 4),
            counted("9e5 values, counts 0 to 6", 900_000, 6, 4),
            counted("8e5 values, counts 0 to 9", 800_000, 9, 4),
        ),
    ),
    Case(
        "repeat along an axis",
        ours.repeat,
        np.repeat,
        lambda rng, n: (rng.normal(size=(n, 2, 3)), 3, 1),
        wrt=(0,),
        threaded=100_000,
        gpu=True,
        workloads=(Workload("3e5×3, 3 times", lambda rng: (rng.normal(size=(300_000, 3)), 3, 0)),),
    ),
    Case(
        "tile",
        ours.tile,
        np.tile,
        lambda rng, n: (rng.normal(size=(n, 3)), (2, 1, 3)),
        wrt=(0,),
        dtypes=INEXACT,
        threaded=100_000,
        gpu=True,
        workloads=(
            Workload("500², 3×4 times", lambda rng: (rng.normal(size=(500, 500)), (3, 4))),
            Workload("3e5×2, 2×2 times", lambda rng: (rng.normal(size=(300_000, 2)), (2, 2))),
        ),
    ),
    nan_case("nanmean", NANMEAN),
    *map(nan_case, ("nansum", "nanprod", "nanvar", "nanstd")),
    *(nan_case(name, dtypes=REAL) for name in ("nanmin", "nanmax")),
    Case(
        "average",
        ours.average,
        np.mean,
        lambda rng, n: (rng.normal(size=(2, n, 3)), (0, 2)),
        wrt=(0,),
        dtypes=INEXACT,
        threaded=200_000,
        gpu=True,
        workloads=(Workload("2000², axis 0", lambda rng: (rng.normal(size=(2000, 2000)), 0)),),
    ),
    Case(
        "average with weights",
        partial(ours.average, returned=True),
        partial(np.average, returned=True),
        lambda rng, n: weighted(rng, (n, 4), 1, 4),
        wrt=(0, 2),
        dtypes=INEXACT,
        threaded=200_000,
        gpu=True,
        workloads=(
            Workload("2000², axis 0", lambda rng: weighted(rng, (2000, 2000), 0, 2000)),
            Workload("2000², a weight each", lambda rng: weighted(rng, (2000, 2000), 1, (2000, 2000))),
        ),
    ),
]
