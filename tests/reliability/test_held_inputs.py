"""Ways of holding an array that `tests/test_cases.py` does not try, for every case in the table."""

from functools import partial

import numpy as np
import pytest

import nbops
from nbops.autodiff.tree import leaves
from tests.reliability.child import REFUSALS, assert_all_pass, fenced
from tests.reliability.table import arrays, clean, each_subject, replaced, value_and_gradients
from tests.test_cases import arguments, assert_close

# Some functions leave a small array to NumPy. None does so beyond this many rows.
LARGE_ENOUGH = 6007


def agree(case, first, second, run=value_and_gradients):
    """Both lists of arguments give the same results, or the same refusal."""
    try:
        expected = run(case, first)
    except REFUSALS as refusal:
        with pytest.raises(type(refusal)):
            run(case, second)
    else:
        assert_close(run(case, second), expected, case.dtypes[0], 16 * case.tolerance)


@each_subject
def test_nothing_is_read_beside_an_input_or_written_to_it(cases):
    def trial(case, n):
        args = arguments(case, n)
        expected = value_and_gradients(case, args)
        for at_end in (False, True):
            held = [fenced(x, at_end) if arrays([x]) else x for x in args]
            assert_close(value_and_gradients(case, held), expected, case.dtypes[0], 16 * case.tolerance)

    assert_all_pass(
        (f"{case.name}, n = {n}", partial(trial, case, n))
        for case, _ in clean(cases)
        for n in (1, 9, *([min(case.threaded // 8, LARGE_ENOUGH)] if case.threaded else []))
    )


@each_subject
def test_a_broadcast_view_is_as_its_copy(cases):
    def trial(case, args, i, axis):
        view = np.broadcast_to(fenced(args[i].take([0], axis)), args[i].shape)
        agree(case, replaced(args, i, view.copy()), replaced(args, i, view))

    assert_all_pass(
        (f"{case.name}, argument {i} along axis {axis}", partial(trial, case, args, i, axis))
        for case, args in clean(cases)
        for i, x in arrays(args)
        for axis in range(x.ndim)
        # This gradient is 0, and two variants of a program leave different rounding errors of it.
        if (case.name, i, axis) != ("softmax gradient under jit", 1, 1)
    )


@each_subject
def test_scalars_of_python_and_numpy_are_as_arrays_of_no_axes(cases):
    def trial(case, args, chosen):
        def holding(form):
            return [form(x.flat[0]) if i in chosen else x for i, x in enumerate(args)]

        for form in (lambda x: x, lambda x: x.item()):
            agree(case, holding(np.array), holding(form), lambda case, args: case.function(*args))

    assert_all_pass(
        (f"{case.name}, arguments {chosen}", partial(trial, case, args, chosen))
        for case, args in clean(cases)
        if case.name != "ragged gather"  # which asks a lone row for its flat values
        for chosen in {tuple(dict(arrays(args))), *((i,) for i, _ in arrays(args))}
    )


@each_subject
def test_what_lies_under_a_mask_is_never_read(cases):
    def trial(case, args, i):
        results, mask = [], np.arange(args[i].size).reshape(args[i].shape) == 0
        for hidden in (args[i], args[i] + mask):
            try:
                out = case.function(*replaced(args, i, np.ma.array(hidden, mask=mask)))
            except TypeError as refusal:
                assert "masked" in str(refusal)  # noqa: PT017, a result is as good
                return
            results.append([np.ma.filled(y, 0) for y in leaves(out)])
        assert_close(*results, np.float64, 0)

    assert_all_pass(
        (f"{case.name}, argument {i}", partial(trial, case, args, i))
        for case, args in clean(cases)
        for i, _ in arrays(args)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: nbops.linalg.matmul(np.ma.masked_equal(np.eye(2), 0), np.eye(2)),
        lambda: nbops.numpy.matmul(np.eye(2), np.ma.masked_equal(np.eye(2), 0), dtype=float),
        lambda: nbops.indexing.top_k([1, 2, 3], np.ma.array(2, mask=True)),
    ],
)
def test_masks_that_numpy_would_misread(call):
    with pytest.raises(TypeError, match="masked"):
        call()
