"""Makes wheels with the layout of PyTorch's and NVIDIA's: the same folders, SONAMEs, symbol versions and RPATH."""

import subprocess
from pathlib import Path

# PyTorch's libraries have a DT_RPATH, which beats LD_LIBRARY_PATH and also serves the libraries that they need.
RPATH = "-Wl,--disable-new-dtags,-rpath,"
RUNPATH = "-Wl,--enable-new-dtags,-rpath,"


def compile_c(path, source, *options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", *options],
                   input=source, text=True, check=True)
    return Path(path)


def make_library(path, source="", *options, soname=None):
    return compile_c(path, source, "-shared", f"-Wl,-soname,{soname or Path(path).name}", *options)


def make_cuda_library(path, maker, *options, soname=None):
    """Makes a library whose function NAME_maker returns its maker and its SONAME, which is the symbol's version too."""
    soname = soname or Path(path).name
    function = soname.split(".")[0].removeprefix("lib") + "_maker"
    return make_library(path, f'const char* {function}(void) {{ return "{maker} {soname}"; }}',
                        "-Wl,--default-symver", *options, soname=soname)


def make_user(path, library, *options):
    """Makes a library whose function `ask` returns what the CUDA library `library` says."""
    function = library.name.split(".")[0].removeprefix("lib") + "_maker"
    return make_library(path, f"const char* {function}(void); const char* ask(void) {{ return {function}(); }}",
                        library, *options)


def make_torch(site_packages):
    """Installs the wheels of CUDA 13, and a torch that reaches cuBLAS through two other libraries."""
    nvidia, torch = site_packages / "nvidia/cu13/lib", site_packages / "torch/lib"
    rpath = RPATH + "$ORIGIN/../../nvidia/cudnn/lib:$ORIGIN/../../nvidia/cu13/lib:$ORIGIN"
    cudart, cublas, cusolver, _ = (make_cuda_library(nvidia / name, "NVIDIA") for name in
                                   ("libcudart.so.13", "libcublas.so.13", "libcusolver.so.12", "libnvrtc.so.13"))
    make_user(torch / "libtorch_global_deps.so", cudart, rpath)
    make_user(torch / "libtorch_cuda_linalg.so", cusolver, rpath)
    cuda = make_user(torch / "libtorch_cuda.so", cublas, nvidia / "libnvrtc.so.13", rpath)
    python = make_library(torch / "libtorch_python.so", """
        #include <dlfcn.h>
        void* loaded;
        void* load(const char* name) { loaded = dlopen(name, RTLD_NOW); return loaded; }""", cuda, rpath)
    make_library(torch.parent / "_C.so", "", python, RPATH + "$ORIGIN/lib", f"-Wl,-rpath-link,{torch}:{nvidia}")
