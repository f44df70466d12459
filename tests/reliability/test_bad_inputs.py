"""For every case in the table, a bad argument gives a result or a refusal: no crash, hang or wild read."""

import contextlib
import itertools
import math
from functools import partial

import numpy as np

import nbops
from nbops.autodiff.tree import leaves, with_leaves
from tests.reliability.child import REFUSALS, assert_all_pass, fenced
from tests.reliability.table import OURS, arrays, clean, each_of, each_subject, replaced
from tests.test_cases import SIZE, arguments, as_function_of_wrt, assert_close, is_inexact, pulled_back

WILD_INTEGERS = (-1, -SIZE - 1, 3, 2**32 + 1, 2**63 - 1, -(2**63), 2**64 - 1)
WILD_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -1.0, 1.7e308, -1.7e308, 5e-324, 1e18)
#: More elements than any memory holds, and than any loop gets through.
ABSURD = 2**40


def survive(case, args):
    """The result, or None for a refusal. What has a value must have a gradient too."""
    args = [fenced(x) if arrays([x]) and x.base is None else x for x in args]
    try:
        out = case.function(*args)
    except REFUSALS:
        return None
    function, point = as_function_of_wrt(case, args)
    if point and all(map(is_inexact, point)):
        with contextlib.suppress(MemoryError):
            pulled_back(function, *point)
    return out


def misshapen(x):
    yield from (x[None], x[..., None])
    for axis in range(x.ndim):
        yield from (x.take(range(length), axis) for length in {0, 1, x.shape[axis] - 1})


@each_subject
def test_wrong_shapes(cases):
    assert_all_pass(
        (f"{case.name}, argument {i} of shape {y.shape}", partial(survive, case, replaced(args, i, y.copy())))
        for case, args in clean(cases)
        for i, x in arrays(args)
        for y in misshapen(x)
    )


@each_subject
def test_wrong_dtypes(cases):
    assert_all_pass(
        (f"{case.name}, argument {i} of {dtype}", partial(survive, case, replaced(args, i, y)))
        for case, args in clean(cases)
        for i, x in arrays(args)
        for dtype in ("U3", "O", "M8[s]", "V8")
        for y in [np.ones(x.shape, np.int64).astype(dtype)]
    )


def with_integer(x, value):
    """Each way to put `value` in an argument that holds integers."""
    if type(x) is int:
        yield value
    elif type(x) is tuple:
        yield from (tuple(replaced(x, i, value)) for i in range(len(x)))
    elif arrays([x], "i"):
        for place in (0, -1):
            y = x.copy() if value < 2**63 else abs(x).astype(np.uint64)
            y.flat[place] = value
            yield y


# These subjects have oracles that are right for any index, count, pivot or length that they accept.
@each_of("indexing", "linalg", "numpy_kernels", "operators", "ragged")
def test_a_wild_index_is_refused_or_means_what_it_does_to_the_oracle(cases):
    def trial(case, args):
        if (out := survive(case, args)) is not None:
            assert_close(out, case.oracle(*args), case.dtypes[0], 16 * case.tolerance)

    assert_all_pass(
        (f"{case.name}, {value} in argument {i}", partial(trial, case, replaced(args, i, y)))
        for case, args in clean(cases)
        for i, x in enumerate(args)
        for value in WILD_INTEGERS
        for y in with_integer(x, value)
    )


@each_of("distributions", "special", "structured")
def test_wild_counts(cases):
    assert_all_pass(
        (f"{case.name}, {value} in argument {i}", partial(survive, case, replaced(args, i, y)))
        for case, args in clean(cases)
        for i, x in enumerate(args)
        for value in WILD_INTEGERS
        for y in itertools.islice(with_integer(x, value), 1)
    )


@each_subject
def test_a_zero_cotangent_gives_zero_at_wild_values(cases):
    def trial(case, args):
        args = [fenced(x) if arrays([x]) else x for x in args]
        function, point = as_function_of_wrt(case, args)
        try:
            out, pullback = nbops.vjp(function, *point) if point else (function(), None)
        except (*REFUSALS, ZeroDivisionError):  # the last is NumPy's, for weights that add up to 0
            return
        if pullback:
            zeros = [np.zeros_like(y) if is_inexact(y) else None for y in leaves(out)]
            assert not any(map(np.any, leaves(pullback(with_leaves(out, zeros)))))

    def variants(args):
        for i, x in arrays(args, "f"):
            for value in WILD_FLOATS[:2]:
                y = x.copy()
                y.flat[0] = value
                yield f"{value} in argument {i}", replaced(args, i, y)
        for seed in range(3):
            rng = np.random.default_rng(seed)
            yield f"seed {seed}", [rng.choice(WILD_FLOATS, x.shape) if is_inexact(x) else x for x in args]

    assert_all_pass(
        (f"{case.name}, {label}", partial(trial, case, wild))
        for case, args in clean(cases)
        for label, wild in variants(args)
    )


def stretched(args, lengths):
    """The arguments with each array broadcast to other `lengths`, unless NumPy cannot even describe them."""
    try:
        shapes = {i: [lengths.get(n, n) for n in x.shape] for i, x in arrays(args)}
        return [[np.broadcast_to(x.flat[0], shapes[i]) if i in shapes else x for i, x in enumerate(args)]]
    except ValueError:
        return []


def lengths_in(*args):
    return {n for x in leaves(list(args)) for n in np.shape(x)}


@each_of(*OURS)
def test_an_absurd_result_is_refused(cases):
    def trial(case, args):
        # A view of an input takes no memory.
        with contextlib.suppress(*REFUSALS):
            assert all(0 in y.strides for y in leaves(case.function(*args)) if y.size >= ABSURD)

    def grown(case, args):
        """Arguments that are absurd along the axes that grow with n, if the result grows too."""
        other = arguments(case, SIZE + 2)
        if lengths_in(case.function(*args)) != lengths_in(case.function(*other)):
            yield from stretched(args, dict.fromkeys(lengths_in(*args) - lengths_in(*other), ABSURD))

    trials = [
        (case.name, partial(trial, case, big)) for case, args in clean(cases) for big in grown(case, args)
    ]
    assert_all_pass(trials)


@each_of(*(subject for subject in OURS if subject != "betainc"))  # whose arrays have one axis
def test_an_empty_array_with_an_absurd_axis_takes_no_work(cases):
    def shapes(args):
        lengths = sorted(lengths_in(*(x for _, x in arrays(args))) - {1})
        for zero, absurd in itertools.permutations(lengths, 2):
            for rest in ({}, dict.fromkeys(lengths, 1000), dict.fromkeys(lengths, 0)):
                for held in stretched(args, rest | {zero: 0, absurd: ABSURD}):
                    if all(x.size < 10**4 for _, x in arrays(held)):
                        yield held

    trials = {
        f"{case.name}, {list(map(np.shape, held))}": partial(survive, case, held)
        for case, args in clean(cases)
        for held in shapes(args)
    }
    assert_all_pass(trials.items())
