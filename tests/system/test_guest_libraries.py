"""The guest's libraries load into any program: they export only their API, and need nothing after glibc 2.17."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.maths_tables import LIBRARIES, functions_of
from support.outcome import BUILD
from support.share_guests import ALL_PASSED, compile_holder
from support.share_service import ShareService

API = {"libcuda.so.1": "cu[A-Z]|gpuvm_(share_state|share_counts|maths_call|maths_refuse)$",
       "libcudart.so.12": "(__)?cuda[A-Z]", "libcudart.so.13": "(__)?cuda[A-Z]", "libnvidia-ml.so.1": "nvml[A-Z]"}
MATHS = {f"lib{library.name}.so.{major}": library.name for library in LIBRARIES.values() for major in library.majors}
GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0"}


def read_with(tool, *options):
    return subprocess.check_output([tool, *options], text=True)


def exports_of(name):
    return set(read_with("nm", "--dynamic", "--defined-only", "--format=just-symbols", BUILD / "guest" / name).split())


def needs_of(name):
    """Returns the libraries other than glibc that a library needs, and its search paths. Checks glibc's version."""
    headers = read_with("objdump", "--private-headers", BUILD / "guest" / name)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)), default=0) <= 17
    return set(re.findall(r"NEEDED +(lib\S+)", headers)) - GLIBC, re.findall(r"PATH +(\S+)", headers)


@pytest.mark.parametrize("name", API)
def test_exports_only_its_api_and_needs_only_an_old_glibc(name):
    exported = exports_of(name) - {name}
    assert len(exported) > 100 and [symbol for symbol in exported if not re.match(API[name], symbol)] == []
    assert needs_of(name) == (set(), [])


@pytest.mark.parametrize("name", MATHS)
def test_a_maths_library_exports_its_table_with_nvidias_version_and_needs_only_the_driver_beside_it(name):
    assert exports_of(name) == {name, *(f"{symbol}@@{name}" for symbol in functions_of(MATHS[name]))}
    assert needs_of(name) == ({"libcuda.so.1"}, ["$ORIGIN"])


@pytest.mark.parametrize("caller, is_named", [("libnvrtc.so.13", False), ("libnvJitLink.so.12", False),
                                              ("libnvrtc/libother.so", True)])
def test_a_refused_call_is_named_unless_nvidias_compiler_has_made_it(tmp_path, caller, is_named):
    library = tmp_path / caller
    library.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", BUILD / "guest/libcuda.so.1", "-o", library],
                   input=b"int cuMemAllocManaged(); int run(void) { return cuMemAllocManaged() + 1; }", check=True)
    ended = subprocess.run([sys.executable, "-IS", "-c", f"import ctypes; print(ctypes.CDLL('{library}').run() - 1)"],
                           env={"LD_LIBRARY_PATH": BUILD / "guest"}, capture_output=True, text=True, check=True)
    assert ended.stdout == "801\n" and ("cuMemAllocManaged" in ended.stderr) == is_named


def test_calls_and_exceptions_work_on_glibc_2_17(tmp_path):
    if not os.environ.get("GPUVM_OLD_GLIBC"):
        pytest.skip("needs glibc 2.17, which scripts/test fetches if micromamba, mamba or conda is installed")
    old = Path(os.environ["GPUVM_OLD_GLIBC"])
    program = compile_holder(tmp_path, f"--sysroot={old.parent}", f"-B{old.parent}/usr/lib64", f"-L{old}")
    command = [old / "ld-2.17.so", "--library-path", f"{old}:{BUILD}/guest", program]
    maths = {"LD_PRELOAD": " ".join(MATHS), "LD_BIND_NOW": "1"}

    def run(env):
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=120)

    # Inside libcuda and libcudart, a failure is an exception.
    failed = run({"GPUVM_SHARE_DEVICE": str(tmp_path / "missing"), **maths})
    assert "LD_PRELOAD" not in failed.stderr
    assert "cuInit 100\ncudaGetDeviceCount 100\ncudaMalloc 100\n" in failed.stdout and "no share" in failed.stderr
    with ShareService(env={"STANDIN_MEMORY": "64", "STANDIN_CUDA": "13000"}) as service:
        assert run(service.client_env(service.add(memory=24 << 20))).stdout == ALL_PASSED
