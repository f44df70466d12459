"""A Python loop is the oracle of `vmap`."""

import contextlib
from unittest import mock

import numpy as np

import nbops
from nbops.autodiff.batching import calls
from nbops.autodiff.batching.batch import Batch
from nbops.autodiff.tree import leaves, with_leaves
from tests.compiler.checks import assert_same


def loop(f, in_axes=0):
    """For arguments that are arrays, mapped along axis 0 or not at all."""

    def looped(*args):
        axes = in_axes if type(in_axes) is tuple else [in_axes] * len(args)
        size = next(len(x) for x, axis in zip(args, axes) if axis is not None)
        outs = [f(*(x if axis is None else x[i].copy() for x, axis in zip(args, axes))) for i in range(size)]
        return with_leaves(outs[0], map(np.stack, zip(*map(leaves, outs))))

    return looped


def name_of(function):
    return getattr(function, "name", None) or getattr(function, "func", function).__name__


@contextlib.contextmanager
def in_one_piece(but=()):
    """Fails if members part ways or raise, or if any call but those named is looped over."""
    with (
        mock.patch.object(Batch, "__exit__", autospec=True, side_effect=Batch.__exit__) as ends,
        mock.patch.object(calls, "_looped", wraps=calls._looped) as loops,
    ):
        yield
    assert ends.called
    assert all(call.args[0].labels is None for call in ends.mock_calls)
    assert {name_of(call.args[0]) for call in loops.mock_calls} <= {*but}


def agrees(f, *args, in_axes=0, batched=True, tolerance=64):
    with np.errstate(all="ignore"):
        expected = loop(f, in_axes)(*args)
        with in_one_piece() if batched else contextlib.nullcontext():
            got = nbops.vmap(f, in_axes)(*args)
    assert_same(got, expected, tolerance)
