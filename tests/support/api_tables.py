"""Compares the tables of api/ with the functions that api/derive.py finds in NVIDIA's headers."""

import re
import sys

from support.outcome import TOP

sys.path.append(str(TOP / "api"))
import derive  # noqa: E402, F401
import derive_maths  # noqa: E402, F401
import table  # noqa: E402, F401

# NVIDIA's libcudart exports these, and no header declares them.
UNDECLARED = {"__cudaRegisterHostVar", "__cudaRegisterUnifiedTable", "__cudaGetProcAddress"}
HANDLES = {"context": "CUcontext", "stream": "CUstream", "event": "CUevent", "module": "CUmodule",
           "library": "CUlibrary", "function": "CUfunction", "kernel": "CUkernel", "graph": "CUgraph",
           "node": "CUgraphNode", "exec": "CUgraphExec", "pool": "CUmemoryPool",
           "allocation": "CUmemGenericAllocationHandle"}
# The types that each other word of driver.txt stands for, as a pattern without "const".
TYPES = {"count": r"size_t\*", "text": r"char\*", "pinned": r"void\*", "params": r"void\*\*", "callback": "CUhostFn",
         "stream_callback": "CUstreamCallback", "attribute": "CU(stream|kernelNode)AttrID",
         "config": r"CUlaunchConfig\*", "kernel_node": r"CUDA_KERNEL_NODE_PARAMS\*",
         "host_node": r"CUDA_HOST_NODE_PARAMS\*", "copy": r"CUDA_MEMCPY3D\*"}
# These calls take arrays with an item for each dimension, of which a tensor has at most five.
TENSOR_CALLS = {"cuTensorMapEncodeTiled": 5}


def symbol_faults(api, rows, releases):
    """Yields each symbol, version and twin on which a table and the releases disagree.

    `releases` has the derived functions of each major version of CUDA.
    """
    for major, functions in releases.items():
        own = {row.symbol: row for row in rows if api != "runtime" or row.version in (0, major)}
        yield from (f"{symbol} of CUDA {major} is missing" for symbol in functions.keys() - own.keys())
        if api == "runtime":
            yield from (f"{symbol} is not in CUDA {major}" for symbol in own.keys() - functions.keys() - UNDECLARED)
    for row in rows:
        found = [functions[row.symbol] for major, functions in sorted(releases.items())
                 if row.symbol in functions and (api != "runtime" or row.version in (0, major))]
        is_own_call = api == "driver" and row.version == 0 and row.symbol.startswith("gpuvm")
        if not found and not is_own_call and row.symbol not in UNDECLARED:
            yield f"{row.symbol} is in no header"
        elif found and api != "runtime" and row.version != found[0].version:
            yield f"{row.symbol} has the version {found[0].version}"
        elif found and row.twin != found[-1].twin:
            yield f"{row.symbol} has the twin {found[-1].twin}"


def is_forwarded(row):
    return row.way.removeprefix("guest+") in ("send", "ask", "query", "block", "sync")


def count_faults(api, rows, functions):
    """Yields each function to which its row, or the row that it is another name for, gives a wrong argument count."""
    by_symbol = {row.symbol: row for row in rows}
    for row in rows:
        served_by = by_symbol[row.arguments[0]] if row.way == "same" else row
        if row.symbol not in functions or served_by.way in ("no", "lacks"):
            continue
        count = len(served_by.arguments) if api == "driver" and is_forwarded(served_by) else int(served_by.arguments[0])
        if count != len(functions[row.symbol].parameters):
            yield f"{row.symbol} has {len(functions[row.symbol].parameters)} arguments"


def fits_memory(direction, size, is_list, layout, items):
    """Whether a pointer fits a word such as in:N or out[I]*N. The size of a void pointer's target is not known."""
    is_right_size = layout.item_size in (0, size) or not is_list and layout.item_size * items == size
    return layout.is_pointer and is_right_size and (direction == "in" or not layout.is_item_const)


def fits(word, c_type, layout, items):
    """Whether an argument of a forwarded call has the type that its word in driver.txt says."""
    plain = re.sub(r"\bconst\b|\s", "", c_type)
    if match := re.fullmatch(r"(in|out|inout)(?::(\d+)|\[\d+\](?:\*(\d+))?)", word):
        return fits_memory(match[1], int(match[2] or match[3] or 1), not match[2], layout, items)
    role, _, kind = re.sub(r"\[\d+\]", "", word).rpartition(":")
    if kind in HANDLES:
        is_pointer = role in ("new", "get", "list") or "[" in word
        return plain == HANDLES[kind] + "*" * is_pointer
    if kind in TYPES:
        return bool(re.fullmatch(TYPES[kind], plain))
    if word == "null":
        return layout.is_pointer
    is_number = not layout.is_pointer and not layout.is_float
    # A void pointer that the worker does not follow is an address on the device, or the guest's own data.
    return {"int": is_number and layout.size <= 4, "long": is_number and layout.size == 8 or plain == "void*"}[word]


def refers_rightly(word, words):
    """Whether the [I] in a word names a number, or for "params" a function."""
    index = re.search(r"\[(\d+)\]", word)
    allowed = ("function",) if word.startswith("params") else ("int", "long", "count")
    return not index or int(index[1]) < len(words) and words[int(index[1])] in allowed


def argument_faults(rows, functions, layouts):
    """Yields each argument of a forwarded driver call whose word does not fit its type."""
    for row in filter(is_forwarded, rows):
        yield from (f"{row.symbol}: {word} names a wrong argument" for word in row.arguments
                    if not refers_rightly(word, row.arguments))
        parameters = functions[row.symbol].parameters if row.symbol in functions else ()
        yield from (f"{row.symbol}: argument {index} is {c_type}, not {word}"
                    for index, (word, c_type) in enumerate(zip(row.arguments, parameters))
                    if not fits(word, c_type, layouts[c_type], TENSOR_CALLS.get(row.symbol, 1)))


def alias_faults(rows, functions, layouts):
    """Yields each driver call whose arguments have other sizes than those of the call that it is another name for."""
    def shape(symbol):
        return [(layouts[one].size, layouts[one].item_size) for one in functions[symbol].parameters]

    yield from (f"{row.symbol} differs from {row.arguments[0]}" for row in rows
                if row.way == "same" and row.symbol in functions and shape(row.symbol) != shape(row.arguments[0]))
