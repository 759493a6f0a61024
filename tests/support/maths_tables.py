"""Reads the tables of the maths libraries. This shares no code with api/, so that a test can hold the two together."""

import os
import re
from collections import namedtuple
from functools import cache

API = os.path.join(os.path.dirname(__file__), "../../api")
PLAIN_KINDS = {"int", "key", "mode", "long", "float", "double", "device", "stream", "in", "out", "list", "scalar",
               "result", "beta", "scratch", "matmul_value", "elements", "got_elements"}
# The sizes of the cudaDataTypes that cuBLAS gives results in: half, bfloat16, float, double, and the complex ones.
RESULT_BYTES = {2: 2, 14: 2, 0: 4, 1: 8, 6: 4, 15: 4, 4: 8, 5: 16}

Library = namedtuple("Library", "name majors statuses")
Statuses = namedtuple("Statuses", "not_initialized out_of_memory invalid_value not_supported execution_failed")
# `way` has neither "guest+" nor what follows ">". `is_own` says that the guest's own code gets the call.
Function = namedtuple("Function", "symbol library way is_own returns arguments")
# `kind` is one of PLAIN_KINDS, or get, object, new, end, fill or pack. `other` is the I of [I], and `size` the N.
Argument = namedtuple("Argument", "word kind type other size")


def rows(name):
    with open(os.path.join(API, name)) as file:
        return [words for line in file if (words := line.partition("#")[0].split())]


@cache
def read_argument(word):
    kind, other, size = re.fullmatch(r"(\w+)(?:\[(\d+)\])?[:*]?(\w*)", word).groups()
    if kind in PLAIN_KINDS:
        return Argument(word, kind, None, int(other) if other else None, int(size) if size else None)
    if kind == "pack":
        return Argument(word, kind, "backend", None, None)
    return Argument(word, kind, size, None, None) if size else Argument(word, "object", kind, None, None)


def read_function(library, symbol, way, *words):
    plain, _, returns = way.rpartition("+")[2].partition(">")
    return Function(symbol, library, plain, way.startswith("guest"), returns or "status",
                    tuple(map(read_argument, words)))


LIBRARIES = {name: Library(name, tuple(map(int, majors.split(","))), Statuses(*map(int, statuses)))
             for name, majors, *statuses in rows("maths.txt")}


@cache
def functions_of(library):
    return {words[0]: read_function(library, *words) for words in rows(f"maths/{library}.txt")}


def library_of(symbol):
    """Returns the name of the maths library that has a symbol, or None."""
    return max((name for name in LIBRARIES if symbol.startswith(name)), key=len, default=None)
