"""generate_driver.py FOLDER

Writes the C++ that both sides of a share make from driver.txt:
  driver_calls.hpp     the supported calls and their arguments, for the guest's encoder and the worker's decoder
  driver_exports.inc   every symbol of the guest's libcuda.so.1, and its tables for cuGetProcAddress and of errors
"""

import json
import re
import sys
import zlib
from pathlib import Path
from typing import Optional

from table import Row, read_reasons, read_table, read_words, write_if_changed

WAYS = ("send", "ask", "query", "block", "sync")
HANDLES = "context|stream|event|module|library|function|kernel|graph|node|exec|pool|allocation"
WORDS = {"int": "int32", "long": "int64"} | {
    word: word for word in "null count text attribute callback stream_callback image config kernel_node host_node copy"
    .split()}
HANDLE_USES = {"new": "new_handle", "get": "known_handle", "list": "handle_list", "end": "ended_handle"}
# A program may call these before cuInit, and in the child of a fork.
BEFORE_INIT = {"cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString", "cuGetProcAddress",
               "cuGetProcAddress_v2"}
CALLER = "__builtin_return_address(0)"


def argument(word: str) -> str:
    """The initializer of a channel::Argument."""
    kind, handle, other, size = WORDS.get(word), "context", "no_argument", "1"
    if match := re.fullmatch(r"(in|out|inout|pinned|params)(?::(\d+)|\[(\d+)\](?:\*(\d+))?)", word):
        kind, other, size = match[1], match[3] or other, match[2] or match[4] or size
    elif match := re.fullmatch(rf"(?:(new|get|list|end):)?({HANDLES})(?:\[(\d+)\])?", word):
        kind = HANDLE_USES[match[1]] if match[1] else "handles" if match[3] else "handle"
        handle, other, size = match[2], match[3] or other, "8"
    elif kind is None:
        sys.exit(f"driver.txt: {word} is no kind of argument")
    return f"{{Kind::{kind}, HandleKind::{handle}, {other}, {size}}}"


def forwarded_way(row: Row) -> Optional[str]:
    way = row.way.removeprefix("guest+")
    return way if way in WAYS else None


def calls(rows: list[Row]) -> list[str]:
    supported = [row for row in rows if row.way != "no"]
    numbers = {row.symbol: zlib.crc32(" ".join((row.symbol, *row.arguments)).encode()) for row in supported}
    if len(set(numbers.values())) != len(supported):
        sys.exit("driver.txt: two lines have the same symbol, or the same hash")
    lines = ["#pragma once", '#include "gpuvm/channel/message.hpp"', "namespace gpuvm::channel {",
             "enum class Call : std::uint16_t {", *(f"    {row.symbol}," for row in supported), "};",
             f"inline constexpr std::array<Signature, {len(supported)}> signatures{{{{"]
    for row in supported:
        way = forwarded_way(row)
        arguments = [argument(word) for word in row.arguments] if way else []
        lines.append(f'    {{"{row.symbol}", {numbers[row.symbol]}U, Way::{way or "guest"}, {len(arguments)}, '
                     f'{{{{{", ".join(arguments)}}}}}}},')
    return [*lines, "}};", "constexpr const Signature& signature_of(Call call) {",
            "    return signatures[static_cast<std::size_t>(call)];", "}", "}"]


def export(row: Row, by_symbol: dict[str, Row]) -> list[str]:
    """The definitions of a symbol and of its twin. Each argument is a Word, as it is in its register or stack slot."""
    real = by_symbol[row.arguments[0]] if row.way == "same" else row
    count = 0 if real.way == "no" else int(real.arguments[0]) if real.way == "guest" else len(real.arguments)
    names = [f"a{index}" for index in range(count)]
    if real.way == "no":
        body = f'unsupported("{row.symbol}", reasons::{real.arguments[0].replace("-", "_")}, {CALLER})'
    elif real.way in WAYS:
        body = f"run_forwarded(Call::{real.symbol}, {{{', '.join(names)}}})"
    else:
        runner = "run_own" if real.symbol in BEFORE_INIT else "run_own_after_init"
        body = f"{runner}({', '.join([f'own::{real.symbol}', *names])})"
    parameters = ", ".join(f"Word {name}" for name in names)
    lines = [f"Result {row.symbol}({parameters}) noexcept {{ return {body}; }}"]
    if row.twin:
        lines.append(f"Result {row.symbol}_{row.twin}({parameters}) noexcept {{ const PerThreadDefault scope; "
                     f"return {row.symbol}({', '.join(names)}); }}")
    return lines


def exports(rows: list[Row]) -> list[str]:
    by_symbol = {row.symbol: row for row in rows}
    public = [row for row in rows if row.version != 0]
    lines = ["namespace reasons {"]
    lines += [f"constexpr const char* {name.replace('-', '_')} = {json.dumps(text)};"
              for name, text in read_reasons().items()]
    lines += ["}", "#pragma GCC visibility push(default)", 'extern "C" {']
    lines += [line for row in public for line in export(row, by_symbol)]
    lines += ["}", "#pragma GCC visibility pop", "const Export all_exports[] = {"]
    for row in public:
        name = re.sub(r"_v\d$", "", row.symbol)
        twin = f"{row.symbol}_{row.twin}" if row.twin else row.symbol
        lines.append(f'    {{"{name}", {row.version}, reinterpret_cast<void*>({row.symbol}), '
                     f"reinterpret_cast<void*>({twin})}},")
    lines += ["};", "constexpr ErrorText all_errors[] = {", '    {0, "CUDA_SUCCESS", "no error"},']
    lines += [f'    {{{number}, "CUDA_ERROR_{name}", "{name.lower().replace("_", " ")}"}},'
              for number, name in read_words("driver_errors.txt")]
    return [*lines, "};"]


def main(folder: Path) -> None:
    rows = read_table("driver.txt")
    write_if_changed(folder / "driver_calls.hpp", calls(rows))
    write_if_changed(folder / "driver_exports.inc", exports(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
