"""What the bridge to torch runs on CUDA tensors, mapped and differentiated. It needs no torch."""

import numpy as np
import pytest

from nbops import _gpu, distributions, indexing, linalg, special
from nbops._core import Call
from nbops._core.deferred import member_of
from nbops.interop._plan import plan_of
from nbops.interop._program import Program
from tests.gpu.devices import assert_same, to_device

X = np.array([[0.75, 0.25], [0.125, 0.5]])
CALLS = {
    "beside a host array": Call(special.xlogy, (X, [2.0, 3.0]), {}),
    "axes": Call(special.softmax, (X,), {"axis": -1}),
    "a vector on the right": Call(linalg.solve, (X, [2.0, 3.0]), {}),
    "a loop": Call(indexing.segment_sum, (X, [1, 1], 2), {}),
    "a distribution": Call(member_of, (distributions.Normal(X), "log_prob", 0.5), {}),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("modes", [(), (False,), (True,)], ids=["value", "backwards", "forwards"])
def test_a_mapped_program_gives_the_same_on_a_device(call, modes):
    plan, (first, *others) = plan_of(call)
    program, arrays = Program(plan).mapped(), [np.stack([first, first / 2]), *(x[None] for x in others)]
    for forwards in modes:
        factor = arrays[0] if forwards else program(*arrays)[0]
        program, arrays = program.derivative(forwards, [0], [0]), [*arrays, factor + 1]
    moved = [x if len(x) == 1 else to_device(x) for x in arrays]
    assert_same(_gpu.run(Call(program.__call__, tuple(moved), {})), program(*arrays), tolerance=64)
