"""CuPy does not document its bindings to cuBLAS and cuSOLVER, which `linalg._dense._cuda.vendor` calls."""

import importlib
import re

import cupy
import pytest

ROUTINES = {
    "cublas.getrfBatched": "n Aarray lda PivotArray infoArray batchSize",
    "cublas.trsm": "side uplo trans diag m n alpha Aarray lda Barray ldb",
    "cublas.trsmBatched": "side uplo trans diag m n alpha Aarray lda Barray ldb batchCount",
    "cusolver.getrf": "m n A lda work devIpiv devInfo",
    "cusolver.getrf_bufferSize": "m n A lda",
    "cusolver.potrf": "uplo n A lda work lwork devInfo",
    "cusolver.potrfBatched": "uplo n Aarray lda infoArray batchSize",
    "cusolver.potrf_bufferSize": "uplo n A lda",
}


@pytest.mark.parametrize(("routine", "parameters"), ROUTINES.items(), ids=ROUTINES)
def test_a_binding_takes_what_we_pass(routine, parameters):
    library, name = routine.split(".")
    # As `cupy.cuda.<library>`, but without loading NVIDIA's library first.
    module = importlib.import_module(f"cupy_backends.cuda.libs.{library}")
    assert callable(getattr(cupy.cuda.device, f"get_{library}_handle"))
    for prefix in "sdcz":
        signature = getattr(module, prefix + name).__doc__.splitlines()[0]
        assert re.findall(r"(\w+)[,)]", signature) == ["handle", *parameters.split()]
