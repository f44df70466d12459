"""The peak memory of a Dask worker as the data grows tenfold, in chunks of one size.

python -m asv_bench.dask_memory
"""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

import nbops.numpy
from asv_bench import page
from nbops import distributions, indexing, special
from nbops.interop.dask import value_and_grad

CHUNK_ROWS, CHUNK_COUNTS = 10**6, (20, 200)
SEGMENTS = 100
SAMPLING_S = 0.002


def _log_likelihood(theta, x):
    return distributions.Normal(theta[0], theta[1]).log_prob(x).sum()


WORK = {
    "value_and_grad": lambda x: value_and_grad(_log_likelihood, np.ones(2), x),
    "betainc": lambda x: special.betainc(2.0, 3.0, x).sum().compute(),
    "nanvar": lambda x: nbops.numpy.nanvar(x).compute(),
    "softmax": lambda x: special.softmax(x).max().compute(),
    "segment_mean": lambda x: indexing.segment_mean(x, (SEGMENTS * x).astype(int), SEGMENTS).compute(),
}


def two_workers():
    """Two processes of one thread, on loopback. With no memory limit, they spill nothing to disk."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        memory_limit=0,
    )


def peak_bytes(client, work, rows, count):
    """The greatest resident size of a worker during `work` on `count` chunks of random numbers."""
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    x, peak = da.random.default_rng(0).random(rows * count, chunks=rows), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, x)
        while wait([running], SAMPLING_S).not_done:
            peak = max(peak, *(worker.memory_info().rss for worker in workers))
    running.result()
    return peak


def table_rows():
    with two_workers() as cluster, Client(cluster) as client:
        for name, work in WORK.items():
            # The first run loads the kernels.
            _, *peaks = (peak_bytes(client, work, CHUNK_ROWS, n) for n in (CHUNK_COUNTS[0], *CHUNK_COUNTS))
            yield [f"`{name}`", *(f"{peak / 1e6:.0f} MB" for peak in peaks)]


if __name__ == "__main__":
    page.table(["Work", *(f"{8e-6 * CHUNK_ROWS * n:.0f} MB of data" for n in CHUNK_COUNTS)], table_rows())
