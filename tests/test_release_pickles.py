"""What a release pickled still opens, and means the same. tools/release_pickles.py wrote the files."""

import pickle

import numpy as np
import pytest

from tools.release_pickles import FOLDER, readings

STORED = {
    f"{release}: {name}": entry
    for release in ["0.1.0", "0.2.0"]
    for name, entry in pickle.loads((FOLDER / f"{release}.pickle").read_bytes()).items()
}


@pytest.mark.parametrize(("pickled", "kind", "expected"), STORED.values(), ids=STORED)
def test_it_opens_with_the_same_values(pickled, kind, expected):
    x = pickle.loads(pickled)
    assert type(x).__name__ == kind
    found = readings(x)
    assert list(found) == list(expected)
    for name, value in expected.items():
        dtype = np.asarray(value).dtype
        if dtype.kind in "fc":
            # A density or an inverse FFT may round differently in another release or on another processor.
            rounding = 16 * np.finfo(dtype).eps
            np.testing.assert_allclose(found[name], value, rounding, rounding, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(found[name], value, name, strict=True)
