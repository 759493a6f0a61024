"""The tables of the maths libraries, and gpuvm's copies of their constants, agree with NVIDIA's headers.

.ci/run fetches the headers.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.api_tables import derive_maths
from support.maths_headers import function_faults, handle_faults, measure
from support.maths_tables import LIBRARIES, functions_of, read_function
from support.outcome import TOP

CACHE = Path(os.environ.get("GPUVM_CACHE", Path.home() / ".cache/gpuvm"))
MAJORS = (12, 13)
# Each is a wrong line of a table, and a part of the fault that must be found.
WRONG_LINES = [
    ("cublasSscal_v2 run blas int scalar:4 device", "has 5 arguments"),
    ("cublasSscal_v2 run blas int scalar:8 device int", "const float* alpha is not scalar:8"),
    ("cublasSscal_v2 run blas int scalar device int", "is not scalar"),
    ("cublasSscal_v2 run blas int device device int", "alpha is not device"),
    ("cublasSscal_v2 run blas int in:4 device int", "alpha is not in:4"),
    ("cublasSscal_v2 run blas long scalar:4 device int", "int n is not long"),
    ("cublasSscal_v2 run long int scalar:4 device int", "handle is not long"),
    ("cublasSscal_v2 run dnn int scalar:4 device int", "cublasHandle_t is blas and dnn"),
    ("cublasSscal_v2_64 run blas int scalar:4 device long", "int64_t n is not int"),
    ("cublasNrm2Ex run blas int device int int result[7] int int", "is not result[7]"),
    ("cublasSetPointerMode_v2 set blas int", "mode is not int"),
    ("cublasLtMatmulAlgoInit query blas int int int int int int int out:56", "is not out:56"),
    ("cublasLtMatmulAlgoInit query blas int int int int int int int in:64", "is not in:64"),
    ("cublasLtMatrixLayoutSetAttribute set layout int in[3] long", "attr is not int"),
    ("cudnnSetTensorNdDescriptor set tensor int int in[1]*4 in[2]*4", "is not in[1]*4"),
    ("cudnnGetVersion info", "returns size_t"),
    ("cudnnGetErrorString no", "would return a status for a pointer"),
    ("cudnnDropoutGetStatesSize query dnn device", "is not device"),
    ("curandGenerateNormal run generator device long float double", "float stddev is not double"),
    ("cufftSetStream set int stream", "cufftHandle plan is not int"),
    ("cufftSetStream set plan long", "is not long"),
]


def includes(major):
    """Returns the folders with the headers of a release, and skips the test if they are not installed."""
    folders = [CACHE / f"headers-maths-{major}/include",
               *(CACHE / f"headers-{part}-{major}/targets/x86_64-linux/include" for part in ("maths", "cuda"))]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        pytest.skip(f"{missing[0]} is not there")
    return folders


def faults(functions, prototypes, layouts):
    return sorted([*function_faults(functions, prototypes, layouts), *handle_faults(functions, prototypes)])


def test_the_tables_agree_with_the_headers_and_a_wrong_line_would_not():
    functions = {symbol: one for library in LIBRARIES for symbol, one in functions_of(library).items()}
    declared = set()
    for major in MAJORS:
        prototypes = {}
        for library in LIBRARIES:
            prototypes |= derive_maths.derive_library(library, includes(major))
        supported = [one for symbol, one in prototypes.items() if symbol in functions and functions[symbol].way != "no"]
        layouts, false_claims = measure(includes(major), supported)
        assert false_claims + faults(functions, prototypes, layouts) == [], f"in CUDA {major}"
        declared |= prototypes.keys()
    assert functions.keys() == declared

    assert list(function_faults({}, {"cublasHgemm": prototypes["cublasHgemm"]}, layouts)) == ["cublasHgemm is missing"]
    for line, fault in WRONG_LINES:
        wrong = read_function(None, *line.split())
        some = {symbol: prototypes[symbol] for symbol in (wrong.symbol, "cublasCreate_v2")}
        assert fault in "\n".join(faults(functions | {wrong.symbol: wrong}, some, layouts)), line


def test_update_adds_a_new_symbol_as_unsupported(tmp_path):
    shutil.copytree(TOP / "api", tmp_path, dirs_exist_ok=True)
    table = tmp_path / "maths/cufft.txt"
    kept = [line for line in table.read_text().splitlines() if not line.startswith("cufftPlan1d ")]
    table.write_text("".join(f"{line}\n" for line in kept))
    subprocess.run([sys.executable, "-B", tmp_path / "derive.py", "cufft", ":".join(map(str, includes(13))),
                    "--update"], check=True)
    *old, new = table.read_text().splitlines()
    assert old == kept and new.split() == ["cufftPlan1d", "no"]
