"""The tables of api/, and gpuvm's copies of CUDA's structs, agree with NVIDIA's headers. .ci/run fetches those."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from support.api_layouts import CUDA, NVML, layout_faults
from support.api_tables import alias_faults, argument_faults, count_faults, derive, symbol_faults, table
from support.outcome import TOP

CACHE = Path(os.environ.get("GPUVM_CACHE", Path.home() / ".cache/gpuvm"))
MAJORS = (12, 13)


def include(api, major):
    """Returns the folder with an API's headers, and skips the test if they are not installed."""
    folder = CACHE / f"headers-{'nvml' if api == 'nvml' else 'cuda'}-{major}/targets/x86_64-linux/include"
    if not folder.is_dir():
        pytest.skip(f"{folder} is not there")
    return folder


@cache
def releases(api):
    return {major: derive.derive(api, include(api, major)) for major in MAJORS}


@cache
def driver_types():
    """Returns the driver's functions of both releases, and the layouts of the types that gpuvm has to know."""
    functions = releases("driver")[12] | releases("driver")[13]
    supported = [row.symbol for row in table.read_table("driver.txt") if row.way != "no" and row.symbol in functions]
    return functions, derive.measure(include("driver", 13),
                                     [c_type for symbol in supported for c_type in functions[symbol].parameters])


def faults(api, path):
    rows = table.read_table(str(path))
    found = set(symbol_faults(api, rows, releases(api)))
    for major, functions in releases(api).items():
        own = [row for row in rows if api != "runtime" or row.version in (0, major)]
        found |= set(count_faults(api, own, functions))
    if api == "driver":
        found |= {*argument_faults(rows, *driver_types()), *alias_faults(rows, *driver_types())}
    return sorted(found)


def changed_table(folder, api, symbol, line):
    """Writes a copy of a table in which `line` stands for the line of that symbol."""
    lines = (TOP / f"api/{api}.txt").read_text().splitlines()
    (folder / f"{api}.txt").write_text("".join(f"{line if old.split()[:1] == [symbol] else old}\n" for old in lines))
    return folder / f"{api}.txt"


@pytest.mark.parametrize("api", derive.APIS)
def test_a_table_agrees_with_the_headers(api):
    assert faults(api, TOP / f"api/{api}.txt") == []


def test_a_changed_line_is_found(tmp_path):
    for api, symbol, line, fault in [
        ("driver", "cuEventQuery", "", "cuEventQuery of CUDA 13 is missing"),
        ("driver", "cuEventQuery", "cuEventAsk 2000 sync event", "cuEventAsk is in no header"),
        ("driver", "cuEventQuery", "cuEventQuery 3000 sync event", "has the version 2000"),
        ("driver", "cuEventQuery", "cuEventQuery 2000 sync stream", "is CUevent, not stream"),
        ("driver", "cuEventQuery", "cuEventQuery 2000 sync event int", "has 1 arguments"),
        ("driver", "cuStreamQuery", "cuStreamQuery 2000 sync stream", "has the twin ptsz"),
        ("driver", "cuMemFree_v2", "cuMemFree_v2 3020 block int", "is CUdeviceptr, not int"),
        ("driver", "cuCtxGetId", "cuCtxGetId 12000 ask context out:4", "not out:4"),
        ("driver", "cuCtxGetId", "cuCtxGetId 12000 ask context long", "not long"),
        ("driver", "cuMemSetAccess", "cuMemSetAccess 10020 block long long in[3]*8 long", "not in[3]*8"),
        ("driver", "cuMemSetAccess", "cuMemSetAccess 10020 block long long in[2]*12 long", "names a wrong argument"),
        ("driver", "cuEventDestroy", "cuEventDestroy 2000 same cuCtxGetFlags", "differs from cuCtxGetFlags"),
        ("runtime", "cudaGetDevice", "cudaGetDevice 12 guest 1 get_device", "cudaGetDevice of CUDA 13 is missing"),
        ("runtime", "cudaGetDevice", "cudaGetDevice 0 guest 2 get_device", "has 1 arguments"),
        ("nvml", "nvmlDeviceGetName", "nvmlDeviceGetName 13 guest 3", "has the version 12"),
    ]:
        assert fault in "\n".join(faults(api, changed_table(tmp_path, api, symbol, line))), line


def test_update_adds_a_new_symbol_as_unsupported(tmp_path):
    for name in ("derive.py", "derive_maths.py", "table.py"):
        shutil.copy(TOP / "api" / name, tmp_path)
    path = changed_table(tmp_path, "driver", "cuStreamQuery", "")
    subprocess.run([sys.executable, "-B", tmp_path / "derive.py", "driver", include("driver", 13), "--update"],
                   check=True)
    rows = table.read_table(str(path))
    assert rows[-1] == table.Row("cuStreamQuery", 2000, "ptsz", "no", ("other",))
    assert len(rows) == len(table.read_table("driver.txt"))


@pytest.mark.parametrize("api, facts", [("driver", CUDA), ("nvml", NVML)], ids=["cuda", "nvml"])
def test_structs_and_constants_are_the_real_ones(tmp_path, api, facts):
    assert layout_faults(facts, include(api, 13), tmp_path) == []


def test_a_changed_struct_or_constant_is_found(tmp_path):
    text = (TOP / NVML.path).read_text().replace("unsigned bus;", "short bus;").replace("found = 6", "found = 5")
    assert layout_faults(NVML, include("nvml", 13), tmp_path, text) == [
        "sizeof(OldPciInfo::bus) == sizeof(std::declval<nvmlPciInfo_t>().bus)",
        "(long)Result::not_found == (long)(NVML_ERROR_NOT_FOUND)"]
