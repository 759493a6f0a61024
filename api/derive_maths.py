"""Derives the functions of the maths libraries from NVIDIA's headers. derive.py is its command."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# Each group of a library's headers compiles together. cublas.h has the API from before CUDA 4.
HEADERS = {
    "cublas": (("cublas.h",), ("cublas_v2.h", "cublasXt.h")),
    "cublasLt": (("cublasLt.h",),),
    "cudnn": (("cudnn.h",),),
    "cufft": (("cufftXt.h",),),
    "curand": (("curand.h",),),
    "cusparse": (("cusparse.h",),),
    "cusolver": (("cusolverDn.h", "cusolverSp.h", "cusolverRf.h", "cusolverSp_LOWLEVEL_PREVIEW.h"),),
}
# Only C++ sees the functions for half precision. The types of their numbers come with much code that is of no use here.
STUBS = {"cuda_fp16.h": "#pragma once\nstruct __half { unsigned short bits; };\n",
         "cuda_bf16.h": "#pragma once\nstruct __nv_bfloat16 { unsigned short bits; };\n"}


@dataclass(frozen=True)
class Parameter:
    name: str
    # The type without "const" and without stars.
    base: str
    stars: int
    # True if the base is const.
    is_const: bool

    def __str__(self) -> str:
        return f"{'const ' * self.is_const}{self.base}{'*' * self.stars} {self.name}".rstrip()


@dataclass(frozen=True)
class Prototype:
    result: Parameter
    parameters: tuple[Parameter, ...]


@contextmanager
def compiler(includes: Sequence[Path]) -> Iterator[list[str]]:
    """Gives the command that compiles its standard input with those folders of headers."""
    with tempfile.TemporaryDirectory() as stubs:
        for name, text in STUBS.items():
            Path(stubs, name).write_text(text)
        yield ["c++", "-std=c++20", "-w", "-x", "c++", *(f"-I{folder}" for folder in (stubs, *includes)), "-"]


def include_lines(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)


def parse_parameter(declaration: str) -> Parameter:
    """Reads a declaration such as "const float* const values[]"."""
    declaration, arrays = re.subn(r"\[.*\]", "", declaration.partition("=")[0])
    *base, name = (word for word in re.findall(r"\w+", declaration) if word not in ("const", "extern", "struct"))
    if not base:
        base, name = [name], ""
    return Parameter(name, " ".join(base), declaration.count("*") + arrays,
                     "const" in re.findall(r"\w+", declaration.partition("*")[0]))


def derive_library(library: str, includes: Sequence[Path]) -> dict[str, Prototype]:
    """Every function that the headers of a library declare, by its symbol."""
    name = re.compile(r"cublas(?!Lt)\w+$" if library == "cublas" else rf"{library}\w+$")
    found = {}
    for headers in HEADERS[library]:
        with compiler(includes) as command:
            text = subprocess.run([*command, "-E", "-P"], input=include_lines(headers), text=True,
                                  stdout=subprocess.PIPE, check=True).stdout
        text = re.sub(r'"(?:[^"\\\n]|\\.)*"|^#.*', "", text, flags=re.MULTILINE)
        text = re.sub(r"\[\[.*?\]\]|__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", "", text, flags=re.DOTALL)
        for start, parameters in re.findall(r"[;{}]([\w\s*]+)\(([^()]*)\)\s*(?=;)", text):
            result = parse_parameter(start)
            # The body of an inline function has calls that look like declarations.
            if name.match(result.name) and result.base != "return" and not re.search(r"\b(static|inline)\b", start):
                found[result.name] = Prototype(result, tuple(parse_parameter(one) for one in parameters.split(",")
                                                             if one.strip() not in ("", "void")))
    return found
