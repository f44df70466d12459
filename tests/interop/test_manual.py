"""The examples that need the optional libraries run."""

import os
from unittest import mock

import pytest

from tests.test_docs import OPTIONAL, each_file, run_examples


@each_file(OPTIONAL)
@pytest.mark.usefixtures("x64")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_examples(path):
    for library in ("torch", "distributed", "xarray"):
        pytest.importorskip(library)
    with mock.patch.dict(os.environ):  # a Dask client sets OMP_NUM_THREADS
        run_examples(path)
