"""The examples that need the optional libraries run, and the names that need them are as promised."""

import os
from unittest import mock

import pytest

from tests import test_public
from tests.interop.bridged import TORCH_WARNS
from tests.test_docs import OPTIONAL, each_file, run_examples


@each_file(OPTIONAL)
@pytest.mark.usefixtures("x64")
@TORCH_WARNS
def test_examples(path):
    for library in ("torch", "distributed", "xarray"):
        pytest.importorskip(library)
    with mock.patch.dict(os.environ):  # a Dask client sets OMP_NUM_THREADS
        run_examples(path)


@pytest.mark.parametrize("check", test_public.CHECKS)
def test_public_names(check):
    pytest.importorskip("dask")
    check(test_public.OPTIONAL)
