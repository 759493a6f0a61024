"""Reads maths.txt and the tables in maths/. maths.txt explains their words."""

import re
import sys
from dataclasses import dataclass
from typing import Optional

from table import read_words

# The words that are a kind of argument, and not the type of a handle.
KINDS = ("int long float double key mode device stream in out list scalar result beta scratch matmul_value elements "
         "got_elements pack").split()


@dataclass(frozen=True)
class Argument:
    # One of KINDS, or "get" for a pointer that gets a stream, or for a handle "object", "new", "end" or "fill".
    kind: str
    # The type of a handle.
    type: Optional[str] = None
    # The position of the argument that [I] names.
    other: Optional[int] = None
    # The N of the word.
    size: Optional[int] = None


@dataclass(frozen=True)
class Function:
    symbol: str
    # The way without "guest+" and without what follows ">".
    way: str
    # True if a function of the guest's own gets the call first.
    is_own: bool
    # "status", "number" or "text"
    returns: str
    words: tuple[str, ...]
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Library:
    name: str
    majors: tuple[int, ...]
    statuses: tuple[int, ...]
    functions: tuple[Function, ...]


def parse_argument(word: str) -> Argument:
    if word == "get:stream":
        return Argument("get")
    if match := re.fullmatch(r"(new|end|fill):(\w+)", word):
        return Argument(match[1], match[2])
    match = re.fullmatch(r"(\w+)(?:\[(\d+)\])?(?:[:*](\d+))?", word)
    if not match or (match[1] not in KINDS and match[1] != word):
        sys.exit(f"{word} is no kind of argument; maths.txt lists them")
    if match[1] not in KINDS:
        return Argument("object", word)
    return Argument(match[1], "backend" if word == "pack" else None, int(match[2]) if match[2] else None,
                    int(match[3]) if match[3] else None)


def parse_function(symbol: str, way: str, *words: str) -> Function:
    plain, _, returns = way.removeprefix("guest+").partition(">")
    return Function(symbol, plain, way.startswith("guest"), returns or "status", words,
                    tuple(map(parse_argument, words)))


def read_libraries() -> list[Library]:
    return [Library(name, tuple(map(int, majors.split(","))), tuple(map(int, statuses)),
                    tuple(parse_function(*words) for words in read_words(f"maths/{name}.txt")))
            for name, majors, *statuses in read_words("maths.txt")]
