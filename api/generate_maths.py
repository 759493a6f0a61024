"""generate_maths.py FOLDER

Writes the C++ that both sides of a share make from the tables of the maths libraries:
  maths_calls.inc   the supported calls and their arguments, for the guest's encoder and the worker's decoder
  maths_own.inc     the guest's own functions, by their calls
  maths_NAME.cpp    every symbol of the guest's libNAME
"""

import sys
import zlib
from pathlib import Path

from maths_table import Argument, Function, Library, read_libraries
from table import write_if_changed

KINDS = {"int": "int32", "long": "int64", "float": "real", "double": "real", "get": "got_stream", "new": "made",
         "end": "ended", "fill": "filled"}
# The types of the handles that have a pointer mode. A call follows the last such handle among its arguments.
TYPES_WITH_MODE = ("blas", "sparse", "matmul")
# The types whose handle is an int, and not a pointer.
NARROW_TYPES = ("plan",)


def number_of(function: Function) -> int:
    return zlib.crc32(" ".join((function.symbol, *function.words)).encode())


def argument(one: Argument, types: list[str]) -> str:
    """The initializer of a maths::Argument."""
    kind, size = KINDS.get(one.kind, one.kind), one.size or 1
    if one.type:
        size = 4 if one.type in NARROW_TYPES else 8
    elif one.kind in ("scalar", "beta") and not one.size:
        size = 0
    other = "no_argument" if one.other is None else one.other
    return f"{{Kind::{kind}, {types.index(one.type) + 1 if one.type else 0}, {other}, {size}}}"


def calls(libraries: list[Library]) -> list[str]:
    supported = [(index, function) for index, library in enumerate(libraries) for function in library.functions
                 if function.way != "no"]
    if len({number_of(function) for _, function in supported}) != len(supported):
        sys.exit("maths.txt: two lines have the same symbol, or the same hash")
    types = sorted({one.type for _, function in supported for one in function.arguments if one.type})
    lines = ["const Library all_libraries[] = {"]
    lines += [f'    {{"lib{one.name}.so.", {one.majors[0]}, {one.majors[-1]}, {", ".join(map(str, one.statuses))}}},'
              for one in libraries]
    lines += ["};", "const Argument all_arguments[] = {"]
    lines += [f"    {argument(one, types)}," for _, function in supported for one in function.arguments]
    lines += ["};", "const Signature all_signatures[] = {"]
    first = 0
    for index, function in supported:
        modes = [at for at, one in enumerate(function.arguments) if one.type in TYPES_WITH_MODE]
        lines.append(f'    {{"{function.symbol}", {number_of(function)}U, &all_libraries[{index}], '
                     f'Way::{function.way}, Returns::{function.returns}, {modes[-1] if modes else "no_argument"}, '
                     f"{{all_arguments + {first}, {len(function.arguments)}}}}},")
        first += len(function.arguments)
    return [*lines, "};",
            *(f"const std::uint8_t {name}_type = {types.index(name) + 1};" for name in ("backend", "dnn", "plan"))]


def own_calls(libraries: list[Library]) -> list[str]:
    return [f"{{{number_of(function)}U, own::{function.symbol}}},"
            for library in libraries for function in library.functions if function.is_own]


def export(function: Function, library: Library) -> str:
    """Each argument that is no float is a Word, as it is in its register or stack slot."""
    if function.way == "no":
        return f'Word {function.symbol}() {{ return refuse("{function.symbol}", {library.statuses[3]}); }}'
    parameters = ", ".join(f"{one.kind if one.kind in ('float', 'double') else 'Word'} a{at}"
                           for at, one in enumerate(function.arguments))
    values = "".join(f", a{at}" for at in range(len(function.arguments)))
    return f"Word {function.symbol}({parameters}) {{ return call({number_of(function)}U{values}); }}"


def exports(library: Library) -> list[str]:
    return ['#include "guestlib/maths/exports/export.hpp"', "using namespace gpuvm::guestlib::maths;",
            "#pragma GCC visibility push(default)", 'extern "C" {',
            *(export(function, library) for function in library.functions), "}", "#pragma GCC visibility pop"]


def main(folder: Path) -> None:
    libraries = read_libraries()
    write_if_changed(folder / "maths_calls.inc", calls(libraries))
    write_if_changed(folder / "maths_own.inc", own_calls(libraries))
    for library in libraries:
        write_if_changed(folder / f"maths_{library.name}.cpp", exports(library))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
