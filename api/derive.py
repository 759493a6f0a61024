"""Derives the functions of an API from NVIDIA's headers, and prints them or adds the new ones to the API's table.

A printed line has a symbol and the C types of its arguments. Outside the maths libraries, it also has the version, and
the suffix of a per-thread twin. This needs a C++ compiler, and no part of the toolkit but the headers.
docs/extending.md says where to get them.
"""

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from derive_maths import HEADERS, derive_library
from table import FOLDER, read_words

APIS = ("driver", "runtime", "nvml")
# This macro makes the headers declare each form of a function under its own symbol.
EVERY_FORM = "-D__CUDA_API_VERSION_INTERNAL"
# The headers for graphics include these. They may be empty, since only the preprocessor reads them.
GRAPHICS_HEADERS = ("GL/gl.h", "EGL/egl.h", "EGL/eglext.h", "vdpau/vdpau.h")


@dataclass(frozen=True)
class Function:
    symbol: str
    # The number that the API's table has in its second column. Each table says what it means.
    version: int
    twin: str | None
    # The C type of each argument, as the header spells it.
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """What a compiler says about the type of an argument."""

    size: int
    is_pointer: bool
    is_float: bool
    # The size of what a pointer points to. It is 0 for void, for a function, and for a struct without a definition.
    item_size: int
    is_item_const: bool


def preprocess(include: Path, headers: Iterable[str], *options: str) -> str:
    with tempfile.TemporaryDirectory() as stubs:
        for header in GRAPHICS_HEADERS:
            Path(stubs, header).parent.mkdir(exist_ok=True)
            Path(stubs, header).touch()
        return subprocess.run(["cc", "-E", "-P", "-x", "c", f"-I{include}", f"-I{stubs}", *options, "-"],
                              input="".join(f"#include <{header}>\n" for header in headers), text=True,
                              stdout=subprocess.PIPE, check=True).stdout


def parameter_type(declaration: str) -> str:
    """Returns "const char*" for "const char *name", and "int*" for "int values[2]"."""
    declaration, arrays = re.subn(r"\[.*\]", "", declaration.partition("=")[0].strip())
    return re.sub(r"\s*\*\s*", "*", " ".join(re.sub(r"(?<=[\s*])\w+$", "", declaration).split())) + "*" * arrays


def prototypes(text: str, result: str, prefix: str) -> dict[str, tuple[str, ...]]:
    """The argument types of each function that has this prefix, and whose declaration has `result` before its name."""
    found = re.findall(rf"(?:{result})\s*\b({prefix}\w+)\s*\(([^()]*)\)\s*;", text)
    return {symbol: tuple(parameter_type(one) for one in parameters.split(",") if one.strip() not in ("", "void"))
            for symbol, parameters in found}


def with_twins(declared: dict[str, tuple[str, ...]], version: int) -> dict[str, Function]:
    """Folds each symbol that ends in _ptsz or _ptds into the function of its plain symbol."""
    twins = {symbol[:-5]: symbol[-4:] for symbol in declared if symbol.endswith(("_ptsz", "_ptds"))}
    if lone := twins.keys() - declared.keys():
        raise ValueError(f"the headers declare only the per-thread twin of {', '.join(sorted(lone))}")
    return {symbol: Function(symbol, version, twins.get(symbol), parameters)
            for symbol, parameters in declared.items() if symbol[:-5] not in twins or symbol[-5:-2] != "_pt"}


def derive_driver(include: Path) -> dict[str, Function]:
    """A name has a symbol for each of its forms, and a typedef that gives each form's version, in the same order."""
    text = preprocess(include, [f"cuda{part}Typedefs.h" for part in ("", "Profiler", "GL", "EGL", "VDPAU")], EVERY_FORM)
    versions = defaultdict(set)
    for name, version in re.findall(r"PFN_(cu\w+)_v(\d+)\)", text):
        versions[name].add(int(version))
    forms = defaultdict(list)
    for symbol, function in sorted(with_twins(prototypes(text, "CUresult", "cu"), 0).items()):
        forms[re.sub(r"_v\d$", "", symbol)].append(function)
    if unclear := [name for name in forms if len(forms[name]) != len(versions[name])]:
        raise ValueError(f"the typedefs do not give a version for each form of {', '.join(unclear)}")
    return {function.symbol: replace(function, version=version)
            for name in forms for function, version in zip(forms[name], sorted(versions[name]))}


