"""A kernel for one member on a GPU: a thread for each member."""

from typing import Any

import numpy as np

from nbops._core import Array
from nbops._families.batched.driver import Task
from nbops._families.batched.loops import Loops, member_reader
from nbops._families.batched.protocol import NO_FAILURE
from nbops._gpu import DeviceArray, Kernel, empty, full, kernel, kernel_factory, members
from nbops._gpu.threads import cuda, first_item, item_step, locate


def run(task: Task, *inputs: Array, **params: Any) -> tuple[DeviceArray, ...]:
    arrays = [
        members(x, len(form.stacked) - 1, task.batch, form.dtype) for x, form in zip(inputs, task.inputs)
    ]
    results, status = [empty(y.stacked, y.dtype) for y in task.outputs], full(1, NO_FAILURE, np.int64)
    _threads(task.loops).over(task.items, task.items, status, (*arrays, *results, *params.values()))
    return *results, status.reshape(())


@kernel_factory
def _threads(loops: Loops) -> Kernel:
    function: Any = loops.member
    arrays = len(loops.takes.inputs) + len(loops.takes.results)
    read = member_reader(len(loops.takes.inputs), arrays, locate)

    @kernel()
    def each_member(count: int, status: Any, args: Any) -> None:
        for member in range(first_item(), count, item_step()):
            if function(*(read(args, member) + args[arrays:])) is True:
                cuda.atomic.min(status, 0, member)

    return each_member
