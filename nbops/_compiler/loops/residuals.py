"""What a scan keeps for its backward loop, besides the carries.

The slope of a `logsumexp` is made of the very exponentials that its value needs. In a hidden Markov model of
many states they are nearly all the work, so the forward loop stores the slope.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from nbops._compiler.loops.body import Scan
from nbops._compiler.loops.lowering import LARGEST_UNROLLED
from nbops._compiler.trace import Guard, Step, Variable
from nbops._families.reduction.record import Reduction, never

# More would leave the cache, and cost as much to fetch as to compute.
_MOST_ELEMENTS = 2**20


def with_residuals(trace: Sequence[Step | Guard]) -> list[Step | Guard]:
    scans = {i: x for i, x in enumerate(trace) if isinstance(x, Step) and isinstance(x.function, Scan)}
    for first, later in itertools.combinations(scans, 2):
        for step in _slopes(_loop(scans[first]), _loop(scans[later])):
            scans[first], scans[later] = _moved(step, scans[first], scans[later])
    return [scans.get(i, x) for i, x in enumerate(trace)]


def _loop(step: Step) -> Scan:
    assert isinstance(step.function, Scan)
    return step.function


def _slopes(forward: Scan, backward: Scan) -> list[Step]:
    """The reductions of the later loop that take what one of the earlier loop takes. A small body has none:
    its slopes are found across the lanes, for all steps at once."""
    known, wanted = _reductions(forward), _reductions(backward)
    return [
        x
        for y, x in wanted.items()
        if y not in known
        and any(x.args == other.args for other in known.values())
        and LARGEST_UNROLLED < math.prod(y.shape) <= _MOST_ELEMENTS / forward.length
    ]


def _reductions(scan: Scan) -> dict[Variable, Step]:
    """Those that have no guard, by their result."""
    return {
        x.results[0]: x
        for x in scan.steps
        if isinstance(x, Step)
        and type(kernel := getattr(x.function, "kernel", None)) is Reduction
        and kernel.flag is never
    }


def _moved(step: Step, first: Step, later: Step) -> tuple[Step, Step]:
    forward, backward = _loop(first), _loop(later)
    stacks = [Variable((forward.length, *y.shape), y.dtype, np.ndarray) for y in step.results]
    count = len(backward.carries)
    forward = dataclasses.replace(
        forward, steps=[*forward.steps, step], results=[*forward.results, *step.results]
    )
    backward = dataclasses.replace(
        backward, steps=[x for x in backward.steps if x is not step], rows=[*step.results, *backward.rows]
    )
    return (
        first._replace(function=forward, results=(*first.results, *stacks)),
        later._replace(function=backward, args=(*later.args[:count], *stacks, *later.args[count:])),
    )
