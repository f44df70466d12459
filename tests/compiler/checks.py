"""The plain function is the oracle of the compiled one. Other tests judge that."""

import numpy as np

import nbops
from nbops._compiler.arguments import flatten
from nbops._compiler.function import Variant
from nbops._compiler.program import Program
from nbops.autodiff.tree import leaves


def assert_same(got, expected, tolerance=64):
    """To so many epsilons of the largest element. Types, NaN and inf are the same exactly."""
    assert type(got) is type(expected)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        if np.asarray(theirs).dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        largest = float(np.max(abs(np.asarray(theirs)[np.isfinite(theirs)]), initial=0))
        allowed = tolerance * float(np.finfo(np.asarray(theirs).dtype).eps) * largest
        np.testing.assert_allclose(ours, theirs, 0, allowed, strict=True)


def compiled(f, *args, program=Program):
    """A function that runs the program traced at `args`, and gives None on a miss. It never runs `f`."""
    variant = Variant(f, args, {}, program)

    def run(*args):
        flatten(args, arrays := [])
        results = variant.program.run(arrays)
        return None if results is None else variant.rebuild(results)

    run.program = variant.program
    return run


def agrees(f, *args, tolerance=64, calls=0, program=Program):
    """`f` compiles, with at most so many calls outside its loops, and its guards hold."""
    run = compiled(f, *args, program=program)
    with np.errstate(all="ignore"):
        assert_same(run(*args), f(*args), tolerance)
    assert len(run.program.calls) <= calls, nbops.jit(f).explain(*args)
    return run
