"""generate.py FILE

Writes the recording double's function for each forwarded call of the maths libraries, unless by_hand.cpp has it.
"""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from support.maths_tables import LIBRARIES, functions_of  # noqa: E402

C_TYPES = {"int": "int", "key": "int", "mode": "int", "long": "long", "float": "float", "double": "double"}
RESULTS = {"status": "int", "number": "std::size_t", "text": "const char*"}


def c_type(argument):
    return "int" if argument.type == "plan" and argument.kind != "new" else C_TYPES.get(argument.kind, "void*")


def statement(argument, name):
    """Returns the call of the method of Call that takes such an argument."""
    size = str(argument.size or 16) if argument.other is None else f"a{argument.other} * {argument.size or 1}L"
    if argument.kind == "result" and argument.other is not None:
        size = f"bytes_of_data_type(a{argument.other})"
    return {"int": f"integer({name})", "long": f"integer({name})", "float": f"real({name})", "double": f"real({name})",
            "object": f'object({name}, "{argument.type}")', "new": f'make({name}, "{argument.type}")',
            "end": f'end({name}, "{argument.type}")', "fill": f'fill({name}, "{argument.type}")',
            "get": f"get_stream({name})", "elements": f"elements(a1, a2, a{argument.other}, {name})",
            "matmul_value": f"matmul_value(a1, {name}, {size})",
            **{kind: f"{kind}({name})" for kind in ("key", "mode", "device", "stream", "pack")},
            **{kind: f"{kind}({name}, {size})" for kind in ("in", "out", "scalar", "beta", "result", "scratch")},
            }[argument.kind]


def definition(function):
    parameters = ", ".join(f"{c_type(one)} a{at}" for at, one in enumerate(function.arguments))
    steps = "".join(f".{statement(one, f'a{at}')}" for at, one in enumerate(function.arguments))
    return (f"{RESULTS[function.returns]} {function.symbol}({parameters}) "
            f'{{ return Call(__func__, "{function.way}"){steps}.{function.returns}(); }}')


def main(path):
    by_hand = re.findall(r"^\w+ (cu\w+)\(", Path(__file__).with_name("by_hand.cpp").read_text(), re.MULTILINE)
    definitions = [definition(function) for library in LIBRARIES for function in functions_of(library).values()
                   if function.way not in ("no", "guest") and function.symbol not in by_hand]
    path.write_text("\n".join(['#include "call.hpp"', "using namespace maths_double;",
                               "#pragma GCC visibility push(default)", 'extern "C" {', *definitions, "}", ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
