"""One pool of threads, over which serial `nogil` kernels are spread.

Numba's own threading layers abort on concurrent entry (workqueue) or after a fork (GNU OpenMP).
"""

import contextlib
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

import numba

Result = TypeVar("Result")
Args = TypeVarTuple("Args")

# Waking a thread takes about 60 µs, so a chunk is not worth less than twice that.
_SHORTEST_CHUNK_NS = 120_000
# Ctrl-C is seen, and an uneven load evened out, between chunks.
_LONGEST_CHUNK_NS = 5_000_000
_CHUNKS_WANTED = 32
_MOST_THREADS = 1024
_is_single_threaded = ContextVar("nbops_single_threaded", default=False)
# In a pool thread, a flag for each of the nested calls that it works for: a list, which the caller makes
# non-empty when an exception ends its call.
_abandoned: ContextVar[tuple[list[bool], ...]] = ContextVar("nbops_abandoned", default=())


def get_num_threads() -> int:
    """The number of threads that one call of an nbops kernel may use."""
    return 1 if _is_single_threaded.get() else _num_threads


def set_num_threads(n: int) -> None:
    """Let each call of an nbops kernel use `n` threads, the caller's included.

    The default is `NBOPS_NUM_THREADS`, or else the number of cores open to the process, but at most
    `OMP_NUM_THREADS`. Results do not depend on it. BLAS and LAPACK keep their own setting.

    Parameters
    ----------
    n
        From 1 to 1024.

    Raises
    ------
    ValueError
        If `n` is outside that range.
    """
    global _num_threads
    if not 1 <= operator.index(n) <= _MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {n}")
    _num_threads = operator.index(n)
    _renew_pool()


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's kernels on this thread: for a task of a scheduler that fills the cores itself."""
    token = _is_single_threaded.set(True)
    try:
        yield
    finally:
        _is_single_threaded.reset(token)


def run_chunks(
    loop: Callable[[int, int, *Args], Result], count: int, cost_ns: float, *args: *Args, grain: int = 1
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

    _distribute(run, chunks)
    return results


def stop_if_abandoned() -> None:
    """Raise in a pool thread whose caller has left. Call it between the steps of an item that takes long.

    Ctrl-C reaches the main thread alone, which then waits for the threads that help it.
    """
    if any(_abandoned.get()):
        raise CancelledError


def in_background(task: Callable[[], None]) -> None:
    """Hand a task to the pool, and do not wait for it."""
    # No thread can start at the system's limit, or while the interpreter exits; the caller does the rest.
    with contextlib.suppress(RuntimeError):
        _pool.submit(task)


def _distribute(run: Callable[[int], None], chunks: int) -> None:
    """Each thread takes a run of neighbouring chunks, then steals from the far end of the others'."""
    threads = min(get_num_threads(), chunks)
    queues = [deque(range(t * chunks // threads, (t + 1) * chunks // threads)) for t in range(threads)]
    busy = [threading.Lock() for _ in range(1, threads)]
    errors: list[BaseException] = []
    abandoned: list[bool] = []
    flags = (*_abandoned.get(), abandoned)

    def work(thread: int) -> None:
        for take in (queues[thread].popleft, *(q.pop for q in queues[thread + 1 :] + queues[:thread])):
            while True:
                try:
                    chunk = take()
                except IndexError:
                    break
                stop_if_abandoned()
                run(chunk)

    def assist(thread: int) -> None:
        with busy[thread - 1]:
            _abandoned.set(flags)
            try:
                work(thread)
            except BaseException as error:
                errors.append(error)

    def wait() -> None:
        # Only for tasks that have begun: the pool may be busy with our own caller. A late task finds no work.
        for lock in busy:
            with lock:
                pass

    try:
        for thread in range(1, threads):
            in_background(partial(assist, thread))
        work(0)
        wait()
    except BaseException:
        abandoned.append(True)
        wait()
        errors.clear()
        raise
    if errors:
        raise errors.pop()


class _Pool:
    """Threads that start on demand, and end when the pool is collected.

    `ThreadPoolExecutor` takes its locks in Python, where Ctrl-C can leave one held for ever.
    """

    def __init__(self, size: int) -> None:
        self._size, self._started = size, 0
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        weakref.finalize(self, self._tasks.put, None)

    def submit(self, task: Callable[[], None]) -> None:
        if self._started < self._size:
            threading.Thread(target=_serve, args=(self._tasks,), name="nbops", daemon=True).start()
            self._started += 1
        self._tasks.put(task)


def _serve(tasks: SimpleQueue) -> None:
    while task := tasks.get():
        task()
        del task  # it holds the caller's arrays
    tasks.put(None)


def _renew_pool() -> None:
    global _pool
    _pool = _Pool(max(1, _num_threads - 1))


def _threads_from_environment() -> int:
    text = os.environ.get("NBOPS_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= _MOST_THREADS):
        raise ValueError(f"NBOPS_NUM_THREADS must be a number from 1 to {_MOST_THREADS}, not {text!r}")
    return int(text or _share_of_cores())


def _share_of_cores() -> int:
    """Dask, joblib and batch systems tell a worker process its share through OpenMP's variable."""
    cores, share = numba.config.NUMBA_DEFAULT_NUM_THREADS, os.environ.get("OMP_NUM_THREADS", "").strip()
    return min(cores, int(share) or cores) if share.isdecimal() else cores


_pool: _Pool
_num_threads = _threads_from_environment()
_renew_pool()
# A forked child inherits the pool's record of its threads, but not the threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)
