"""Threads that share a short loop with no Python between them.

Waking one of the pool's threads and joining it again takes about 0.1 ms. An optimiser or a sampler comes back
sooner than that, so a helper stays in native code for a moment after each loop, and looks for the next. It
yields between looks, and so takes no core that another thread wants.
"""

import ctypes
import functools
import os
import time
from typing import Any

from nbops._backend import get_num_threads, in_background, run_chunks
from nbops._compiler.pieces import IN_PARTS, link
from nbops._compiler.runner import Frame, Stage

# Ctrl-C is not seen during a shared loop, and one so long loses little by waking the pool.
_LONGEST_NS = 10_000_000
# A helper is woken for a loop that outlasts its waking, or that follows another so soon.
_WORTH_WAKING_NS = _SOON_NS = 200_000
# A few tenths of a millisecond.
_LOOKS = 1000
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"

# `left` has the range of the parts that no thread has taken: the first in its low half, the end in its high
# half. The caller takes from the front and the helpers from the back, so each finds its data in its cache.
# `done` counts finished parts in its low half, and those with a failed guard in its high half.
# A thread reads the job only once it has a part, and the job stays until that part is done.
_TEXT = f"""
@is_taken = internal global i64 0, align 128
@left = internal global i64 0, align 128
@done = internal global i64 0, align 128
@job = internal global [2 x ptr] zeroinitializer, align 128
declare i32 @{_YIELD}()

define internal i1 @take_part(i1 %from_back) {{
entry:
  %left = load atomic i64, ptr @left acquire, align 8
  %first = and i64 %left, 4294967295
  %end = lshr i64 %left, 32
  %any = icmp ult i64 %first, %end
  br i1 %any, label %claim, label %leave
claim:
  %change = select i1 %from_back, i64 -4294967296, i64 1
  %rest = add i64 %left, %change
  %exchange = cmpxchg ptr @left, i64 %left, i64 %rest acq_rel acquire
  %is_mine = extractvalue {{i64, i1}} %exchange, 1
  br i1 %is_mine, label %work, label %leave
work:
  %last = sub i64 %end, 1
  %part = select i1 %from_back, i64 %last, i64 %first
  %next = add i64 %part, 1
  %job = load [2 x ptr], ptr @job
  %loop = extractvalue [2 x ptr] %job, 0
  %frame = extractvalue [2 x ptr] %job, 1
  %failed = call i32 %loop(ptr %frame, i64 %part, i64 %next)
  %wide = zext i32 %failed to i64
  %high = shl i64 %wide, 32
  %counts = or i64 %high, 1
  %before = atomicrmw add ptr @done, i64 %counts release
  br label %leave
leave:
  ret i1 %any
}}

define void @assist() {{
entry:
  br label %look
look:
  %looks = phi i64 [0, %entry], [0, %look], [%more, %idle]
  %found = call i1 @take_part(i1 true)
  br i1 %found, label %look, label %idle
idle:
  %yielded = call i32 @{_YIELD}()
  %more = add i64 %looks, 1
  %is_patient = icmp ult i64 %more, {_LOOKS}
  br i1 %is_patient, label %look, label %leave
leave:
  ret void
}}

define i32 @share(ptr %loop, ptr %frame, i64 %parts) {{
entry:
  %was_taken = atomicrmw xchg ptr @is_taken, i64 1 acquire
  %is_free = icmp eq i64 %was_taken, 0
  br i1 %is_free, label %post, label %alone
alone:
  %failed = call i32 %loop(ptr %frame, i64 0, i64 %parts)
  ret i32 %failed
post:
  store ptr %loop, ptr @job
  store ptr %frame, ptr getelementptr (ptr, ptr @job, i64 1)
  store atomic i64 0, ptr @done monotonic, align 8
  %range = shl i64 %parts, 32
  store atomic i64 %range, ptr @left release, align 8
  br label %work
work:
  %found = call i1 @take_part(i1 false)
  br i1 %found, label %work, label %check
check:
  %done = load atomic i64, ptr @done acquire, align 8
  %finished = and i64 %done, 4294967295
  %is_over = icmp eq i64 %finished, %parts
  br i1 %is_over, label %leave, label %wait
wait:
  %yielded = call i32 @{_YIELD}()
  br label %check
leave:
  store atomic i64 0, ptr @is_taken release, align 8
  %any_failed = icmp ne i64 %done, %parts
  %status = zext i1 %any_failed to i32
  ret i32 %status
}}
"""


class _Team:
    """One caller has it at a time. Any other works alone."""

    def __init__(self, threads: int) -> None:
        self._engine, addresses = link(_TEXT, ["assist", "share"], (), 0)
        self._assist = ctypes.CFUNCTYPE(None)(addresses["assist"])
        self._share = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64)(
            addresses["share"]
        )
        # These are only a guide to speed, so threads may race on them.
        self._is_awake, self._ended = [False] * (threads - 1), 0

    def run(self, address: int, frame: Frame, parts: int, total_ns: float) -> int:
        if total_ns > _WORTH_WAKING_NS or time.perf_counter_ns() - self._ended < _SOON_NS:
            for helper, is_awake in enumerate(self._is_awake[: parts - 1]):
                if not is_awake:
                    self._is_awake[helper] = True
                    in_background(functools.partial(self._help, helper))
        failed = self._share(address, frame, parts)
        self._ended = time.perf_counter_ns()
        return failed

    def _help(self, helper: int) -> None:
        self._assist()
        self._is_awake[helper] = False


_team = functools.cache(_Team)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)


def on_threads(address: int, parts: int, part_ns: float) -> Stage:
    """The stage for a native loop that takes a range of its parts."""
    native, total_ns = IN_PARTS(address), parts * part_ns

    def stage(frame: Frame) -> Any:
        if total_ns > _LONGEST_NS:
            return any(run_chunks(lambda first, last: native(frame, first, last), parts, part_ns))
        if (threads := get_num_threads()) == 1:
            return native(frame, 0, parts)
        return _team(threads).run(address, frame, parts, total_ns)

    return stage
