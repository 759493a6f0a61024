"""libgpuvm-preload.so makes wheels load gpuvm's CUDA libraries. These tests use the real loader and a real Python."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.outcome import BUILD
from support.wheels import RPATH, RUNPATH, compile_c, make_cuda_library, make_library, make_torch, make_user

PRELOAD = BUILD / "guest/libgpuvm-preload.so"
PYTHON_START = """
import ctypes, os, re
def ask(library, function="ask"):
    library = ctypes.CDLL(library) if isinstance(library, str) else library
    getattr(library, function).restype = ctypes.c_char_p
    print(getattr(library, function)().decode())
def show_loaded():
    print(*sorted(set(re.findall(r"(?:own|nvidia/cu13/lib)/lib(?:cu|nv).*", open("/proc/self/maps").read()))))
def load_from_torch(name):
    load = ctypes.CDLL("site/torch/lib/libtorch_python.so").load
    load.restype = ctypes.c_void_p
    handle = load(name.encode())
    assert handle, name
    return ctypes.CDLL(name, handle=handle)
"""
OPENER = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** words) {
    void* library = dlopen(words[1], RTLD_NOW);
    puts(library ? ((const char* (*)(void))dlsym(library, "ask"))() : dlerror());
}"""


@pytest.fixture(scope="module", name="guest")
def guest_fixture(tmp_path_factory):
    """Returns a folder with wheels in site/, and in own/ the preloaded library with doubles of the guest's others."""
    root = tmp_path_factory.mktemp("wheels")
    driver = make_cuda_library(root / "own/libcuda.so.1", "gpuvm")
    for name in ("libcudart.so.12", "libcudart.so.13", "libcublas.so.13", "libcusolver.so.12"):
        make_cuda_library(root / "own" / name, "gpuvm", driver)
    shutil.copy(PRELOAD, root / "own")
    make_torch(root / "site")
    return root


