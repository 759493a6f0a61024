"""tidy_batches.py DATABASE FOLDER FILE...

Writes into FOLDER a few sources that include those FILEs, and their compilation database. clang-tidy spends most of its
time in the standard headers, and so reads those once for each batch, and not for each file. The price is that two files
cannot have a private name in common if they are in one folder of tests, or anywhere below one folder of src/.
"""

import json
import re
import sys
from pathlib import Path


def main(database: Path, folder: Path, files: list[Path]) -> None:
    # Some files are built twice, and clang-tidy needs to check each only once.
    commands = {Path(entry["file"]): entry for entry in json.loads(database.read_text())}
    groups: dict[tuple[Path, str], list[Path]] = {}
    for file in files:
        flags = re.sub(r" -o \S+ -c .*", "", commands[file]["command"])
        is_program = file.parent.name == "fuzz"
        parts = file.relative_to(Path.cwd()).parts
        group = Path(*parts[:2]) if parts[0] == "src" else file.parent
        groups.setdefault((file if is_program else group, flags), []).append(file)

    entries: list[dict[str, str]] = []
    # The largest batches are numbered first, so that no core is left with a long one at the end.
    for (_, flags), members in sorted(groups.items(), key=lambda group: -len(group[1])):
        # clang's path analyser checks included sources only in a file named UnifiedSource. Catch2's macros would keep
        # it busy for minutes, so the tests get another name, and are left to the sanitizers.
        name = "Tests" if members[0].is_relative_to(Path.cwd() / "tests") else "UnifiedSource"
        source = folder / f"{len(entries):02}-{name}.cpp"
        source.write_text("".join(f'#include "{member}" // NOLINT(bugprone-suspicious-include)\n'
                                  for member in members))
        entries.append({"directory": commands[members[0]]["directory"], "file": str(source),
                        "command": f"{flags} -c {source}"})
    (folder / "compile_commands.json").write_text(json.dumps(entries))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [Path(name).absolute() for name in sys.argv[3:]])
