"""The case table on Dask arrays, for each case that is a public function itself."""

import pytest

from tests.interop.bridged import CASES, Bridged, each

pytest.importorskip("dask")
from tests.interop.lazy import assert_as_on_numpy, chunked


@each([case for case in CASES if hasattr(case.function, "_signature")])
def test_values(case):
    f = Bridged(case, lambda x: chunked(x, {0: 2} if x.ndim else ()))
    assert_as_on_numpy(f, *f.point, ulps=case.tolerance)