def derive_runtime(include: Path) -> dict[str, Function]:
    headers = [f"cuda_{part}.h" for part in ("runtime_api", "profiler_api", "gl_interop", "egl_interop",
                                             "vdpau_interop")]
    text = (preprocess(include, headers) + preprocess(include, headers, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
            + preprocess(include, headers, EVERY_FORM))
    declared = prototypes(text, r"cudaError_t|char\s*\*|struct cudaChannelFormatDesc", "cuda")
    # Only nvcc can preprocess the headers with the calls that it emits.
    for header in ("crt/host_runtime.h", "crt/device_functions.h"):
        declared |= prototypes((include / header).read_text(), "CUDARTAPI", "__cuda")
    # CUDA 12 has removed texture and surface references from the library, but a header still declares their calls.
    for symbol in ("__cudaRegisterTexture", "__cudaRegisterSurface"):
        declared.pop(symbol, None)
    return with_twins(declared, macro(include, "cuda_runtime_api.h", "CUDART_VERSION") // 1000)


def derive_nvml(include: Path) -> dict[str, Function]:
    text = preprocess(include, ["nvml.h"], "-DNVML_NO_UNVERSIONED_FUNC_DEFS")
    return with_twins(prototypes(text, r"nvmlReturn_t|char\s*\*", "nvml"), macro(include, "nvml.h", "NVML_API_VERSION"))


def macro(include: Path, header: str, name: str) -> int:
    return int(re.findall(rf"#define\s+{name}\s+(\d+)", (include / header).read_text())[0])


def derive(api: str, include: Path) -> dict[str, Function]:
    """Every function of the API that the headers in one folder declare, by its symbol."""
    return {"driver": derive_driver, "runtime": derive_runtime, "nvml": derive_nvml}[api](include)


def measure(include: Path, types: Iterable[str]) -> dict[str, Layout]:
    """Has the C++ compiler work out the layout of some types of cuda.h."""
    names = sorted(set(types))
    source = """
        #include <cstdio>
        #include <type_traits>
        #include <cuda.h>
        template <typename T> void show() {
            using Item = std::remove_pointer_t<T>;
            std::size_t item_size = 0;
            if constexpr (std::is_pointer_v<T> && std::is_object_v<Item>) {
                if constexpr (requires { sizeof(Item); }) { item_size = sizeof(Item); }
            }
            std::printf("%zu %d %d %zu %d\\n", sizeof(T), std::is_pointer_v<T>, std::is_floating_point_v<T>, item_size,
                        std::is_const_v<Item>);
        }
        int main() {""" + "".join(f"show<{name}>();" for name in names) + "}"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["c++", "-std=c++20", "-w", "-x", "c++", f"-I{include}", EVERY_FORM, "-", "-o",
                        f"{folder}/show"], input=source, text=True, check=True)
        lines = subprocess.check_output([f"{folder}/show"], text=True).splitlines()
    return {name: Layout(size, bool(is_pointer), bool(is_float), item_size, bool(is_const))
            for name, (size, is_pointer, is_float, item_size, is_const)
            in zip(names, (map(int, line.split()) for line in lines))}


def second_column(function: Function) -> str:
    return f"{function.version},{function.twin}" if function.twin else str(function.version)


def merge(api: str, releases: list[dict[str, Function]]) -> list[Function]:
    """The functions of several releases, each once. A function of every runtime has the version 0."""
    merged: dict[str, Function] = {}
    for function in sorted((one for release in releases for one in release.values()), key=lambda one: one.version):
        is_common = api == "runtime" and len(releases) > 1 and all(function.symbol in other for other in releases)
        merged.setdefault(function.symbol, replace(function, version=0) if is_common else function)
    return [merged[symbol] for symbol in sorted(merged)]


def describe(api: str, releases: list[str]) -> dict[str, tuple[str, str]]:
    """Returns two lines for each symbol: one to print, and one for the table that marks it as not supported."""
    if api in HEADERS:
        declared = {symbol: prototype for release in releases
                    for symbol, prototype in derive_library(api, list(map(Path, release.split(":")))).items()}
        return {symbol: (f"{symbol} ({', '.join(map(str, declared[symbol].parameters))})", f"{symbol:<44} no")
                for symbol in sorted(declared)}
    return {one.symbol: (f"{one.symbol} {second_column(one)} ({', '.join(one.parameters)})",
                         f"{one.symbol:<36} {second_column(one):<10} no          other")
            for one in merge(api, [derive(api, Path(release)) for release in releases])}


def update(table: Path, lines: dict[str, str]) -> list[str]:
    """Adds the line of each symbol that the table lacks at its end. Returns the new lines."""
    known = {words[0] for words in read_words(str(table))}
    new = [line for symbol, line in lines.items() if symbol not in known]
    with table.open("a") as file:
        file.writelines(f"{line}\n" for line in new)
    return new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("api", choices=[*APIS, *HEADERS])
    parser.add_argument("include", nargs="+", help="the folder with the headers of a release; for a maths library, "
                                                   "its folders and that of cuda.h, with colons between them")
    parser.add_argument("--update", action="store_true", help="add new symbols to the table, as not supported")
    arguments = parser.parse_args()
    try:
        functions = describe(arguments.api, arguments.include)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.exit(1, f"derive.py: could not read the headers: {error}\n")
    if arguments.update:
        table = FOLDER / ("maths" if arguments.api in HEADERS else "") / f"{arguments.api}.txt"
        lines = update(table, {symbol: row for symbol, (_, row) in functions.items()})
    else:
        lines = [text for text, _ in functions.values()]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