def run(guest, *command, **env):
    env = {"LD_PRELOAD": str(guest / "own" / PRELOAD.name), **env}
    result = subprocess.run(command, cwd=guest, env=env, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def run_python(guest, code, **env):
    return run(guest, sys.executable, "-S", "-c", PYTHON_START + code, **env)


def test_torch_gets_gpuvms_libraries_and_keeps_the_others(guest):
    code = """
show_loaded()
ask(ctypes.CDLL("site/torch/lib/libtorch_global_deps.so", ctypes.RTLD_GLOBAL))
ask("site/torch/_C.so")
show_loaded()
ask(load_from_torch("libtorch_cuda_linalg.so"))"""
    assert run_python(guest, code) == [
        "", "gpuvm libcudart.so.13", "gpuvm libcublas.so.13",
        "nvidia/cu13/lib/libnvrtc.so.13 own/libcublas.so.13 own/libcuda.so.1 own/libcudart.so.13",
        "gpuvm libcusolver.so.12"]
    without = run_python(guest, code, LD_PRELOAD="", LD_LIBRARY_PATH=str(guest / "own"))
    assert without[1:3] == ["NVIDIA libcudart.so.13", "NVIDIA libcublas.so.13"]


def test_a_path_or_a_name_of_nvidias_library_gives_gpuvms(guest, tmp_path):
    toolkit = make_cuda_library(tmp_path / "libcudart.so.12.9.79", "NVIDIA", soname="libcudart.so.12")
    (tmp_path / "libcudart.so").symlink_to(toolkit)
    assert run_python(guest, f"""
ask("site/nvidia/cu13/lib/libcublas.so.13", "cublas_maker")
ask(ctypes.CDLL("site/nvidia/cu13/lib/libcublas.so.13", os.RTLD_NOLOAD), "cublas_maker")
ask("{toolkit}", "cudart_maker")
ask("libcudart.so", "cudart_maker")
ask(load_from_torch("libcudart.so.13"), "cudart_maker")
ask("site/nvidia/cu13/lib/libnvrtc.so.13", "nvrtc_maker")
for name, mode in ("missing/libcudart.so.13", 0), ("libcudart.so.11", 0), ("libcusolver.so.12", os.RTLD_NOLOAD):
    try:
        ctypes.CDLL(name, mode)
    except OSError:
        print("no", name)""", LD_LIBRARY_PATH=str(tmp_path)) == [
        "gpuvm libcublas.so.13", "gpuvm libcublas.so.13", "gpuvm libcudart.so.12", "gpuvm libcudart.so.12",
        "gpuvm libcudart.so.13", "NVIDIA libnvrtc.so.13", "no missing/libcudart.so.13", "no libcudart.so.11",
        "no libcusolver.so.12"]


def test_each_wheel_gets_its_own_major_version(guest, tmp_path):
    for major in (11, 12):
        runtime = make_cuda_library(tmp_path / f"cuda_runtime/lib/libcudart.so.{major}", "NVIDIA")
        inner = make_user(tmp_path / f"lib/libinner{major}.so", runtime, RUNPATH + "${ORIGIN}/../cuda_runtime/lib")
        make_library(tmp_path / f"outer{major}.so", "", inner, RUNPATH + "/missing:${ORIGIN}/lib")
    assert run_python(guest, f"""
ask(ctypes.CDLL("site/torch/lib/libtorch_global_deps.so", ctypes.RTLD_GLOBAL))
ask("{tmp_path}/outer12.so")
ask("{tmp_path}/outer11.so")""") == ["gpuvm libcudart.so.13", "gpuvm libcudart.so.12", "NVIDIA libcudart.so.11"]


@pytest.mark.parametrize("name", ["libcudart.faf08d9a.so.13", "libcudart-faf08d9a.so.13.0.96"])
def test_calls_to_a_renamed_copy_reach_gpuvms_library(guest, tmp_path, name):
    """auditwheel gives a copy another SONAME, and keeps the version of its symbols."""
    (tmp_path / "versions").write_text("libcudart.so.13 { *; };")
    copy = make_library(tmp_path / name, 'const char* cudart_maker(void) { return "NVIDIA"; }',
                        f"-Wl,--version-script={tmp_path}/versions")
    image = make_library(tmp_path / "image.so", "char* cudart_maker(void); char* ask(void) { return cudart_maker(); }",
                         copy, RUNPATH + "$ORIGIN")
    assert run_python(guest, f"ask('{image}')") == ["gpuvm libcudart.so.13"]


def test_a_caller_keeps_its_rpath_its_origin_and_its_errors(guest):
    opener = compile_c(guest / "opener", OPENER, "-ldl")
    assert run(guest, opener, "$ORIGIN/site/torch/_C.so") == ["gpuvm libcublas.so.13"]
    assert run_python(guest, 'ask(load_from_torch("$ORIGIN/libtorch_cuda_linalg.so"))') == ["gpuvm libcusolver.so.12"]
    for name in ("libtorch_cuda.so", "/", "/dev/null", "/etc/passwd", opener, "x" * 5000):
        assert run(guest, opener, name) == run(guest, opener, name, LD_PRELOAD="") != []


def test_damaged_files_do_no_harm(guest, tmp_path):
    """The library reads a file before the loader does. With RTLD_NOLOAD, the loader reads no more than its start."""
    whole = (guest / "site/torch/lib/libtorch_cuda.so").read_bytes()
    generator = random.Random(os.environ.get("GPUVM_SEED", "1"))
    filled = [offset for offset in range(64, len(whole)) if any(whole[offset & ~7:(offset | 7) + 1])]
    for number in range(300):
        damaged = bytearray(whole)
        for offset in generator.sample(filled, 60):
            damaged[offset] = generator.randrange(256)
        (tmp_path / str(number)).write_bytes(damaged[:generator.choice([len(whole), generator.randrange(len(whole))])])
    assert run_python(guest, f"""
dlopen = ctypes.CDLL(None).dlopen
print({{dlopen(b"{tmp_path}/%d" % number, os.RTLD_NOLOAD | os.RTLD_LAZY) for number in range(300)}})""") == ["{0}"]


def test_a_program_with_an_rpath_takes_a_library_that_is_preloaded_by_path(guest, tmp_path):
    nvidia = guest / "site/nvidia/cu13/lib"
    program = compile_c(tmp_path / "program", "int puts(const char*); char* cublas_maker(void); "
                        "int main(void) { puts(cublas_maker()); }", nvidia / "libcublas.so.13", f"{RPATH}{nvidia}")
    assert run(guest, program, LD_PRELOAD=f"{guest}/own/libcublas.so.13", LD_LIBRARY_PATH=f"{guest}/own") == [
        "gpuvm libcublas.so.13"]


def test_a_setgid_program_is_left_alone(guest, tmp_path):
    """Such a program ignores LD_PRELOAD, so it is linked with the library."""
    opener = compile_c(tmp_path / "opener", OPENER, guest / "own" / PRELOAD.name, f"{RPATH}{guest}/own", "-ldl")
    command = opener, guest / "site/torch/_C.so"
    assert run(guest, *command, LD_PRELOAD="") == ["gpuvm libcublas.so.13"]
    if os.statvfs(opener).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder ignores the setgid bit")
    os.chown(opener, -1, 12345)
    opener.chmod(0o2755)
    assert run(guest, *command, LD_PRELOAD="") == ["NVIDIA libcublas.so.13"]


def test_a_program_with_address_sanitizer_starts(guest, tmp_path):
    opener = compile_c(tmp_path / "opener", OPENER, "-fsanitize=address", "-ldl")
    assert run(guest, opener, "site/torch/_C.so", ASAN_OPTIONS="detect_leaks=0") == ["gpuvm libcublas.so.13"]


def test_the_real_libraries_take_the_place_of_a_wheels(guest):
    assert run_python(guest, """
version = ctypes.c_int()
print(ctypes.CDLL("site/nvidia/cu13/lib/libcudart.so.13").cudaRuntimeGetVersion(ctypes.byref(version)))
print(version.value // 1000)
show_loaded()""", LD_PRELOAD=str(PRELOAD)) == ["0", "13", ""]


def test_needs_only_an_old_glibc(guest, tmp_path):
    headers = subprocess.check_output(["objdump", "--private-headers", PRELOAD], text=True)
    assert set(re.findall(r"NEEDED +(lib\S+)", headers)) == {"libc.so.6", "libdl.so.2"}
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", headers)) <= 17
    if not os.environ.get("GPUVM_OLD_GLIBC"):
        pytest.skip("needs glibc 2.17, which scripts/test fetches if micromamba, mamba or conda is installed")
    old = Path(os.environ["GPUVM_OLD_GLIBC"])
    options = f"--sysroot={old.parent}", f"-B{old.parent}/usr/lib64", f"-L{old}"
    opener = compile_c(tmp_path / "opener", OPENER, *options, "-ldl", f"{RPATH}{guest}/site/torch/lib")
    assert run(guest, old / "ld-2.17.so", "--library-path", old, opener, "libtorch_cuda.so") == [
        "gpuvm libcublas.so.13"]
