#!/usr/bin/env python3
"""Packs the files for a guest with a share as shell code that sets $share_files and defines share_file.

usage: pack_share_files.py OUTPUT FILE...

Each library is compressed by itself, because every distribution has gzip, and not every one has tar or xz.
"""

import base64
import gzip
import sys
from pathlib import Path


def case_for(name: str, path: Path) -> str:
    # A script stays readable in the output of `prepare --dry-run`.
    if path.suffix == ".sh":
        return f"{name}) cat <<'END-OF-FILE' ;;\n{path.read_text()}END-OF-FILE\n"
    text = base64.b64encode(gzip.compress(path.read_bytes(), mtime=0)).decode()
    lines = "".join(f"{text[start:start + 4000]}\n" for start in range(0, len(text), 4000))
    return f"{name}) base64 -d <<'END-OF-FILE' | gzip -d ;;\n{lines}END-OF-FILE\n"


def main(output: Path, paths: list[Path]) -> None:
    # The guest installs the files in this order, so libcuda comes before the libraries that need it.
    paths = sorted(paths, key=lambda path: (path.name != "libcuda.so.1", path.name))
    files = {path.name.removesuffix(".sh"): path for path in paths}
    cases = "".join(case_for(name, path) for name, path in files.items())
    output.write_text(f"share_files='{' '.join(files)}'\nshare_file() {{\ncase $1 in\n{cases}esac\n}}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
