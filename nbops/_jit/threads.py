"""One pool of threads, over which serial `nogil` kernels are spread.

Numba's own threading layers abort on concurrent entry (workqueue) or after a fork (GNU OpenMP).
"""

import contextlib
import operator
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, TypeVar

import numba

Result = TypeVar("Result")

# Waking a thread takes about 60 µs, so a chunk is not worth less than twice that.
_SHORTEST_CHUNK_NS = 120_000
# Ctrl-C is seen, and an uneven load evened out, between chunks.
_LONGEST_CHUNK_NS = 5_000_000
_CHUNKS_WANTED = 32
_MOST_THREADS = 1024
_alone = ContextVar("nbops_single_threaded", default=False)


def get_num_threads() -> int:
    """The number of threads that one call of an nbops kernel may use."""
    return 1 if _alone.get() else _num_threads


def set_num_threads(n: int) -> None:
    """Let each call of an nbops kernel use `n` threads, the caller's included.

    The default is `NBOPS_NUM_THREADS`, or else the number of cores open to the process, but at most
    `OMP_NUM_THREADS`. Results do not depend on it. BLAS and LAPACK keep their own setting.
    """
    global _num_threads
    if not 1 <= operator.index(n) <= _MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {n}")
    _num_threads = operator.index(n)
    _renew_pool()


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's kernels on this thread: for a task of a scheduler that fills the cores itself."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def run_chunks(
    loop: Callable[..., Result], count: int, cost_ns: float, *args: Any, grain: int = 1
) -> list[Result]:
    """Call `loop(start, stop, *args)` on chunks that cover `range(count)`; return the results in order.

    `cost_ns` is the time of one item on one core, roughly. Chunks start at multiples of `grain`, and
    their edges do not depend on the number of threads, so neither do sums over them.
    """
    total_ns = count * cost_ns
    if total_ns < 2 * _SHORTEST_CHUNK_NS or count <= grain:
        return [loop(0, count, *args)]
    chunk_ns = min(max(total_ns / _CHUNKS_WANTED, _SHORTEST_CHUNK_NS), _LONGEST_CHUNK_NS)
    size = -(-count // (int(total_ns / chunk_ns) * grain)) * grain
    chunks = -(-count // size)
    results: list[Any] = [None] * chunks

    def run(chunk: int) -> None:
        results[chunk] = loop(chunk * size, min(count, (chunk + 1) * size), *args)

    _share_out(run, chunks)
    return results


def _share_out(run: Callable[[int], None], chunks: int) -> None:
    """Each thread takes a run of neighbouring chunks, then steals from the far end of the others'."""
    threads = min(get_num_threads(), chunks)
    queues = [deque(range(t * chunks // threads, (t + 1) * chunks // threads)) for t in range(threads)]

    def work(thread: int) -> None:
        for take in (queues[thread].popleft, *(q.pop for q in queues[thread + 1 :] + queues[:thread])):
            while True:
                try:
                    chunk = take()
                except IndexError:
                    break
                run(chunk)

    futures = []
    try:
        # The pool refuses work while the interpreter exits; the caller then does it all.
        with contextlib.suppress(RuntimeError):
            for thread in range(1, threads):
                futures.append(_pool.submit(work, thread))
        work(0)
    finally:
        for queue in queues:
            queue.clear()
        # Never wait for a task that has not begun: the pool may be busy with our own caller.
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()


def _renew_pool() -> None:
    """Threads start on demand, and those of a dropped pool end when it is collected."""
    global _pool
    _pool = ThreadPoolExecutor(max(1, _num_threads - 1), thread_name_prefix="nbops")


def _threads_from_environment() -> int:
    text = os.environ.get("NBOPS_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= _MOST_THREADS):
        raise ValueError(f"NBOPS_NUM_THREADS must be a number from 1 to {_MOST_THREADS}, not {text!r}")
    return int(text or _share_of_cores())


def _share_of_cores() -> int:
    """Dask, joblib and batch systems tell a worker process its share through OpenMP's variable."""
    cores, share = numba.config.NUMBA_DEFAULT_NUM_THREADS, os.environ.get("OMP_NUM_THREADS", "").strip()
    return min(cores, int(share) or cores) if share.isdecimal() else cores


_pool: ThreadPoolExecutor
_num_threads = _threads_from_environment()
_renew_pool()
# A forked child inherits the pool's record of its threads, but not the threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)
