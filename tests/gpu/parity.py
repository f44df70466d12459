"""One call on the host and on the device, which must give, warn of and raise the same."""

import warnings

import numpy as np
import pytest

from nbops.autodiff.tree import leaves
from tests.gpu.devices import to_device, to_host


def _on_device(function, args, kwargs):
    return function(*to_device(args), **{name: to_device(x) for name, x in kwargs.items()})


def _noting_warnings(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(*args, **kwargs), [(note.category, str(note.message).rstrip(".")) for note in caught]


def check(function, *args, ulps=0, floor=0, **kwargs):
    """Each element agrees to within `ulps` epsilons of its own size, or of `floor` if that is more."""
    expected, expected_warnings = _noting_warnings(function, *args, **kwargs)
    got, got_warnings = _noting_warnings(_on_device, function, args, kwargs)
    assert got_warnings == expected_warnings
    for ours, theirs in zip(to_host(got), map(np.asarray, leaves(expected)), strict=True):
        if ulps and theirs.dtype.kind in "fc":
            allowed = ulps * float(np.finfo(theirs.dtype).eps)
            np.testing.assert_allclose(ours, theirs, allowed, allowed * floor, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def check_error(kind, function, *args, **kwargs):
    with pytest.raises(kind) as expected:
        function(*args, **kwargs)
    with pytest.raises(kind) as got:
        _on_device(function, args, kwargs)
    assert str(got.value) == str(expected.value)
