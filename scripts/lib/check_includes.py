"""check_includes.py TOP

Checks the includes of TOP/src and TOP/include against the design in TOP/docs/development.md. A folder includes only the
folders that the table there lets it use, and those that they may use. Only src/virt includes libvirt. A header includes
a heavy one only if it says that it is heavy itself.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DESIGN = "docs/development.md"
HEAVY_LIBRARY = re.compile(r"CLI/|spdlog/|nlohmann/json\.hpp|archive(_entry)?\.h")
SAYS_HEAVY = "// This header is heavy."


def allowed_uses(design: str) -> dict[str, set[str]]:
    """The folders that each may include, itself among them."""
    table = design.partition("| Holds | Uses |\n")[2].partition("\n\n")[0]
    direct: dict[str, set[str]] = {}
    for folder, cell in re.findall(r"^\| `(\w+)`.*\|([^|]*)\|$", table, re.MULTILINE):
        direct[folder] = set(direct) if cell.strip() == "all of those" else set(re.findall(r"\w+", cell))
    if not direct:
        sys.exit(f"{DESIGN} has no table of folders and their uses")
    if unknown := {name for names in direct.values() for name in names} - set(direct):
        sys.exit(f"the table in {DESIGN} has no row for {', '.join(sorted(unknown))}")

    uses: dict[str, set[str]] = {}
    try:
        for folder in graphlib.TopologicalSorter(direct).static_order():
            uses[folder] = {folder}.union(*(uses[name] for name in direct[folder]))
    except graphlib.CycleError as cycle:
        sys.exit(f"the table in {DESIGN} has a cycle: {', '.join(cycle.args[1])}")
    return uses


def faults(top: Path, file: Path, folder: str, uses: dict[str, set[str]]) -> Iterator[str]:
    name = file.relative_to(top)
    if folder not in uses:
        yield f"{name}: {folder} has no row in the table of {DESIGN}"
        return
    text = file.read_text()
    must_be_light = file.suffix == ".hpp" and SAYS_HEAVY not in text
    for number, line in enumerate(text.splitlines(), 1):
        if not (match := re.match(r'\s*#\s*include\s*["<]([^">]+)', line)):
            continue
        header = match[1]
        parts = Path(header).parts
        ours = top / "include" / header
        if ".." in parts:
            yield f"{name}:{number}: name {header} from include/, as gpuvm/FOLDER/FILE"
        if parts[0] == "gpuvm" and parts[1] not in uses[folder]:
            yield f"{name}:{number}: {folder} may not use {parts[1]}; see the table in {DESIGN}"
        if parts[0] == "libvirt" and not name.is_relative_to("src/virt"):
            yield f"{name}:{number}: only src/virt may include {header}"
        if must_be_light and (HEAVY_LIBRARY.match(header) or ours.is_file() and SAYS_HEAVY in ours.read_text()):
            yield f"{name}:{number}: {header} is heavy; include it in a source file, or say '{SAYS_HEAVY}'"


def main(top: Path) -> None:
    uses = allowed_uses((top / DESIGN).read_text())
    found = [fault
             for root in (top / "include/gpuvm", top / "src")
             for file in sorted(root.rglob("*.[ch]pp"))
             for fault in faults(top, file, file.relative_to(root).parts[0], uses)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
