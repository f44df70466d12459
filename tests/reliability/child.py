"""Trials that may crash, hang or exhaust memory run in a forked child, under caps."""

import ctypes
import math
import mmap
import multiprocessing
import resource
import signal
import traceback
import warnings
from pathlib import Path

import numpy as np

#: What a bad argument may raise.
REFUSALS = (ValueError, TypeError, IndexError, MemoryError)
SPARE_BYTES = 2**31
# Each trial takes milliseconds, unless it compiles. Only a deadlock meets the cap on wall time.
CPU_SECONDS, WALL_SECONDS = 60, 600


def assert_all_pass(trials):
    """Run each (label, function). A trial that kills its process is reported, and the rest go on."""
    trials, faults, done = list(trials), [], 0
    assert trials
    while done < len(trials):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_serve, args=(trials[done:], sender))
        with receiver, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            with sender:
                child.start()
            try:
                while done < len(trials):
                    if fault := receiver.recv():
                        faults.append(f"{trials[done][0]}: {fault}")
                    done += 1
            except EOFError:
                child.join()
                faults.append(f"{trials[done][0]}: the process ended with status {child.exitcode}")
                done += 1
        child.join()
    assert not faults, "\n".join(faults)


def _serve(trials, sender):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    for _, trial in trials:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        try:
            trial()
        except BaseException:
            sender.send(traceback.format_exc(-2))
        else:
            sender.send("")


_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(x, at_end=True):
    """A copy of `x` that touches a forbidden page. A read past that end, or any write, kills the process."""
    page = mmap.PAGESIZE
    room = math.ceil(x.nbytes / page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    start = page + (room - x.nbytes if at_end else 0)
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    copy.flags.writeable = False
    assert _mprotect(memory.ctypes.data, memory.size, 0) == 0
    assert _mprotect(memory.ctypes.data + page, room, mmap.PROT_READ) == 0
    return copy
