"""Run as a program, with a folder: processes start together on a cache in each of several states.

They are forked from a process that has called no kernel, which saves importing Numba in each.
"""

import multiprocessing
import os
import resource
import sys
from pathlib import Path

import numba.core.event

import nbops

FORK = multiprocessing.get_context("fork")


def first_call(gate, results, most_bytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    gate.wait()
    with numba.core.event.install_recorder("numba:compile") as recorder:
        assert nbops.indexing.invert_permutation([2, 0, 1]).tolist() == [1, 2, 0]
    results.put(bool(recorder.buffer))


def any_compiles(count, cache, most_bytes=2**30):
    os.environ["NBOPS_CACHE_DIR"] = str(cache)
    gate, results = FORK.Barrier(count), FORK.SimpleQueue()
    processes = [FORK.Process(target=first_call, args=(gate, results, most_bytes)) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count
    return any([results.get() for _ in processes])  # noqa: C419, every result is taken


def main(folder):
    numba.njit(lambda: 0)()  # Numba's own start-up, once
    cache = folder / "not" / "yet" / "made"
    assert any_compiles(4, cache)
    assert not any_compiles(2, cache)
    files = sorted(cache.iterdir())
    assert {file.suffix for file in files} == {".kernel"}

    for file in files:
        file.write_bytes(file.read_bytes()[:1000])
    assert any_compiles(3, cache)
    assert not any_compiles(1, cache)

    # Permissions do not stop root, but these three do: a folder in a file's place, the reverse, a full disk.
    for file in files:
        file.unlink()
        file.mkdir()
    assert any_compiles(2, cache)
    assert sorted(cache.iterdir()) == files
    (folder / "file").touch()
    assert any_compiles(2, folder / "file" / "cache")
    assert any_compiles(2, folder / "full", most_bytes=4096)
    assert not list((folder / "full").iterdir())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
