"""What every lazy result must satisfy."""

import dask
import dask.array as da
import numpy as np
from dask.utils import deepmap

from nbops.autodiff.tree import leaves, with_leaves


def _refuse(*args, **kwargs):
    raise AssertionError("something was computed while the graph was built")


def never_computing():
    return dask.config.set({"scheduler": _refuse, "tokenize.ensure-deterministic": True})


def chunked(x, chunks=2):
    return da.from_array(np.asarray(x), chunks)


def filtered(x, chunks=3):
    """`x` as a boolean index leaves it: in chunks of unknown length, of which the first is empty."""
    padded = np.concatenate([np.repeat(x[:1], chunks, axis=0), x])
    return chunked(padded, chunks)[chunked(np.arange(len(padded)) >= chunks, chunks)]


def computed(function, *args):
    """The results of a call that computes nothing, hashes its inputs, and declares its chunks truly."""
    with never_computing():
        lazy = function(*args)
    arrays = leaves(lazy)
    assert all(isinstance(y, da.Array) for y in arrays)
    results = []
    for y in dask.persist(*arrays, scheduler="sync"):
        finish, _ = y.__dask_postcompute__()
        results.append(finish(deepmap(y.dask.__getitem__, y.__dask_keys__())))
        for index in np.ndindex(y.numblocks):
            block = y.dask[y.name, *index]
            declared = np.array([lengths[i] for lengths, i in zip(y.chunks, index)], float)
            assert (block.ndim, block.dtype) == (y.ndim, y.dtype)
            assert np.all(np.isnan(declared) | (declared == block.shape))
    return with_leaves(lazy, results)


def assert_as_on_numpy(function, *args, ulps=0):
    """An error is measured against the largest element of the result."""
    got = computed(function, *args)
    expected = function(*dask.compute(*args, scheduler="sync"))
    assert not isinstance(expected, tuple) or type(got) is type(expected)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        if not ulps or theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            error = ulps * float(
                np.finfo(theirs.dtype).eps * np.max(abs(theirs[np.isfinite(theirs)]), initial=0)
            )
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error, strict=True)
